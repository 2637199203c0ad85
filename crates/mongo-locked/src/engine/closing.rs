//! How a client closes: the calls that it waits for, and the timers that move it from phase to phase.

use std::time::Duration;

use futures_util::FutureExt;
use mongo_locked_core::call::Shutdown;
use mongo_locked_core::error::{Error, ErrorKind, Result};
use tokio::sync::{oneshot, watch};

use super::client::Engine;
use super::command::Command;
use super::phase::Phase;
use crate::runtime::Runtime;

/// How long after its timeout a closing waits for writes such as the histories of the runs that it has cut off. The process
/// may exit next, and those runs would then count as dead.
const PATIENCE_FOR_LAST_WRITES: Duration = Duration::from_secs(1);

/// A call or a lease keeps one of these, and the grace ends early once there is none.
pub(crate) struct UnderWay(Option<watch::Receiver<()>>, Runtime);

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0 = None;
        self.1.settle();
    }
}

/// How to [close](crate::Locks::close_with) a client.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Close {
    grace: Duration,
    timeout: Duration,
    releases: bool,
}

impl Default for Close {
    fn default() -> Self {
        Self { grace: Duration::ZERO, timeout: Duration::MAX, releases: false }
    }
}

impl Close {
    /// With no grace and no timeout.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the calls and leases that are under way this long to finish undisturbed. Meanwhile only their own bodies
    /// may ask for further locks. Schedules start no more runs, and a leader is told to stop at once.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Ends this long after the call even if a body hangs. That body's lease is then lost, and left to expire. If its run has
    /// a history, the call waits up to a second more for that to say so.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Also releases the leases that have no body, once the grace is over. Whatever still works under one of those may
    /// then overlap the next holder.
    pub fn release(self) -> Self {
        Self { releases: true, ..self }
    }
}

impl Engine {
    /// Starts closing before the future is polled. The future ends once running bodies have ended and released, or at
    /// the timeout.
    pub fn close(&self, plan: Close) -> impl Future<Output = ()> + use<> {
        self.enter(Phase::Draining);
        // At the call, so that it comes before whatever the caller does next.
        let at_once = plan.grace.is_zero().then(|| self.end_grace(plan));
        let (engine, (reply, replied)) = (self.clone(), oneshot::channel());
        self.spawn(async move {
            let orderly = async {
                if let Some(closed) = at_once {
                    return closed.await;
                }
                tokio::select! {
                    () = engine.0.under_way.closed() => {}
                    () = engine.sleep(plan.grace) => {}
                    // Another call has had a shorter grace.
                    () = engine.reaches(Phase::Closed) => {}
                }
                engine.end_grace(plan).await;
            };
            tokio::select! {
                biased;
                () = orderly => {}
                () = engine.reaches(Phase::Overdue) => {}
                () = engine.sleep(plan.timeout) => {
                    drop(engine.end_grace(plan));
                    engine.shut_down(Shutdown::Abrupt).await;
                    tokio::select! {
                        biased;
                        () = engine.0.last_writes.closed() => {}
                        () = engine.sleep(PATIENCE_FOR_LAST_WRITES) => {}
                    }
                    engine.enter(Phase::Overdue);
                }
            }
            reply.send(()).unwrap_or_default();
        });
        replied.map(Result::unwrap_or_default)
    }

    #[must_use]
    pub fn is_closed(&self) -> bool {
        *self.0.phase.borrow() >= Phase::Closed
    }

    /// Whether `error` says that this client has closed, and not that the application has closed the one under it.
    pub(crate) fn is_own_closing(&self, error: &Error) -> bool {
        let is_open = *self.0.phase.borrow() == Phase::Open && self.0.process.is_current();
        error.kind() == ErrorKind::Closed && !is_open
    }

    pub(crate) async fn reaches(&self, wanted: Phase) {
        drop(self.0.phase.subscribe().wait_for(|phase| *phase >= wanted).await);
    }

    /// For a call that starts with a side document, which the core serves even while it closes.
    pub(crate) fn ensure_open(&self, name: &str) -> Result<()> {
        if self.is_closed() { Err(Error::closed().about(name)) } else { Ok(()) }
    }

    /// Lets a call for the lock `name` begin. During the grace, only one that is part of a running body may.
    pub(super) fn admit(&self, name: &str, is_inside_a_body: impl FnOnce() -> bool) -> Result<UnderWay> {
        let (under_way, phase) = (self.under_way(), *self.0.phase.borrow());
        if phase == Phase::Open || is_inside_a_body() {
            Ok(under_way)
        } else {
            Err(Error::closed().about(name))
        }
    }

    pub(super) fn under_way(&self) -> UnderWay {
        UnderWay(Some(self.0.under_way.subscribe()), self.runtime().clone())
    }

    /// A closing that has timed out still waits briefly until this is dropped.
    pub(crate) fn last_write(&self) -> impl Send + use<> {
        self.0.last_writes.subscribe()
    }

    fn enter(&self, next: Phase) {
        self.0.phase.send_modify(|phase| *phase = next.max(*phase));
    }

    fn end_grace(&self, plan: Close) -> impl Future<Output = ()> + use<> {
        self.enter(Phase::Closed);
        self.shut_down(Shutdown::Orderly { releases: plan.releases })
    }

    fn shut_down(&self, shutdown: Shutdown) -> impl Future<Output = ()> + use<> {
        let (reply, replied) = oneshot::channel();
        self.send(Command::Close(shutdown, reply));
        replied.map(Result::unwrap_or_default)
    }
}
