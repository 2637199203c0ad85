//! How many locks a class of expensive writes may have in flight.
//!
//! A server shares its processor among all the commands that it has. Large batches from many clients would starve
//! the holders' renewals, and then time out together with all their work wasted.

use std::time::Duration;

use super::round_trip::USUAL_TIMEOUT;

const SMALLEST: usize = 8;

#[derive(Debug, Clone, Copy)]
pub(super) struct Allowance {
    locks: usize,
    /// Only a silence this long shrinks the allowance. A shorter one may come from a slow link, or from a request that was
    /// overdue early because its lease is short.
    long_silence: Duration,
}

impl Allowance {
    /// There is no limit until a request goes unanswered.
    pub fn new(handshake: Duration) -> Self {
        Self { locks: usize::MAX, long_silence: USUAL_TIMEOUT.max(handshake * 6) }
    }

    pub fn locks(self) -> usize {
        self.locks
    }

    pub fn on_silence(&mut self, waited: Duration) {
        if waited >= self.long_silence {
            self.locks = SMALLEST;
        }
    }

    /// The allowance doubles with each round of answers that would still be in time at twice the load.
    pub fn on_answer(&mut self, locks: usize, took: Duration, timeout: Duration) {
        if took * 2 <= timeout.max(self.long_silence) {
            self.locks = self.locks.saturating_add(locks);
        }
    }
}
