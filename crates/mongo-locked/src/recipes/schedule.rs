//! A job that runs on every tick, in whichever process gets there first. The core's [`Planner`] says when.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::SystemTime;

use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::mark::Tick;
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::schedule::{Abandoned, Decision, Hindrance, Planner, Policy, after_busy};
use mongo_locked_core::rules::time::Moment;
use mongo_locked_cron::Timetable;
use tokio::sync::Mutex;

use super::attempt::{failed_tick, missed_ticks};
use super::history::Reading;
use super::roster::Entry;
use super::run_error::RunError;
use super::runner::{Runner, Trouble};
use super::tick::{self, tick_at};
use crate::api::lease::Lease;
use crate::api::request::{Ending, LockRequest, Reentry};
use crate::api::scope::Scope;
use crate::api::turn::Turn;
use crate::sync::{Locking, block_on};

/// A job that runs once on every tick, among all the processes that [`run`](Self::run) its schedule. It is made by
/// [`LockRequest::schedule`], and its clones are the same schedule.
///
/// There is no leader. If a run fails or its process dies, any process tries again after the
/// [`retry_delay`](LockRequest::retry_delay). One that is interrupted by a shutdown is taken over at once. Runs never overlap. A name that is new waits for its first tick.
///
/// ```
/// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
/// # let locks = mongo_locked::Locks::connect("memory://").await?;
/// # async fn shutdown() {}
/// # async fn send_report(_: Option<std::time::SystemTime>) -> std::io::Result<()> { Ok(()) }
/// let schedule = locks.lock("report").cron("0 2 * * *").time_zone("Europe/Paris").schedule()?;
/// tokio::join!(schedule.run(|lease| send_report(lease.tick())), async {
///     shutdown().await;
///     schedule.stop().await;
/// });
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a schedule does nothing until you call run"]
pub struct Schedule {
    shared: Arc<Shared>,
    runner: Runner,
}

/// What has come of [`Schedule::step`].
pub enum Step {
    /// The caller is to run the body.
    Turn(Turn),
    /// There is nothing to do for this tick now.
    Hindered(Hindrance, Tick),
    /// A tick has ended without a success, and nobody may have been told. A tick that was missed has no attempt.
    #[expect(missing_docs, reason = "the fields are those of `RunError`")]
    Abandoned { error: Error, tick: SystemTime, attempt: Option<u32> },
    /// There is nothing to tell.
    Again,
    /// The schedule has stopped, or the client has closed.
    End,
}

struct Shared {
    request: LockRequest,
    name: Name,
    timetable: Timetable,
    policy: Policy,
    /// Until the schedule is stopped.
    entry: std::sync::Mutex<Option<Entry>>,
    state: Mutex<State>,
}

struct State {
    planner: Planner,
    look_at: Moment,
    has_slept: bool,
    trouble: Trouble,
}

impl Schedule {
    /// For the bindings, whose requests have their options already.
    #[doc(hidden)]
    pub fn new(mut request: LockRequest) -> Result<Self> {
        let terms = request.options.terms(Ending::Schedule, &request.locks)?;
        let (name, job) = (request.locks.checked_name(&request.names)?, request.options.job());
        let timetable = job.timetable()?.ok_or_else(|| Error::invalid("schedule needs cron"))?;
        let policy = job.policy(!terms.wait.is_zero());
        // Its runs are no part of the body that may have started it.
        request.options.reentry = Reentry::Wait;
        let state = Mutex::new(State {
            planner: Planner::new(policy),
            look_at: Moment::ORIGIN,
            has_slept: false,
            trouble: Trouble::default(),
        });
        let entry = Some(request.locks.0.schedules.enter(&name, &timetable)?).into();
        let runner = Runner::new(request.locks.0.engine.clone(), name.clone());
        Ok(Self { shared: Arc::new(Shared { request, name, timetable, policy, entry, state }), runner })
    }

    /// Takes the errors and panics of the body, and this crate's [`Error`]s. They otherwise go to `tracing`, or to stderr
    /// if nothing subscribes. An outage that goes on is reported once a minute. A tick that was missed or whose last run
    /// died, and a run that outlasts its next tick, are errors of the kind [`Failed`](ErrorKind::Failed).
    pub fn on_error(mut self, on_error: impl Fn(RunError) + Send + Sync + 'static) -> Self {
        self.runner.on_error = Some(Arc::new(on_error));
        self
    }

