//! How a client closes: the calls that it waits for, and the timers that move it from phase to phase.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use mongo_locked_core::call::Shutdown;
use mongo_locked_core::error::{Error, ErrorKind, Result};
use tokio::sync::{oneshot, watch};

use super::Engine;
use super::actor::Command;
use super::phase::Phase;
use crate::runtime::lockstep::Lockstep;

/// How long after its timeout a closing waits for the histories of the runs that it has cut off. The process may exit next,
/// and those runs would then count as dead.
const PATIENCE_FOR_HISTORIES: Duration = Duration::from_secs(1);

/// A call or a lease keeps one of these, and the grace ends early once there is none.
pub(crate) struct UnderWay(Option<watch::Receiver<()>>, Option<Arc<Lockstep>>);

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0 = None;
        self.1.iter().for_each(|lockstep| lockstep.settle());
    }
}

/// What a call of `close` asks for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Plan {
    pub grace: Duration,
    pub timeout: Duration,
    pub releases: bool,
}

impl Engine {
    /// Starts closing at the call. The future ends once running bodies have ended and released, or at the timeout.
    pub fn close(&self, plan: Plan) -> impl Future<Output = ()> + use<> {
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
                        () = engine.0.unwritten_runs.closed() => {}
                        () = engine.sleep(PATIENCE_FOR_HISTORIES) => {}
                    }
                    engine.enter(Phase::Overdue);
                }
            }
            reply.send(()).unwrap_or_default();
        });
        replied.map(Result::unwrap_or_default)
    }

    pub fn is_closed(&self) -> bool {
        *self.0.phase.borrow() >= Phase::Closed
    }

    /// Whether `error` says that this client has closed, and not that the application has closed the one under it.
    pub fn is_own_closing(&self, error: &Error) -> bool {
        let is_open = *self.0.phase.borrow() == Phase::Open && self.0.process.is_current();
        error.kind() == ErrorKind::Closed && !is_open
    }

    pub async fn reaches(&self, wanted: Phase) {
        drop(self.0.phase.subscribe().wait_for(|phase| *phase >= wanted).await);
    }

    /// For a call that starts with a side document, which the core serves even while it closes.
    pub fn ensure_open(&self, name: &str) -> Result<()> {
        if self.is_closed() { Err(Error::closed().about(name)) } else { Ok(()) }
    }

    /// Lets a call for the lock `name` begin. During the grace, only one that is part of a running body may.
    pub fn admit(&self, name: &str, is_inside_a_body: impl FnOnce() -> bool) -> Result<UnderWay> {
        let (under_way, phase) = (self.under_way(), *self.0.phase.borrow());
        if phase == Phase::Open || is_inside_a_body() {
            Ok(under_way)
        } else {
            Err(Error::closed().about(name))
        }
    }

    pub fn under_way(&self) -> UnderWay {
        UnderWay(Some(self.0.under_way.subscribe()), self.lockstep().cloned())
    }

    /// To be kept until the end of a run is in its history.
    pub fn unwritten_run(&self) -> impl Send + use<> {
        self.0.unwritten_runs.subscribe()
    }

    fn enter(&self, next: Phase) {
        self.0.phase.send_modify(|phase| *phase = next.max(*phase));
    }

    fn end_grace(&self, plan: Plan) -> impl Future<Output = ()> + use<> {
        self.enter(Phase::Closed);
        self.shut_down(Shutdown::Orderly { releases: plan.releases })
    }

    fn shut_down(&self, shutdown: Shutdown) -> impl Future<Output = ()> + use<> {
        let (reply, replied) = oneshot::channel();
        self.send(Command::Close(shutdown, reply));
        replied.map(Result::unwrap_or_default)
    }
}
