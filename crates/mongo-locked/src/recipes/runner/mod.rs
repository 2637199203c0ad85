//! Runs bodies again and again until it is stopped, and lets no error end that.
//!
//! A recipe gives the runner a [`Cycle`], which knows when the next body is due. A face asks the runner for one [`Step`]
//! after another, and calls the body in its own language.

pub(crate) mod drain;
pub(crate) mod error;

use std::pin::pin;
use std::sync::{Arc, Mutex};

use futures_util::future::{BoxFuture, FutureExt, pending, select};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::time::Moment;
use tokio::sync::watch;

use self::drain::{OfRunner, Runners};
use self::error::RunError;
use super::retry::Retry;
use super::section::Section;
use crate::engine::{Call, Engine, Phase};
use crate::sync::Locking;

/// What a face is to do next.
pub enum Step {
    /// Run the body, and finish the section.
    Run(Section),
    /// Take this runner's steps too, side by side with the others, and give its bodies this partition.
    Start(String, Runner),
    /// Give this to `on_error`.
    Report(RunError),
    /// Show this to a user who wants to know why nothing runs.
    Note(String),
    /// Nothing but ask again.
    Again,
    /// The runner has stopped, or its client has closed.
    End,
}

/// The part of a runner that is a recipe's own.
pub(super) trait Cycle: Send {
    /// Gives the next step, and the earliest time at which to be asked again. After an error the runner decides that.
    fn advance<'a>(&'a mut self, runner: &'a Runner) -> BoxFuture<'a, Result<(Step, Moment)>>;

    /// Ends if there is a reason to be asked before that time.
    fn woken(&mut self) -> BoxFuture<'_, ()> {
        pending().boxed()
    }

    /// Whether some other runner reports an outage for this one.
    fn is_spoken_for(&self) -> bool {
        false
    }
}

/// Clones are the same runner.
#[derive(Clone)]
pub struct Runner(Arc<RunnerState>);

struct RunnerState {
    engine: Engine,
    name: Name,
    runners: Arc<Runners>,
    is_stopped: watch::Sender<bool>,
    until_stopped: Mutex<Option<Box<dyn Send>>>,
    state: tokio::sync::Mutex<Pacing>,
}

struct Pacing {
    cycle: Box<dyn Cycle>,
    advance_at: Moment,
    retry: Retry,
}

impl Runner {
    /// `until_stopped` is kept until the runner is stopped or has ended.
    pub(super) fn new<C: Cycle + 'static>(
        mut call: Call,
        until_stopped: impl Send + 'static,
        cycle: impl FnOnce(Call) -> C,
    ) -> Self {
        call.restart();
        Self(Arc::new(RunnerState {
            engine: call.engine.clone(),
            name: call.name().clone(),
            runners: call.engine.state(),
            is_stopped: watch::Sender::default(),
            until_stopped: Mutex::new(Some(Box::new(until_stopped))),
            state: Pacing {
                cycle: Box::new(cycle(call)),
                advance_at: Moment::ORIGIN,
                retry: Retry::default(),
            }
            .into(),
        }))
    }

    /// Either sleeps or acts. Call it until it gives [`Step::End`].
    ///
    /// The two are apart so that a lock is only taken when the face asks. A process whose event loop is stuck would
    /// otherwise hold the lock, and never start the body.
    pub async fn step(&self) -> Step {
        let step = self.next_step().await;
        if matches!(step, Step::End) {
            self.stop();
        }
        step
    }

    async fn next_step(&self) -> Step {
        let (engine, state) = (self.engine(), &mut *self.0.state.lock().await);
        if engine.now() < state.advance_at {
            let sleep = pin!(engine.sleep_until(state.advance_at));
            let slept = self.unless_stopped(select(sleep, state.cycle.woken()).map(drop)).await;
            state.advance_at = Moment::ORIGIN;
            return slept.map_or(Step::End, |()| Step::Again);
        }
        let at_work = self.0.runners.at_work.subscribe();
        let error = match state.cycle.advance(self).await {
            Ok((step, advance_at)) => {
                state.advance_at = advance_at;
                state.retry = Retry::default();
                let Step::Run(section) = step else { return step };
                section.lease().extensions.get_or_insert_with(|| OfRunner);
                return Step::Run(section.keeping(at_work));
            }
            Err(error) if self.is_ended_by(&error) => return Step::End,
            // The application has closed the `MongoClient` that it lent us. It may open it again, so this is an outage.
            Err(error) if error.kind() == ErrorKind::Closed => Error::unavailable(error),
            Err(error) => error,
        };
        let is_news;
        (state.advance_at, is_news) = state.retry.note(&error, engine.now());
        let is_news = is_news && !(error.is_transient() && state.cycle.is_spoken_for());
        if is_news { Step::Report(RunError::new(self.name(), error.into())) } else { Step::Again }
    }

    /// Starts no more bodies. A step that is under way has to end by itself, since it may be counting an attempt or
    /// leaving the queue.
    pub fn stop(&self) {
        self.0.until_stopped.locked().take();
        self.0.is_stopped.send_replace(true);
        self.engine().settle();
    }

    #[must_use]
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    #[must_use]
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Gives `Closed` once the runner is stopped, or its client is drained or starts to close.
    pub(super) async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let (mut is_stopped, mut is_drained) =
            (self.0.is_stopped.subscribe(), self.0.runners.is_drained.subscribe());
        tokio::select! {
            biased;
            _ = is_stopped.wait_for(|is_stopped| *is_stopped) => Err(Error::closed()),
            _ = is_drained.wait_for(|is_drained| *is_drained) => Err(Error::closed()),
            () = self.engine().reaches(Phase::Draining) => Err(Error::closed()),
            result = work => Ok(result),
        }
    }

    pub(super) fn is_ended_by(&self, error: &Error) -> bool {
        let is_stopped = *self.0.is_stopped.borrow() || *self.0.runners.is_drained.borrow();
        (error.kind() == ErrorKind::Closed && is_stopped) || self.engine().is_own_closing(error)
    }
}
