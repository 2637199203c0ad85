//! The one estimate of how long a request takes, and the timeouts that follow from it.

use std::time::Duration;

pub(super) const SHORTEST_TIMEOUT: Duration = Duration::from_millis(50);

/// With time to spare, a request gets at least this long, so that a busy server is not taken for a silent one.
pub(super) const USUAL_TIMEOUT: Duration = Duration::from_secs(1);

/// A request gets this much more time for each lock in it.
const TIMEOUT_PER_LOCK: Duration = Duration::from_millis(2);

/// A smoothed mean and deviation, as TCP keeps them. The samples include the server's own time.
#[derive(Debug, Clone, Copy)]
pub(super) struct RoundTrip {
    mean: Duration,
    deviation: Duration,
}

impl RoundTrip {
    pub fn new(handshake: Duration) -> Self {
        Self { mean: handshake, deviation: handshake }
    }

    pub fn mean(self) -> Duration {
        self.mean
    }

    pub fn add_sample(&mut self, sample: Duration) {
        self.deviation = (self.deviation * 3 + self.mean.abs_diff(sample)) / 4;
        self.mean = (self.mean * 7 + sample) / 8;
    }

    /// How long a request for this many locks may take before it is overdue. That doubles with each earlier
    /// failure, and shrinks so that several attempts fit into the `time_left`.
    pub fn timeout(self, locks: usize, failures: u32, time_left: Duration) -> Duration {
        let expected = self.mean + self.deviation * 4;
        let for_size = TIMEOUT_PER_LOCK.saturating_mul(u32::try_from(locks).unwrap_or(u32::MAX));
        let relaxed = ((expected * 2).max(USUAL_TIMEOUT) + for_size).saturating_mul(1 << failures.min(2));
        // An estimate that a stall has inflated must not use up the time that a second attempt would need.
        let least = expected.min(time_left / 2).max(SHORTEST_TIMEOUT);
        (time_left / 4).max(least).min(relaxed)
    }
}
