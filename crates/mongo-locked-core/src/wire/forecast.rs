//! What a client's recent writes say about its next ones. A lock that is new to the client has nothing else to go by.

use crate::rules::time::ClockSample;

/// Inserts begin after this many joins have made new documents.
const ENOUGH_NEW_NAMES: usize = 32;

/// An insert that finds a document wastes a round trip, so each old name outweighs this many new ones.
const COST_OF_AN_OLD_NAME: usize = 8;

#[derive(Default)]
pub(super) struct Forecast {
    new_names: usize,
    /// The server's clock, for stamping inserts.
    pub clock: Option<ClockSample>,
    /// The last lone leave found a waiter. Trying the shortcut first would delay the next hand-off.
    pub expects_waiter: bool,
}

impl Forecast {
    pub fn count_joins(&mut self, joins: usize, new_names: usize) {
        let penalty = joins.saturating_sub(new_names) * COST_OF_AN_OLD_NAME;
        self.new_names =
            (self.new_names + new_names).saturating_sub(penalty).min(ENOUGH_NEW_NAMES + COST_OF_AN_OLD_NAME);
    }

    pub fn expects_new_names(&self) -> bool {
        self.new_names >= ENOUGH_NEW_NAMES
    }

    /// On a link too slow for a tight clock sample, the client should not ask for the time before every join.
    pub fn put_off_inserts(&mut self) {
        self.new_names = 0;
    }
}
