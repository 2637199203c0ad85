//! One attempt at one tick of a schedule: take the lock, count the attempt, and only then let the body start.

use std::time::Duration;

use mongo_locked_core::error::{Error, ErrorKind, LossReason, Result};
use mongo_locked_core::rules::history::HistoryRecord;
use mongo_locked_core::rules::job::PauseRecord;
use mongo_locked_core::rules::mark::Tick;
use mongo_locked_core::rules::run::{RunOutcome, RunRecord};
use mongo_locked_core::rules::schedule::Policy;
use mongo_locked_core::rules::time::ServerTime;
use mongo_locked_spec::cron::Timetable;
use mongo_locked_spec::{Method, Spec};

use super::marks::Marks;
use crate::engine::{Call, Lease};
use crate::recipes::history::attempt::{Attempt, failed_tick};
use crate::recipes::history::reading::Reading;
use crate::recipes::history::recorder::Recorder;
use crate::recipes::section::{Begun, Section};

/// For `once` with ticks.
pub(super) async fn once(call: &Call, timetable: &Timetable) -> Result<Begun> {
    let (engine, name, spec) = (&call.engine, call.name(), &call.spec);
    engine.ensure_open(name)?;
    let mut reading = Reading::take_within(engine, name, call.wait_left()).await?;
    let tick = tick_of_call(timetable, reading.clock.server)?;

    let is_due = |reading: &Reading| {
        let is_paused = reading.history.pause_of(tick, reading.now()).is_some();
        spec.force
            || (!is_paused && !reading.has_done(tick) && reading.history.attempts_at(tick) < spec.attempts())
    };
    // While the last attempt runs, the tick is busy. That run may yet succeed, or give its attempt back.
    let is_running =
        reading.history.last_attempt_at(tick).is_some_and(|run| run.outcome == RunOutcome::Running);
    if is_due(&reading) || is_running {
        let Ok(section) = Marks::new(spec, Some(tick)).enter(call).await? else {
            return Ok(Begun::Done(None));
        };
        // The next caller may come at any time.
        let policy = Policy { retry_delay: Some(Duration::ZERO), waits: false, ..policy(spec) };
        let admit = |history: &mut HistoryRecord, reading: &Reading| {
            // A run by hand may have any expression.
            if !spec.force || !history.is_job() {
                history.describe(timetable, false);
            }
            is_due(reading)
        };
        if let Some(section) = count_attempt(section, call, tick, policy, &mut reading, admit).await? {
            return Ok(Begun::Entered(section));
        }
    }
    if let Some(pause) = reading.history.pause_of(tick, reading.now()).filter(|_| !reading.has_done(tick)) {
        let error = paused(name, pause, reading.now());
        // A job that was retired in its pause has to be listed again, or nobody could end that.
        reading
            .edit(|history, _| (!history.is_job() && history.describe(timetable, false)).then_some(()))
            .await?;
        return Ok(Begun::Paused(error));
    }
    let history = &reading.history;
    // A later tick has taken this one's place, as after a change of schedule, so the job is only as done as that is.
    let is_pending =
        history.progress.is_some_and(|later| later.tick > tick.at && later.succeeded_by.is_none());
    match history.last_attempt() {
        _ if reading.has_done(tick) && !is_pending => Ok(Begun::Done(None)),
        Some(run) if run.outcome == RunOutcome::Running => Err(Error::busy(name, Some(&run.holder))),
        run => Ok(Begun::Failed(failed_tick(name, tick.at, run))),
    }
}

fn paused(name: &str, PauseRecord { until, by, note, .. }: &PauseRecord, now: ServerTime) -> Error {
    let state = if now < *until { "the job is paused" } else { "the tick came while the job was paused" };
    let note = note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
    Error::new(ErrorKind::Busy, format!("{state} by {by:?}{note}")).about(name)
}

/// The tick that a call from the application's own scheduler belongs to.
pub(super) fn tick_of_call(timetable: &Timetable, time: ServerTime) -> Result<Tick> {
    let latest = tick_at(timetable, time)?;
    let next = tick_at(timetable, latest.next)?;
    Ok(if time >= next.opens_at() { next } else { latest })
}

