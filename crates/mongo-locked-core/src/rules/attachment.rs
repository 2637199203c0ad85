//! The documents that are kept beside a lock's: a job's history, and a shared value. Who holds never rests on them.

use std::sync::Arc;

use super::history::HistoryRecord;
use super::mark::Memory;
use super::record::LINGER;
use super::run::RunRecord;
use super::time::ServerTime;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attachment {
    History,
    Value,
}

/// The result of a job, for the callers that its mark stands for.
#[derive(Debug, Clone, PartialEq)]
pub struct ValueRecord {
    /// It goes only with the mark that has this token.
    pub token: i64,
    /// `None` once it has been forgotten.
    pub json: Option<Arc<str>>,
}

/// A durable write of an attachment. It may be applied late, twice or not at all.
#[derive(Debug, Clone)]
pub enum Save {
    History(Arc<HistoryEdit>),
    /// Puts a run without a tick into its history, unless a later word on it is there. It needs no read, so runs that share a
    /// semaphore never get in each other's way.
    Run {
        run: Arc<RunRecord>,
        /// The time is added to this, so that a late copy cannot bring back a revision that somebody has read.
        revision: Arc<str>,
    },
    /// Lands unless a later holder's value is there, and is kept for a little longer than its mark.
    Value {
        value: ValueRecord,
        keep: Memory,
    },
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

/// What is stored beside one lock. The memory store runs this, and MongoDB's commands are tested against it.
#[derive(Debug, Default)]
pub struct Attachments {
    pub history: Option<HistoryRecord>,
    pub value: Option<(ValueRecord, ServerTime)>,
}

impl Save {
    pub fn attachment(&self) -> Attachment {
        match self {
            Self::History(_) | Self::Run { .. } => Attachment::History,
            Self::Value { .. } => Attachment::Value,
        }
    }

    /// Returns whether it has landed.
    pub fn apply(&self, stored: &mut Attachments, now: ServerTime) -> bool {
        match self {
            Self::History(edit) => edit.apply(&mut stored.history),
            Self::Run { run, revision } => {
                let history = stored.history.get_or_insert_default();
                history.revision = Some(format!("{revision}@{}", now.0).into());
                history.keep_until(run.kept_until());
                let has_ended = run.finished_at.is_some();
                if history.run(run.token).is_none_or(|old| has_ended && old.finished_at <= run.finished_at) {
                    history.insert(RunRecord::clone(run));
                }
                if has_ended {
                    history.trim();
                }
                true
            }
            Self::Value { value, keep } => {
                let lands = stored.value.as_ref().is_none_or(|(old, _)| old.token <= value.token);
                if lands {
                    stored.value = Some((value.clone(), keep.end(now) + LINGER));
                }
                lands
            }
        }
    }
}

impl HistoryEdit {
    pub fn between(old: &HistoryRecord, new: &HistoryRecord) -> Self {
        let runs = new.runs.iter().filter(|run| !old.runs.contains(run)).cloned().collect();
        Self {
            replaces: old.revision.clone(),
            changed: HistoryRecord { runs, revision: new.revision.clone(), ..*new },
            dropped: old.runs.iter().map(|run| run.token).filter(|token| new.run(*token).is_none()).collect(),
        }
    }

    fn apply(&self, stored: &mut Option<HistoryRecord>) -> bool {
        let Self { replaces, changed, dropped } = self;
        if stored.as_ref().is_some_and(|old| ![replaces, &changed.revision].contains(&&old.revision)) {
            return false;
        }
        let old_runs = stored.take().unwrap_or_default().runs.into_iter();
        let history = stored.insert(changed.clone());
        history
            .runs
            .extend(old_runs.filter(|run| !dropped.contains(&run.token) && changed.run(run.token).is_none()));
        history.runs.sort_by_key(|run| run.token);
        true
    }
}

impl Attachments {
    /// Does what the TTL index would. Returns whether anything is left.
    pub fn purge(&mut self, now: ServerTime) -> bool {
        self.history.take_if(|history| history.purge_at <= now);
        self.value.take_if(|(_, purge_at)| *purge_at <= now);
        self.history.is_some() || self.value.is_some()
    }
}
