//! Leader election: a wait for the lock, a body under it, and back to the end of the queue.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use mongo_locked_core::Backoff;
use mongo_locked_core::error::Result;
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::time::Moment;

use super::run_error::RunError;
use super::runner::{Runner, Trouble};
use crate::api::lease::Lease;
use crate::api::request::{Ending, LockRequest, Reentry};
use crate::api::scope::Scope;
use crate::api::turn::Turn;
use crate::sync::{Locking, block_on};

/// After a body has failed. It starts again from the shortest delay once one has led for the longest.
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };

/// A body that returns at once must not keep the server busy.
const SHORTEST_ROUND: Duration = Duration::from_millis(100);

/// How long a candidate that stops waits to be out of the queue. Its place expires in seconds anyway.
const PATIENCE_TO_LEAVE: Duration = Duration::from_secs(1);

/// This process's part in an election. It is made by [`LockRequest::elect`], and its clones are the same candidate.
///
/// ```
/// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
/// # let locks = mongo_locked::Locks::connect("memory://").await?;
/// # async fn shutdown() {}
/// # async fn coordinate() -> std::io::Result<()> { Ok(()) }
/// let election = locks.lock("leader").elect()?;
/// let lead = |lease: mongo_locked::Lease| async move {
///     tokio::select! {
///         result = coordinate() => result,
///         _ = lease.lost() => Ok(()),
///     }
/// };
/// tokio::join!(election.run(lead), async {
///     shutdown().await;
///     election.stop().await;
/// });
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "an election does nothing until you call run"]
pub struct Election {
    shared: Arc<Shared>,
    runner: Runner,
}

struct Shared {
    request: LockRequest,
    name: Name,
    /// The latest, which may have ended.
    lease: std::sync::Mutex<Option<Lease>>,
    state: tokio::sync::Mutex<State>,
}

struct State {
    stand_at: Moment,
    /// When the last body started, until its end has been taken into account.
    led_from: Option<Moment>,
    /// How many bodies in a row have failed.
    failures: u32,
    trouble: Trouble,
}

impl LockRequest {
    /// Makes this process a candidate to hold the lock, for as long as it [`run`](Election::run)s.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a bad name or option.
    pub fn elect(mut self) -> Result<Election> {
        self.options.terms(Ending::Elect, &self.locks)?;
        let name = self.locks.checked_name(&self.names)?;
        self.options.without_limits_by_default();
        // Its terms of office are no part of the body that may have started it.
        self.options.reentry = Reentry::Wait;
        self.options.enclosing.clear();
        let runner = Runner::new(self.locks.0.engine.clone(), name.clone());
        let state =
            State { stand_at: Moment::ORIGIN, led_from: None, failures: 0, trouble: Trouble::default() };
        Ok(Election {
            shared: Arc::new(Shared { request: self, name, lease: None.into(), state: state.into() }),
            runner,
        })
    }
}

impl Election {
    /// Takes the errors and panics of the body, and this crate's [`Error`](crate::Error)s. They otherwise go to `tracing`,
    /// or to stderr if nothing subscribes. An outage that goes on is reported once a minute.
    pub fn on_error(mut self, on_error: impl Fn(RunError) + Send + Sync + 'static) -> Self {
        self.runner.on_error = Some(Arc::new(on_error));
        self
    }

