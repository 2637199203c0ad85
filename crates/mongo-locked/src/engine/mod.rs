//! The engine: it waits, renews and batches on a thread of its own, so a lease stays alive however busy
//! or blocked its holder's executor is.
//!
//! Each client is one [`actor`] task. It keeps a [`line`] for every lock that the client is busy with,
//! and sends the lines' writes to the store through [`lanes`].

mod actor;
mod direct;
mod fixed;
pub(crate) mod hold;
mod lanes;
mod line;
mod listener;
pub(crate) mod runtime;
pub(crate) mod telemetry;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use self::actor::{Actor, Command};
pub(crate) use self::direct::retrying;
use self::fixed::FixedLeases;
use self::hold::Hold;
use self::telemetry::Telemetry;
use crate::error::{Error, LossReason, Result};
use crate::rules::record::Name;
use crate::store::Store;

pub(crate) static HOST: LazyLock<Arc<str>> =
    LazyLock::new(|| gethostname::gethostname().to_string_lossy().into());

/// What a caller asks for, already validated.
#[derive(Debug, Clone)]
pub(crate) struct Terms {
    pub ttl: Duration,
    /// Zero tries once, and `Duration::MAX` waits for ever.
    pub wait: Duration,
    pub max_hold: Duration,
    /// The caller needs other locks too, and will start `max_hold` when it has them all.
    pub defers_max_hold: bool,
    pub limit: u32,
    pub holder: Arc<str>,
    /// Who may release a fixed lease.
    pub owner: Option<Arc<str>>,
    pub once: bool,
    /// A body runs under the lease, and closing waits for it.
    pub has_body: bool,
}

/// Tells a client's callers apart, and orders them by arrival.
type Key = u64;

/// A grant, or `None` for a caller of `once` whose job is done.
type Answer = Result<Option<Arc<Hold>>>;

pub(crate) struct Engine {
    store: Arc<Store>,
    runtime: Handle,
    commands: mpsc::UnboundedSender<Command>,
    timeout: Duration,
    telemetry: Telemetry,
    next_key: AtomicU64,
    closed: AtomicBool,
    fixed: Mutex<FixedLeases>,
}

impl Engine {
    /// Starts a client on the current runtime. It runs until its handle and all its tickets are gone.
    /// `client` must be unique among all clients ever, since lease ids start with it.
    pub fn start(store: Store, client: String, timeout: Duration, telemetry: Telemetry) -> Self {
        let store = Arc::new(store);
        let (commands, inbox) = mpsc::unbounded_channel();
        tokio::spawn(Actor::new(store.clone(), client, timeout, telemetry.clone()).run(inbox));
        Self {
            store,
            runtime: Handle::current(),
            commands,
            timeout,
            telemetry,
            next_key: AtomicU64::new(0),
            closed: AtomicBool::new(false),
            fixed: Mutex::default(),
        }
    }

    /// `None` means that the job of `once` is done. Dropping the future leaves the queue.
    pub async fn acquire(&self, name: Name, terms: Terms) -> Result<Option<(Ticket, Arc<Hold>)>> {
        let key = self.next_key.fetch_add(1, Ordering::Relaxed);
        let (answer, answered) = oneshot::channel();
        let ticket = Ticket {
            name: name.clone(),
            key,
            commands: self.commands.clone(),
            timeout: self.timeout,
            spent: AtomicBool::new(false),
        };
        ticket.send(Command::Acquire { name, key, terms, answer });
        match answered.await.unwrap_or_else(|_| Err(Error::closed())) {
            Ok(Some(hold)) => Ok(Some((ticket, hold))),
            refusal => {
                ticket.spend();
                refusal.map(|_| None)
            }
        }
    }

    /// Starts closing at the call. The future ends once running bodies have ended and released.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        self.closed.store(true, Ordering::Relaxed);
        let (reply, replied) = oneshot::channel();
        drop(self.commands.send(Command::Close { reply }));
        async move { replied.await.unwrap_or_default() }
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }
}

/// A caller's claim on a lock, whether it waits or holds. Dropping the ticket gives the claim up.
pub(crate) struct Ticket {
    name: Name,
    key: Key,
    commands: mpsc::UnboundedSender<Command>,
    timeout: Duration,
    spent: AtomicBool,
}

impl Ticket {
    /// Starts the release at the call. The future waits for it at most `patience`, or the client's timeout;
    /// after that the release is retried in the background.
    pub fn release(
        &self,
        hold: &Arc<Hold>,
        remember: Option<Duration>,
        patience: Duration,
    ) -> impl Future<Output = Result<()>> + use<> {
        // The holder must stop believing before the server lets anyone else in.
        hold.end(LossReason::Released);
        self.spend();
        let (reply, replied) = oneshot::channel();
        let reply = Some((patience.min(self.timeout), reply));
        self.send(Command::Release { name: self.name.clone(), key: self.key, remember, reply });
        let hold = hold.clone();
        async move {
            let confirmed = replied.await.unwrap_or(Ok(()));
            hold.verdict().and(confirmed)
        }
    }

    /// Stops renewing without releasing, so the lease stays until it expires.
    pub fn forget(&self) {
        self.spend();
        self.send(Command::Forget { name: self.name.clone(), key: self.key });
    }

    pub fn give_up(&self, remember: Option<Duration>) {
        if !self.spend() {
            self.send(Command::Release { name: self.name.clone(), key: self.key, remember, reply: None });
        }
    }

    /// Starts a `max_hold` that was deferred.
    pub fn start_max_hold(&self, hold: &Hold) {
        if hold.start_max_hold() {
            self.send(Command::Reschedule { name: self.name.clone() });
        }
    }

    /// Returns whether it was spent already.
    fn spend(&self) -> bool {
        self.spent.swap(true, Ordering::Relaxed)
    }

    fn send(&self, command: Command) {
        // If the actor is gone, dropping the command's reply channel tells the caller.
        drop(self.commands.send(command));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.give_up(None);
    }
}
