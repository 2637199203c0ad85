//! Settings for a client, and connecting with them.

use std::fmt;
use std::time::Duration;

use mongo_locked_core::error::Result;
#[cfg(not(target_family = "wasm"))]
use mongodb::options::ClientOptions;

use super::locks::Locks;
use crate::engine::{Engine, Settings, Source};

/// Settings for a [`Locks`] client.
///
/// ```
/// # use std::time::Duration;
/// let locks = mongo_locked::Locks::builder()
///     .uri("memory://")
///     .holder("billing-worker")
///     .timeout(Duration::from_secs(5))
///     .connect_blocking()?;
/// # Ok::<(), mongo_locked::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Builder(Settings);

impl Locks {
    /// Connects with the default settings. See [`Builder::uri`] for the URI.
    ///
    /// # Errors
    ///
    /// As [`Builder::connect`].
    pub async fn connect(uri: impl Into<String>) -> Result<Self> {
        Self::builder().uri(uri).connect().await
    }

    /// Gives a client with the default settings that connects when it is first used.
    ///
    /// # Errors
    ///
    /// As [`Builder::connect_lazy`].
    pub fn connect_lazy(uri: impl Into<String>) -> Result<Self> {
        Self::builder().uri(uri).connect_lazy()
    }

    /// Starts from the default settings, with the URI in `MONGO_LOCKED_URI`.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// A MongoDB connection string, by default the one in `MONGO_LOCKED_URI`. Whatever it says, writes wait
    /// until they are on the disks of a majority, and reads go to the primary.
    ///
    /// For tests, `memory://` is a fresh store in this process, and `memory://NAME` is one that every client
    /// in this process with that name shares. The feature `testing` has a store whose clock and outages a test controls.
    pub fn uri(mut self, uri: impl Into<String>) -> Self {
        self.0.source = Some(Source::Uri(uri.into()));
        self
    }

    /// The application's own driver options, in place of a URI. The locks get a driver client of their own,
    /// because the application's would stall whenever its runtime does.
    #[cfg(not(target_family = "wasm"))]
    pub fn client_options(mut self, options: ClientOptions) -> Self {
        self.0.source = Some(Source::Options(Box::new(options)));
        self
    }

    /// The database: by default the one in the URI's path, or else `mongo_locked`.
    pub fn database(mut self, database: impl Into<String>) -> Self {
        self.0.database = Some(database.into());
        self
    }

    /// The collection, by default `locks`.
    pub fn collection(mut self, collection: impl Into<String>) -> Self {
        self.0.collection = collection.into();
        self
    }

    /// Text to store before every name, so that applications or tenants can share a collection. This client's callers
    /// never see it. A client without it reaches the same lock by the whole name, which may have 512 bytes.
    ///
    /// It must not end in a letter or a digit, since `tenant1` would take in the locks of `tenant10`. Write `tenant1:`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.0.prefix = prefix.into();
        self
    }

    /// The [`ttl`](crate::LockRequest::ttl) of a request that gives none.
    pub fn default_ttl(mut self, ttl: Duration) -> Self {
        self.0.defaults.ttl = ttl;
        self
    }

    /// The [`wait`](crate::LockRequest::wait) of a `run` or an `acquire` that gives none. Calls that try once still do.
    pub fn default_wait(mut self, wait: Duration) -> Self {
        self.0.defaults.wait = wait;
        self
    }

    /// The [`max_hold`](crate::LockRequest::max_hold) of a request that gives none, unless it is for a fixed lease, a
    /// job or an election.
    pub fn default_max_hold(mut self, max_hold: Duration) -> Self {
        self.0.defaults.max_hold = max_hold;
        self
    }

    /// The most runs that this client's schedules make at once, by default any number. A client that is full leaves its
    /// ticks to the others, and takes those that are still due when it has room.
    pub fn max_jobs(mut self, most: u32) -> Self {
        self.0.max_jobs = Some(most);
        self
    }

    /// The label that others see on this client's leases, by default `host:pid`.
    pub fn holder(mut self, holder: impl Into<String>) -> Self {
        self.0.holder = Some(holder.into());
        self
    }

    /// How long a call tries to reach MongoDB, by default 10 s. A waiter that is in the queue keeps trying.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = timeout;
        self
    }

    /// Whether to create the TTL index that removes idle documents, by default true. Locks work without it.
    pub fn create_indexes(mut self, create: bool) -> Self {
        self.0.create_indexes = create;
        self
    }

    /// Connects, and checks that the server and the collection will do.
    ///
    /// # Errors
    ///
    /// [`NotConfigured`](crate::ErrorKind::NotConfigured) without a URI, [`InvalidArgument`](crate::ErrorKind::InvalidArgument)
    /// for a bad setting, [`Unavailable`](crate::ErrorKind::Unavailable) after the timeout,
    /// [`Unauthorized`](crate::ErrorKind::Unauthorized), and [`Incompatible`](crate::ErrorKind::Incompatible) for a place
    /// that cannot keep the guarantees, such as a capped collection. The message gives the cause.
    pub async fn connect(self) -> Result<Locks> {
        let locks = self.connect_lazy()?;
        locks.0.connect().await.map(|()| locks)
    }

    /// Gives a client at once, so that a program can start while MongoDB is down. It connects when it is first used. If
    /// that fails, the call gets the error that [`connect`](Self::connect) would have given, and the next call tries again.
    ///
    /// # Errors
    ///
    /// [`NotConfigured`](crate::ErrorKind::NotConfigured) without a URI, and
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a URI that cannot be read, or any other bad setting.
    pub fn connect_lazy(self) -> Result<Locks> {
        let settings = self.0.complete()?;
        settings.check_uri()?;
        Engine::new(settings).map(Locks)
    }
}

// By hand, because a URI may hold a password.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("database", &self.0.database)
            .field("collection", &self.0.collection)
            .finish_non_exhaustive()
    }
}
