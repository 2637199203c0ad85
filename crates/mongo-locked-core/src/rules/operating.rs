//! Pausing, triggering and retiring a job, and the state that it is in.
//!
//! A pause and a trigger are part of the history, because an attempt starts only by saving that. So no attempt can slip past
//! a pause, and no trigger is taken twice.

use mongo_locked_spec::cron::Timetable;

use super::history::HistoryRecord;
use super::job::{JobRecord, JobState, LEEWAY, PauseRecord, TRIGGER_LIFE, first_tick, time_to_finish};
use super::mark::Tick;
use super::run::{RunOutcome, RunRecord, kept_until};
use super::time::ServerTime;

/// Describing and retiring.
impl HistoryRecord {
    /// A history that has no description has been written by a version that stored none.
    pub fn is_job(&self) -> bool {
        self.job.is_some() || self.next_tick.is_some()
    }

    /// Returns whether that has changed the history.
    pub fn describe(&mut self, timetable: &Timetable, is_scheduled: bool) -> bool {
        let job =
            JobRecord { cron: timetable.cron().into(), time_zone: timetable.zone().into(), is_scheduled };
        // A call of `once` may stand in for a schedule, which does not make the job any less scheduled.
        let is_known = |old: &JobRecord| {
            *old == JobRecord { is_scheduled: is_scheduled || old.is_scheduled, ..job.clone() }
        };
        if self.job.as_ref().is_some_and(is_known) {
            return false;
        }
        self.job = Some(job);
        self.keep_pause();
        true
    }

    /// The runs, the progress and any pause stay for the usual time, in case some process has the job after all.
    pub fn retire(&mut self, now: ServerTime) {
        (self.job, self.next_tick, self.trigger) = (None, None, None);
        self.keep_only_until(kept_until(now));
    }
}

/// Pausing.
impl HistoryRecord {
    pub fn pause_at(&self, now: ServerTime) -> Option<&PauseRecord> {
        self.pause.as_ref().filter(|pause| now < pause.until)
    }

    /// The pause that keeps `tick` from running: one that lasts, or one in which it came.
    pub fn pause_of(&self, tick: Tick, now: ServerTime) -> Option<&PauseRecord> {
        self.pause.as_ref().filter(|pause| now < pause.until || (pause.at..pause.until).contains(&tick.at))
    }

    pub fn begin_pause(&mut self, mut pause: PauseRecord, timetable: Option<&Timetable>) {
        match &self.pause {
            // No tick has come between the two, so they are as good as one.
            Some(earlier) if first_tick(timetable, earlier.until) > pause.at => pause.at = earlier.at,
            _ => self.next_tick = self.expected_tick(timetable),
        }
        self.pause = Some(pause);
        self.keep_pause();
    }

    /// Returns whether there was a pause to end.
    pub fn end_pause(&mut self, now: ServerTime, timetable: Option<&Timetable>) -> bool {
        let Some(pause) = self.pause.as_mut().filter(|pause| now < pause.until) else { return false };
        pause.until = now;
        self.keep_only_until(kept_until(first_tick(timetable, now)));
        true
    }

    /// The first tick that still lacks an attempt. A pause that has covered a tick excuses the earlier ones too.
    pub fn expected_tick(&self, timetable: Option<&Timetable>) -> Option<ServerTime> {
        let excuse = self.pause.as_ref().filter(|pause| first_tick(timetable, pause.at) < pause.until);
        Some(first_tick(timetable, self.next_tick?.max(excuse.map(|pause| pause.until).unwrap_or_default())))
    }

    /// A history that was purged would take its pause with it.
    fn keep_pause(&mut self) {
        self.keep_until(self.pause.as_ref().map(|pause| kept_until(pause.until)).unwrap_or_default());
    }

    fn keep_only_until(&mut self, time: ServerTime) {
        self.purge_at = ServerTime::default();
        self.keep_until(time);
    }
}

/// Triggering.
impl HistoryRecord {
    pub fn is_triggered(&self, now: ServerTime) -> bool {
        self.trigger.as_ref().is_some_and(|trigger| !trigger.is_taken && now < trigger.at + TRIGGER_LIFE)
    }

    /// Returns whether there was a trigger to take.
    pub fn take_trigger(&mut self, now: ServerTime) -> bool {
        let is_triggered = self.is_triggered(now);
        self.trigger.iter_mut().for_each(|trigger| trigger.is_taken |= is_triggered);
        is_triggered
    }
}

/// Judging a history that is settled.
impl HistoryRecord {
    pub fn state(&self, now: ServerTime, timetable: Option<&Timetable>) -> JobState {
        let last_verdict = self.runs.iter().rfind(|run| run.is_success() || run.is_failure());
        match last_verdict {
            _ if self.pause_at(now).is_some() => JobState::Paused,
            _ if self.overdue_at(timetable).is_some_and(|at| at < now) => JobState::Overdue,
            Some(run) if run.is_failure() => JobState::Failing,
            _ if self.runs.iter().any(|run| run.outcome == RunOutcome::Running) => JobState::Running,
            Some(_) => JobState::Ok,
            None => JobState::New,
        }
    }

    /// The first expected tick that has had no run. A forced one will do, or an operator could not make up for a missed tick.
    pub fn unserved_tick(&self, timetable: Option<&Timetable>) -> Option<ServerTime> {
        let forced = self.runs.iter().rfind(|run| run.is_forced && run.outcome != RunOutcome::Interrupted);
        let after_forced = forced.and_then(|run| Some(first_tick(timetable, ServerTime(run.tick?.0 + 1))));
        Some(self.expected_tick(timetable)?.max(after_forced.unwrap_or_default()))
    }

    /// From when the job is overdue, unless something changes.
    fn overdue_at(&self, timetable: Option<&Timetable>) -> Option<ServerTime> {
        // The application's own scheduler may call `once` at any time in a period.
        let is_scheduled = self.job.as_ref().is_some_and(|job| job.is_scheduled);
        let slack = timetable.and_then(Timetable::period).filter(|_| !is_scheduled).unwrap_or_default();
        let due_at = match self.runs.iter().rfind(|run| run.tick.is_some()) {
            Some(&RunRecord { outcome: RunOutcome::Running, tick: Some(tick), started_at, .. }) => {
                let next =
                    timetable.map_or(self.next_tick, |timetable| timetable.next(tick.0).map(ServerTime))?;
                next.max(started_at + time_to_finish(next - tick))
            }
            // A tick that has waited for a long run, or whose run was interrupted, counts from the end of that.
            last => {
                self.unserved_tick(timetable)?.max(last.and_then(|run| run.finished_at).unwrap_or_default())
                    + LEEWAY
            }
        };
        Some(due_at + slack)
    }
}
