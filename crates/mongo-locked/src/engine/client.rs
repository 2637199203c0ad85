//! The handle on one client, through which callers reach its [actor](super::actor).

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use mongo_locked_core::Config;
use mongo_locked_core::call::{Answer, CallId, Operation, Origin, Query};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::request::{NameRange, Snapshot};
use mongo_locked_core::rules::record::{LockRecord, Name, client_of};
use mongo_locked_core::rules::side::{SideChange, SideKind};
use mongo_locked_core::rules::time::{ClockSample, Moment};
use mongo_locked_spec::{Defaults, limits};
use tokio::sync::{mpsc, oneshot, watch};

use super::actor::Actor;
use super::command::{Command, Delivery, Reply};
use super::connect::{self, Connector};
use super::destination::Place;
use super::extensions::Extensions;
use super::phase::Phase;
use super::settings::Settings;
use super::telemetry;
use crate::random::{random_bits, random_id};
use crate::runtime::clock::Clock;
use crate::runtime::process::Process;
use crate::runtime::{self, Runtime};
use crate::sync::Locking;
use crate::transport::manual::ManualStore;

/// One client. It connects when it is first used, and runs until its last clone and its last lease are gone.
#[derive(Clone)]
pub struct Engine(pub(super) Arc<EngineState>);

pub(super) struct EngineState {
    pub holder: Arc<str>,
    pub collection: String,
    pub prefix: String,
    pub defaults: Defaults,
    max_jobs: Option<u32>,
    pub phase: watch::Sender<Phase>,
    /// Each call and each lease has a receiver of this.
    pub under_way: watch::Sender<()>,
    /// Each write that a closing should wait for has a receiver of this.
    pub last_writes: watch::Sender<()>,
    pub process: Process,
    commands: mpsc::UnboundedSender<Command>,
    calls_made: AtomicU64,
    runtime: Runtime,
    server_clock: Mutex<Option<ClockSample>>,
    extensions: Extensions,
    /// What is known before connecting, and then what connecting has found.
    expected: (Config, Place),
    found: Arc<OnceLock<Found>>,
}

struct Found {
    config: Config,
    place: Option<Place>,
    notifications: Option<watch::Receiver<()>>,
}

impl Engine {
    /// Fails only for a bad setting, or if there is no URI.
    pub fn new(settings: Settings) -> Result<Self> {
        let settings = settings.complete()?;
        let config = Config {
            id: random_id(),
            host: runtime::host_name().into(),
            pid: runtime::pid(),
            timeout: settings.timeout,
            round_trip: Duration::ZERO,
            seed: random_bits(),
            random: random_bits,
            pass_on_window: Duration::ZERO,
        };
        let (test_store, wanted) = (settings.test_store(), settings.clone());
        let runtime =
            test_store.as_ref().map_or_else(|| Runtime::shared(Clock::Real, None), ManualStore::runtime)?;
        let engine = Self::start(
            &settings,
            config,
            runtime,
            Box::new(move |config| wanted.clone().connect(config).boxed()),
        );
        if let Some(store) = test_store {
            // A store lasts as long as the process, and must not keep its clients running.
            let commands = engine.0.commands.downgrade();
            store.add_client(settings.prefix.into(), move |name| {
                commands.upgrade().inspect(|commands| drop(commands.send(Command::Evict(name.clone()))));
            });
        }
        Ok(engine)
    }

    /// The simulation brings its own `config`, `runtime` and `connector`.
    pub(crate) fn start(settings: &Settings, config: Config, runtime: Runtime, connector: Connector) -> Self {
        let (commands, mut inbox) = mpsc::unbounded_channel();
        let holder = settings.holder.clone().unwrap_or_else(|| format!("{}:{}", config.host, config.pid));
        let engine = Self(Arc::new(EngineState {
            holder: holder.into(),
            collection: settings.collection.clone(),
            prefix: settings.prefix.clone(),
            defaults: settings.defaults,
            max_jobs: settings.max_jobs,
            phase: watch::Sender::default(),
            under_way: watch::Sender::default(),
            last_writes: watch::Sender::default(),
            process: Process::current(),
            commands,
            calls_made: AtomicU64::new(0),
            runtime: runtime.clone(),
            server_clock: Mutex::default(),
            extensions: Extensions::default(),
            expected: (config.clone(), settings.expected_place()),
            found: Arc::default(),
        }));
        let (found, observer) = (engine.0.found.clone(), settings.observer.clone());
        engine.0.runtime.spawn(async move {
            let first_use = Box::pin(connect::on_first_use(connector, config, &runtime.clock, &mut inbox));
            let Some((connected, mut commands)) = first_use.await else {
                while let Some(command) = inbox.recv().await {
                    connect::refuse([command], &Error::closed());
                }
                return;
            };
            let (config, notifications) = (connected.config.clone(), connected.transport.notifications());
            found.get_or_init(|| Found { config, place: connected.place, notifications });
            connect::deliver_warning(connected.warning, &mut commands);
            Actor::new(connected.transport, connected.config, runtime, observer).run(commands, inbox).await;
        });
        engine
    }

