//! A job's history: its last runs, and how far its latest tick has got.
//!
//! It is a document of its own. A client reads it together with the lock, changes its copy, and saves that only if
//! nobody else has saved since. So these rules run in the client alone, and MongoDB has no copy of them.

use std::sync::Arc;
use std::time::Duration;

use super::mark::Tick;
use super::record::{LINGER, LockRecord};
use super::time::ServerTime;
use crate::error::LossReason;

/// How many runs are kept, besides the last success.
const RUNS_KEPT: usize = 20;

const KEPT_FOR: Duration = Duration::from_hours(90 * 24);

const MAX_ERROR_BYTES: usize = 1024;

/// One read may see the lock before a grant, and the history after the start of that run.
const READ_SPREAD: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct HistoryRecord {
    /// Names the save that made this version. A history that was never saved has none.
    pub revision: Option<Arc<str>>,
    /// In the order of their tokens.
    pub runs: Vec<RunRecord>,
    pub progress: Option<Progress>,
    /// The first tick that some process has expected and none has attempted. No earlier one was missed.
    pub next_tick: Option<ServerTime>,
    pub purge_at: ServerTime,
}

/// The latest tick that has been attempted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    pub tick: ServerTime,
    pub attempts: u32,
    /// The token of the run that succeeded.
    pub succeeded_by: Option<i64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RunRecord {
    pub tick: Option<ServerTime>,
    pub attempt: u32,
    /// It counts neither as an attempt at its tick nor as that tick's success.
    pub is_forced: bool,
    pub holder: Arc<str>,
    pub token: i64,
    pub started_at: ServerTime,
    pub finished_at: Option<ServerTime>,
    pub outcome: RunOutcome,
    pub error: Option<Arc<str>>,
}

/// What became of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum RunOutcome {
    /// It has started, and its lease still stands.
    Running,
    /// Its body succeeded under the lock.
    Succeeded,
    /// Its body failed, or was cancelled.
    Failed,
    /// Its lease was lost before its body ended.
    Lost,
    /// Its lease has gone, and its process never said how it ended.
    Died,
}

impl RunOutcome {
    /// The word by which Node and the command line know this outcome, such as `succeeded`.
    #[must_use]
    pub fn code(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Lost => "lost",
            Self::Died => "died",
        }
    }
}

impl RunRecord {
    /// A run that has just started, and has no tick.
    pub fn new(holder: Arc<str>, token: i64, started_at: ServerTime) -> Self {
        let (tick, finished_at, error) = Default::default();
        Self {
            tick,
            attempt: 1,
            is_forced: false,
            holder,
            token,
            started_at,
            finished_at,
            outcome: RunOutcome::Running,
            error,
        }
    }

    pub fn ended(self, outcome: RunOutcome, error: Option<&str>, now: ServerTime) -> Self {
        let error = error.map(|error| error[..error.floor_char_boundary(MAX_ERROR_BYTES)].into());
        Self { outcome, error, finished_at: Some(now), ..self }
    }

    fn counts_for(&self, tick: ServerTime) -> bool {
        self.tick == Some(tick) && !self.is_forced
    }
}

impl HistoryRecord {
    /// Gives an outcome to each run that is stored as running, if the lock shows that it has ended.
    pub fn settle(&mut self, lock: &LockRecord, now: ServerTime) {
        let running = self.runs.iter().filter(|run| run.outcome == RunOutcome::Running);
        for run in running.cloned().collect::<Vec<_>>() {
            let lease = lock.lease_with(run.token);
            let outcome = match (lease, lock.last.as_ref().filter(|mark| mark.token == run.token)) {
                (_, Some(mark)) => {
                    self.put(run.ended(RunOutcome::Succeeded, None, mark.finished_at));
                    continue;
                }
                (Some(lease), _) if lease.expires_at > now => continue,
                (None, _) if run.token > lock.token && now < run.started_at + READ_SPREAD => continue,
                _ if lock.fate_of(run.token) == Some(LossReason::Revoked) => RunOutcome::Lost,
                _ => RunOutcome::Died,
            };
            self.put(RunRecord { outcome, ..run });
        }
    }

    /// Whether `tick` has succeeded, has had its `attempts`, or has been overtaken by a later one.
    pub fn has_done(&self, tick: Tick, attempts: u32, lock: &LockRecord) -> bool {
        let is_over = |progress: Progress| {
            let is_spent = progress.succeeded_by.is_some() || progress.attempts >= attempts;
            progress.tick > tick.at || (progress.tick == tick.at && is_spent)
        };
        self.progress.is_some_and(is_over) || lock.last.as_ref().is_some_and(|mark| tick.is_marked_by(mark))
    }

    /// How many attempts at `tick` have begun.
    pub fn attempts_at(&self, tick: Tick) -> u32 {
        self.progress.filter(|progress| progress.tick == tick.at).map_or(0, |progress| progress.attempts)
    }

    pub fn last_attempt_at(&self, tick: Tick) -> Option<&RunRecord> {
        self.runs.iter().rfind(|run| run.counts_for(tick.at)).filter(|_| self.attempts_at(tick) > 0)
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

    /// Notes that a process waits for the tick after `tick`. Returns whether that is news.
    pub fn expect_next(&mut self, tick: Tick, now: ServerTime) -> bool {
        let is_news = self.next_tick.is_none_or(|expected| expected > tick.next);
        if is_news {
            self.next_tick = Some(tick.next);
            self.keep_until(tick.after_next.max(now + KEPT_FOR));
        }
        is_news
    }

    /// Adds a run, or puts a later word on it in the place of an earlier one.
    pub fn put(&mut self, run: RunRecord) {
        if let Some(progress) = self.progress.as_mut().filter(|progress| run.counts_for(progress.tick)) {
            progress.succeeded_by.take_if(|token| *token == run.token);
            progress.succeeded_by =
                progress.succeeded_by.or((run.outcome == RunOutcome::Succeeded).then_some(run.token));
        }
        self.keep_until(run.finished_at.unwrap_or(run.started_at) + KEPT_FOR);
        self.runs.retain(|other| other.token != run.token);
        self.runs.insert(self.runs.partition_point(|other| other.token < run.token), run);

        let last_success =
            self.runs.iter().rfind(|run| run.outcome == RunOutcome::Succeeded).map(|run| run.token);
        let old = ..self.runs.len().saturating_sub(RUNS_KEPT);
        self.runs.extract_if(old, |run| Some(run.token) != last_success).for_each(drop);
    }

    pub fn keep_until(&mut self, time: ServerTime) {
        self.purge_at = self.purge_at.max(time + LINGER);
    }
}
