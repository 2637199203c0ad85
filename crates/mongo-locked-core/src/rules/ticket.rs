//! Tickets: the queue behind a lock's record.
//!
//! Every waiter in a record rewrites all of it once a second, so the record has [`PLACES`] for only a few clients. Each
//! further client draws a number from the record's [`Counter`], and stores a ticket of its own under that number.
//! Clients enter the record in about the order of their numbers.
//!
//! Tickets decide only who may join next. Exclusion never rests on them, so their writes need not be durable, and a
//! ticket that is lost or damaged costs its client no more than its place.
//!
//! A dead client's ticket must not keep a free lock idle, so a ticket lasts only for the [`SHORT_TERM`] from its last
//! renewal. A thousand renewals at that pace would be a load in themselves. But a dead ticket is in nobody's way while
//! the record is full or clients keep entering it, and for that long one [`Vouch`] in the counter renews all the tickets
//! at once. When the queue stalls the vouch runs out, the living renew their own tickets, and the dead drop out together.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::record::{LINGER, TOKENS_PER_MILLI};
use super::time::ServerTime;

/// How many clients may wait in a record.
pub const PLACES: usize = 12;

/// How far a client's number may be above the lowest live one when it enters. That bounds how many can pass a client.
pub const MAX_LEAD: i64 = 32;

/// How long a renewal or a vouch keeps a ticket alive.
pub const SHORT_TERM: Duration = Duration::from_secs(5);

/// How long after its own last renewal a ticket can be vouched for.
pub const LONG_TERM: Duration = Duration::from_mins(1);

/// The field of a record that says that there may be tickets. While it is there, a caller that waits joins only in its turn.
/// A counter that is damaged reads as the default one, which the next edit replaces.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counter {
    /// No live ticket is thought to have a lower number.
    pub first: i64,
    /// The last number drawn.
    pub last: i64,
    pub vouch: Vouch,
}

/// Stands for a renewal `at` this time of every ticket whose own last renewal is after `cutoff`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Vouch {
    pub at: ServerTime,
    pub cutoff: ServerTime,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TicketRecord {
    pub number: i64,
    pub renewed_at: ServerTime,
    pub host: Arc<str>,
    pub pid: u32,
}

/// One atomic write to a counter. Like a change, it may be applied late, twice or not at all.
#[derive(Debug, Clone, Copy)]
pub enum CounterEdit {
    /// Issues the next number. A new counter starts from this time, and so above the tickets of any earlier one.
    Draw(ServerTime),
    /// Widens the counter to cover a live ticket, which may have been taken for dead.
    Cover { number: i64, vouch: Vouch },
    /// Moves `first` up to `to`, unless it has been moved below `from`. A counter with no number left is removed.
    Advance { from: i64, to: i64, vouch: Vouch },
}

/// Which of a lock's tickets to read, in the order of their numbers.
#[derive(Debug, Clone)]
pub struct Selection {
    pub numbers: RangeInclusive<i64>,
    pub renewed_after: ServerTime,
    /// A time in the future is damage, and must not make a ticket live for ever.
    pub renewed_by: ServerTime,
    pub limit: u32,
}

impl Counter {
    pub fn is_sound(self) -> bool {
        0 < self.first && self.first <= self.last
    }

    pub fn covers(self, number: i64) -> bool {
        (self.first..=self.last).contains(&number)
    }

    /// The first `limit` tickets that are live at `now`, up to the number `last`.
    pub fn live_tickets(self, last: i64, now: ServerTime, limit: u32) -> Selection {
        Selection {
            // A ticket is stored a moment after its number is drawn, and `first` may have passed it in between.
            numbers: self.first - MAX_LEAD..=last,
            renewed_after: self.vouch.cutoff_at(now),
            renewed_by: now + SHORT_TERM,
            limit,
        }
    }
}

impl Vouch {
    /// A ticket is live at `now` if its last renewal is after this time.
    pub fn cutoff_at(self, now: ServerTime) -> ServerTime {
        let unvouched = now.earlier_by(SHORT_TERM);
        let stands = unvouched < self.at && self.at <= now + SHORT_TERM;
        if stands { self.cutoff.clamp(now.earlier_by(LONG_TERM), unvouched) } else { unvouched }
    }

    /// The vouch for the tickets that are live at `at`. It does not bring back those that have dropped out.
    pub fn renewed(self, at: ServerTime) -> Self {
        self.or_later(Self { at, cutoff: self.cutoff_at(at) })
    }

    /// When a ticket with this last renewal drops out, unless it or the vouch is renewed.
    pub fn end_of(self, renewed_at: ServerTime, now: ServerTime) -> ServerTime {
        let is_vouched = renewed_at > self.cutoff && self.at <= now + SHORT_TERM;
        let vouched = is_vouched.then(|| (self.at + SHORT_TERM).min(renewed_at + LONG_TERM));
        vouched.unwrap_or_default().max(renewed_at + SHORT_TERM)
    }

    fn or_later(self, other: Self) -> Self {
        Self { at: self.at.max(other.at), cutoff: self.cutoff.max(other.cutoff) }
    }
}

impl CounterEdit {
    pub fn apply(self, stored: &mut Option<Counter>) {
        let new = |number, vouch| Counter { first: number, last: number, vouch };
        *stored = match (self, stored.filter(|counter| counter.is_sound())) {
            (Self::Draw(_), Some(counter)) => Some(Counter { last: counter.last + 1, ..counter }),
            (Self::Draw(now), None) => Some(new(first_number(now), Vouch::default())),
            (Self::Cover { number, vouch }, Some(counter)) => Some(Counter {
                first: counter.first.min(number),
                last: counter.last.max(number),
                vouch: counter.vouch.or_later(vouch),
            }),
            (Self::Cover { number, vouch }, None) => Some(new(number, vouch)),
            (Self::Advance { from, to, vouch }, Some(counter)) => {
                let first = if counter.first < from { counter.first } else { counter.first.max(to) };
                let advanced = Counter { first, last: counter.last, vouch: counter.vouch.or_later(vouch) };
                Some(advanced).filter(|counter| counter.is_sound())
            }
            (Self::Advance { .. }, None) => None,
        };
    }
}

impl Selection {
    pub fn includes(&self, ticket: &TicketRecord) -> bool {
        self.numbers.contains(&ticket.number)
            && self.renewed_after < ticket.renewed_at
            && ticket.renewed_at <= self.renewed_by
    }
}

/// The first number of a counter that is made at `now`.
pub fn first_number(now: ServerTime) -> i64 {
    now.0.saturating_mul(TOKENS_PER_MILLI)
}

/// When the clean-up index may delete a ticket that is renewed at about `now`.
pub fn purge_time(now: ServerTime) -> ServerTime {
    now + LONG_TERM + LINGER
}

#[cfg(test)]
mod tests;
