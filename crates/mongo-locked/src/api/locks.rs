//! The client.

use std::fmt;
use std::sync::Arc;

use super::attribute::client;
use super::builder::Builder;
use super::close::Close;
use super::request::{Defaults, LockRequest};
use crate::engine::Engine;
use crate::recipes::roster::Roster;
use crate::sync::block_on;
use mongo_locked_core::error::Result;
use mongo_locked_core::rules::limits;
use mongo_locked_core::rules::record::Name;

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
pub struct Locks(pub(crate) Arc<Client>);

pub(crate) struct Client {
    pub engine: Engine,
    pub holder: Arc<str>,
    pub place: String,
    pub database: String,
    pub collection: String,
    pub prefix: Arc<str>,
    pub defaults: Defaults,
    pub schedules: Roster,
}

impl Locks {
    /// Connects with the default settings. See [`Builder::uri`] for the URI.
    ///
    /// # Errors
    ///
    /// As [`Builder::connect`].
    pub async fn connect(uri: impl Into<String>) -> Result<Self> {
        Self::builder().uri(uri).connect().await
    }

    /// The blocking form of [`connect`](Self::connect).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn connect_blocking(uri: impl Into<String>) -> Result<Self> {
        block_on(Self::connect(uri))
    }

    /// Starts from the default settings, with the URI in `MONGO_LOCKED_URI`.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Makes this the client of every [`#[mongo_locked]`](macro@crate::mongo_locked) function that names
    /// no other and is in no [`scope`](Self::scope). Without a default, the first such call connects to `MONGO_LOCKED_URI`.
    ///
    /// Call this before any such function runs, and do not let one run if connecting has failed.
    ///
    /// # Panics
    ///
    /// If such a function has used a default client in another place, and that client is still open. Locks in the two
    /// places would not exclude each other. The message names both, and the default stays as it was.
    #[track_caller]
    pub fn set_default(&self) {
        client::set_default(self);
    }

    /// Makes this the client of the [`#[mongo_locked]`](macro@crate::mongo_locked) functions that `future` calls, sync and
    /// async, unless they name another. Tests that run in parallel can so have a client each.
    ///
    /// A task or a thread that the future spawns is outside the scope. Give it one of its own.
    ///
    /// ```
    /// # use mongo_locked::{Error, Locks, mongo_locked};
    /// #[mongo_locked("report")]
    /// async fn report() -> Result<(), Error> {
    ///     Ok(())
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// Locks::connect("memory://").await?.scope(report()).await
    /// # }
    /// ```
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        client::SCOPED.scope(self.clone(), future)
    }

    /// The blocking form of [`scope`](Self::scope).
    pub fn scope_blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        client::SCOPED.sync_scope(self.clone(), work)
    }

    /// Starts a request for one lock. A name is 1 to 512 bytes, compared exactly.
    pub fn lock(&self, name: impl Into<String>) -> LockRequest {
        LockRequest::new(self.clone(), name.into())
    }

    /// Starts a request for several locks. They are taken in one fixed order, so callers that name them in
    /// different orders cannot deadlock.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// locks
    ///     .lock_all(["account:b", "account:a"])
    ///     .run(|leases| async move {
    ///         assert_eq!(leases[0].name(), "account:b");
    ///         Ok(())
    ///     })
    ///     .await
    /// # }
    /// ```
    pub fn lock_all(&self, names: impl IntoIterator<Item = impl Into<String>>) -> LockRequest<Vec<String>> {
        LockRequest::new(self.clone(), names.into_iter().map(Into::into).collect())
    }

    /// The database that the locks are in. Processes exclude each other only in the same one.
    #[must_use]
    pub fn database(&self) -> &str {
        &self.0.database
    }

    /// The collection that the locks are in.
    #[must_use]
    pub fn collection(&self) -> &str {
        &self.0.collection
    }

    /// Such as `app.locks on db1,db2:27018`.
    #[doc(hidden)]
    #[must_use]
    pub fn place(&self) -> String {
        self.0.place.clone()
    }

    /// Fails if the name, with this client's prefix, is empty or too long.
    pub(crate) fn check_name(&self, name: &str) -> Result<()> {
        limits::check_text("name", name)?;
        if self.0.prefix.is_empty() {
            return Ok(());
        }
        limits::check_text("name with its prefix", &self.stored_name(name))
    }

    pub(crate) fn checked_name(&self, name: &str) -> Result<Name> {
        self.check_name(name).map(|()| name.into())
    }

    /// The name by which every client knows the lock, whatever its prefix.
    pub(crate) fn stored_name(&self, name: &str) -> String {
        [&*self.0.prefix, name].concat()
    }

    /// Shuts down this client and its clones, starting at the call.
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

    /// The blocking form of [`close`](Self::close).
    pub fn close_blocking(&self) {
        block_on(self.close());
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
