//! MongoDB, as far as one lock's document goes: a journal that can stall, and a crash that forgets what is not in it.

use std::ops::RangeInclusive;

use mongo_locked_core::bson::Document;
use mongo_locked_core::request::{Form, Outcome, Written};
use mongo_locked_core::rules::change::Change;
use mongo_locked_core::rules::record::LockRecord;
use mongo_locked_core::rules::time::ServerTime;
use mongo_locked_core::wire::Topology;

use crate::shared::Shared;
use crate::time::{Second, Skew, server_time};

/// `None` until the document is made.
pub type Version = Option<Shared<LockRecord>>;

#[derive(Debug, Clone, Default, PartialEq, Hash)]
pub struct Server {
    /// What is on the disk, or on a majority of the disks.
    pub durable: Version,
    /// What the writes since a stall began have made of it, oldest first.
    pub unflushed: Vec<Version>,
    pub is_stalled: bool,
    /// How far the primary's clock is ahead of the first primary's.
    pub skew: Skew,
    /// The least and the most of any primary so far.
    pub skews: (Skew, Skew),
    /// What a deposed primary still shows to readers.
    pub deposed: Option<Version>,
}

impl Server {
    pub fn clock(&self, now: Second) -> ServerTime {
        server_time(now, self.skew)
    }

    /// The clocks that the next primary may have, if no two may differ by more than `spread`.
    pub fn next_skews(&self, spread: Skew) -> RangeInclusive<Skew> {
        self.skews.1 - spread..=self.skews.0 + spread
    }

    pub fn set_skew(&mut self, skew: Skew) {
        (self.skew, self.skews) = (skew, (self.skews.0.min(skew), self.skews.1.max(skew)));
    }

    pub fn latest(&self) -> &Version {
        self.unflushed.last().unwrap_or(&self.durable)
    }

    /// A majority read on a standalone server sees writes that are not yet in the journal.
    pub fn read(&self, topology: Topology) -> &Version {
        if topology == Topology::Standalone { self.latest() } else { &self.durable }
    }

    /// Runs the general write.
    pub fn write(&mut self, change: &Change, now: ServerTime) -> Outcome {
        let mut record = match self.latest() {
            Some(record) => LockRecord::clone(record),
            None if change.creates() => LockRecord::default(),
            None => return Outcome::Written(Written::Missing),
        };
        change.apply(&mut record, now);
        let version = Some(Shared::new(record.clone()));
        if self.is_stalled {
            self.unflushed.push(version);
        } else {
            self.durable = version;
        }
        Outcome::Written(Written::Exact(record))
    }

    /// Whether the filter of a batch's statement matches the document. These are the conditions of `wire/batch.rs`.
    pub fn matches(&self, form: Form, change: &Change) -> bool {
        let empty = LockRecord::default();
        let record = self.latest().as_deref().unwrap_or(&empty);
        match (form, &record.leases[..]) {
            (Form::Join(_), leases) => {
                leases.is_empty() && change.joins.iter().all(|join| !record.bars(&join.id))
            }
            (Form::Leave, _) => change
                .leaves
                .iter()
                .all(|leave| record.lease(&leave.id).is_some_and(|it| it.revoked.is_none())),
            (Form::General, _) => change.expected_leases().all(|id| record.lease(id).is_some()),
            (Form::Renewal | Form::Single | Form::Release | Form::Confirmation, _) => true,
        }
    }

    /// Ends a stall. The first `kept` of its writes reach the disk, and the rest are rolled back.
    pub fn recover(&mut self, kept: usize) {
        if let Some(version) = self.unflushed.drain(..).take(kept).next_back() {
            self.durable = version;
        }
        self.is_stalled = false;
    }
}

/// Whether a write with this concern is answered only once no crash can undo it. `tests/faults/journal.test.mjs` shows on
/// real servers that these wait, and that a standalone server does not for `w: "majority"`.
pub fn waits_for_disk(topology: Topology, concern: &Document) -> bool {
    let asks_for_majority = concern.get_str("w") == Ok("majority");
    concern.get_bool("j") == Ok(true) && asks_for_majority != (topology == Topology::Standalone)
}
