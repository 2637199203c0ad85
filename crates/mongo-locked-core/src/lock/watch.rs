//! How a lock that is watched learns that its holders may have changed: by a notice, or by polling.
//!
//! This only gives hints, one for all of the client's watchers. Each of them then inspects the lock when it is ready to,
//! and looks again when a holder is due to expire.

use std::time::Duration;

use super::state::{Holders, Lock, WatchState};
use crate::call::Event;
use crate::claim::Dispatch;
use crate::context::Context;
use crate::rules::record::LockRecord;

const POLL: Duration = Duration::from_millis(250);
const SLOWEST_POLL: Duration = Duration::from_secs(2);

impl Lock {
    pub fn set_watched(&mut self, is_watched: bool, context: &Context) {
        self.watch = is_watched
            .then(|| Box::new(WatchState { poll_at: None, unsure_until: context.last_seq, seen: None }));
        self.schedule_watch(context);
    }

    pub fn is_watched(&self) -> bool {
        self.watch.is_some()
    }

    /// The notices have begun or stopped, and a change may have been missed.
    pub fn poll_watch(&mut self, context: &Context) {
        if let Some(watch) = &mut self.watch {
            (watch.poll_at, watch.unsure_until) = (Some(context.now), context.last_seq);
        }
    }

    pub fn show_notice_to_watch(&mut self, context: &mut Context) {
        if let Some(watch) = &mut self.watch {
            // The watchers will now see more than the last poll did, so the next cannot be compared with that.
            watch.seen = None;
            context.events.push_back(Event::Changed(self.name.clone()));
        }
    }

    /// The polls of all watched locks fall on the same grid, and so share a request. A slow server gets fewer of them.
    pub(super) fn schedule_watch(&mut self, context: &Context) {
        if let Some(watch) = &mut self.watch {
            let interval = (context.round_trip * 2).clamp(POLL, SLOWEST_POLL);
            watch.poll_at = Some(context.grid.align(context.now + interval, POLL));
        }
    }

    pub(super) fn show_read_to_watch(
        &mut self,
        dispatch: Dispatch,
        record: &LockRecord,
        context: &mut Context,
    ) {
        let Some(watch) = &mut self.watch else { return };
        // Notices take over from polling once a read that was sent after they began has been answered.
        if context.is_listening && dispatch.seq > watch.unsure_until && context.followed.contains(&self.name)
        {
            watch.poll_at = None;
        }
        let leases = record.holders();
        let holders = Holders {
            leases: leases.iter().map(|lease| (lease.id.clone(), lease.revoked.is_some())).collect(),
            last_token: leases.iter().all(|lease| lease.limit > 1).then_some(record.token),
        };
        if watch.seen.as_ref() != Some(&holders) {
            watch.seen = Some(holders);
            context.events.push_back(Event::Changed(self.name.clone()));
        }
    }
}
