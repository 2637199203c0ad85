//! The life of a lease: how long it lasts, how long its holder may trust it, and when it renews.
//!
//! ```text
//! sent        renewal                 trusted until   expires
//!  |-------------|-------------------------|-------------|
//!  0          term / 3               term - margin      term
//! ```

use std::time::Duration;

use super::record::LeaseRecord;
use super::time::{ClockSample, Grid, Moment, ServerTime};
use crate::error::LossReason;

/// The longest term of a waiting lease, and so the longest that a dead waiter delays the queue.
const WAITING_TERM: Duration = Duration::from_secs(5);

const MAX_MARGIN: Duration = Duration::from_secs(5);

/// A lease that the queue hands over puts off its first renewal this long, so that a brief hold needs none.
pub const FIRST_RENEWAL_DELAY: Duration = Duration::from_millis(50);

/// How often the next waiter reads the record of a lock that has just changed hands, unless it gets notices.
pub const FASTEST_POLL: Duration = Duration::from_millis(1);

/// How recently a client must have seen a record for a release to pass the lock on to its next waiter without a write. In an
/// outage that waiter would start on its short term and lose the lease, where it could have waited.
pub const PASS_ON_WINDOW: Duration = Duration::from_millis(100);

/// A join that is confirmed later than this after its first send is undone instead. Its token may come
/// from a time stamp that old, and only one younger than `LINGER` is sure to top a purged document's.
pub const JOIN_WINDOW: Duration = Duration::from_secs(30);

/// How long before the end of a term its holder stops trusting it: room for servers whose clocks differ.
pub fn margin(term: Duration) -> Duration {
    (term / 5).min(MAX_MARGIN)
}

/// The term that a holder asks for, with `hold_left` to go until its `max_hold`.
pub fn holding_term(ttl: Duration, hold_left: Duration) -> Duration {
    ttl.min(hold_left.saturating_add(margin(ttl)))
}

pub fn waiting_term(holding_term: Duration) -> Duration {
    holding_term.min(WAITING_TERM)
}

/// How long the server has to answer a caller whose `wait` has run out. It leaves time to end the call within a second.
pub fn overtime(round_trip: Duration) -> Duration {
    round_trip.saturating_mul(4).max(Duration::from_millis(900))
}

/// A term that the server has confirmed.
#[derive(Debug, Clone, Copy)]
pub struct Term {
    /// When the confirmed request was sent. The server read its clock no earlier, however late the reply.
    sent: Moment,
    length: Duration,
}

impl Term {
    pub fn new(sent: Moment, length: Duration) -> Self {
        Self { sent, length }
    }

    pub fn confirmed(lease: &LeaseRecord, sent: Moment, ttl: Duration) -> Self {
        Self::new(sent, (lease.expires_at - lease.renewed_at).min(ttl))
    }

    /// The server's clock by the renewal that gave this term. It runs ahead by as long as that request was on its way.
    pub fn clock(self, lease: &LeaseRecord) -> ClockSample {
        ClockSample { server: lease.renewed_at, sent: self.sent, received: self.sent }
    }

    pub fn margin(self) -> Duration {
        margin(self.length)
    }

    pub fn trusted_until(self) -> Moment {
        self.sent + self.length.saturating_sub(self.margin())
    }

    /// The earliest that the server can let the lease expire.
    pub fn ends_at(self) -> Moment {
        self.sent + self.length
    }

    /// When a holder renews: after a third of the term, or sooner if a slow link would leave no time for it.
    pub fn holder_renews_at(self, round_trip: Duration, grid: Grid) -> Moment {
        let last_chance = self.trusted_until().earlier_by(round_trip * 3);
        grid.align((self.sent + self.length / 3).min(last_chance), self.length / 12)
    }

    /// When a waiter renews. Its place lasts through an outage for the rest of the term, so it renews early,
    /// except in a long queue, where every write is costly.
    pub fn waiter_renews_at(self, queue_length: usize, grid: Grid) -> Moment {
        const LONG_QUEUE: usize = 16;

        let period = self.length / if queue_length > LONG_QUEUE { 3 } else { 5 };
        grid.align(self.sent + period, period / 4)
    }

    /// Whether enough is left to start work on: the time to get one renewal through.
    pub fn is_usable(self, now: Moment, round_trip: Duration) -> bool {
        now + (round_trip * 2).clamp(self.length / 5, self.length * 2 / 5) < self.trusted_until()
    }

    /// The one that lasts longer. Replies may come in any order.
    pub fn or_later(self, other: Self) -> Self {
        if other.trusted_until() > self.trusted_until() { other } else { self }
    }
}

/// When a holder must stop believing in its lease.
#[derive(Debug, Clone, Copy)]
pub struct Deadline {
    pub term: Term,
    /// When `max_hold` is up, once it has started.
    pub hold_ends: Option<Moment>,
}

impl Deadline {
    pub fn at(self) -> Moment {
        self.hold_ends.into_iter().fold(self.term.trusted_until(), Moment::min)
    }

    /// Why the lease is lost by `now`, if it is.
    pub fn loss(self, now: Moment) -> Option<LossReason> {
        let reason =
            if self.hold_ends == Some(self.at()) { LossReason::MaxHold } else { LossReason::Expired };
        (now >= self.at()).then_some(reason)
    }
}

/// The time stamp for a plain insert, which cannot read the server's clock: never earlier than that
/// clock at `now`, and at most about 50 ms later. `None` if the sample is too old or too vague for that.
pub fn insert_stamp(sample: ClockSample, now: Moment) -> Option<ServerTime> {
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
    fn a_holder_on_a_slow_link_renews_early() {
        let term = Term { sent: Moment::ORIGIN, length: SECOND * 12 };
        let after = |round_trip| term.holder_renews_at(round_trip, Grid { offset: 0 }) - Moment::ORIGIN;
        assert_eq!(after(SECOND / 100), SECOND * 4);
        assert_eq!(after(SECOND * 5 / 2), SECOND * 2);
    }

    #[test]
    fn renewals_are_aligned_within_a_client_and_spread_between_clients() {
        let renewal = |sent_ms, offset| {
            let term = Term { sent: Moment::ORIGIN + Duration::from_millis(sent_ms), length: SECOND * 12 };
            term.holder_renews_at(Duration::ZERO, Grid { offset })
        };
        assert_eq!(renewal(5100, 0), renewal(5600, 0));
        assert_ne!(renewal(5100, 0), renewal(5100, 300_000_000));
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
