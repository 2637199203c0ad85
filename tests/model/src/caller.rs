//! The application's side: what each caller asks for, and what it believes about the lock.

use std::time::Duration;

use mongo_locked_core::Client;
use mongo_locked_core::call::{CallId, Credential, Detach, LeaseKind, Operation, Release, Terms};
use mongo_locked_core::rules::change::Revoke;
use mongo_locked_core::rules::mark::{Memory, Yield};
use mongo_locked_core::rules::record::Name;

use crate::time::{Second, TIMEOUT, duration};

/// Every fixed lease has the same owner, as when all pods pass one `processId`.
const OWNER: &str = "name:everyone";
const HANDLE: &str = "handle:secret";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Waits for the lock as long as it takes, and releases it.
    Wait,
    /// Takes the lock if it is free.
    Try,
    /// Waits for two seconds.
    WaitBriefly,
    /// Waits for some of a semaphore's slots, or for a shared lock.
    Share { limit: u32, weight: u32 },
    /// Waits for the lock unless the job is done, and marks it as done.
    Once,
    /// Waits for a lease that is not renewed, and releases it by its owner's name.
    Fixed,
    /// Waits for the lock, and detaches the lease.
    Detach,
    /// Resumes the detached lease, and releases it.
    Resume,
    /// Resumes the detached lease, and detaches it again.
    Relay,
    /// Revokes the latest grant.
    Revoke,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stage {
    Idle,
    Calling,
    /// It believes in its lease before `until`, as `isHeld` does.
    Holding {
        token: i64,
        until: Second,
    },
    Lost,
    /// It waits to hear that its lease is released or detached. It has a token if it held to the end.
    LettingGo {
        token: Option<i64>,
    },
    Done,
}

/// One caller, in one of the clients.
#[derive(Debug, Clone, Copy)]
pub struct Caller {
    pub client: usize,
    pub role: Role,
}

/// A caller's first call has its own number, and the call with which it lets go has that much more.
const LETTING_GO: u64 = 100;

pub fn caller_of(call: CallId) -> Option<usize> {
    (call.0 < 2 * LETTING_GO).then_some((call.0 % LETTING_GO) as usize)
}

pub fn lock_name() -> Name {
    "lock".into()
}

impl Role {
    pub fn limit_and_weight(self) -> (u32, u32) {
        if let Self::Share { limit, weight } = self { (limit, weight) } else { (1, 1) }
    }

    pub fn resumes(self) -> bool {
        matches!(self, Self::Resume | Self::Relay)
    }

    pub fn detaches(self) -> bool {
        matches!(self, Self::Detach | Self::Relay)
    }

    /// `token` names the lease to resume or revoke.
    pub fn call(self, client: &mut Client, caller: usize, ttl: Second, token: i64) {
        let (call, name) = (CallId(caller as u64), &lock_name());
        match self {
            Self::Resume | Self::Relay => {
                client.resume(call, name, Credential { token, owner: HANDLE.into() }, self.terms(ttl));
            }
            Self::Revoke => {
                let revoke = Revoke { token, now: false, by: "operator".into(), note: None };
                client.operate(call, name, Operation::Revoke(revoke));
            }
            _ => client.acquire(call, name, self.terms(ttl)),
        }
    }

    pub fn let_go(self, client: &mut Client, caller: usize) {
        let (claim, call, name) = (CallId(caller as u64), CallId(caller as u64 + LETTING_GO), &lock_name());
        match self {
            Self::Fixed => client.operate(call, name, Operation::Release { owner: OWNER.into() }),
            Self::Detach | Self::Relay => {
                client.detach(claim, name, &Detach { call, owner: HANDLE.into(), ttl: None });
            }
            _ => {
                let remember = (self == Self::Once).then_some(Memory::For(Duration::from_hours(1)));
                let awaited = Some((call, duration(TIMEOUT)));
                client.release(claim, name, Release { remember, awaited, ..Release::default() });
            }
        }
    }

    pub fn cancel(client: &mut Client, caller: usize) {
        client.release(
            CallId(caller as u64),
            &lock_name(),
            Release { is_unaccepted: true, ..Release::default() },
        );
    }

    fn terms(self, ttl: Second) -> Terms {
        let (limit, weight) = self.limit_and_weight();
        Terms {
            ttl: duration(ttl),
            wait: match self {
                Self::Try => Duration::ZERO,
                Self::WaitBriefly => duration(2),
                _ => Duration::MAX,
            },
            max_hold: Duration::MAX,
            waited: Duration::ZERO,
            defers_max_hold: false,
            limit,
            weight,
            holder: "".into(),
            yields_to: (self == Self::Once).then_some(Yield::Any),
            kind: match self {
                Self::Fixed => LeaseKind::Fixed { owner: OWNER.into(), has_end_date: false },
                _ => LeaseKind::Body,
            },
            origin: None,
        }
    }
}
