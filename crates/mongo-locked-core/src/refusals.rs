//! The locks that have lately been too busy for a client's callers.
//!
//! A caller that joins a queue and gives up has cost the server three writes, each of which was in the way of a hand-off. So
//! for a few seconds after one caller has been refused, those that would wait no longer are *wary*: they read the record
//! first, and join only if they can expect their turn. Then the client tries the queue again, so that it is not kept out
//! for good.

use std::collections::VecDeque;
use std::time::Duration;

use crate::rules::record::Name;
use crate::rules::time::{ClockSample, Grid, Moment};

/// A refusal is remembered for between one and two of these, so that clients which were refused together come back apart.
const TERM: Duration = Duration::from_secs(5);

/// Only a few locks can be so busy that this matters.
const MOST_LOCKS: usize = 32;

#[derive(Debug, Clone, Default)]
pub(crate) struct Refusals(VecDeque<Refusal>);

#[derive(Debug, Clone)]
struct Refusal {
    lock: Name,
    /// The `wait` that was not enough.
    wait: Duration,
    clock: ClockSample,
    until: Moment,
}

impl Refusals {
    pub fn note(&mut self, lock: &Name, wait: Duration, clock: ClockSample, grid: Grid) {
        self.forget(lock);
        self.0.truncate(MOST_LOCKS - 1);
        let until = grid.align(clock.received + TERM * 2, TERM);
        self.0.push_front(Refusal { lock: lock.clone(), wait, clock, until });
    }

    pub fn forget(&mut self, lock: &Name) {
        self.0.retain(|refusal| refusal.lock != *lock);
    }

    /// If a caller that arrives `now` with this `wait` is to be wary, the server's clock, which a read does not tell.
    pub fn warning_for(&self, lock: &Name, wait: Duration, now: Moment) -> Option<ClockSample> {
        let refusal = self.0.iter().find(|refusal| refusal.lock == *lock)?;
        (wait <= refusal.wait && now + wait < refusal.until).then_some(refusal.clock)
    }
}