/// The latest tick that is not after `time`.
pub(super) fn tick_at(timetable: &Timetable, time: ServerTime) -> Result<Tick> {
    let find = || {
        let (at, next) = (timetable.latest(time.0)?, timetable.next(time.0)?);
        let [previous, at, next, after_next] =
            [timetable.latest(at - 1)?, at, next, timetable.next(next)?].map(ServerTime);
        Some(Tick { previous, at, next, after_next })
    };
    find().ok_or_else(|| {
        Error::incompatible("the server's clock is beyond the years in which a schedule fires")
    })
}

pub(super) fn policy(spec: &Spec) -> Policy {
    let (catch_up, waits) =
        (spec.catch_up.unwrap_or(Duration::MAX), spec.wait.is_some_and(|wait| !wait.is_zero()));
    Policy { attempts: spec.attempts(), retry_delay: spec.retry_delay, catch_up, waits }
}

/// Counts the attempt if `admit` says so, or else gives the lock back. What that does to the history is saved with the count.
/// The reading is from before the grant: if it is out of date, the save finds that out.
pub(super) async fn count_attempt(
    section: Section,
    call: &Call,
    tick: Tick,
    policy: Policy,
    reading: &mut Reading,
    mut admit: impl FnMut(&mut HistoryRecord, &Reading) -> bool,
) -> Result<Option<Section>> {
    let (lease, holder) = (section.lease().clone(), call.holder());
    // A run can store its outcome in the lock's record as it releases. That leaves the history's revision as it was, so
    // saving our attempt would succeed on an old reading. While a run has no outcome, only a new reading will do.
    let is_in_doubt = |reading: &Reading| {
        reading.history.last_attempt_at(tick).is_some_and(|run| run.finished_at.is_none())
    };
    if is_in_doubt(reading) {
        reading.refresh().await?;
    }
    let (is_forced, mut follows_a_death) = (call.spec.force, false);
    let is_triggered = is_forced && call.method == Method::Schedule;
    let mut count = Count { lease: &lease, tick, policy, is_triggered, reading, run: None };
    let edited = count.reading.edit(|history: &mut HistoryRecord, reading| {
        if history.run(lease.token()).is_none() && may_start(&lease).is_ok() && admit(history, reading) {
            let run = RunRecord::new(holder.clone(), lease.token(), reading.now());
            history.begin(RunRecord { is_forced, ..run }, tick);
            follows_a_death = !is_forced && is_in_doubt(reading);
        }
        count.run = history.run(lease.token()).cloned();
        count.run.as_ref().map(drop)
    });
    let mut verdict = edited.await;
    if follows_a_death && matches!(verdict, Ok(Some(()))) {
        verdict = count.reading.refresh().await.map(|()| (!count.reading.has_done(tick)).then_some(()));
    }
    let verdict = verdict.and_then(|counted| may_start(&lease).map(|()| counted));
    let section = count.recorder().into_iter().fold(section, Section::recorded_by);
    if let Ok(Some(())) = verdict {
        return Ok(Some(section));
    }
    let error = verdict.as_ref().err().map(Error::to_string);
    section.interrupted().failing(error).finish(false).await.and(verdict).map(|_| None)
}

/// An attempt that is being counted. Once its save is on its way it may land, whatever becomes of the call.
struct Count<'a> {
    lease: &'a Lease,
    tick: Tick,
    policy: Policy,
    is_triggered: bool,
    reading: &'a mut Reading,
    run: Option<RunRecord>,
}

impl Count<'_> {
    fn recorder(&mut self) -> Option<Recorder> {
        let (run, Self { lease, tick, policy, .. }) = (self.run.take()?, &*self);
        let attempt = Attempt {
            number: run.attempt,
            is_triggered: self.is_triggered,
            allowed: (!run.is_forced).then_some(policy.attempts),
            retry_delay: policy.delay_after(run.attempt, *tick),
            ..Attempt::uncounted(*tick, self.reading.clock)
        };
        attempt.attach_to(lease);
        Some(Recorder::of_attempt(lease, run, self.reading.clone()))
    }
}

/// The call has been cancelled, so its recorder is to give the attempt back.
impl Drop for Count<'_> {
    fn drop(&mut self) {
        drop(self.recorder());
    }
}

/// A body that would be told to stop at once must not use up an attempt.
fn may_start(lease: &Lease) -> Result<()> {
    match lease.stop_reason() {
        None => Ok(()),
        Some(LossReason::Closed) => Err(Error::closed().about(lease.name())),
        Some(reason) => Err(Error::lost(lease.name(), reason)),
    }
}
