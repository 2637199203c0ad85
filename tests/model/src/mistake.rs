//! The classic mistakes of a lock, planted where the model meets the core, to show that the check can fail. The first five
//! are those of `tests/chaos/bugs.mjs`.

use std::time::Duration;

use mongo_locked_core::bson::{Document, doc};
use mongo_locked_core::rules::change::{Change, Leave};
use mongo_locked_core::rules::record::LockRecord;
use mongo_locked_core::rules::time::ServerTime;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mistake {
    /// A write to a replica set waits only for the primary.
    PrimaryAlone,
    /// A standalone server is asked for a majority, which it gives before it has flushed its journal.
    Unjournaled,
    /// A holder counts its term from the reply, and not from the request.
    DeadlineFromReply,
    /// Leases expire by the writer's clock, and the second client's is fast.
    ClientClock,
    /// A release takes out whoever holds the lock.
    ReleaseByName,
    /// A weighted lease is stored as one slot.
    Weightless,
    /// A resumption takes the lease by its token, from whoever has it.
    ResumeByToken,
    /// A release that has been rolled back is taken for confirmed.
    ReleaseNotRepeated,
    /// The operator's mistake: the servers' clocks differ by more than the margin.
    ClocksBeyondMargin,
}

impl Mistake {
    pub fn write_concern(self) -> Option<Document> {
        match self {
            Self::PrimaryAlone => Some(doc! { "w": 1, "j": true }),
            Self::Unjournaled => Some(doc! { "w": "majority", "j": true }),
            _ => None,
        }
    }

    pub fn alter_write(
        self,
        client: usize,
        record: Option<&LockRecord>,
        change: &mut Change,
        now: &mut ServerTime,
    ) {
        match (self, record.and_then(|record| record.leases.first())) {
            (Self::ClientClock, _) if client == 1 => *now = *now + Duration::from_mins(10),
            (Self::ReleaseByName, Some(holder)) if !change.leaves.is_empty() => {
                change.leaves.push(Leave { id: holder.id.clone(), ..Leave::default() });
            }
            (Self::Weightless, _) => change.joins.iter_mut().for_each(|join| join.weight = 1),
            (Self::ResumeByToken, Some(holder)) => {
                change.swaps.iter_mut().for_each(|swap| swap.from = holder.id.clone());
            }
            _ => {}
        }
    }
}