    /// Runs `body` whenever this process leads, until the election is [stopped](Self::stop) or the client closes. The
    /// body should return when [`Lease::lost`] does.
    ///
    /// When the body ends, the lock passes on and this process stands again. After an error or a loss it first waits for
    /// about a second, which doubles up to 30 s while they go on. No error or panic ends the election.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the queue, or drops the body as [`LockRequest::run`] does.
    pub async fn run<E, F>(&self, mut body: impl FnMut(Lease) -> F)
    where
        F: Future<Output = Result<(), E>>,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let terms = async {
            let mut has_failed = false;
            while let Some(turn) = self.stand(has_failed).await.transpose() {
                has_failed = match turn.map_err(|error| self.runner.report_setback(error)) {
                    Ok(turn) => self.runner.run_body(turn, &mut body).await,
                    Err(()) => true,
                };
            }
        };
        self.runner.run(pin!(terms)).await;
    }

    /// The blocking form of [`run`](Self::run).
    pub fn run_blocking<E>(&self, mut body: impl FnMut(Lease) -> Result<(), E>)
    where
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        block_on(self.run(|lease| std::future::ready(body(lease))));
    }

    /// Whether this process leads right now, as [`Lease::is_held`] says.
    #[must_use]
    pub fn is_leader(&self) -> bool {
        self.shared.lease.locked().as_ref().is_some_and(Lease::is_held)
    }

    /// Leaves the queue, or signals the body through [`Lease::lost`], starting at the call. The future ends once the body
    /// has ended and the lock is released, or at once inside that body.
    ///
    /// # Cancel safety
    ///
    /// The election stops even if the future is dropped.
    pub fn stop(&self) -> impl Future<Output = ()> + Send + use<> {
        let Shared { request, name, .. } = &*self.shared;
        self.runner.stop(Scope::find(|lease| lease.blocks(&request.locks, name)).is_none())
    }

    /// The blocking form of [`stop`](Self::stop).
    pub fn stop_blocking(&self) {
        block_on(self.stop());
    }

    /// Waits to lead, for a body that Rust does not call. Say whether the last body `has_failed`, and call it until it gives
    /// `None`.
    #[doc(hidden)]
    pub async fn stand(&self, has_failed: bool) -> Result<Option<Turn>> {
        let (runner, state) = (&self.runner, &mut *self.shared.state.lock().await);
        state.rest_after_body(has_failed, runner.engine.now());
        while runner.unless_stopped(runner.engine.sleep_until(state.stand_at)).await.is_ok() {
            let turn = runner.unless_stopped(self.shared.request.clone().begin()).await.flatten();
            match turn.map_err(|error| runner.setback(error)) {
                Ok(turn) => {
                    (state.led_from, state.trouble) = (Some(runner.engine.now()), Trouble::default());
                    self.take_office(turn.lease());
                    return Ok(Some(turn));
                }
                Err(None) => {
                    self.await_leave().await;
                    break;
                }
                Err(Some(error)) => {
                    let is_news;
                    (state.stand_at, is_news) = state.trouble.note(&error, runner.engine.now());
                    if is_news {
                        return Err(error);
                    }
                }
            }
        }
        Ok(None)
    }

    fn take_office(&self, lease: Lease) {
        *self.shared.lease.locked() = Some(lease.view());
        let runner = self.runner.clone();
        self.runner.engine.spawn(async move {
            if runner.unless_stopped(lease.ended()).await.is_err() {
                lease.hold().signal_closing();
            }
        });
    }

    /// A process often exits after it has stopped, and a place that it left behind would delay the next leader. Any write
    /// that follows the leave shows that it has landed.
    async fn await_leave(&self) {
        let engine = &self.runner.engine;
        tokio::select! {
            biased;
            _ = engine.sweep(&self.shared.name) => {}
            () = engine.sleep(PATIENCE_TO_LEAVE) => {}
        }
    }
}

impl State {
    fn rest_after_body(&mut self, has_failed: bool, now: Moment) {
        let Some(led_from) = self.led_from.take() else { return };
        if !has_failed || now - led_from >= BACKOFF.longest {
            self.failures = 0;
        }
        self.stand_at =
            if has_failed { now + BACKOFF.delay(self.failures, 0.0) } else { led_from + SHORTEST_ROUND };
        self.failures = self.failures.saturating_add(has_failed.into());
    }
}

impl fmt::Debug for Election {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Election").field("name", &self.shared.name).finish_non_exhaustive()
    }
}
