//! A granted lock.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::Either;

use super::info::Previous;
use super::locks::Locks;
use super::share::{Role, Share};
use crate::engine::Engine;
use crate::engine::hold::Hold;
use crate::recipes::attempt::Attempt;
use crate::sync::{Locking, block_on};
use mongo_locked_core::error::{LossReason, Result};
use mongo_locked_core::rules::mark::Memory;

/// A granted lock, renewed in the background for as long as this value lives.
///
/// Dropping a lease from [`acquire`](crate::LockRequest::acquire) starts its release without waiting, in or
/// out of any runtime. A normal exit waits up to a second for that. Only [`release`](Self::release) tells you whether
/// the lease had been lost. The lease that a body is given is released when the body ends.
#[must_use = "dropping a lease releases the lock"]
pub struct Lease {
    share: Arc<Share>,
    /// Ends the share when dropped. A view, such as the lease that a body is given, does not.
    is_owner: bool,
}

impl Lease {
    pub(super) fn new(share: Share) -> Self {
        Self { share: Arc::new(share), is_owner: true }
    }

    /// The name of the lock.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.hold().name
    }

    /// The fencing token: higher than that of every earlier lease on this name, and below 2⁵³.
    #[must_use]
    pub fn token(&self) -> i64 {
        self.hold().token
    }

    /// Whether the lease is held right now. This turns false before anyone else can enter, and stays false.
    /// It asks only the local clock, so it is cheap enough to check before every side effect.
    #[must_use]
    pub fn is_held(&self) -> bool {
        self.hold().ending().is_none()
    }

    /// The last holder, if it died, or was revoked or cancelled, instead of releasing, and so may have left work half done.
    #[must_use]
    pub fn previous(&self) -> Option<Previous> {
        self.hold().previous.as_deref().map(Previous::new)
    }

    /// The tick that this run is for, if its job has [`cron`](crate::LockRequest::cron) or [`every`](crate::LockRequest::every).
    #[must_use]
    pub fn tick(&self) -> Option<SystemTime> {
        self.tick_attempt().map(|attempt| attempt.tick.at.into())
    }

    /// Which attempt at its [`tick`](Self::tick) this run is, from 1. A run that was interrupted does not count.
    /// Without a tick it is 1.
    #[must_use]
    pub fn attempt(&self) -> u32 {
        self.tick_attempt().map_or(1, |attempt| attempt.number)
    }

    /// In the body of a job with [`remember`](crate::LockRequest::remember): has this run's success remembered for this long
    /// from its start, in place of that. It is for a value that says when it expires, such as an access token.
    pub fn remember(&self, remember: Duration) {
        *self.share.grant.remember.locked() = Some(remember);
    }

    /// Waits until the work under this lease should stop: the lease is lost or released, the client is
    /// [closing](Locks::close), or its [`Election`](crate::Election) is stopping. The future does not keep the lease alive.
    ///
    /// A job that has called this and ends after its client began to close is [interrupted](crate::RunOutcome::Interrupted)
    /// and not done, even if it returns `Ok`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// # async fn lead() {}
    /// let lease = locks.lock("leader").acquire().await?;
    /// tokio::select! {
    ///     () = lead() => {}
    ///     reason = lease.lost() => eprintln!("no longer the leader: {reason}"),
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub fn lost(&self) -> impl Future<Output = LossReason> + Send + use<> {
        let hold = self.hold().clone();
        hold.listen();
        async move { hold.ended(true).await }
    }

    /// What [`lost`](Self::lost) would give right now. This does not count as the body's asking.
    #[doc(hidden)]
    #[must_use]
    pub fn stop_reason(&self) -> Option<LossReason> {
        self.hold().stop_reason()
    }

    /// The blocking form of [`lost`](Self::lost).
    #[must_use]
    pub fn lost_blocking(&self) -> LossReason {
        block_on(self.lost())
    }

    /// Releases the lock, starting at the call, and waits until it is free.
    ///
    /// The lock is kept, and this returns at once, while another body shares it through
    /// [`reentrant`](crate::LockRequest::reentrant). So it is in the body of [`once`](crate::LockRequest::once),
    /// until that ends: the release is what marks the job as done.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lease had been lost, so that the work under it may have
    /// overlapped another holder's. [`Unavailable`](crate::ErrorKind::Unavailable) if MongoDB did not answer
    /// in time; the release is then retried in the background.
    ///
    /// # Cancel safety
    ///
    /// The release goes on if the future is dropped.
    pub fn release(self) -> impl Future<Output = Result<()>> + Send + use<> {
        if self.share.role == Role::Job && !self.share.has_ended() {
            return Either::Left(std::future::ready(self.hold().verdict()));
        }
        Either::Right(self.end(None, Duration::MAX))
    }

    /// The blocking form of [`release`](Self::release).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn release_blocking(self) -> Result<()> {
        block_on(self.release())
    }

    /// Another handle on the same lease, which does not release it when dropped.
    #[doc(hidden)]
    pub fn view(&self) -> Self {
        Self { share: self.share.clone(), is_owner: false }
    }

    /// Stops renewing without releasing, for a holder that may still be at work. Returns whether it was held.
    #[doc(hidden)]
    #[must_use]
    pub fn abandon(self) -> bool {
        if self.share.role == Role::Guest {
            return false;
        }
        let was_held = self.is_held();
        self.share.grant.guard.abandon();
        was_held
    }

    /// Says whether the lease has reached the user's code. Unless it has, its release leaves [`previous`](Self::previous)
    /// for the next holder. A re-entrant share has no say in that.
    #[doc(hidden)]
    pub fn set_used(&self, is_used: bool) {
        if self.share.is_first {
            self.hold().set_used(is_used);
        }
    }

    /// Gives back a grant that its caller never got to use. One that was resumed is detached again.
    #[doc(hidden)]
    pub fn cancel(&self) {
        drop(self.share.hand_over(|| self.share.grant.guard.cancel(self.hold())));
    }

    /// How long the work under a lost lease has to stop before the lock may pass on.
    #[doc(hidden)]
    #[must_use]
    pub fn time_to_stop(&self) -> Duration {
        self.hold().time_to_stop()
    }

    /// Whether the client has closed. If not, it is an election that has signalled this lease with `Closed`.
    #[doc(hidden)]
    #[must_use]
    pub fn is_client_closed(&self) -> bool {
        self.engine().is_closed()
    }

    /// The name with the client's prefix. A fence goes by this, since clients with other prefixes may guard the same data.
    #[doc(hidden)]
    #[must_use]
    pub fn stored_name(&self) -> String {
        self.share.grant.locks.stored_name(self.name())
    }

    /// Whether no other lease can hold together with this one.
    #[doc(hidden)]
    #[must_use]
    pub fn is_exclusive(&self) -> bool {
        self.hold().limit == 1
    }

    pub(crate) fn hold(&self) -> &Arc<Hold> {
        &self.share.grant.hold
    }

    /// As [`lost`](Self::lost), which the client's closing is not.
    pub(crate) fn ended(&self) -> impl Future<Output = LossReason> + Send + use<> {
        let hold = self.share.grant.hold.clone();
        async move { hold.ended(false).await }
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.share.grant.locks.0.engine
    }

    pub(crate) fn tick_attempt(&self) -> Option<&Arc<Attempt>> {
        self.share.grant.attempt.get()
    }

    pub(crate) fn set_attempt(&self, attempt: Attempt) {
        self.share.grant.attempt.get_or_init(|| Arc::new(attempt));
    }

    /// Starts a `max_hold` that was deferred. A re-entrant share has no say in that of its lease.
    pub(crate) fn start_max_hold(&self, max_hold: Duration) {
        if self.share.is_first {
            self.share.grant.guard.start_max_hold(self.hold(), max_hold);
        }
    }

    pub(super) fn share(&self) -> &Share {
        &self.share
    }

    /// Whether a body that has this lease would wait for itself if it asked `locks` for `name`.
    pub(crate) fn blocks(&self, locks: &Locks, name: &str) -> bool {
        Arc::ptr_eq(&self.share.grant.locks.0, &locks.0) && self.name() == name && !self.share.has_ended()
    }

    pub(super) fn end(
        &self,
        remember: Option<Memory>,
        patience: Duration,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        self.share.end(remember, patience)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.is_owner {
            self.share.give_up();
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("name", &self.name())
            .field("token", &self.token())
            .field("is_held", &self.is_held())
            .finish()
    }
}
