//! A granted lock.

use std::fmt;
use std::time::{Duration, SystemTime};

use mongo_locked_core::error::{LossReason, Result};

use crate::engine::{self, Previous};
use crate::recipes::history::attempt::Attempt;
use crate::recipes::section::{self, Section};

/// A granted lock, renewed in the background for as long as this value lives.
///
/// Dropping a lease from [`acquire`](crate::LockRequest::acquire) starts its release without waiting, in or
/// out of any runtime. A normal exit waits up to a second for that. Only [`release`](Self::release) tells you whether
/// the lease had been lost. The lease that a body is given is released when the body ends.
#[must_use = "dropping a lease releases the lock"]
pub struct Lease {
    pub(crate) inner: engine::Lease,
    /// Releases when it is dropped. The lease that a body is given has none.
    _section: Option<Section>,
}

/// For tests of what the Rust face does not offer.
#[must_use]
pub fn lease_of(lease: &Lease) -> &engine::Lease {
    &lease.inner
}

impl Lease {
    pub(super) fn without_body(section: Section) -> Self {
        section.start();
        Self { inner: section.lease().clone(), _section: Some(section) }
    }

    pub(super) fn for_body(lease: &engine::Lease) -> Self {
        Self { inner: lease.clone(), _section: None }
    }

    /// The name of the lock.
    #[must_use]
    pub fn name(&self) -> &str {
        self.inner.name()
    }

    /// The fencing token: higher than that of every earlier lease on this name, and below 2⁵³.
    #[must_use]
    pub fn token(&self) -> i64 {
        self.inner.token()
    }

    /// Whether the lease is held right now. This turns false before anyone else can enter, and stays false.
    /// It asks only the local clock, so it is cheap enough to check before every side effect.
    #[must_use]
    pub fn is_held(&self) -> bool {
        self.inner.is_held()
    }

    /// The last holder, if it died, or was revoked or cancelled, instead of releasing, and so may have left work half done.
    #[must_use]
    pub fn previous(&self) -> Option<Previous> {
        self.inner.previous()
    }

    /// The tick that this run is for, if its job has [`cron`](crate::LockRequest::cron) or [`every`](crate::LockRequest::every).
    #[must_use]
    pub fn tick(&self) -> Option<SystemTime> {
        Attempt::of(&self.inner).map(|attempt| attempt.tick.at.into())
    }

    /// Which attempt at its [`tick`](Self::tick) this run is, from 1. A run that was interrupted does not count.
    /// Without a tick it is 1.
    #[must_use]
    pub fn attempt(&self) -> u32 {
        Attempt::of(&self.inner).map_or(1, |attempt| attempt.number)
    }

    /// In the body of a job with [`remember`](crate::LockRequest::remember): has this run's success remembered for this long
    /// from its start, in place of that. It is for a value that says when it expires, such as an access token.
    pub fn remember(&self, remember: Duration) {
        section::remember(&self.inner, remember);
    }

    /// Waits until the work under this lease should stop: the lease is lost or released, the client is
    /// [closing](crate::Locks::close), or its [`Election`](crate::Election) is stopping. The future does not keep the
    /// lease alive.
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
        self.inner.lost()
    }

    /// Releases the lock, and waits until it is free. The release starts before the future is polled.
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
        self.inner.release()
    }

    /// Stops renewing and holding before the future is polled, and gives a handle with which any process can
    /// [`resume`](crate::Locks::resume) the lease. Until then the lease keeps the lock for `ttl`, by default its own.
    ///
    /// The handle is safe in a URL, in JSON and in a shell, and stays the same when the lease is detached again. Whoever
    /// has it can take the lease or end it. A body that detaches its lease does not release it at its end.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// let lease = locks.lock("order:42").acquire().await?;
    /// let (token, handle) = (lease.token(), lease.detach(Duration::from_secs(600)).await?);
    ///
    /// // Later, in a queue worker:
    /// let lease = locks.resume(handle).acquire().await?;
    /// assert_eq!(lease.token(), token);
    /// # lease.release().await }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lease is not held. [`Unavailable`](crate::ErrorKind::Unavailable) if
    /// MongoDB did not answer in time; the lease is then released in the background.
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a bad `ttl`, in the body of
    /// [`once`](crate::LockRequest::once), and while the lease is shared through
    /// [`reentrant`](crate::LockRequest::reentrant); the lease is then dropped like any other.
    ///
    /// # Cancel safety
    ///
    /// Detaching goes on if the future is dropped, and the lease then stands until it expires.
    pub fn detach<Ttl: Into<Option<Duration>>>(
        self,
        ttl: Ttl,
    ) -> impl Future<Output = Result<String>> + Send + use<Ttl> {
        self.inner.detach(ttl.into())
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
