//! What a claim knows of its own lease, and of the writes that may still affect it.

use super::input::Image;
use crate::request::Seq;
use crate::rules::record::{LeaseId, LeaseRecord, LockRecord};

/// A join, a leave or an amendment is repeated until a reply confirms it, and each repeat is a *copy*. These are the numbers of
/// the requests that carried one, and that may have landed or may still land.
#[derive(Debug, Clone, Default)]
pub(crate) struct Copies(Vec<Seq>);

impl Copies {
    pub fn add(&mut self, seq: Seq) {
        self.0.push(seq);
    }

    pub fn contains(&self, seq: Seq) -> bool {
        self.0.contains(&seq)
    }

    /// Forgets a copy whose fate is now known, and returns whether there was one.
    pub fn settle(&mut self, seq: Seq) -> bool {
        let was_there = self.contains(seq);
        // A new vector, since an empty one needs no memory for as long as the lease is held.
        self.0 = self.0.iter().copied().filter(|other| *other != seq).collect();
        was_there
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A lease of this client's that the server has confirmed.
#[derive(Debug, Clone)]
pub(crate) struct OwnLease {
    pub id: LeaseId,
    pub token: i64,
    /// The last request sent before the join was confirmed. Only a later one can prove the lease gone.
    pub known_after: Seq,
    /// The copies of its join that have had no definite answer. If there are any, its leave must bar them.
    pub joins: Copies,
}

impl OwnLease {
    /// The token must match too. A lease with this id and another token comes from a late copy of the join, which landed after
    /// this lease had gone.
    pub fn find_in<'a>(&self, record: &'a LockRecord) -> Option<&'a LeaseRecord> {
        record.lease(&self.id).filter(|stored| stored.token == self.token)
    }

    pub fn is_gone_from(&self, image: Image) -> bool {
        image.dispatch.seq > self.known_after && self.find_in(image.record).is_none()
    }

    /// The stored lease, if this very write has renewed it. A higher `seq` comes from a later write, which a read
    /// can show before it is on disk.
    pub fn renewed_by<'a>(&self, image: Image<'a>) -> Option<&'a LeaseRecord> {
        self.find_in(image.record).filter(|stored| stored.seq == image.dispatch.seq)
    }
}
