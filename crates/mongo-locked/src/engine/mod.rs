//! The engine runs a core [`Client`](mongo_locked_core::Client) on a thread of its own, so a lease stays alive
//! however busy or blocked its holder's executor is. It decides nothing: calls go to the [`actor`] through a
//! channel, and their answers come back the same way.

mod actor;
mod guard;
pub(crate) mod hold;
pub(crate) mod telemetry;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use mongo_locked_core::Config;
use mongo_locked_core::call::{Answer, CallId, Operation, Query, Terms};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::record::Name;
use tokio::sync::{mpsc, oneshot};

use self::actor::{Actor, Command, Delivery, Reply};
pub(crate) use self::guard::ClaimGuard;
use self::hold::Hold;
use self::telemetry::Observer;
use crate::runtime::process::Process;
use crate::transport::Transport;

pub(crate) static HOST: LazyLock<Arc<str>> =
    LazyLock::new(|| gethostname::gethostname().to_string_lossy().into());

/// A handle on one client's actor.
#[derive(Clone)]
pub(crate) struct Engine(Arc<Shared>);

struct Shared {
    commands: mpsc::UnboundedSender<Command>,
    calls_made: AtomicU64,
    timeout: Duration,
    process: Process,
}

/// The end of a call that asks for a lock, unless that is an error.
pub(crate) enum Acquired {
    Lease(ClaimGuard, Arc<Hold>),
    /// A fixed lease, which stands by itself.
    Fixed,
    Marked,
}

impl Engine {
    /// Starts a client on the current runtime. It runs until this handle and all its guards are gone.
    pub fn start(transport: Arc<dyn Transport>, config: Config, observer: Option<Observer>) -> Self {
        let (commands, inbox) = mpsc::unbounded_channel();
        let timeout = config.timeout;
        tokio::spawn(Actor::new(transport, config, observer).run(inbox));
        Self(Arc::new(Shared {
            commands,
            calls_made: AtomicU64::new(0),
            timeout,
            process: Process::current(),
        }))
    }

    /// Starts at the call. Dropping the future leaves the queue, or releases a grant that was on its way.
    pub fn acquire(&self, name: Name, terms: Terms) -> impl Future<Output = Result<Acquired>> + use<> {
        let guard = ClaimGuard::new(self.clone(), self.new_call(), name.clone());
        let delivery = self.ask(|reply| Command::Acquire(guard.claim, name, terms, reply));
        async move {
            let acquired = match delivery.await {
                Ok(Delivery::Lease(hold)) => return Ok(Acquired::Lease(guard, hold)),
                Ok(Delivery::Answer(Answer::Marked)) => Ok(Acquired::Marked),
                other => other.map(|_| Acquired::Fixed),
            };
            guard.spend();
            acquired
        }
    }

    pub async fn operate(&self, name: &Name, operation: Operation) -> Result<Answer> {
        self.ask(|reply| Command::Operate(self.new_call(), name.clone(), operation, reply))
            .await?
            .into_answer()
    }

    pub async fn query(&self, query: Query) -> Result<Answer> {
        self.ask(|reply| Command::Query(self.new_call(), query, reply)).await?.into_answer()
    }

    /// Starts closing at the call. The future ends once running bodies have ended and released.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        let (reply, replied) = oneshot::channel();
        self.send(Command::Close(reply));
        async move { replied.await.unwrap_or_default() }
    }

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

/// The error for an answer of another kind than its call has.
pub(crate) fn mismatch(answer: &Answer) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the engine gave the answer {answer:?}, which is a bug"))
}
