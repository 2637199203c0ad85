//! One caller's lease. The callers that have re-entered a lock each have their own on the same [`Hold`], and the lock is
//! released when the last of their bodies lets go.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{Either, FutureExt, OptionFuture};
use mongo_locked_core::call::{Answer, Credential, Detach, Release};
use mongo_locked_core::error::{Error, LossReason, Result};
use mongo_locked_core::rules::mark::Memory;
use mongo_locked_spec::limits;

use super::client::Engine;
use super::closing::UnderWay;
use super::command::{Command, Delivery};
use super::handle;
use super::hold::Hold;
use super::info::Previous;
use super::seat::Seat;
use crate::sync::Locking;

/// There is little to gain from waiting to release what is already lost.
const PATIENCE_WHEN_LOST: Duration = Duration::from_secs(1);

/// Clones are the same lease, and dropping one does nothing: it is the [`Guard`](super::guard::Guard) that gives a lease up.
#[derive(Clone)]
pub struct Lease(Arc<LeaseState>);

struct LeaseState {
    engine: Engine,
    hold: Arc<Hold>,
    keepers: Arc<Mutex<Keepers>>,
    role: Role,
    /// This caller was granted the lock, and has not re-entered it.
    is_first: bool,
    seat: Seat,
    has_ended: AtomicBool,
}

/// The callers that keep the lock.
struct Keepers {
    count: usize,
    /// A success of `once`, which the release will mark whenever it comes.
    remember: Option<Memory>,
    /// Present until the core has been told to let go.
    under_way: Option<UnderWay>,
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

impl Deref for Lease {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.0.hold
    }
}

/// Those of these without a comment are described at the public [`Lease`](crate::Lease).
impl Lease {
    #[must_use]
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// The name with the client's prefix. A fence goes by this, since clients with other prefixes may guard the same data.
    #[must_use]
    pub fn stored_name(&self) -> String {
        self.engine().stored_name(self.name())
    }

    #[must_use]
    pub fn previous(&self) -> Option<Previous> {
        self.previous.as_deref().map(Previous::new)
    }

    pub fn lost(&self) -> impl Future<Output = LossReason> + Send + use<> {
        let hold = self.0.hold.clone();
        hold.listen();
        async move { hold.ended(true).await }
    }

    pub fn release(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        if self.0.role == Role::Job && !self.has_ended() {
            return Either::Left(std::future::ready(self.verdict()));
        }
        Either::Right(self.end(None, Duration::MAX))
    }

    /// A lease that is not held by the time of the call is released instead.
    pub fn detach(&self, ttl: Option<Duration>) -> impl Future<Output = Result<String>> + Send + use<> {
        let (lease, owner) = (self.clone(), self.owner.get_or_init(handle::new_owner).clone());
        let handle = handle::write(
            self.engine(),
            self.name(),
            &Credential { token: self.token, owner: owner.clone() },
        );
        let checked = ttl.into_iter().try_for_each(limits::check_ttl).map_err(Error::from);
        let detached = checked.and_then(|()| {
            self.hand_over(|release, is_kept| {
                if let Some(reason) = release.loss.or((!is_kept).then_some(LossReason::Released)) {
                    self.send(release);
                    return Err(Error::lost(self.name(), reason));
                }
                let detach = Detach { call: self.engine().new_call(), owner, ttl };
                Ok(self.engine().ask(|reply| Command::Detach(self.claim, self.name.clone(), detach, reply)))
            })?
        });
        async move {
            let answer = detached?.await;
            answer.as_ref().err().and_then(Error::reason).inspect(|reason| lease.found_lost(*reason));
            answer.map(|_| handle)
        }
    }

    /// Stops renewing without releasing, for a holder that may still be at work. Returns whether it was held.
    #[must_use]
    pub fn abandon(&self) -> bool {
        if self.0.role == Role::Guest {
            return false;
        }
        let (was_held, _under_way) = (self.is_held(), self.0.keepers.locked().under_way.take());
        self.engine().send(Command::Abandon(self.claim, self.name.clone()));
        was_held
    }

    /// Gives back a grant that its caller never got to use. One that was resumed is detached again.
    pub fn cancel(&self) {
        drop(self.hand_over(|release, is_kept| {
            is_kept.then(|| self.send(Release { is_unaccepted: true, ..release }))
        }));
    }

    /// Says whether the lease has reached the user's code. Unless it has, its release leaves `previous` for the next holder.
    pub fn set_used(&self, is_used: bool) {
        if self.is_first() {
            self.note_use(is_used);
        }
    }

    /// Whether this caller was granted the lock, and has not re-entered it.
    pub(crate) fn is_first(&self) -> bool {
        self.0.is_first
    }

    /// Whether a body that has this lease would wait for itself if it asked `engine` for `name`.
    pub(crate) fn blocks(&self, engine: &Engine, name: &str) -> bool {
        Arc::ptr_eq(&self.engine().0, &engine.0) && self.name() == name && !self.has_ended()
    }
}

