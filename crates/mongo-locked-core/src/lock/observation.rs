//! What one look at a lock's record tells a ticket: whether its turn has come, and if not, when to look again.

use std::time::Duration;

use crate::rules::record::{LeaseRecord, LockRecord, room_for, token_time, waiting_clients};
use crate::rules::ticket::{Front, KeepAlive, MAX_LEAD, PLACES, SHORT_TERM, TicketRecord};
use crate::rules::time::ServerTime;

/// A ticket sleeps for at most this long for each client that is ahead of it. A queue that has stood still starts at no
/// less than this pace, and is at its full speed once every ticket has looked.
const SLOWEST_PACE: Duration = Duration::from_millis(60);
const FASTEST_PACE: Duration = Duration::from_millis(1);

/// The age at which a keep-alive is renewed by a ticket near the front, and by any other.
const KEEP_ALIVE_PERIOD: Duration = Duration::from_millis(400);
const OVERDUE_KEEP_ALIVE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub(super) struct Observation {
    pub front: Front,
    /// How many more clients the record has room for.
    pub free_places: usize,
    /// The latest time at which a lease was renewed.
    renewed_at: ServerTime,
    pace: Duration,
    /// When the first lease is due to expire.
    expires_at: Option<ServerTime>,
}

/// The live tickets with lower numbers than this one, as far as they were counted.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ahead {
    count: usize,
    pub first: Option<i64>,
    renewed_at: ServerTime,
}

impl Ahead {
    /// The most that are counted. A record has fewer places than this, so counting further would not change whose turn it is.
    pub const LIMIT: u32 = 16;

    pub fn new(live: &[TicketRecord]) -> Self {
        let renewed_at = live.iter().map(|ticket| ticket.renewed_at).max().unwrap_or_default();
        Self { count: live.len(), first: live.first().map(|ticket| ticket.number), renewed_at }
    }
}

impl Observation {
    /// For a caller of `client` with this limit. The leases that have expired by `now` are as good as gone, since the
    /// join would drop them.
    pub fn new(record: &LockRecord, client: &str, limit: u32, now: ServerTime) -> Self {
        let leases = record.leases.iter().filter(|lease| lease.expires_at > now);
        let places = PLACES.saturating_sub(waiting_clients(leases.clone(), client));
        let slots: usize = leases.clone().map(|lease| lease.weight as usize).sum();
        Self {
            front: record.tickets.unwrap_or_default(),
            free_places: places.min((room_for(limit) as usize).saturating_sub(slots)),
            renewed_at: record.leases.iter().map(|lease| lease.renewed_at).max().unwrap_or_default(),
            pace: pace(leases.clone(), record, now),
            expires_at: leases.map(|lease| lease.expires_at).min(),
        }
    }

    /// The keep-alive to write, if the front needs a new one or does not cover this number.
    pub fn cover(&self, number: i64, now: ServerTime) -> Option<KeepAlive> {
        let keep_alive = self.front.keep_alive;
        // A full record proves that no ticket was in the way only up to its last renewal: its clients may have died since.
        let full_at = (self.free_places == 0).then(|| self.renewed_at.min(now));
        let period = if self.is_near_front(number) { KEEP_ALIVE_PERIOD } else { OVERDUE_KEEP_ALIVE };
        let renewed = full_at.filter(|at| *at > keep_alive.at + period).map(|at| keep_alive.renewed(at));
        renewed.or((!self.front.covers(number)).then_some(keep_alive))
    }

    /// Whether to read the tickets ahead. While others keep entering the record, the front alone shows that a ticket is far back.
    pub fn is_worth_counting(&self, number: i64, now: ServerTime) -> bool {
        let may_be_next = self.is_near_front(number) || now > self.front.keep_alive.at + OVERDUE_KEEP_ALIVE;
        self.free_places > 0 && may_be_next
    }

    /// Whether it is this ticket's turn. The record must have room for those ahead too,
    /// so that a free place draws one join and not a crowd of them.
    pub fn calls(&self, number: i64, ahead: Ahead) -> bool {
        ahead.count < self.free_places && ahead.first.is_none_or(|first| number - first <= MAX_LEAD)
    }

    /// How long a ticket can sleep without being late for its turn.
    pub fn pause(&self, number: i64, ahead: Option<Ahead>) -> Duration {
        let by_number = usize::try_from(number - self.front.first).unwrap_or(0);
        let counted = ahead.map(|ahead| ahead.count).filter(|count| *count < Ahead::LIMIT as usize);
        let clients = counted.unwrap_or(by_number) + PLACES - self.free_places + 1;
        self.pace.saturating_mul(u32::try_from(clients).unwrap_or(u32::MAX))
    }

    /// If the queue has stalled, when the next lease or ticket ahead expires. It may be a dead client's.
    pub fn next_expiry(&self, ahead: Option<Ahead>, now: ServerTime) -> Option<ServerTime> {
        let kept_alive_at = self.front.keep_alive.at;
        let of_tickets = ahead.map(|ahead| ahead.renewed_at.max(kept_alive_at) + SHORT_TERM);
        let of_leases = self.expires_at.filter(|_| ahead.is_none_or(|ahead| ahead.count < PLACES));
        let is_stalled = now > kept_alive_at + OVERDUE_KEEP_ALIVE;
        [of_tickets, of_leases].into_iter().flatten().filter(|at| is_stalled && *at > now).min()
    }

    pub fn is_keep_alive_due(&self, now: ServerTime) -> bool {
        now > self.front.keep_alive.at + KEEP_ALIVE_PERIOD
    }

    pub fn is_near_front(&self, number: i64) -> bool {
        number - self.front.first <= MAX_LEAD
    }
}

/// How long a client in a crowd can sleep for each one that is ahead of it: about half of what a grant has lately taken.
/// The oldest waiter among the live `leases` of a full record has seen a dozen grants since it joined.
pub(super) fn pace<'a>(
    mut leases: impl Iterator<Item = &'a LeaseRecord>,
    record: &LockRecord,
    now: ServerTime,
) -> Duration {
    let oldest_waiter = leases.find(|lease| lease.locked_at.is_none());
    let joined_at = token_time(oldest_waiter.map_or(record.token, |lease| lease.token));
    ((now - joined_at) / 20).clamp(FASTEST_PACE, SLOWEST_PACE)
}
