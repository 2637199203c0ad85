//! The life of a lease: how long it lasts, how long its holder may trust it, and when it renews.
//!
//! ```text
//! sent        renewal                 trusted until   expires
//!  |-------------|-------------------------|-------------|
//!  0          term / 3               term - margin      term
//! ```

use std::time::Duration;

use super::record::LeaseRecord;
use super::time::{ClockSample, Moment, ServerTime};

/// The longest term of a waiting lease, and so the longest that a dead waiter delays the queue.
const WAITING_TERM: Duration = Duration::from_secs(5);

const MAX_MARGIN: Duration = Duration::from_secs(5);

/// A lease that the queue hands over puts off its first renewal this long, so that a brief hold needs none.
pub(crate) const FIRST_RENEWAL_DELAY: Duration = Duration::from_millis(20);

/// A join that is confirmed later than this after its first send is undone instead. Its token may come
/// from a time stamp that old, and only one younger than `LINGER` is sure to top a purged document's.
pub(crate) const JOIN_WINDOW: Duration = Duration::from_secs(30);

/// How long before the end of a term its holder stops trusting it: room for servers whose clocks differ.
pub(crate) fn margin(term: Duration) -> Duration {
    (term / 5).min(MAX_MARGIN)
}

/// The term that a holder asks for, with `hold_left` to go until its `max_hold`.
pub(crate) fn holding_term(ttl: Duration, hold_left: Duration) -> Duration {
    ttl.min(hold_left.saturating_add(margin(ttl)))
}

pub(crate) fn waiting_term(holding_term: Duration) -> Duration {
    holding_term.min(WAITING_TERM)
}

/// A term that the server has confirmed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Term {
    /// When the confirmed request was sent. The server read its clock no earlier, however late the reply.
    sent: Moment,
    length: Duration,
}

impl Term {
    pub fn confirmed(lease: &LeaseRecord, sent: Moment, ttl: Duration) -> Self {
        Self { sent, length: (lease.expires_at - lease.renewed_at).min(ttl) }
    }

    pub fn length(self) -> Duration {
        self.length
    }

    pub fn margin(self) -> Duration {
        margin(self.length)
    }

    pub fn trusted_until(self) -> Moment {
        self.sent + self.length.saturating_sub(self.margin())
    }

    pub fn renew_at(self) -> Moment {
        (self.sent + self.length / 3).align(self.length / 12)
    }

    /// Whether enough is left to start work on: the time to get one renewal through.
    pub fn is_usable(self, now: Moment) -> bool {
        now + self.length / 5 < self.trusted_until()
    }

    /// The one that lasts longer. Replies may come in any order.
    pub fn or_later(self, other: Self) -> Self {
        if other.trusted_until() > self.trusted_until() { other } else { self }
    }
}

/// The time stamp for a plain insert, which cannot read the server's clock: never earlier than that
/// clock at `now`, and at most about 50 ms later. `None` if the sample is too old or too vague for that.
pub(crate) fn insert_stamp(sample: ClockSample, now: Moment) -> Option<ServerTime> {
    const MAX_AGE: Duration = Duration::from_secs(1);
    const MAX_ROUND_TRIP: Duration = Duration::from_millis(50);
    // Two roundings to whole milliseconds, and a drift of one part in a thousand over `MAX_AGE`.
    const SLACK: Duration = Duration::from_millis(3);

    (now - sample.sent <= MAX_AGE && sample.received - sample.sent <= MAX_ROUND_TRIP)
        .then(|| sample.latest_at(now) + SLACK)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_holder_stops_trusting_a_term_one_margin_early() {
        let trusted = |length| Term { sent: Moment::ORIGIN, length }.trusted_until() - Moment::ORIGIN;
        assert_eq!(trusted(SECOND * 5), SECOND * 4);
        assert_eq!(trusted(SECOND * 30), SECOND * 25);
        assert_eq!(trusted(SECOND * 600), SECOND * 595);
    }

    #[test]
    fn the_last_term_ends_one_margin_after_max_hold() {
        assert_eq!(holding_term(SECOND * 30, SECOND), SECOND * 6);
        assert_eq!(holding_term(SECOND * 30, Duration::MAX), SECOND * 30);
    }

    #[test]
    fn an_insert_is_stamped_only_from_a_fresh_and_tight_sample() {
        let at = |ms| Moment::ORIGIN + Duration::from_millis(ms);
        let sample = |received| ClockSample { server: ServerTime(7000), sent: at(0), received: at(received) };
        assert_eq!(insert_stamp(sample(10), at(500)), Some(ServerTime(7503)));
        assert_eq!(insert_stamp(sample(10), at(1001)), None);
        assert_eq!(insert_stamp(sample(51), at(500)), None);
    }
}
