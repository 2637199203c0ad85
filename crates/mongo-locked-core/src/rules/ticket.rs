//! Tickets: the queue behind a lock's record.
//!
//! Every waiter in a record rewrites all of it once a second, so the record has [`PLACES`] for only a few clients. Each
//! further client draws a number from the lock's counter, and stores a ticket of its own under that number. Neither
//! touches the record, which says only where the [`Front`] of the tickets is. Clients enter it in about the order of
//! their numbers.
//!
//! Tickets decide only who may join next. Exclusion never rests on them, so their writes need not be durable, and a
//! ticket that is lost or damaged costs its client no more than its place.
//!
//! A dead client's ticket must not keep a free lock idle, so a ticket lasts only for the [`SHORT_TERM`] from its last
//! renewal. A thousand renewals at that pace would be a load in themselves. But a dead ticket is in nobody's way while
//! the record is full or clients keep entering it, and for that long one [`KeepAlive`] in the record renews all the tickets
//! at once. When the queue stalls the keep-alive runs out, live clients renew their own tickets, and those of
//! dead clients expire together.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::time::ServerTime;

/// How many clients may wait in a record.
pub const PLACES: usize = 12;

/// How many clients may start on a lock within the [`RUSH_TIME`] before others need tickets. Readers need no place to wait in,
/// but hundreds that all wrote the record at once would get in each other's way until they timed out.
pub const RUSH: usize = 32;
pub const RUSH_TIME: Duration = Duration::from_millis(200);

/// How far a client's number may be above the lowest live one when it enters. That bounds how many can pass a client.
pub const MAX_LEAD: i64 = 32;

/// How long a renewal or a keep-alive keeps a ticket alive.
pub const SHORT_TERM: Duration = Duration::from_secs(5);

/// How long after its own last renewal a ticket can be covered by a keep-alive.
pub const LONG_TERM: Duration = Duration::from_mins(1);

/// How long a ticket stays stored after the last moment at which it can be live.
const TICKET_LINGER: Duration = Duration::from_mins(1);

/// How long a lock's counter stays after a draw. A new one starts from the time, as tokens do, and so above any old ticket.
pub const COUNTER_LINGER: Duration = Duration::from_hours(24);

/// The field of a record that says that there may be tickets. While it is there, a caller that waits joins only in its turn.
/// The default is what the first refused join leaves, and what a damaged field reads as. The next edit replaces it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Front {
    /// No live ticket is thought to have a lower number.
    pub first: i64,
    pub keep_alive: KeepAlive,
}

/// Counts as a renewal, `at` this time, of every ticket whose own last renewal is after `cutoff`. The time is stored as
/// `vouchedAt`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct KeepAlive {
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

/// One atomic write to a record's front. Like a change, it may be applied late, twice or not at all.
#[derive(Debug, Clone, Copy)]
pub enum FrontEdit {
    /// Moves the front back to a live ticket if it has passed that over.
    Cover { number: i64, keep_alive: KeepAlive },
    /// Moves the front up `to` the first live ticket, or removes it if there is none. It stays if it has been moved back
    /// below `from` since the tickets were read.
    Advance { from: i64, to: Option<i64>, keep_alive: KeepAlive },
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

impl Front {
    pub fn is_set(self) -> bool {
        self.first > 0
    }

    pub fn covers(self, number: i64) -> bool {
        self.is_set() && self.first <= number
    }

    /// The first `limit` tickets that are live at `now`, up to the number `last`.
    pub fn live_tickets(self, last: i64, now: ServerTime, limit: u32) -> Selection {
        Selection {
            // A ticket is stored a moment after its number is drawn, and the front may have passed it in between.
            numbers: self.first - MAX_LEAD..=last,
            renewed_after: self.keep_alive.cutoff_at(now),
            renewed_by: now + SHORT_TERM,
            limit,
        }
    }
}

impl KeepAlive {
    /// A ticket is live at `now` if its last renewal is after this time.
    pub fn cutoff_at(self, now: ServerTime) -> ServerTime {
        let own_cutoff = now.earlier_by(SHORT_TERM);
        let stands = own_cutoff < self.at && self.at <= now + SHORT_TERM;
        if stands { self.cutoff.clamp(now.earlier_by(LONG_TERM), own_cutoff) } else { own_cutoff }
    }

    /// The keep-alive for the tickets that are live at `at`. It does not bring back those that have dropped out.
    pub fn renewed(self, at: ServerTime) -> Self {
        self.or_later(Self { at, cutoff: self.cutoff_at(at) })
    }

    /// When a ticket with this last renewal drops out, unless it or the keep-alive is renewed.
    pub fn end_of(self, renewed_at: ServerTime, now: ServerTime) -> ServerTime {
        let is_kept_alive = renewed_at > self.cutoff && self.at <= now + SHORT_TERM;
        let kept_until = is_kept_alive.then(|| (self.at + SHORT_TERM).min(renewed_at + LONG_TERM));
        kept_until.unwrap_or_default().max(renewed_at + SHORT_TERM)
    }

    fn or_later(self, other: Self) -> Self {
        Self { at: self.at.max(other.at), cutoff: self.cutoff.max(other.cutoff) }
    }
}

impl FrontEdit {
    pub fn apply(self, stored: &mut Option<Front>) {
        let front = stored.filter(|front| front.is_set());
        let (first, keep_alive) = match (self, front.map(|front| front.first)) {
            (Self::Cover { number, keep_alive }, first) => {
                (Some(first.map_or(number, |first| first.min(number))), keep_alive)
            }
            (Self::Advance { from, keep_alive, .. }, Some(first)) if first < from => {
                (Some(first), keep_alive)
            }
            (Self::Advance { to, keep_alive, .. }, first) => {
                (to.map(|to| to.max(first.unwrap_or(to))), keep_alive)
            }
        };
        *stored = first.map(|first| Front {
            first,
            keep_alive: front.unwrap_or_default().keep_alive.or_later(keep_alive),
        });
    }
}

impl Selection {
    pub fn includes(&self, ticket: &TicketRecord) -> bool {
        self.numbers.contains(&ticket.number)
            && self.renewed_after < ticket.renewed_at
            && ticket.renewed_at <= self.renewed_by
    }
}

/// When the clean-up index may delete a ticket that is renewed at about `now`.
pub fn purge_time(now: ServerTime) -> ServerTime {
    now + LONG_TERM + TICKET_LINGER
}

#[cfg(test)]
mod tests;