    /// Connects now, unless that has happened.
    pub async fn connect(&self) -> Result<()> {
        if self.is_connected() { Ok(()) } else { self.ask(Command::Connect).await.map(drop) }
    }

    #[must_use]
    pub fn is_connected(&self) -> bool {
        self.0.found.get().is_some()
    }
}

/// Where the locks are, and what they are called.
impl Engine {
    /// Such as `app.locks on db1,db2:27018`.
    #[must_use]
    pub fn place(&self) -> &str {
        &self.known_place().text
    }

    pub(super) fn store(&self) -> &str {
        &self.known_place().store
    }

    pub(crate) fn database(&self) -> &str {
        &self.known_place().database
    }

    pub(crate) fn collection(&self) -> &str {
        &self.0.collection
    }

    /// The label of this client's leases, unless a call gives another.
    pub(crate) fn holder(&self) -> &Arc<str> {
        &self.0.holder
    }

    /// Fails if the name, with this client's prefix, is empty or too long.
    pub(crate) fn checked_name(&self, name: &str) -> Result<Name> {
        limits::check_text("name", name)?;
        if !self.0.prefix.is_empty() {
            limits::check_text("name with its prefix", &self.stored_name(name))?;
        }
        Ok(name.into())
    }

    /// The name by which every client knows the lock, whatever its prefix.
    pub(super) fn stored_name(&self, name: &str) -> String {
        [&self.0.prefix, name].concat()
    }

    /// The reverse, unless the name lacks this client's prefix.
    pub(super) fn own_name(&self, stored: &str) -> Option<Name> {
        stored.strip_prefix(&self.0.prefix).map(Name::from)
    }

    pub(super) fn config(&self) -> &Config {
        self.0.found.get().map_or(&self.0.expected.0, |found| &found.config)
    }

    fn known_place(&self) -> &Place {
        self.0.found.get().and_then(|found| found.place.as_ref()).unwrap_or(&self.0.expected.1)
    }
}

/// Reading and writing without a lease.
impl Engine {
    /// Gives whether the lease was there to act on.
    pub(crate) async fn operate(&self, name: &Name, operation: Operation) -> Result<bool> {
        match self.ask(|reply| Command::Operate(self.new_call(), name.clone(), operation, reply)).await? {
            Delivery::Answer(Answer::Done(was_there)) => Ok(was_there),
            _ => Err(mismatch()),
        }
    }

    /// Drops the expired leases with a write, and gives the record that is left.
    pub(crate) async fn sweep(&self, name: &Name) -> Result<LockRecord> {
        match self
            .ask(|reply| Command::Operate(self.new_call(), name.clone(), Operation::Sweep, reply))
            .await?
        {
            Delivery::Answer(Answer::Swept(record)) => Ok(*record),
            _ => Err(mismatch()),
        }
    }

    /// The record as it stands, expired leases and all. A step of a call with a `wait` says how much of that is left.
    pub(crate) async fn read(&self, query: Query, wait_left: Option<Duration>) -> Result<Snapshot> {
        match self.query(query, wait_left).await? {
            Delivery::Answer(Answer::Inspected(snapshot)) => Ok(*snapshot),
            _ => Err(mismatch()),
        }
    }

    /// The first records in a range of names, or else the first side documents of one kind.
    pub(crate) async fn scan(
        &self,
        side: Option<SideKind>,
        names: NameRange,
        most: u32,
    ) -> Result<Vec<Snapshot>> {
        let scan = match side {
            Some(kind) => Query::ScanSide(kind, names, most),
            None => Query::Scan(names, most),
        };
        match self.query(scan, None).await? {
            Delivery::Answer(Answer::Scanned(page)) => Ok(page),
            _ => Err(mismatch()),
        }
    }

    /// Changes a side document, and gives whether that has landed.
    pub(crate) async fn change_side(&self, name: &Name, change: SideChange) -> Result<bool> {
        match self.query(Query::ChangeSide(name.clone(), change), None).await? {
            Delivery::Answer(Answer::Done(has_landed)) => Ok(has_landed),
            _ => Err(mismatch()),
        }
    }

