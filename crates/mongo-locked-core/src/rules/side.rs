//! Side documents: what is stored under a lock's name, beside the lock's own document. Who holds a lock never rests on them.
//!
//! This file defines the kinds, and `wire/side_format.rs` says how each is stored. The client, the commands and the
//! transports treat all kinds alike, so a new kind needs no change there.

use std::sync::Arc;

use super::history::{HistoryEdit, HistoryRecord};
use super::job::TRIGGER_LIFE;
use super::mark::Memory;
use super::rate::{RateChange, RateRecord};
use super::record::LINGER;
use super::run::RunRecord;
use super::time::ServerTime;

/// A lock has at most one side document of each kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SideKind {
    History,
    Value,
    /// Tells the schedules of a job that an operator has changed its history.
    Notification,
    /// Unlike the others, it answers a change with the document that has resulted.
    Rate,
}

#[derive(Debug, Clone, PartialEq)]
pub enum SideDocument {
    History(HistoryRecord),
    Value(ValueRecord),
    /// With an id that no other notification has.
    Notification(Arc<str>),
    Rate(RateRecord),
}

/// The result of a job, for the callers that its mark stands for.
#[derive(Debug, Clone, PartialEq)]
pub struct ValueRecord {
    /// The value is valid only together with the mark that has this token.
    pub token: i64,
    /// `None` once it has been forgotten.
    pub json: Option<Arc<str>>,
}

/// An atomic and durable write to a side document. It may be applied late, twice or not at all.
#[derive(Debug, Clone)]
pub enum SideChange {
    History(Arc<HistoryEdit>),
    /// Puts a run without a tick into its history, unless a later state of that run is there. It needs no read, so runs
    /// that share a semaphore never get in each other's way.
    Run {
        run: Arc<RunRecord>,
        /// The time is added to this, so that a late copy cannot bring back a revision that somebody has read.
        revision: Arc<str>,
    },
    /// Lands unless a later holder's value is there, and is kept for a little longer than its mark.
    Value {
        value: ValueRecord,
        keep: Memory,
        /// It does not land on its own token either, so of several writers one wins.
        is_contested: bool,
    },
    /// Takes the place of any earlier notification, and is kept for as long as a trigger waits.
    Notify(Arc<str>),
    Rate(RateChange),
}

/// How many side documents of one kind may share a request.
pub struct BatchSizes {
    pub get: usize,
    pub change: usize,
}

impl SideKind {
    /// At its largest a history is 35 KB and a value 1 MB, and a command has room for 16 MB.
    pub fn batch_sizes(self) -> BatchSizes {
        match self {
            Self::History | Self::Notification => BatchSizes { get: 256, change: 256 },
            Self::Value => BatchSizes { get: 64, change: 8 },
            // Only a command for one document gives that back.
            Self::Rate => BatchSizes { get: 256, change: 1 },
        }
    }
}

impl SideDocument {
    pub fn into_history(self) -> Option<HistoryRecord> {
        if let Self::History(history) = self { Some(history) } else { None }
    }

    pub fn into_value(self) -> Option<ValueRecord> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }

    pub fn into_rate(self) -> Option<RateRecord> {
        if let Self::Rate(rate) = self { Some(rate) } else { None }
    }
}

impl SideChange {
    pub fn kind(&self) -> SideKind {
        match self {
            Self::History(_) | Self::Run { .. } => SideKind::History,
            Self::Value { .. } => SideKind::Value,
            Self::Notify(_) => SideKind::Notification,
            Self::Rate(_) => SideKind::Rate,
        }
    }

    /// The document that this change makes of the `stored` one, and when that may be purged. `None` if it does not land.
    pub fn apply(&self, stored: Option<SideDocument>, now: ServerTime) -> Option<(SideDocument, ServerTime)> {
        let history = match self {
            Self::History(edit) => edit.apply(stored.and_then(SideDocument::into_history))?,
            Self::Run { run, revision } => {
                let history = stored.and_then(SideDocument::into_history).unwrap_or_default();
                history.with_run(run, format!("{revision}@{}", now.0).into())
            }
            Self::Value { value, keep, is_contested } => {
                let highest = value.token - i64::from(*is_contested);
                let lands = stored.and_then(SideDocument::into_value).is_none_or(|old| old.token <= highest);
                return lands.then(|| (SideDocument::Value(value.clone()), keep.end(now) + LINGER));
            }
            Self::Notify(id) => return Some((SideDocument::Notification(id.clone()), now + TRIGGER_LIFE)),
            Self::Rate(change) => {
                let (rate, purge_at) =
                    change.apply(stored.and_then(SideDocument::into_rate).unwrap_or_default(), now);
                return Some((SideDocument::Rate(rate), purge_at));
            }
        };
        let purge_at = history.purge_at;
        Some((SideDocument::History(history), purge_at))
    }
}
