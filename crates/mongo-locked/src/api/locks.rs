//! The client, and its calls that take no options.

use std::fmt;
use std::time::Duration;

use futures_util::future::{FutureExt, OptionFuture};
use mongo_locked_core::error::Result;

use super::stream::LockStream;
use crate::engine::{Close, Engine, LockInfo, enclosing};
use crate::recipes::fixed::{self, Holder, LockStatus};
use crate::recipes::operate::{self, Revoke};
use crate::recipes::runner::drain::{drain, is_of_runner};
use crate::recipes::watch::watch;

/// A client for the locks in one collection. Clones are cheap and share one connection.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
/// let locks = mongo_locked::Locks::connect("memory://").await?;
/// let lease = locks.lock("order:42").ttl(Duration::from_secs(10)).acquire().await?;
/// assert!(locks.lock("order:42").try_acquire().await?.is_none());
/// lease.release().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Locks(pub(crate) Engine);

/// For tests of what the Rust face does not offer.
#[must_use]
pub fn engine_of(locks: &Locks) -> &Engine {
    &locks.0
}

impl Locks {
    /// The database that the locks are in. Processes exclude each other only in the same one.
    #[must_use]
    pub fn database(&self) -> &str {
        self.0.database()
    }

    /// The collection that the locks are in.
    #[must_use]
    pub fn collection(&self) -> &str {
        self.0.collection()
    }

    /// Succeeds if this client can read its collection on the primary, for a readiness check. It takes no lock.
    ///
    /// # Errors
    ///
    /// A failure of MongoDB, after the client's timeout at the latest, or [`Closed`](crate::ErrorKind::Closed).
    pub async fn ping(&self) -> Result<()> {
        operate::ping(&self.0).await
    }

    /// Stops this client's schedules, elections and spreads, and any that are started later. Every other call is still served, so
    /// drain first, then stop your server, and then [`close`](Self::close).
    ///
    /// A leader is signalled, and a scheduled run is left to finish. The future ends once those bodies have ended and
    /// released, or a closing has timed out. Inside one of those bodies it ends at once.
    ///
    /// # Cancel safety
    ///
    /// They stop even if the future is dropped.
    pub fn drain(&self) -> impl Future<Output = ()> + Send + use<> {
        let drained = drain(&self.0);
        OptionFuture::from(enclosing(is_of_runner).is_none().then_some(drained)).map(drop)
    }

    /// Shuts down this client and its clones. That starts before the future is polled.
    ///
    /// Waiters and new calls get [`Closed`](crate::ErrorKind::Closed). Running bodies are told through
    /// [`Lease::lost`](crate::Lease::lost) but keep their locks, and the future ends once they have ended and
    /// released; a body that awaits it therefore waits for itself. Bare leases are lost and stop renewing.
    /// Fixed and detached leases stay. Functions that have `on_lost = cancel` are cancelled, and fail with `Closed`.
    ///
    /// This gives no grace and has no time limit. For those, use [`close_with`](Self::close_with).
    ///
    /// # Cancel safety
    ///
    /// Closing goes on if the future is dropped.
    pub fn close(&self) -> impl Future<Output = ()> + Send + use<> {
        self.close_with(Close::new())
    }

    /// As [`close`](Self::close), after a grace and within a timeout.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use mongo_locked::Close;
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// locks.close_with(Close::new().grace(Duration::from_secs(20)).timeout(Duration::from_secs(25))).await;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Closing goes on if the future is dropped.
    pub fn close_with(&self, close: Close) -> impl Future<Output = ()> + Send + use<> {
        self.0.close(close)
    }
}

/// Fixed leases.
impl Locks {
    /// Releases the fixed lease that `holder` has on `name`, and returns whether it still had one. A client
    /// that overran a lease of its own means that one, even if a successor has the same holder.
    ///
    /// # Errors
    ///
    /// A bad argument or a failure of MongoDB.
    pub async fn release_lock(&self, name: &str, holder: impl Into<Holder>) -> Result<bool> {
        fixed::release(&self.0, name, holder.into()).await
    }

    /// Makes the fixed lease that `holder` has on `name` last at least `ttl` from now, and returns whether it
    /// still had one. This never shortens a lease.
    ///
    /// # Errors
    ///
    /// A bad argument or a failure of MongoDB.
    pub async fn extend_lock(&self, name: &str, ttl: Duration, holder: impl Into<Holder>) -> Result<bool> {
        fixed::extend(&self.0, name, ttl, holder.into()).await
    }

    /// Says who holds `name`, by a lease of any kind. It clears a lease that has run out.
    ///
    /// # Errors
    ///
    /// A bad name or a failure of MongoDB, which is never reported as available.
    pub async fn get_lock_status(&self, name: &str) -> Result<LockStatus> {
        fixed::status(&self.0, name).await
    }
}

/// Reading and revoking.
impl Locks {
    /// Reads a lock, and changes nothing. A name that nobody uses has no holders.
    ///
    /// # Errors
    ///
    /// A bad name, a failure of MongoDB, or [`Incompatible`](crate::ErrorKind::Incompatible) for a document
    /// that is damaged or not ours.
    pub async fn inspect(&self, name: &str) -> Result<LockInfo> {
        operate::inspect(&self.0, name).await
    }

    /// Reads the locks whose names start with `prefix`, in order and a page at a time. Only those that are held or
    /// waited for are given. An unreadable document is an error item, after which the list goes on. A prefix
    /// of more than 512 bytes, which no name can have, gives one error item.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// let mut orders = locks.list("order:");
    /// while let Some(lock) = orders.next().await {
    ///     println!("{}", lock?.name);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn list(&self, prefix: &str) -> LockStream {
        LockStream(operate::list(&self.0, prefix))
    }

    /// Gives a lock's state now, and then whenever its holders change: one comes or goes, or is revoked, detached or
    /// resumed. Unlike [`inspect`](Self::inspect), it leaves out the leases that have expired, so a dead holder is gone at
    /// its expiry. It only reads.
    ///
    /// Each item is read when it is asked for, so a slow reader skips states. The stream ends when the client closes, and
    /// after an error item. Once it has given a state, it rides out any outage.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// let mut states = locks.watch("leader");
    /// while let Some(lock) = states.next().await {
    ///     match lock?.holders.first() {
    ///         Some(leader) => println!("{} leads", leader.holder),
    ///         None => println!("nobody leads"),
    ///     }
    /// #   break;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn watch(&self, name: &str) -> LockStream {
        LockStream(watch(&self.0, name))
    }

    /// Stops one lease from renewing, and returns whether it was still there. Its holder learns at its next
    /// renewal, and the lock passes on when that holder lets go or expires, so exclusion holds. Revoking the
    /// token of [`LockInfo::last`] clears that mark.
    ///
    /// ```
    /// # use mongo_locked::Revoke;
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// for lease in locks.inspect("report").await?.holders {
    ///     locks.revoke("report", Revoke::token(lease.token).note("hung since Monday")).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// A bad argument or a failure of MongoDB.
    pub async fn revoke(&self, name: &str, revoke: Revoke) -> Result<bool> {
        operate::revoke(&self.0, name, revoke).await
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locks")
            .field("database", &self.database())
            .field("collection", &self.collection())
            .finish_non_exhaustive()
    }
}
