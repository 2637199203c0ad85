//! The record by which a lock answers its waiting callers.

use std::borrow::Cow;

use super::state::{Leaving, State};
use crate::rules::record::LockRecord;
use crate::rules::time::{ClockSample, Moment};

/// A record as it will be once this client's own leaves have landed.
pub(crate) struct Preview<'a> {
    /// Without the leases that their holders have released in good order. A grant in it is safe already: those
    /// holders have let go, and whoever is behind the waiter stays behind it whether or not the leaves land.
    pub after_releases: Cow<'a, LockRecord>,
    /// Without any lease that is leaving, so that a caller is never busy against one that it has given up.
    pub after_leaves: Cow<'a, LockRecord>,
    pub clock: ClockSample,
    /// When the request that gave this record was sent, if it can show that the lock is busy. That of a read cannot if it
    /// may be outdated or have expired leases.
    pub swept_after: Option<Moment>,
}

impl<'a> Preview<'a> {
    /// Unless the record `is_recent`, it may lack a revocation of a lease that is leaving. No release is then assumed in
    /// `after_releases`.
    pub fn new<'s>(
        record: &'a LockRecord,
        states: impl Iterator<Item = &'s State>,
        clock: ClockSample,
        swept_after: Option<Moment>,
        is_recent: bool,
    ) -> Self {
        let (mut after_releases, mut after_leaves) = (Cow::Borrowed(record), Cow::Borrowed(record));
        for state in states {
            let State::Leaving(leaving @ Leaving { margin: None, .. }) = state else { continue };
            after_leaves.to_mut().leases.retain(|lease| lease.id != leaving.leave.id);
            if is_recent && leaving.has_nothing_to_tell() {
                let record = after_releases.to_mut();
                record.leases.retain(|lease| lease.id != leaving.leave.id || lease.revoked.is_some());
                record.previous.take_if(|previous| Some(previous.token) == leaving.leave.told_of);
            }
        }
        Self { after_releases, after_leaves, clock, swept_after }
    }
}