    /// Signals each new notification, once the client has connected to a store that can do that.
    pub(crate) fn notifications(&self) -> Option<watch::Receiver<()>> {
        self.0.found.get()?.notifications.clone()
    }

    fn query(
        &self,
        query: Query,
        wait_left: Option<Duration>,
    ) -> impl Future<Output = Result<Delivery>> + use<> {
        self.ask(|reply| Command::Query(self.new_call(), query, wait_left, reply))
    }
}

/// Time, tasks and state for the recipes.
impl Engine {
    pub(crate) fn now(&self) -> Moment {
        self.0.runtime.clock.now()
    }

    pub(crate) fn has_manual_clock(&self) -> bool {
        matches!(self.0.runtime.clock, Clock::Manual(_))
    }

    /// On the engine's timers, so the caller needs no runtime.
    pub(crate) fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<> {
        self.0.runtime.sleep(duration)
    }

    pub(crate) async fn sleep_until(&self, moment: Moment) {
        while self.now() < moment {
            self.0.runtime.nap(moment - self.now(), Duration::from_mins(5)).await;
        }
    }

    /// The task must await no claim, or the application's telemetry would run on the engine's thread.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if self.0.process.is_current() {
            self.0.runtime.spawn(task);
            self.settle();
        }
    }

    /// To be called after anything that wakes one of the engine's tasks. It does nothing except in a Rust test.
    pub(crate) fn settle(&self) {
        self.0.runtime.settle();
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    /// This client's state of the type `T`, which belongs to a recipe.
    pub(crate) fn state<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        self.0.extensions.get_or_insert_with(T::default)
    }

    pub(crate) fn warn(&self, message: String) {
        self.warn_from(telemetry::origin(), message);
    }

    pub(crate) fn warn_from(&self, origin: Option<Origin>, message: String) {
        self.send(Command::Warn(message, origin));
    }

    pub(crate) fn max_jobs(&self) -> Option<u32> {
        self.0.max_jobs
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.config().timeout
    }

    /// Waits until no client can pass a lock on by a record that it has seen before now.
    pub(crate) async fn outwait_passing_on(&self) {
        self.sleep(self.config().pass_on_window).await;
    }

    /// A text that no client will ever make again.
    pub(crate) fn unique_id(&self) -> Arc<str> {
        let Config { id, random, .. } = self.config();
        format!("{id}-{:x}.{:x}", self.new_call().0, random()).into()
    }

    /// The best that this client knows of the server's clock, with `sample` as the latest news.
    pub(crate) fn server_clock(&self, sample: ClockSample) -> ClockSample {
        let mut known = self.0.server_clock.locked();
        let refined = known.map_or(sample, |earlier| sample.refined_by(earlier));
        *known.insert(refined)
    }

    pub(crate) fn has_made(&self, unique_id: &str) -> bool {
        client_of(unique_id) == self.config().id
    }
}

/// The way to the actor.
impl Engine {
    pub(super) fn new_call(&self) -> CallId {
        CallId(self.0.calls_made.fetch_add(1, Ordering::Relaxed))
    }

    /// Sends a command before the future is polled. Telemetry about its answer is emitted by the task that awaits it.
    pub(super) fn ask(&self, command: impl FnOnce(Reply) -> Command) -> Answered {
        let (reply, replied) = oneshot::channel();
        self.send(command(reply));
        Answered(replied, self.0.process)
    }

    /// If nobody is there to take the command, dropping its reply channel tells the caller.
    pub(super) fn send(&self, command: Command) {
        if self.0.process.is_current() {
            drop(self.0.commands.send(command));
            self.settle();
        }
    }
}

pub(super) struct Answered(oneshot::Receiver<Box<(Result<Delivery>, telemetry::Pending)>>, Process);

impl Future for Answered {
    type Output = Result<Delivery>;

    fn poll(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Self::Output> {
        std::pin::Pin::new(&mut self.0).poll(context).map(|received| match received.map(|boxed| *boxed) {
            Ok((delivery, report)) => {
                report.emit();
                delivery
            }
            Err(_) if self.1.is_current() => {
                Err(Error::new(ErrorKind::Unavailable, "the engine has stopped, which is a bug"))
            }
            Err(_) => Err(Error::closed().noting("it was made before this process forked, so connect again")),
        })
    }
}

/// The error for an answer of another kind than its call has.
pub(super) fn mismatch() -> Error {
    Error::new(ErrorKind::Unavailable, "the engine gave the wrong kind of answer, which is a bug")
}
