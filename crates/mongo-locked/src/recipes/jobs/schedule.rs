//! A job that runs on every tick, in whichever process gets there first. The core's [`Planner`] says when.

use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::history::HistoryRecord;
use mongo_locked_core::rules::mark::Tick;
use mongo_locked_core::rules::schedule::{
    Abandoned, Decision, Hindrance, Planner, after_busy, after_busy_trigger,
};
use mongo_locked_core::rules::time::Moment;
use mongo_locked_spec::cron::Timetable;
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::marks::Marks;
use super::roster::Roster;
use super::tick::{count_attempt, policy, tick_at};
use crate::engine::Call;
use crate::recipes::history::attempt::{failed_tick, instant, missed_ticks};
use crate::recipes::history::reading::Reading;
use crate::recipes::runner::error::RunError;
use crate::recipes::runner::{Cycle, Runner, Step};

struct Ticks {
    call: Call,
    timetable: Timetable,
    planner: Planner,
    roster: Arc<Roster>,
    notified: watch::Receiver<()>,
    /// Kept from one look to the next only over a report, which must not cost the job its turn.
    slot: Option<OwnedSemaphorePermit>,
    has_slept: bool,
}

/// Fails if the client has a schedule with this name and other ticks.
pub fn schedule(mut call: Call) -> Result<Runner> {
    let timetable = *call.timetable.take().ok_or_else(|| Error::invalid("schedule needs cron"))?;
    let (roster, planner) = (call.engine.state::<Roster>(), Planner::new(policy(&call.spec)));
    let (entry, notified) = roster.enter(call.name(), &timetable)?;
    Ok(Runner::new(call, entry, |call| Ticks {
        call,
        timetable,
        planner,
        roster,
        notified,
        slot: None,
        has_slept: false,
    }))
}

impl Cycle for Ticks {
    fn advance<'a>(&'a mut self, runner: &'a Runner) -> BoxFuture<'a, Result<(Step, Moment)>> {
        self.look(runner).boxed()
    }

    fn woken(&mut self) -> BoxFuture<'_, ()> {
        self.notified.changed().map(drop).boxed()
    }
}

impl Ticks {
    /// Reads the lock and its history, and makes an attempt if those call for one.
    async fn look(&mut self, runner: &Runner) -> Result<(Step, Moment)> {
        let mut slot = self.slot.take();
        loop {
            let Self { call, timetable, planner, roster, notified, has_slept, .. } = self;
            notified.mark_unchanged();
            let mut reading = runner.unless_stopped(Reading::take(&call.engine, call.name())).await??;
            roster.listen(&call.engine);
            let tick = tick_at(timetable, reading.now())?;
            if let Some(abandoned) = planner.abandoned(reading.situation(timetable, tick)) {
                self.slot = slot;
                return Ok((Step::Report(report(call.name(), abandoned)), Moment::ORIGIN));
            }
            let held_back = if *has_slept { held_back(call, roster, &reading) } else { 0 };
            let decision = planner.plan(reading.situation(timetable, tick), held_back);
            if let Decision::LookAt(time, hindrance) = decision {
                drop(slot);
                // So that the tick is caught up, should every process be down when it comes. A process that has just
                // started writes in any case, and so takes the head start from one that it may be replacing.
                let expect = reading.edit(|history, reading| {
                    let is_new = !std::mem::replace(has_slept, true);
                    (history.describe(timetable, true) | history.expect_next(tick, reading.now()) | is_new)
                        .then_some(())
                });
                runner.unless_stopped(expect).await??;
                return Ok((note(hindrance, tick), reading.clock.surely_past(time)));
            }
            let slots = roster.slots(&call.engine);
            match slot.or_else(|| slots.clone().try_acquire_owned().ok()) {
                Some(slot) => {
                    call.spec.force = decision == Decision::TakeTrigger;
                    return self.attempt(runner, reading, tick, slot).await;
                }
                // A client that is full takes no lock, so any other may have made the run by the time that it has room.
                None => slot = runner.unless_stopped(slots.acquire_owned()).await?.ok(),
            }
        }
    }

    async fn attempt(
        &mut self,
        runner: &Runner,
        mut reading: Reading,
        tick: Tick,
        slot: OwnedSemaphorePermit,
    ) -> Result<(Step, Moment)> {
        let Self { call, timetable, planner, .. } = self;
        let is_triggered = call.spec.force;
        call.restart();
        let section = match runner.unless_stopped(Marks::new(&call.spec, Some(tick)).enter(call)).await? {
            Ok(Ok(section)) => section.keeping(slot),
            Err(error) if error.kind() != ErrorKind::Busy => return Err(error),
            Ok(Err(_)) | Err(_) => {
                let look_at = if is_triggered {
                    after_busy_trigger(reading.now())
                } else {
                    after_busy(tick, reading.now())
                };
                return Ok((note(Hindrance::Busy, tick), reading.clock.surely_past(look_at)));
            }
        };
        // From here on a stop does not interrupt, since it could waste an attempt that has been counted.
        let admit = |history: &mut HistoryRecord, reading: &Reading| {
            history.describe(timetable, true);
            reading.now() < tick.next
                && if is_triggered {
                    history.take_trigger(reading.now())
                } else {
                    planner.is_due(reading.situation(timetable, tick))
                }
        };
        let section = count_attempt(section, call, tick, policy(&call.spec), &mut reading, admit).await?;
        if let Some(section) = section.as_ref().filter(|_| !is_triggered) {
            planner.on_start(section.lease().token());
        }
        Ok((section.map_or(Step::Again, Step::Run), Moment::ORIGIN))
    }
}

/// The process that last wrote a history has a head start at the next tick, and gets 0 here. Any other process waits a
/// little for each of its other schedules, and gets their number.
fn held_back(call: &Call, roster: &Roster, reading: &Reading) -> u32 {
    let has_head_start =
        reading.history.revision.as_ref().is_some_and(|revision| call.engine.has_made(revision));
    let others = roster.names().saturating_sub(1);
    if has_head_start { 0 } else { others.try_into().unwrap_or(u32::MAX) }
}

/// For a tick that has ended without a success, of which nobody may have been told.
fn report(name: &str, abandoned: Abandoned) -> RunError {
    let (error, tick, attempt) = match abandoned {
        Abandoned::After(tick, run) => (failed_tick(name, tick, Some(&run)), tick, Some(run.attempt)),
        Abandoned::Missed { first, last } => (missed_ticks(name, first, last), last, None),
    };
    RunError { tick: Some(tick.into()), attempt, is_final: true, ..RunError::new(name, error.into()) }
}

fn note(hindrance: Hindrance, tick: Tick) -> Step {
    let state = match hindrance {
        Hindrance::Done => "is done",
        Hindrance::Failed => "has had all its attempts",
        Hindrance::Passed => "came before this schedule began, or is too old to catch up",
        Hindrance::Paused => "is paused",
        Hindrance::Busy => "waits for another process that has the lock",
        Hindrance::RetryDelay => "is tried again after the retry delay",
    };
    Step::Note(format!("the tick {} {state}; the next is {}", instant(tick.at), instant(tick.next)))
}
