//! Time and tasks. Natively they are those of a [thread] of our own. In WebAssembly they are those of JavaScript's event
//! loop. Either way one thread runs all the engine's tasks, in the order in which they became ready.

pub(crate) mod clock;
#[cfg(target_family = "wasm")]
mod event_loop;
pub(crate) mod exit;
pub(crate) mod lockstep;
mod platform;
pub(crate) mod process;
#[cfg(not(target_family = "wasm"))]
mod thread;
pub(crate) mod timers;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, FutureExt};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use tokio::sync::oneshot;

use self::clock::Clock;
use self::lockstep::Lockstep;
#[cfg(test)]
pub(crate) use self::platform::VIRTUAL_START;
#[cfg(target_family = "wasm")]
pub use self::platform::run_ready_tasks;
pub use self::platform::wait_for;
pub(crate) use self::platform::{Executor, host_name, idle, is_among_engine_tasks, since_1970};
pub(crate) use self::process::pid;

/// Where one client's tasks run, and the clock that they go by.
#[derive(Clone)]
pub(crate) struct Runtime {
    executor: Executor,
    pub clock: Clock,
    /// Only for the client of a Rust test store.
    pub lockstep: Option<Arc<Lockstep>>,
}

impl Runtime {
    /// That of the calling task, for the simulation.
    #[cfg(test)]
    pub fn current(clock: Clock) -> Self {
        Self { executor: Executor::current(), clock, lockstep: None }
    }

    /// That of the engine's own thread, which this starts if need be.
    pub fn shared(clock: Clock, lockstep: Option<Arc<Lockstep>>) -> Result<Self> {
        Ok(Self { executor: Executor::shared()?, clock, lockstep })
    }

    /// To be called after anything that wakes one of the engine's tasks. It does nothing except in a Rust test.
    pub fn settle(&self) {
        self.lockstep.iter().for_each(|lockstep| lockstep.settle());
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.executor.spawn(task);
    }

    /// The time counts from now, and not from the first poll. The caller needs no runtime of its own.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<> {
        match &self.clock {
            Clock::Real => Either::Left(self.executor.sleep(duration)),
            Clock::Manual(timers) => Either::Right(timers.sleep_until(timers.now() + duration)),
        }
    }

    /// As `sleep`, but it may end early. The machine's timers stand still during suspend, so whoever waits for a time
    /// has to look at the clock at least as often as `longest`.
    pub fn nap(&self, duration: Duration, longest: Duration) -> impl Future<Output = ()> + Send + use<> {
        self.sleep(if matches!(self.clock, Clock::Real) { duration.min(longest) } else { duration })
    }
}

/// Runs `task` among the engine's. It must not block.
#[expect(clippy::missing_errors_doc, reason = "for the Node addon only")]
pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Result<()> {
    Executor::shared().map(|executor| executor.spawn(task))
}

/// Runs `work` among the engine's tasks, whether or not the caller awaits the result.
pub(crate) fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let (sender, result) = oneshot::channel();
    let spawned = spawn(work.map(|result| drop(sender.send(result))));
    async move {
        spawned?;
        result
            .await
            .unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, "the engine failed, which is a bug")))
    }
}

/// By the real clock, for one of the engine's tasks.
pub(crate) async fn sleep(duration: Duration) {
    Executor::current().sleep(duration).await;
}

/// `None` if `work` takes longer than `limit` by the real clock. For one of the engine's tasks.
pub(crate) async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        result = work => Some(result),
        () = sleep(limit) => None,
    }
}
