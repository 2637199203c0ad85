//! A lease as a row of a table.

use std::time::SystemTime;

use mongo_locked::{LeaseInfo, LockInfo};

use super::table::Cell;
use super::{BAD, DOUBTFUL, GOOD, PLAIN, between};

pub const COLUMNS: [&str; 8] = ["STATE", "HOLDER", "HOST", "PID", "TOKEN", "HELD", "RENEWED", "LEFT"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Held,
    Late,
    Dead,
    Revoked,
    Fixed,
    Detached,
    Waiting,
}

/// The holders and then the waiters. A waiter that only dead leases are ahead of is about to be granted.
pub fn queue(lock: &LockInfo) -> impl Iterator<Item = (State, &LeaseInfo)> {
    let waiters = lock.waiters.iter().map(|lease| match State::of(lease, lock.now) {
        State::Held | State::Fixed => (State::Waiting, lease),
        state => (state, lease),
    });
    holders(lock).chain(waiters)
}

pub fn holders(lock: &LockInfo) -> impl Iterator<Item = (State, &LeaseInfo)> {
    lock.holders.iter().map(|lease| (State::of(lease, lock.now), lease))
}

pub fn live_waiters(lock: &LockInfo) -> impl Iterator<Item = &LeaseInfo> {
    lock.waiters.iter().filter(|lease| !lease.expired)
}

/// The live waiters in the lock's document, and the clients behind it.
pub fn all_waiting(lock: &LockInfo) -> usize {
    live_waiters(lock).count() + lock.queued
}

impl State {
    fn of(lease: &LeaseInfo, now: SystemTime) -> Self {
        let since_renewal = now.duration_since(lease.renewed_at).unwrap_or_default();
        match lease.expires_at.duration_since(now).unwrap_or_default() {
            left if left.is_zero() => Self::Dead,
            _ if lease.revoked.is_some() => Self::Revoked,
            _ if lease.fixed => Self::Fixed,
            _ if lease.detached => Self::Detached,
            // A renewal is due a third of the way through the term, so at half it has been missed.
            left if since_renewal > left => Self::Late,
            _ => Self::Held,
        }
    }

    fn cell(self) -> Cell {
        match self {
            Self::Held => Cell::styled("held", GOOD),
            Self::Late => Cell::styled("late", DOUBTFUL),
            Self::Dead => Cell::styled("dead", BAD),
            Self::Revoked => Cell::styled("revoked", DOUBTFUL),
            Self::Fixed => Cell::styled("fixed", GOOD),
            Self::Detached => Cell::styled("detached", GOOD),
            Self::Waiting => Cell::styled("waiting", PLAIN),
        }
    }
}

pub fn cells(state: State, lease: &LeaseInfo, now: SystemTime) -> [Cell; COLUMNS.len()] {
    [
        state.cell(),
        Cell::plain(&match lease.weight {
            1 => lease.holder.clone(),
            weight => format!("{} (weight {weight})", lease.holder),
        }),
        Cell::plain(&lease.host),
        Cell::plain(&lease.pid.to_string()),
        Cell::plain(&lease.token.to_string()),
        Cell::optional(lease.locked_at.map(|start| between(start, now.min(lease.expires_at)))),
        Cell::plain(&format!("{} ago", between(lease.renewed_at, now))),
        Cell::optional((state != State::Dead).then(|| between(now, lease.expires_at))),
    ]
}

/// The row of a lock that has no holder.
pub fn no_cells() -> [Cell; COLUMNS.len()] {
    std::array::from_fn(|column| Cell::optional((column == 0).then(|| "free".to_owned())))
}
