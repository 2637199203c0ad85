//! A store in memory whose clock, outages and losses are in a test's hands. The engine above it is the real one.
//! The test stores of Node and of Rust are both made of this.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::BoxStream;
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::request::{Failure, Notice, Reply, Request};
use mongo_locked_core::rules::record::{Name, TOKENS_PER_MILLI};
use mongo_locked_core::rules::time::{Moment, ServerTime};
use mongo_locked_spec::limits;
use tokio::sync::watch;

use super::Transport;
use super::memory::MemoryStore;
use crate::random::random_id;
use crate::runtime::clock::Clock;
use crate::runtime::lockstep::Lockstep;
use crate::runtime::timers::Timers;
use crate::runtime::{self, Runtime, idle};
use crate::sync::Locking;

/// Tokens count microseconds and must stay below 2⁵³, which they would pass in the year 2255.
const LATEST: Duration = Duration::from_hours(230 * 365 * 24);

/// By the name in their URIs. Like any named store in memory, they last as long as the process.
static STORES: Mutex<BTreeMap<String, ManualStore>> = Mutex::new(BTreeMap::new());

/// Each store's tokens start above those of the stores before it, whatever its clock says. A test would otherwise be
/// fenced out by the stamps that an earlier test has left in a real database.
static HIGHEST_TOKEN: AtomicI64 = AtomicI64::new(0);

/// Each method first lets the engine finish the calls that have been made, so a test's steps act in their order.
#[derive(Clone)]
pub struct ManualStore(Arc<StoreState>);

struct StoreState {
    name: String,
    /// Its moments count from 1970.
    timers: Arc<Timers>,
    lockstep: Option<Arc<Lockstep>>,
    is_down: AtomicBool,
    registry: Mutex<Registry>,
}

/// Tells one client that a lock has been taken from its holders.
type OnLoss = Box<dyn Fn(&Name) + Send>;

#[derive(Default)]
struct Registry {
    /// By database and collection.
    collections: BTreeMap<[String; 2], MemoryStore>,
    clients: Vec<OnLoss>,
    /// Of closed clients too, whose fixed leases stay.
    prefixes: BTreeSet<Arc<str>>,
}

#[allow(clippy::missing_errors_doc, reason = "for the Node addon only")]
impl ManualStore {
    /// `now` counts from 1970.
    pub fn starting_at(now: Duration) -> Result<Self> {
        check_time(now).map(|()| Self::new(now, None))
    }

    pub(crate) fn new(now: Duration, lockstep: Option<Arc<Lockstep>>) -> Self {
        let (name, timers) = (format!("test-{}", random_id()), Timers::starting_at(Moment::ORIGIN + now));
        let (is_down, registry) = Default::default();
        let store = Self(Arc::new(StoreState { name: name.clone(), timers, lockstep, is_down, registry }));
        STORES.locked().insert(name, store.clone());
        store
    }

    /// The store with this name after `memory://`.
    #[must_use]
    pub fn named(name: &str) -> Option<Self> {
        STORES.locked().get(name).cloned()
    }

    /// What follows `memory://` in its URI.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The time that is `duration` from now, counted from 1970.
    pub fn time_after(&self, duration: Duration) -> Result<Duration> {
        let time = (self.0.timers.now() + duration) - Moment::ORIGIN;
        check_time(time).map(|()| time)
    }

    /// Moves the clock from one timer to the next, and lets the engine act on each. It stops early whenever the caller
    /// `has_work` to do at the present time, such as a body to run. Returns whether it has reached `time` with none left.
    pub fn advance_to(&self, time: Duration, has_work: impl Fn() -> bool + Send + 'static) -> Result<bool> {
        let store = self.clone();
        runtime::wait_for(async move {
            loop {
                idle().await;
                if has_work() {
                    return false;
                }
                if !store.step_towards(time) {
                    return true;
                }
            }
        })
    }

    /// While it is down, new calls fail at once, holders go unrenewed and waiters keep waiting.
    pub fn outage(&self, is_down: bool) -> Result<()> {
        self.act(move |store| store.is_down.store(is_down, Ordering::Relaxed))
    }

