//! How long to wait before trying again.

use std::time::Duration;

use super::round_trip::SHORTEST_TIMEOUT;
use crate::context::Context;
use crate::rules::time::Moment;

/// Delays that double from `first` to `longest`. Each is cut by up to half at random, so that clients which failed
/// together do not come back together.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// For a request that has failed, on a link with this round trip.
    pub fn for_requests(round_trip: Duration) -> Self {
        Self { first: round_trip.max(Duration::from_millis(10)), longest: Duration::from_secs(1) }
    }

    /// The delay after `failures` earlier ones. `jitter` is a random number from 0 to 1.
    pub fn delay(self, failures: u32, jitter: f64) -> Duration {
        let whole = self.first.saturating_mul(2_u32.saturating_pow(failures)).min(self.longest);
        whole.mul_f64(1.0 - jitter.clamp(0.0, 1.0) / 2.0)
    }
}

/// How a lock or a query goes on after its requests have failed or been lost.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Retry {
    pub failures: u32,
    /// No request is sent for it before this time.
    pub at: Option<Moment>,
    /// The largest batch that it may be in.
    pub batch_limit: usize,
}

impl Default for Retry {
    fn default() -> Self {
        Self { failures: 0, at: None, batch_limit: usize::MAX }
    }
}

impl Retry {
    /// Backs off, but leaves time for several more attempts before a reply is `needed_by`.
    pub fn after_failure(&mut self, needed_by: Option<Moment>, jitter: f64, context: &Context) {
        let mut backoff = Backoff::for_requests(context.round_trip);
        if let Some(needed_by) = needed_by {
            backoff.longest = ((needed_by - context.now) / 4).clamp(SHORTEST_TIMEOUT, backoff.longest);
        }
        self.at = Some(context.now + backoff.delay(self.failures, jitter));
        self.failures = self.failures.saturating_add(1);
    }

    pub fn after_loss(&mut self, batch_size: usize) {
        self.failures = self.failures.saturating_add(1);
        self.split(batch_size);
    }

    /// One document that is blocked or refused stops its whole batch. Quartering the batch finds it in a few rounds.
    pub fn split(&mut self, batch_size: usize) {
        self.batch_limit = batch_size.div_ceil(4);
    }
}
