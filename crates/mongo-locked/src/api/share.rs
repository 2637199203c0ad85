//! One grant, shared by the callers that have entered it. The lock is released when the last body lets go.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;

use super::locks::Locks;
use super::seat::Seat;
use crate::engine::closing::UnderWay;
use crate::engine::guard::ClaimGuard;
use crate::engine::hold::Hold;
use crate::recipes::attempt::Attempt;
use crate::sync::Locking;
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::rules::mark::Memory;

pub(super) struct Grant {
    pub locks: Locks,
    pub guard: ClaimGuard,
    pub hold: Arc<Hold>,
    /// The owner in its handle, once it has one.
    pub owner: OnceLock<Arc<str>>,
    /// The tick that the lease was taken for, and which attempt at it this is.
    pub attempt: OnceLock<Arc<Attempt>>,
    /// How long the body wants its success to be remembered.
    pub remember: Mutex<Option<Duration>>,
    keepers: Mutex<Keepers>,
}

/// The shares that keep the lock.
struct Keepers {
    count: usize,
    /// A success of `once`, which the release will mark whenever it comes.
    remember: Option<Memory>,
    under_way: Option<UnderWay>,
}

/// One caller's part in a grant.
pub(super) struct Share {
    pub grant: Arc<Grant>,
    pub role: Role,
    /// It belongs to the caller that was granted the lock.
    pub is_first: bool,
    pub seat: Seat,
    has_ended: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Keeps the lock until it ends: the caller that was granted it, or a re-entrant body.
    Keeper,
    /// A keeper for the body of `once`. Only the release can mark its success, so it cannot let go early.
    Job,
    /// A re-entrant lease with no body. Its caller need not release it, so it cannot keep the lock, and is
    /// lost if it outlives the keepers.
    Guest,
}

impl Share {
    pub fn first(locks: Locks, guard: ClaimGuard, hold: Arc<Hold>, role: Role) -> Self {
        let under_way = Some(locks.0.engine.under_way());
        let keepers = Mutex::new(Keepers { count: 1, remember: None, under_way });
        let (owner, attempt, remember) = Default::default();
        let grant = Arc::new(Grant { locks, guard, hold, owner, attempt, remember, keepers });
        Self { grant, role, is_first: true, seat: Seat::default(), has_ended: false.into() }
    }

    /// A share for an inner caller, unless the last keeper has just let go.
    pub fn another(&self, role: Role) -> Option<Self> {
        let mut keepers = self.grant.keepers.locked();
        (keepers.count > 0).then(|| {
            keepers.count += usize::from(role != Role::Guest);
            Self {
                grant: self.grant.clone(),
                role,
                is_first: false,
                seat: Seat::default(),
                has_ended: false.into(),
            }
        })
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    /// Its body has been dropped in mid-run. A write of that body may be on its way, so nobody follows it for one margin.
    pub fn interrupt(&self) {
        if self.has_ended() {
            return;
        }
        let (engine, hold) = (&self.grant.locks.0.engine, &self.grant.hold);
        hold.interrupt();
        if let Some(place) = self.seat.vacate() {
            engine.spawn(engine.sleep(hold.margin).map(move |()| drop(place)));
        }
    }

    /// Ends this share at the call. If no keeper is left, the future waits for the release, at most `patience`.
    pub fn end(
        &self,
        remember: Option<Memory>,
        patience: Duration,
    ) -> impl Future<Output = Result<()>> + use<> {
        /// There is little to gain from waiting to release what is already lost.
        const PATIENCE_WHEN_LOST: Duration = Duration::from_secs(1);

        let Grant { guard, hold, .. } = &*self.grant;
        let verdict = match hold.ending() {
            Some(reason) if self.role == Role::Guest && !self.has_ended() => {
                Err(Error::lost(&hold.name, reason))
            }
            _ => hold.verdict(),
        };
        let patience = if verdict.is_ok() { patience } else { patience.min(PATIENCE_WHEN_LOST) };
        let release = self.leave(remember, |remember| guard.release(hold, remember, patience));
        async move {
            match release {
                Some(release) => release.await,
                None => verdict,
            }
        }
    }

    /// As `end`, with nobody to wait for the release.
    pub fn give_up(&self) {
        self.leave(None, |remember| self.grant.guard.release_in_background(&self.grant.hold, remember));
    }

    /// Ends this share, and has `detach` pass the lease on, unless something else still rests on it.
    pub fn hand_over<T>(&self, detach: impl FnOnce() -> T) -> Result<T> {
        let mut keepers = self.grant.keepers.locked();
        let obstacle = match self.role {
            Role::Job => {
                "the lease of a job cannot be detached, since its release is what marks the job as done"
            }
            _ if !self.is_first || keepers.count > usize::from(!self.has_ended()) => {
                "a lease cannot be detached while it is shared through reentrant"
            }
            _ => {
                self.has_ended.store(true, Ordering::Relaxed);
                let detached = detach();
                (keepers.count, keepers.under_way) = (0, None);
                return Ok(detached);
            }
        };
        Err(Error::invalid(obstacle).about(&self.grant.hold.name))
    }

    /// Counts this share out, once, and calls `release` if no keeper is left.
    fn leave<T>(&self, remember: Option<Memory>, release: impl FnOnce(Option<Memory>) -> T) -> Option<T> {
        let mut keepers = self.grant.keepers.locked();
        let had_ended = self.has_ended.swap(true, Ordering::Relaxed);
        self.seat.vacate();
        if self.role == Role::Guest {
            return None;
        }
        keepers.count -= usize::from(!had_ended);
        keepers.remember = keepers.remember.or(remember);
        // Under the lock, so that of two keepers that end together only the last sends the first release.
        let released = (keepers.count == 0).then(|| release(keepers.remember));
        keepers.under_way.take_if(|_| released.is_some());
        released
    }
}
