//! What a lock tells its claims about the server, and what they tell it about their next write.

use crate::request::{Seq, Written};
use crate::rules::record::LockRecord;
use crate::rules::time::Moment;

/// The number of a request, and when it was sent.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dispatch {
    pub seq: Seq,
    pub sent: Moment,
}

/// The lock's record after a write that has landed, and which request that was. Replies may come late and in any order.
#[derive(Clone, Copy)]
pub(crate) struct Image<'a> {
    pub dispatch: Dispatch,
    pub written: &'a Written,
    /// An empty record if the reply has none.
    pub record: &'a LockRecord,
}

/// What a claim adds to a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    /// At most a renewal. A claim that only needs a fresh record adds nothing.
    Renewal,
    /// The leave of a good lease that has nothing to mark, clear or bar.
    PlainLeave,
    Other,
}
