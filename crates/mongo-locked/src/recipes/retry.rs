//! When a loop that must outlast an outage tries again, and how often it says so.

use std::time::Duration;

use mongo_locked_core::Backoff;
use mongo_locked_core::error::Error;
use mongo_locked_core::rules::time::Moment;

/// A failure that goes on is reported this often.
const REPORT_INTERVAL: Duration = Duration::from_mins(1);

/// The calls that have failed in a row.
#[derive(Default)]
pub(super) struct Retry {
    failures: u32,
    reported_at: Option<Moment>,
}

impl Retry {
    /// Gives when to try again, and whether the error is worth a report.
    pub fn note(&mut self, error: &Error, now: Moment) -> (Moment, bool) {
        // A call that has met an outage has been trying for its whole timeout.
        let longest = Duration::from_secs(if error.is_transient() && !error.is_lasting() { 1 } else { 60 });
        let delay = Backoff { first: Duration::from_secs(1), longest }.delay(self.failures, 0.0);
        let is_news = self.reported_at.is_none_or(|at| now - at >= REPORT_INTERVAL);
        self.failures = self.failures.saturating_add(1);
        if is_news {
            self.reported_at = Some(now);
        }
        (now + delay, is_news)
    }
}
