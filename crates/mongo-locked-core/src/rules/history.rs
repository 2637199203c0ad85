//! A job's history: its last runs, and how far its latest tick has got.
//!
//! It is a side document. To change the progress of a tick, a client reads it together with the lock, changes its
//! copy, and saves that only if nobody else has saved since. So these rules run in the client alone.

use std::sync::Arc;
use std::time::Duration;

use super::job::{JobRecord, PauseRecord, TriggerRecord};
use super::mark::{Tick, Yield};
use super::record::{LINGER, LockRecord};
use super::run::{RUNS_KEPT, Remarks, RunOutcome, RunRecord, kept_until};
use super::time::ServerTime;
use crate::error::LossReason;

/// A read of two documents is not atomic. Within this time it may see the lock before a grant, and the history
/// after that run has started.
const READ_SPREAD: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct HistoryRecord {
    /// Names the save that made this version. A history that was never saved has none.
    pub revision: Option<Arc<str>>,
    /// In the order of their tokens.
    pub runs: Vec<RunRecord>,
    pub progress: Option<Progress>,
    /// The first tick that some process has expected and that still lacks an attempt. No earlier one was missed.
    pub next_tick: Option<ServerTime>,
    pub job: Option<JobRecord>,
    /// The latest pause, which may have ended.
    pub pause: Option<PauseRecord>,
    /// The latest trigger, which may have been taken or have lapsed.
    pub trigger: Option<TriggerRecord>,
    pub purge_at: ServerTime,
}

/// The latest tick that has been attempted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    pub tick: ServerTime,
    /// Those that have begun, less those that were refunded.
    pub attempts: u32,
    /// The token of the run that succeeded.
    pub succeeded_by: Option<i64>,
}

/// Lands only on the revision that it `replaces`, on a copy of itself, or where there is no history.
#[derive(Debug)]
pub struct HistoryEdit {
    pub replaces: Option<Arc<str>>,
    /// The new history, with only those runs that are new or changed.
    pub changed: HistoryRecord,
    /// The tokens of the runs to take out.
    pub dropped: Vec<i64>,
}

impl HistoryRecord {
    /// Gives an outcome to each run that is stored without one, if the lock shows that it has ended.
    pub fn settle(&mut self, lock: &LockRecord, now: ServerTime) {
        for run in lock.unrecorded.iter().filter(|run| run.kept_until() > now) {
            if self.run(run.token).is_none_or(|stored| stored.finished_at.is_none()) {
                self.put(run.clone());
            }
        }
        // A body may release its lock and go on running.
        let has_released = |run: &RunRecord| lock.unrecorded.iter().any(|other| other.token == run.token);
        let running = self.runs.iter().filter(|run| run.outcome == RunOutcome::Running && !has_released(run));
        for run in running.cloned().collect::<Vec<_>>() {
            let lease = lock.lease_with(run.token);
            let outcome = match (lease, lock.last.as_ref().filter(|mark| mark.token == run.token)) {
                (_, Some(mark)) => {
                    self.put(run.ended(RunOutcome::Succeeded, &Remarks::default(), mark.finished_at));
                    continue;
                }
                (Some(lease), _) if lease.expires_at > now => continue,
                (None, _) if run.token > lock.token && now < run.started_at + READ_SPREAD => continue,
                _ if lock.fate_of(run.token) == Some(LossReason::Revoked) => RunOutcome::Lost,
                _ => RunOutcome::Died,
            };
            self.put(RunRecord { outcome, ..run });
        }
        self.trim();
    }

    /// Whether `tick` has succeeded, or has been overtaken by a later one.
    pub fn has_done(&self, tick: Tick, lock: &LockRecord, now: ServerTime) -> bool {
        let is_over = |progress: Progress| {
            progress.tick > tick.at || (progress.tick == tick.at && progress.succeeded_by.is_some())
        };
        self.progress.is_some_and(is_over)
            || lock.last.as_ref().is_some_and(|mark| Yield::Tick(tick).is_met_by(mark, now))
    }

    /// How many attempts at `tick` have been counted.
    pub fn attempts_at(&self, tick: Tick) -> u32 {
        self.progress.filter(|progress| progress.tick == tick.at).map_or(0, |progress| progress.attempts)
    }

    /// The last run at the latest tick that has been attempted.
    pub fn last_attempt(&self) -> Option<&RunRecord> {
        let tick = self.progress?.tick;
        self.runs.iter().rfind(|run| run.counts_for(tick))
    }

    pub fn last_attempt_at(&self, tick: Tick) -> Option<&RunRecord> {
        self.last_attempt().filter(|run| run.tick == Some(tick.at))
    }