    /// Runs `body` whenever this process has an attempt, until the schedule is [stopped](Self::stop) or the client
    /// closes. No error or panic ends it. [`Lease::tick`] says which tick a run is for.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops a body that is running, which has then been interrupted.
    pub async fn run<E, F>(&self, mut body: impl FnMut(Lease) -> F)
    where
        F: Future<Output = Result<(), E>>,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let runs = async {
            loop {
                match self.step().await {
                    Ok(Step::End) => return,
                    Ok(Step::Hindered(..) | Step::Again) => {}
                    Ok(Step::Turn(turn)) => drop(self.runner.run_body(turn, &mut body).await),
                    Ok(Step::Abandoned { error, tick, attempt }) => {
                        let error = RunError::new(&self.shared.name, error.into());
                        self.runner.report(RunError { tick: Some(tick), attempt, is_final: true, ..error });
                    }
                    Err(error) => self.runner.report_setback(error),
                }
            }
        };
        self.runner.run(pin!(runs)).await;
    }

    /// The blocking form of [`run`](Self::run).
    pub fn run_blocking<E>(&self, mut body: impl FnMut(Lease) -> Result<(), E>)
    where
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        block_on(self.run(|lease| std::future::ready(self.runner.call_blocking(lease, &mut body))));
    }

    /// Starts no more runs in this process, from the call on. The future ends once a run that is under way has ended,
    /// or at once inside the body of any job with ticks, since two of those could wait for each other.
    ///
    /// # Cancel safety
    ///
    /// The schedule stops even if the future is dropped.
    pub fn stop(&self) -> impl Future<Output = ()> + Send + use<> {
        self.shared.entry.locked().take();
        self.runner.stop(Scope::find(|lease| lease.tick().is_some()).is_none())
    }

    /// The blocking form of [`stop`](Self::stop).
    pub fn stop_blocking(&self) {
        block_on(self.stop());
    }

    /// Sleeps or looks, for a body that Rust does not call. Call it until it gives [`Step::End`].
    ///
    /// The two are apart so that a tick is only taken when the caller asks. A process whose event loop is stuck would
    /// otherwise hold the lock, and never start the body.
    #[doc(hidden)]
    pub async fn step(&self) -> Result<Step> {
        let (runner, state) = (&self.runner, &mut *self.shared.state.lock().await);
        let step = if runner.engine.now() < state.look_at {
            runner.unless_stopped(runner.engine.sleep_until(state.look_at)).await.map(|()| Step::Again)
        } else {
            self.look(state).await.inspect(|_| state.trouble = Trouble::default())
        };
        match step.map_err(|error| runner.setback(error)) {
            Err(None) => Ok(Step::End),
            Err(Some(error)) => {
                let is_news;
                (state.look_at, is_news) = state.trouble.note(&error, runner.engine.now());
                if is_news { Err(error) } else { Ok(Step::Again) }
            }
            Ok(step) => Ok(step),
        }
    }

    /// Reads the lock and its history, and makes an attempt if those call for one.
    async fn look(&self, State { planner, look_at, has_slept, .. }: &mut State) -> Result<Step> {
        let (runner, Shared { request, name, timetable, policy, .. }) = (&self.runner, &*self.shared);
        let mut reading = runner.unless_stopped(Reading::take(&runner.engine, name)).await??;
        let tick = tick_at(timetable, reading.now())?;
        if let Some(abandoned) = planner.abandoned(reading.situation(tick)) {
            return Ok(abandonment(name, abandoned));
        }
        let held_back = if *has_slept { self.held_back(&reading) } else { 0 };
        if let Decision::LookAt(time, hindrance) = planner.plan(reading.situation(tick), held_back) {
            // So that the tick is caught up, should every process be down when it comes. A process that has just
            // started writes in any case, and so takes the head start from one that it may be replacing.
            let expect = reading.edit(|history, reading| {
                let is_new = !std::mem::replace(has_slept, true);
                (history.expect_next(tick, reading.now()) || is_new).then_some(())
            });
            runner.unless_stopped(expect).await??;
            *look_at = reading.clock.surely_past(time);
            return Ok(Step::Hindered(hindrance, tick));
        }
        let turn = match runner.unless_stopped(tick::take(request, tick, Ending::Schedule)).await? {
            Ok(Some(turn)) => turn,
            Err(error) if error.kind() != ErrorKind::Busy => return Err(error),
            Ok(None) | Err(_) => {
                *look_at = reading.clock.surely_past(after_busy(tick, reading.now()));
                return Ok(Step::Hindered(Hindrance::Busy, tick));
            }
        };
        // From here on a stop does not interrupt, since it could waste an attempt that has been counted.
        let is_due = |reading: &Reading| reading.now() < tick.next && planner.is_due(reading.situation(tick));
        let turn = tick::begin(turn, request, tick, *policy, &mut reading, is_due).await?;
        Ok(turn.inspect(|turn| planner.on_start(turn.lease().token())).map_or(Step::Again, Step::Turn))
    }

    fn held_back(&self, reading: &Reading) -> u32 {
        let has_head_start =
            reading.history.revision.as_ref().is_some_and(|revision| self.runner.engine.has_made(revision));
        // A lone schedule has nothing to hold up.
        let others = self.shared.request.locks.0.schedules.names().saturating_sub(1);
        if has_head_start { 0 } else { others.try_into().unwrap_or(u32::MAX) }
    }
}

fn abandonment(name: &str, abandoned: Abandoned) -> Step {
    let (error, tick, attempt) = match abandoned {
        Abandoned::After(tick, run) => (failed_tick(name, tick, Some(&run)), tick, Some(run.attempt)),
        Abandoned::Missed { first, last } => (missed_ticks(name, first, last), last, None),
    };
    Step::Abandoned { error, tick: tick.into(), attempt }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schedule").field("name", &self.shared.name).finish_non_exhaustive()
    }
}
