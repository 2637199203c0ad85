//! What a client's recent writes say about its next ones. A lock that is new to the client has nothing else to go by.

use crate::rules::time::ClockSample;

/// A command that suits only new names, or only old ones, is used after this many of them.
const LONG_STREAK: usize = 32;

/// It wastes a round trip on any other name, so each of those outweighs this many.
const COST_OF_A_MISS: usize = 8;

#[derive(Default)]
pub(super) struct Forecast {
    /// Joins that have made a document, and joins that have found one without leases. A busy name counts against both.
    new_names: Streak,
    old_names: Streak,
    /// The server's clock, for stamping inserts.
    pub clock: Option<ClockSample>,
    /// The last lone leave found a waiter. Trying the shortcut first would delay the next hand-off.
    pub expects_waiter: bool,
}

impl Forecast {
    pub fn count_joins(&mut self, joins: usize, new_names: usize, old_names: usize) {
        self.new_names.count(new_names, joins);
        self.old_names.count(old_names, joins);
    }

    pub fn expects_new_names(&self) -> bool {
        self.new_names.is_long()
    }

    pub fn expects_old_names(&self) -> bool {
        self.old_names.is_long()
    }

    /// On a link too slow for a tight clock sample, the client should not ask for the time before every join.
    pub fn put_off_inserts(&mut self) {
        self.new_names = Streak::default();
    }
}

#[derive(Default)]
struct Streak(usize);

impl Streak {
    fn count(&mut self, hits: usize, joins: usize) {
        let misses = joins.saturating_sub(hits);
        self.0 = (self.0 + hits).saturating_sub(misses * COST_OF_A_MISS).min(LONG_STREAK + COST_OF_A_MISS);
    }

    fn is_long(&self) -> bool {
        self.0 >= LONG_STREAK
    }
}