    pub fn last_success(&self) -> Option<&RunRecord> {
        self.runs.iter().rfind(|run| run.is_success())
    }

    pub fn last_failure(&self) -> Option<&RunRecord> {
        self.runs.iter().rfind(|run| run.is_failure())
    }

    pub fn run(&self, token: i64) -> Option<&RunRecord> {
        self.runs.iter().find(|run| run.token == token)
    }

    /// Adds `run` as the next attempt at `tick`, and counts it unless it is forced.
    pub fn begin(&mut self, run: RunRecord, tick: Tick) {
        let run = RunRecord { tick: Some(tick.at), attempt: self.attempts_at(tick).saturating_add(1), ..run };
        if !run.is_forced {
            self.progress = Some(Progress { tick: tick.at, attempts: run.attempt, succeeded_by: None });
            self.next_tick = Some(tick.next);
        }
        self.keep_until(tick.after_next);
        self.put(run);
    }

    /// Notes that a process waits for the tick after `tick`. Returns whether that has changed the history.
    pub fn expect_next(&mut self, tick: Tick, now: ServerTime) -> bool {
        // A slow process may still be waiting for a tick that another has begun.
        let has_begun = self.progress.is_some_and(|progress| progress.tick >= tick.next);
        let is_news = !has_begun && self.next_tick.is_none_or(|expected| expected > tick.next);
        if is_news {
            self.next_tick = Some(tick.next);
            self.keep_until(tick.after_next.max(kept_until(now)));
        }
        is_news
    }

    /// Adds a run, or replaces an earlier state of it.
    pub fn put(&mut self, run: RunRecord) {
        let was_counted_last =
            self.last_attempt().is_some_and(|last| last.token == run.token && !last.is_refunded);
        if let Some(progress) = self.progress.as_mut().filter(|progress| run.counts_for(progress.tick)) {
            progress.succeeded_by.take_if(|token| *token == run.token);
            progress.succeeded_by = progress.succeeded_by.or(run.is_success().then_some(run.token));
            if run.is_refunded && was_counted_last {
                progress.attempts = progress.attempts.saturating_sub(1);
                self.next_tick = Some(progress.tick);
            }
        }
        self.insert(run);
        self.trim();
    }

    /// Adds a run that has no tick, unless a later state of it is there already.
    pub(super) fn with_run(mut self, run: &RunRecord, revision: Arc<str>) -> Self {
        self.revision = Some(revision);
        self.keep_until(run.kept_until());
        let has_ended = run.finished_at.is_some();
        if self.run(run.token).is_none_or(|old| has_ended && old.finished_at <= run.finished_at) {
            self.insert(run.clone());
        }
        if has_ended {
            self.trim();
        }
        self
    }

    fn insert(&mut self, run: RunRecord) {
        self.keep_until(run.kept_until());
        self.runs.retain(|other| other.token != run.token);
        self.runs.insert(self.runs.partition_point(|other| other.token < run.token), run);
    }

    fn trim(&mut self) {
        let kept = [self.last_success(), self.last_failure()].map(|run| run.map(|run| run.token));
        let old = ..self.runs.len().saturating_sub(RUNS_KEPT);
        self.runs.extract_if(old, |run| !kept.contains(&Some(run.token))).for_each(drop);
    }

    pub fn keep_until(&mut self, time: ServerTime) {
        self.purge_at = self.purge_at.max(time + LINGER).min(ServerTime::NEVER);
    }
}

impl HistoryEdit {
    pub fn between(old: &HistoryRecord, new: &HistoryRecord) -> Self {
        let runs = new.runs.iter().filter(|run| !old.runs.contains(run)).cloned().collect();
        Self {
            replaces: old.revision.clone(),
            changed: HistoryRecord {
                runs,
                revision: new.revision.clone(),
                job: new.job.clone(),
                pause: new.pause.clone(),
                trigger: new.trigger.clone(),
                ..*new
            },
            dropped: old.runs.iter().map(|run| run.token).filter(|token| new.run(*token).is_none()).collect(),
        }
    }

    /// `None` if the edit does not land.
    pub(super) fn apply(&self, stored: Option<HistoryRecord>) -> Option<HistoryRecord> {
        let Self { replaces, changed, dropped } = self;
        if stored.as_ref().is_some_and(|old| ![replaces, &changed.revision].contains(&&old.revision)) {
            return None;
        }
        let is_kept = |run: &RunRecord| !dropped.contains(&run.token) && changed.run(run.token).is_none();
        let mut history = changed.clone();
        history.runs.extend(stored.unwrap_or_default().runs.into_iter().filter(is_kept));
        history.runs.sort_by_key(|run| run.token);
        Some(history)
    }
}
