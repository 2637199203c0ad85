//! What schedules and elections have in common: they run until they are stopped, and no error ends them.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use mongo_locked_core::Backoff;
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::time::Moment;
use tokio::sync::{Mutex, watch};

use crate::engine::Engine;
use crate::engine::phase::Phase;
use crate::runtime::lockstep::Sleeper;

/// A failure that goes on is reported this often.
const REPORT_INTERVAL: Duration = Duration::from_mins(1);

pub(super) type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// Its clones are the same runner, but each has its own `on_error`.
#[derive(Clone)]
pub(super) struct Runner {
    pub engine: Engine,
    pub on_error: Option<Arc<dyn Fn(AnyError) + Send + Sync>>,
    /// Locked for as long as bodies may run.
    running: Arc<Mutex<()>>,
    /// For a warning, such as `the schedule "report"`.
    title: Arc<str>,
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
    pub fn new(engine: Engine, title: String) -> Self {
        let (running, is_stopped) = Default::default();
        let sleeper = engine.lockstep().map(|lockstep| lockstep.new_sleeper());
        Self { engine, on_error: None, running, title: title.into(), is_stopped, sleeper }
    }

    /// Runs the loop that calls the bodies, one such loop at a time.
    pub async fn run(&self, bodies: Pin<&mut impl Future<Output = ()>>) {
        let _running = self.running.lock().await;
        match &self.sleeper {
            Some(sleeper) => sleeper.run(bodies).await,
            None => bodies.await,
        }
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

    pub fn report(&self, error: AnyError) {
        match &self.on_error {
            Some(on_error) => on_error(error),
            None => self.engine.warn(format!("{} had an error: {error}", self.title)),
        }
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
