//! What schedules and elections have in common: they run until they are stopped, and no error ends them.

use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures_util::future::{OptionFuture, select};
use futures_util::{FutureExt, TryFutureExt};
use mongo_locked_core::Backoff;
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::time::Moment;
use tokio::sync::{Mutex, oneshot, watch};

use super::run_error::{AnyError, RunError, causes, with_causes};
use crate::api::lease::Lease;
use crate::api::turn::{Turn, describe_panic};
use crate::engine::Engine;
use crate::engine::phase::Phase;
use crate::engine::telemetry::{guarded, raise_error};
use crate::runtime::lockstep::Sleeper;
use crate::sync::block_on;

/// A failure that goes on is reported this often.
const REPORT_INTERVAL: Duration = Duration::from_mins(1);

/// Its clones are the same runner, but each has its own `on_error`.
#[derive(Clone)]
pub(super) struct Runner {
    pub engine: Engine,
    pub on_error: Option<Arc<dyn Fn(RunError) + Send + Sync>>,
    /// Locked for as long as bodies may run.
    running: Arc<Mutex<()>>,
    name: Name,
    /// The token of the last run that was reported for outlasting its next tick.
    overrun: Arc<AtomicI64>,
    is_stopped: watch::Sender<bool>,
    /// Only in a Rust test.
    sleeper: Option<Arc<Sleeper>>,
}

/// The calls that have failed in a row.
#[derive(Default)]
pub(super) struct Trouble {
    failures: u32,
    reported_at: Option<Moment>,
}

impl Runner {
    pub fn new(engine: Engine, name: Name) -> Self {
        let (running, overrun, is_stopped) = Default::default();
        let sleeper = engine.lockstep().map(|lockstep| lockstep.new_sleeper());
        Self { engine, on_error: None, running, name, overrun, is_stopped, sleeper }
    }

    /// Runs the loop that calls the bodies, one such loop at a time.
    pub async fn run(&self, bodies: Pin<&mut impl Future<Output = ()>>) {
        let _running = self.running.lock().await;
        match &self.sleeper {
            Some(sleeper) => sleeper.run(bodies).await,
            None => bodies.await,
        }
    }

    /// Runs one body and reports what is wrong with it, a panic too. Returns whether it has failed.
    pub async fn run_body<E, F>(&self, turn: Turn, body: impl FnOnce(Lease) -> F) -> bool
    where
        F: Future<Output = Result<(), E>>,
        E: Into<AnyError>,
    {
        let lease = turn.lease();
        let body = |lease| {
            let work = AssertUnwindSafe(async move { body(lease).map_err(E::into).await });
            work.catch_unwind()
                .map(|ending| ending.unwrap_or_else(|panic| Err(describe_panic(&*panic).into())))
        };
        let watched = self.report_overrun(&lease).then(|()| std::future::pending());
        let result = tokio::select! {
            biased;
            result = watched => result,
            result = turn.run_with(body, |error| Some(with_causes(&**error))) => result,
        };
        let Err(error) = result else { return false };
        let is_closing = |cause: &(dyn std::error::Error + 'static)| {
            cause.downcast_ref().is_some_and(|error| self.engine.is_own_closing(error))
        };
        // A run that stops because it was told to is no news, as long as another process can take its tick.
        if lease.is_final_attempt() || !causes(&*error).any(is_closing) {
            self.report(RunError { is_final: lease.is_final_attempt(), ..RunError::of_run(&lease, error) });
        }
        true
    }

    /// Calls a body that blocks its thread, while another thread watches the time for it.
    pub fn call_blocking<T>(&self, lease: Lease, body: impl FnOnce(Lease) -> T) -> T {
        let (view, (running, ended)) = (lease.view(), oneshot::channel::<()>());
        std::thread::scope(|scope| {
            let _running = running;
            let watch = || drop(block_on(select(ended, pin!(self.report_overrun(&view)))));
            drop(std::thread::Builder::new().spawn_scoped(scope, watch));
            body(lease)
        })
    }

    fn report_overrun(&self, lease: &Lease) -> impl Future<Output = ()> {
        lease.overrun().map(|error| {
            if self.overrun.swap(lease.token(), Ordering::Relaxed) != lease.token() {
                // The next tick has taken this one's place, so whatever comes of the run, its tick is not tried again.
                self.report(RunError { is_final: true, ..RunError::of_run(lease, error.into()) });
            }
        })
    }

    /// Stops at the call. If it `waits`, the future ends once no body runs.
    pub fn stop(&self, waits: bool) -> impl Future<Output = ()> + Send + use<> {
        self.is_stopped.send_replace(true);
        self.engine.settle();
        let running = self.running.clone();
        async move { drop(OptionFuture::from(waits.then(|| running.lock())).await) }
    }

    /// Gives `Closed` once the runner is stopped or its client starts to close.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut is_stopped = self.is_stopped.subscribe();
        tokio::select! {
            biased;
            _ = is_stopped.wait_for(|is_stopped| *is_stopped) => Err(Error::closed()),
            () = self.engine.reaches(Phase::Draining) => Err(Error::closed()),
            result = work => Ok(result),
        }
    }

    /// `None` if the error is the runner's end. The application may open its own client again, so that one's closing is an outage.
    pub fn setback(&self, error: Error) -> Option<Error> {
        match error.kind() {
            ErrorKind::Closed if *self.is_stopped.borrow() || self.engine.is_own_closing(&error) => None,
            ErrorKind::Closed => Some(Error::unavailable(error)),
            _ => Some(error),
        }
    }

    pub fn report(&self, error: RunError) {
        match &self.on_error {
            Some(on_error) => guarded(|| on_error(error)),
            None => raise_error(Some(&self.name), &error.in_full()),
        }
    }

    /// For an error that belongs to no run.
    pub fn report_setback(&self, error: Error) {
        self.report(RunError::new(&self.name, error.into()));
    }
}

impl Trouble {
    /// Gives when to try again, and whether the error is worth a report.
    pub fn note(&mut self, error: &Error, now: Moment) -> (Moment, bool) {
        // A call that has met an outage has been trying for its whole timeout.
        let longest = Duration::from_secs(if error.is_transient() && !error.is_lasting() { 1 } else { 60 });
        let delay = Backoff { first: Duration::from_secs(1), longest }.delay(self.failures, 0.0);
        let is_news = self.reported_at.is_none_or(|at| now - at >= REPORT_INTERVAL);
        self.failures = self.failures.saturating_add(1);
        if is_news {
            self.reported_at = Some(now);
        }
        (now + delay, is_news)
    }
}
