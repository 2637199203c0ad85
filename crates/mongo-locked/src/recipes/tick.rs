//! One attempt at one tick of a schedule: take the lock, count the attempt, and only then let the body start.

use std::time::Duration;

use futures_util::FutureExt;
use mongo_locked_core::error::{Error, LossReason, Result};
use mongo_locked_core::rules::history::{HistoryRecord, RunOutcome, RunRecord};
use mongo_locked_core::rules::mark::Tick;
use mongo_locked_core::rules::time::ServerTime;
use mongo_locked_cron::Timetable;

use super::history::Reading;
use super::recorder::Recorder;
use super::several::{Taken, take_all};
use crate::api::lease::Lease;
use crate::api::request::{Ending, LockRequest};
use crate::api::turn::Turn;

/// For `once` with `cron`. `None` means that the call's tick is done.
pub(crate) async fn begin_once(
    request: LockRequest,
    timetable: Timetable,
    wait_left: Option<Duration>,
) -> Result<Option<Turn>> {
    let (engine, job) = (&request.locks.0.engine, request.options.job());
    let name = request.locks.checked_name(&request.names)?;
    engine.ensure_open(&name)?;
    let reading = Reading::take_within(engine, &name, wait_left).await?;
    let latest = tick_at(&timetable, reading.clock.server)?;
    let next = tick_at(&timetable, latest.next)?;
    let tick = if reading.clock.server >= next.opens_at() { next } else { latest };

    let is_due =
        |reading: &Reading| job.force || !reading.history.has_done(tick, job.attempts(), &reading.lock);
    // While the last attempt runs, the tick is busy rather than done.
    let is_running =
        reading.history.last_attempt_at(tick).is_some_and(|run| run.outcome == RunOutcome::Running);
    if !is_due(&reading) && !is_running {
        return Ok(None);
    }
    match take(&request, tick, Ending::Once).await? {
        Some(turn) => begin(turn, &request, tick, reading, is_due).await,
        None => Ok(None),
    }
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

/// Takes the lock, unless its mark says that `tick` has succeeded.
pub(super) async fn take(request: &LockRequest, tick: Tick, ending: Ending) -> Result<Option<Turn>> {
    let mut request = request.clone().into_list();
    request.options.marks = request.options.job().marks(Some(tick));
    Ok(match take_all(request, ending).await? {
        Taken::Lock(turn) => Some(turn),
        Taken::Marked(_) => None,
    })
}

/// Counts the attempt if it `is_due`, or else gives the lock back. The reading is from before the grant: if it is
/// out of date, the save finds that out.
pub(super) async fn begin(
    turn: Turn,
    request: &LockRequest,
    tick: Tick,
    mut reading: Reading,
    mut is_due: impl FnMut(&Reading) -> bool,
) -> Result<Option<Turn>> {
    let (lease, holder) = (turn.lease(), request.options.holder(&request.locks));
    let count = |history: &mut HistoryRecord, reading: &Reading| {
        if history.run(lease.token()).is_none() && may_start(&lease).is_ok() && is_due(reading) {
            let run = RunRecord::new(holder.clone(), lease.token(), reading.now());
            history.begin(RunRecord { is_forced: request.options.job().force, ..run }, tick);
        }
        history.run(lease.token()).cloned()
    };
    let (turn, refusal) = match reading.edit(count).await {
        Ok(Some(run)) => {
            lease.set_attempt(tick.at, run.attempt);
            let turn = turn.recorded_by(Recorder::of_attempt(&lease, run, reading));
            match lease.hold().verdict() {
                Ok(()) => return Ok(Some(turn)),
                lost => (turn, lost),
            }
        }
        Ok(None) => (turn, may_start(&lease)),
        Err(error) => (turn, Err(error)),
    };
    turn.finish(false).await.and(refusal).map(|()| None)
}

/// A body that would be told to stop at once must not use up an attempt.
fn may_start(lease: &Lease) -> Result<()> {
    match lease.lost().now_or_never() {
        None => Ok(()),
        Some(LossReason::Closed) => Err(Error::closed().about(lease.name())),
        Some(reason) => Err(Error::lost(lease.name(), reason)),
    }
}