/// Entering and leaving.
impl Lease {
    /// For the caller that was granted the lock, perhaps inside the body of an `outer` lease.
    pub(super) fn granted(engine: Engine, hold: Arc<Hold>, role: Role, outer: Option<&Self>) -> Self {
        outer.inspect(|outer| hold.set_outer(&outer.0.hold));
        let keepers =
            Arc::new(Mutex::new(Keepers { count: 1, remember: None, under_way: Some(engine.under_way()) }));
        let (seat, has_ended) = Default::default();
        Self(Arc::new(LeaseState { engine, hold, keepers, role, is_first: true, seat, has_ended }))
    }

    /// For a caller inside this lease's body, unless the last keeper has just let go.
    pub(super) fn reentered(&self, role: Role) -> Option<Self> {
        let mut kept = self.0.keepers.locked();
        (kept.count > 0).then(|| {
            kept.count += usize::from(role != Role::Guest);
            let (engine, hold, keepers) =
                (self.0.engine.clone(), self.0.hold.clone(), self.0.keepers.clone());
            let (seat, has_ended) = Default::default();
            Self(Arc::new(LeaseState { engine, hold, keepers, role, is_first: false, seat, has_ended }))
        })
    }

    pub(super) fn seat(&self) -> &Seat {
        &self.0.seat
    }

    /// Starts a `max_hold` that was deferred. A re-entrant caller has no say in it.
    pub(super) fn limit_hold(&self, max_hold: Duration) {
        if let Some(end) = self.is_first().then(|| self.start_max_hold(max_hold)).flatten() {
            self.engine().send(Command::EndHoldAt(self.claim, self.name.clone(), end));
        }
    }

    /// Its body has been dropped in mid-run. A write of that body may be on its way, so nobody follows it for one margin.
    pub(super) fn body_dropped(&self) {
        if self.has_ended() {
            return;
        }
        self.interrupt();
        if let Some(turn) = self.seat().vacate() {
            self.engine().spawn(self.engine().sleep(self.margin).map(move |()| drop(turn)));
        }
    }

    /// Ends this caller's part before the future is polled. If no keeper is left, the future waits for the release, for
    /// at most `patience` or the client's timeout. After that the release is retried in the background.
    pub(super) fn end(
        &self,
        remember: Option<Memory>,
        patience: Duration,
    ) -> impl Future<Output = Result<()>> + use<> {
        let verdict = match self.ending() {
            Some(reason) if self.0.role == Role::Guest && !self.has_ended() => {
                Err(Error::lost(self.name(), reason))
            }
            _ => self.verdict(),
        };
        let patience = if verdict.is_ok() { patience } else { patience.min(PATIENCE_WHEN_LOST) };
        let released = self.leave(remember, |release, _| {
            let release = Release { awaited: Some((self.engine().new_call(), patience)), ..release };
            self.engine().ask(|reply| Command::Release(self.claim, self.name.clone(), release, Some(reply)))
        });
        let hold = self.0.hold.clone();
        OptionFuture::from(released).map(move |answer| {
            let Some(answer) = answer else { return verdict };
            if let Ok(Delivery::Answer(Answer::Released(Some(reason)))) = answer {
                hold.found_lost(reason);
            }
            hold.verdict().and(answer.map(drop))
        })
    }

    /// As `end`, with nobody to wait for the release.
    pub(super) fn give_up(&self) {
        self.leave(None, |release, is_kept| is_kept.then(|| self.send(release)));
    }

    /// Counts this caller out, once. If no keeper is left it calls `let_go`, as [`Keepers::let_go`] does.
    fn leave<T>(&self, remember: Option<Memory>, let_go: impl FnOnce(Release, bool) -> T) -> Option<T> {
        let mut keepers = self.0.keepers.locked();
        let had_ended = self.0.has_ended.swap(true, Ordering::Relaxed);
        self.seat().vacate();
        if self.0.role == Role::Guest {
            return None;
        }
        keepers.count -= usize::from(!had_ended);
        keepers.remember = keepers.remember.or(remember);
        // Under the mutex, so that of two keepers that end together only the last sends the first release.
        (keepers.count == 0).then(|| keepers.let_go(self, let_go))
    }

    /// As `leave`, for a lease that is passed on. That is refused while anything else rests on it.
    fn hand_over<T>(&self, let_go: impl FnOnce(Release, bool) -> T) -> Result<T> {
        let mut keepers = self.0.keepers.locked();
        let obstacle = if self.0.role == Role::Job {
            "the lease of a job cannot be detached, since its release is what marks the job as done"
        } else if !self.is_first() || keepers.count > usize::from(!self.has_ended()) {
            "a lease cannot be detached while it is shared through reentrant"
        } else {
            self.0.has_ended.store(true, Ordering::Relaxed);
            keepers.count = 0;
            return Ok(keepers.let_go(self, let_go));
        };
        Err(Error::invalid(obstacle).about(self.name()))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.has_ended.load(Ordering::Relaxed)
    }

    fn send(&self, release: Release) {
        self.engine().send(Command::Release(self.claim, self.name.clone(), release, None));
    }
}

impl Keepers {
    /// Ends the hold. `tell_core` gets the release, and whether the core has yet to hear of any.
    fn let_go<T>(&mut self, hold: &Hold, tell_core: impl FnOnce(Release, bool) -> T) -> T {
        // A closing goes on once this is dropped, and must not overtake the release.
        let under_way = self.under_way.take();
        tell_core(Release { remember: self.remember, ..hold.let_go() }, under_way.is_some())
    }
}