    /// Takes a lock from its holders, as an operator's `revoke` with `now` does, and tells them at once.
    pub fn lose(&self, name: &str) -> Result<()> {
        limits::check_text("name", name)?;
        let name = Name::from(name);
        self.act(move |store| {
            let Registry { collections, clients, prefixes } = &*store.registry.locked();
            for (collection, prefix) in
                collections.values().flat_map(|c| prefixes.iter().map(move |p| (c, p)))
            {
                collection.evict(&[&**prefix, &name].concat().into(), &"the test store".into());
            }
            for on_loss in clients {
                on_loss(&name);
            }
        })
    }

    fn act(&self, action: impl FnOnce(&StoreState) + Send + 'static) -> Result<()> {
        let store = self.0.clone();
        runtime::wait_for(async move {
            idle().await;
            action(&store);
            idle().await;
        })
    }

    /// Moves the clock to the next timer, or to `time` if that is sooner. Returns false if it was there already.
    pub(crate) fn step_towards(&self, time: Duration) -> bool {
        let (timers, end) = (&self.0.timers, Moment::ORIGIN + time);
        let has_to_move = timers.now() < end;
        timers.move_to(timers.next().map_or(end, |next| next.min(end)));
        has_to_move
    }

    /// For the clients of this store.
    pub(crate) fn runtime(&self) -> Result<Runtime> {
        Runtime::shared(self.clock(), self.0.lockstep.clone())
    }

    fn clock(&self) -> Clock {
        Clock::Manual(self.0.timers.clone())
    }

    pub(crate) fn open(&self, database: &str, collection: &str) -> Result<Arc<dyn Transport>> {
        if self.0.is_down.load(Ordering::Relaxed) {
            return Err(outage());
        }
        let fresh = || {
            let real_time = ServerTime(0) + runtime::since_1970();
            let token =
                HIGHEST_TOKEN.load(Ordering::Relaxed).max(real_time.0.saturating_mul(TOKENS_PER_MILLI));
            let now = ServerTime(0) + (self.0.timers.now() - Moment::ORIGIN);
            MemoryStore::starting_at(now, self.clock()).with_tokens_above(token)
        };
        let key = [database, collection].map(str::to_owned);
        let collection = self.0.registry.locked().collections.entry(key).or_insert_with(fresh).clone();
        Ok(Arc::new(ManualTransport { store: self.0.clone(), collection: Arc::new(collection) }))
    }

    pub(crate) fn add_client(&self, prefix: Arc<str>, on_loss: impl Fn(&Name) + Send + 'static) {
        let mut registry = self.0.registry.locked();
        registry.clients.push(Box::new(on_loss));
        registry.prefixes.insert(prefix);
    }
}

struct ManualTransport {
    store: Arc<StoreState>,
    collection: Arc<MemoryStore>,
}

impl Transport for ManualTransport {
    fn send(self: Arc<Self>, request: Request) -> BoxFuture<'static, Reply> {
        if self.is_known_to_be_down() {
            return std::future::ready(Err(Failure::certain(outage()))).boxed();
        }
        let reply = self.collection.clone().send(request);
        reply
            .inspect(move |_| _ = HIGHEST_TOKEN.fetch_max(self.collection.highest_token(), Ordering::Relaxed))
            .boxed()
    }

    fn listen(self: Arc<Self>, client: &str, watched: Vec<Name>) -> BoxStream<'static, Notice> {
        self.collection.clone().listen(client, watched)
    }

    fn notifications(&self) -> Option<watch::Receiver<()>> {
        self.collection.notifications()
    }

    fn is_known_to_be_down(&self) -> bool {
        self.store.is_down.load(Ordering::Relaxed)
    }
}

fn outage() -> Error {
    Error::unavailable("the test store has an outage")
}

pub(crate) fn check_time(time: Duration) -> Result<()> {
    if time <= LATEST {
        Ok(())
    } else {
        Err(Error::invalid("a test store's clock cannot pass the year 2199"))
    }
}
