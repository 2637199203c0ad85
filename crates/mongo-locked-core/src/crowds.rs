//! What a client remembers of the locks on which it has lately met a crowd. A lock is one document, so every write to it is in
//! the way of the others, and the server runs each again until it gets through. A client that has been in the way backs off.
//!
//! - **After meeting others in the record,** the client is *familiar* with it for a few seconds. Its writes then skip the
//!   check for damage, which is a third of their cost.
//! - **After a refusal,** callers that would wait no longer than the refused one are *wary* for a few seconds. They read the
//!   record first, and join only if they can expect their turn. Then the client tries the queue again, so that it is not
//!   kept out for good.
//! - **After a lost race** for a place that a read had shown, wary callers look twice.
//! - **After a write that later ones overtook,** the client leaves a gap before its next join.

use std::collections::VecDeque;
use std::time::Duration;

use crate::rules::record::Name;
use crate::rules::time::{ClockSample, Grid, Moment};

/// A refusal is remembered for between one and two of these, so that clients which were refused together come back apart.
const TERM: Duration = Duration::from_secs(5);

const FAMILIARITY: Duration = Duration::from_secs(10);

/// A write that is overtaken by less has only met one other.
const SHORTEST_GAP: Duration = Duration::from_millis(2);

/// This leaves a caller whose wait has run out the time for its last try.
const LONGEST_GAP: Duration = Duration::from_millis(400);

/// Only a few locks can be so busy that any of this matters.
const MOST_LOCKS: usize = 32;

/// The latest first.
#[derive(Debug, Clone, Default)]
pub(crate) struct Crowds(VecDeque<(Name, Crowd)>);

#[derive(Debug, Clone, Default)]
struct Crowd {
    met_at: Option<Moment>,
    refusal: Option<Refusal>,
    gap: Duration,
    join_at: Option<Moment>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Refusal {
    /// The `wait` that was not enough.
    wait: Duration,
    until: Moment,
    /// A read does not tell the time.
    pub clock: ClockSample,
    pub has_lost_race: bool,
}

impl Crowds {
    pub fn on_met(&mut self, lock: &Name, now: Moment) {
        self.edit(lock, |crowd| crowd.met_at = Some(now));
    }

    /// The record may have been damaged, and only a write that checks all of it can tell.
    pub fn on_failed(&mut self, lock: &Name) {
        self.edit(lock, |crowd| crowd.met_at = None);
    }

    pub fn on_refused(&mut self, lock: &Name, wait: Duration, clock: ClockSample, grid: Grid) {
        let until = grid.align(clock.received + TERM * 2, TERM);
        self.edit(lock, |crowd| {
            let has_lost_race = crowd.refusal.is_some_and(|refusal| refusal.has_lost_race);
            crowd.refusal = Some(Refusal { wait, until, clock, has_lost_race });
        });
    }

    pub fn on_lost_race(&mut self, lock: &Name) {
        self.edit(lock, |crowd| crowd.refusal.iter_mut().for_each(|refusal| refusal.has_lost_race = true));
    }

    /// The client has the lock to itself.
    pub fn on_alone(&mut self, lock: &Name) {
        self.edit(lock, |crowd| crowd.refusal = None);
    }

    /// A write has landed after others that began up to `overtaken` later. The gap doubles for as long as that goes on, and
    /// then fades. `jitter` is a random number from 0 to 1.
    pub fn on_written(&mut self, lock: &Name, overtaken: Duration, jitter: f64, now: Moment) {
        self.edit(lock, |crowd| {
            let gap = if overtaken < SHORTEST_GAP { crowd.gap * 7 / 8 } else { overtaken.max(crowd.gap * 2) };
            crowd.gap = if gap < SHORTEST_GAP { Duration::ZERO } else { gap.min(LONGEST_GAP) };
            crowd.join_at = (!crowd.gap.is_zero()).then(|| now + crowd.gap.mul_f64(jitter));
        });
    }

    /// The refusal that makes a caller wary, if it arrives `now` with this `wait`.
    pub fn refusal_for(&self, lock: &Name, wait: Duration, now: Moment) -> Option<Refusal> {
        self.of(lock)?.refusal.filter(|refusal| wait <= refusal.wait && now + wait < refusal.until)
    }

    pub fn is_familiar(&self, lock: &Name, now: Moment) -> bool {
        self.of(lock).and_then(|crowd| crowd.met_at).is_some_and(|at| now < at + FAMILIARITY)
    }

    /// The end of the gap.
    pub fn join_at(&self, lock: &Name) -> Option<Moment> {
        self.of(lock)?.join_at
    }

    fn of(&self, lock: &Name) -> Option<&Crowd> {
        self.0.iter().find(|(name, _)| name == lock).map(|(_, crowd)| crowd)
    }

    fn edit(&mut self, lock: &Name, edit: impl FnOnce(&mut Crowd)) {
        let known = self.0.iter().position(|(name, _)| name == lock).and_then(|index| self.0.remove(index));
        let mut crowd = known.map(|(_, crowd)| crowd).unwrap_or_default();
        edit(&mut crowd);
        if crowd.met_at.is_some() || crowd.refusal.is_some() || crowd.join_at.is_some() {
            self.0.truncate(MOST_LOCKS - 1);
            self.0.push_front((lock.clone(), crowd));
        }
    }
}
