//! The engine runs a core [`Client`](mongo_locked_core::Client) on a thread of its own, so a lease stays alive
//! however busy or blocked its holder's executor is. It decides nothing: calls go to the [`actor`] through a
//! channel, and their answers come back the same way.

mod actor;
pub(crate) mod closing;
pub(crate) mod guard;
pub(crate) mod hints;
pub(crate) mod hold;
pub(crate) mod phase;
pub(crate) mod telemetry;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use mongo_locked_core::Config;
use mongo_locked_core::call::{Answer, CallId, Operation, Origin, Query};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::request::Snapshot;
use mongo_locked_core::rules::record::{LockRecord, Name, client_of};
use mongo_locked_core::rules::side::SideChange;
use mongo_locked_core::rules::time::{ClockSample, Moment};
use tokio::sync::{mpsc, oneshot, watch};

pub(crate) use self::actor::mismatch;
use self::actor::{Actor, Command, Delivery, Reply};
use self::phase::Phase;
use self::telemetry::Observer;
use crate::runtime::clock::Clock;
use crate::runtime::lockstep::Lockstep;
use crate::runtime::process::Process;
use crate::runtime::{self, Runtime};
use crate::sync::Locking;
use crate::transport::Transport;

pub(crate) static HOST: LazyLock<Arc<str>> = LazyLock::new(|| runtime::host_name().into());

/// A handle on one client's actor.
#[derive(Clone)]
pub(crate) struct Engine(Arc<Shared>);

struct Shared {
    commands: mpsc::UnboundedSender<Command>,
    calls_made: AtomicU64,
    config: Config,
    runtime: Runtime,
    server_clock: Mutex<Option<ClockSample>>,
    phase: watch::Sender<Phase>,
    under_way: watch::Sender<()>,
    unwritten_runs: watch::Sender<()>,
    process: Process,
}

impl Engine {
    /// Starts a client, which runs until this handle and all its guards are gone.
    pub fn start(
        transport: Arc<dyn Transport>,
        config: Config,
        runtime: Runtime,
        observer: Option<Observer>,
    ) -> Self {
        let (commands, inbox) = mpsc::unbounded_channel();
        runtime.spawn(Actor::new(transport, config.clone(), runtime.clone(), observer).run(inbox));
        Self(Arc::new(Shared {
            commands,
            calls_made: AtomicU64::new(0),
            config,
            runtime,
            server_clock: Mutex::default(),
            phase: watch::Sender::default(),
            under_way: watch::Sender::default(),
            unwritten_runs: watch::Sender::default(),
            process: Process::current(),
        }))
    }

    pub async fn operate(&self, name: &Name, operation: Operation) -> Result<Answer> {
        self.ask(|reply| Command::Operate(self.new_call(), name.clone(), operation, reply))
            .await?
            .into_answer()
    }

    /// Drops the expired leases with a write, and gives the record that is left.
    pub async fn sweep(&self, name: &Name) -> Result<LockRecord> {
        match self.operate(name, Operation::Sweep).await? {
            Answer::Swept(record) => Ok(*record),
            other => Err(mismatch(&other)),
        }
    }

    pub async fn query(&self, query: Query) -> Result<Answer> {
        self.query_within(query, None).await
    }

    async fn query_within(&self, query: Query, wait_left: Option<Duration>) -> Result<Answer> {
        self.ask(|reply| Command::Query(self.new_call(), query, wait_left, reply)).await?.into_answer()
    }

    /// A read that is a step of a call with a `wait` says how much of that is left.
    pub async fn inspect(&self, query: Query, wait_left: Option<Duration>) -> Result<Snapshot> {
        match self.query_within(query, wait_left).await? {
            Answer::Inspected(snapshot) => Ok(*snapshot),
            other => Err(mismatch(&other)),
        }
    }

    /// Returns whether it has landed.
    pub async fn save(&self, name: &Name, save: SideChange) -> Result<bool> {
        match self.query(Query::ChangeSide(name.clone(), save)).await? {
            Answer::Done(has_landed) => Ok(has_landed),
            other => Err(mismatch(&other)),
        }
    }
}

/// What the recipes need besides claims.
impl Engine {
    pub fn now(&self) -> Moment {
        self.0.runtime.clock.now()
    }

    pub fn has_manual_clock(&self) -> bool {
        matches!(self.0.runtime.clock, Clock::Manual(_))
    }

    /// On the engine's timers, so the caller needs no runtime.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<> {
        self.0.runtime.sleep(duration)
    }

    pub async fn sleep_until(&self, moment: Moment) {
        while self.now() < moment {
            self.0.runtime.nap(moment - self.now(), Duration::from_mins(5)).await;
        }
    }

    /// Tells this client's holders of the lock that their leases have been revoked.
    pub fn evict(&self, name: Name) {
        self.send(Command::Evict(name));
    }

    /// The task must await no claim, or the application's telemetry would run on the engine's thread.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if self.0.process.is_current() {
            self.0.runtime.spawn(task);
            self.settle();
        }
    }

    /// To be called after anything that wakes one of the engine's tasks. It does nothing except in a Rust test.
    pub fn settle(&self) {
        self.lockstep().inspect(|lockstep| lockstep.settle());
    }

    pub fn lockstep(&self) -> Option<&Arc<Lockstep>> {
        self.0.runtime.lockstep.as_ref()
    }

    pub fn warn(&self, message: String) {
        self.warn_from(telemetry::origin(), message);
    }

    pub fn warn_from(&self, origin: Option<Origin>, message: String) {
        self.send(Command::Warn(message, origin));
    }

    pub fn timeout(&self) -> Duration {
        self.0.config.timeout
    }

    /// Waits until no client can pass a lock on by a record that it has seen before now.
    pub async fn outwait_passing_on(&self) {
        self.sleep(self.0.config.pass_on_window).await;
    }

    /// A text that no client will ever make again.
    pub fn unique_id(&self) -> Arc<str> {
        let Config { id, random, .. } = &self.0.config;
        format!("{id}-{:x}.{:x}", self.new_call().0, random()).into()
    }

    /// The best that this client knows of the server's clock, with `sample` as the latest news.
    pub fn server_clock(&self, sample: ClockSample) -> ClockSample {
        let mut known = self.0.server_clock.locked();
        let refined = known.map_or(sample, |earlier| sample.refined_by(earlier));
        *known.insert(refined)
    }

    pub fn has_made(&self, unique_id: &str) -> bool {
        client_of(unique_id) == self.0.config.id
    }
}

/// The way to the actor.
impl Engine {
    fn new_call(&self) -> CallId {
        CallId(self.0.calls_made.fetch_add(1, Ordering::Relaxed))
    }

    /// Sends a command at the call. Telemetry about its answer is emitted by the task that awaits it.
    fn ask<F: FnOnce(Reply) -> Command>(&self, command: F) -> Answered {
        let (reply, replied) = oneshot::channel();
        self.send(command(reply));
        Answered(replied, self.0.process)
    }

    /// If nobody is there to take the command, dropping its reply channel tells the caller.
    fn send(&self, command: Command) {
        if self.0.process.is_current() {
            drop(self.0.commands.send(command));
            self.settle();
        }
    }
}

struct Answered(oneshot::Receiver<Box<(Result<Delivery>, telemetry::Pending)>>, Process);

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
