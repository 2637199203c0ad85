//! Settings for a client, and connecting with them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::locks::{Client, Locks};
use super::request::Defaults;
use super::target::{Source, Target};
use crate::engine::telemetry::{Observer, Pending};
use crate::engine::{Engine, HOST};
use crate::random::{random_bits, random_id};
use crate::recipes::roster::Roster;
use crate::runtime::clock::Clock;
use crate::runtime::{self, Runtime};
use crate::sync::block_on;
use crate::transport::Transport;
use crate::transport::manual::ManualStore;
use crate::transport::memory::MemoryStore;
use crate::transport::mongo::connection::HostDriver;
use crate::transport::mongo::{Mongo, retrying};
use crate::transport::prefixed::Prefixed;
use mongo_locked_core::Config;
use mongo_locked_core::error::Result;
use mongo_locked_core::rules::limits::DEFAULT_TIMEOUT;
use mongo_locked_core::wire::Topology;
#[cfg(not(target_family = "wasm"))]
use mongodb::options::ClientOptions;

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
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(super) source: Option<Source>,
    pub(super) host_driver: Option<Arc<dyn HostDriver>>,
    pub(super) database: Option<String>,
    pub(super) collection: String,
    pub(super) prefix: String,
    pub(super) defaults: Defaults,
    pub(super) holder: Option<String>,
    pub(super) timeout: Duration,
    pub(super) create_indexes: bool,
    pub(super) only_looks: bool,
    observer: Option<Observer>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            source: None,
            host_driver: None,
            database: None,
            collection: "locks".to_owned(),
            prefix: String::new(),
            defaults: Defaults::default(),
            holder: None,
            timeout: DEFAULT_TIMEOUT,
            create_indexes: true,
            only_looks: false,
            observer: None,
        }
    }
}

impl Builder {
    /// A MongoDB connection string, by default the one in `MONGO_LOCKED_URI`. Whatever it says, writes wait
    /// until they are on the disks of a majority, and reads go to the primary.
    ///
    /// For tests, `memory://` is a fresh store in this process, and `memory://NAME` is one that every client
    /// in this process with that name shares. The feature `testing` has a store whose clock and outages a test controls.
    pub fn uri(mut self, uri: impl Into<String>) -> Self {
        self.source = Some(Source::Uri(uri.into()));
        self
    }

    /// The application's own driver options, in place of a URI. The locks get a driver client of their own,
    /// because the application's would stall whenever its runtime does.
    #[cfg(not(target_family = "wasm"))]
    pub fn client_options(mut self, options: ClientOptions) -> Self {
        self.source = Some(Source::Options(Box::new(options)));
        self
    }

    /// The database: by default the one in the URI's path, or else `mongo_locked`.
    pub fn database(mut self, database: impl Into<String>) -> Self {
        self.database = Some(database.into());
        self
    }

    /// The collection, by default `locks`.
    pub fn collection(mut self, collection: impl Into<String>) -> Self {
        self.collection = collection.into();
        self
    }

    /// Text to store before every name, so that applications or tenants can share a collection. This client's callers
    /// never see it. A client without it reaches the same lock by the whole name, which may have 512 bytes.
    ///
    /// It must not end in a letter or a digit, since `tenant1` would take in the locks of `tenant10`. Write `tenant1:`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// The [`ttl`](crate::LockRequest::ttl) of a request that gives none.
    pub fn default_ttl(mut self, ttl: Duration) -> Self {
        self.defaults.ttl = ttl;
        self
    }

    /// The [`wait`](crate::LockRequest::wait) of a `run` or an `acquire` that gives none. Calls that try once still do.
    pub fn default_wait(mut self, wait: Duration) -> Self {
        self.defaults.wait = wait;
        self
    }

    /// The [`max_hold`](crate::LockRequest::max_hold) of a request that gives none, unless it is for a fixed lease, a
    /// job or an election.
    pub fn default_max_hold(mut self, max_hold: Duration) -> Self {
        self.defaults.max_hold = max_hold;
        self
    }

    /// The label that others see on this client's leases, by default `host:pid`.
    pub fn holder(mut self, holder: impl Into<String>) -> Self {
        self.holder = Some(holder.into());
        self
    }

    /// How long a call tries to reach MongoDB, by default 10 s. A waiter that is in the queue keeps trying.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Whether to create the TTL index that removes idle documents, by default true. Locks work without it.
    pub fn create_indexes(mut self, create: bool) -> Self {
        self.create_indexes = create;
        self
    }

    /// For an operator: creates nothing, and connects even while the servers are in no state to grant a lock.
    #[doc(hidden)]
    pub fn only_looking(self) -> Self {
        Self { only_looks: true, create_indexes: false, ..self }
    }

    /// Sends the commands through this driver, which opens the URI if there is one.
    #[doc(hidden)]
    pub fn host_driver(mut self, driver: Arc<dyn HostDriver>) -> Self {
        self.host_driver = Some(driver);
        self
    }

    #[doc(hidden)]
    pub fn observer(mut self, observer: Observer) -> Self {
        self.observer = Some(observer);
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
        let lockstep = self.test_store().and_then(|store| store.lockstep());
        let started = runtime::run(self.start());
        lockstep.inspect(|lockstep| lockstep.settle());
        let (locks, warning) = started.await?;
        warning.emit();
        Ok(locks)
    }

    /// The blocking form of [`connect`](Self::connect).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn connect_blocking(self) -> Result<Locks> {
        block_on(self.connect())
    }

    /// Also gives a warning, if there is one.
    async fn start(self) -> Result<(Locks, Pending)> {
        let mut config = Config {
            id: random_id(),
            host: HOST.clone(),
            pid: runtime::pid(),
            timeout: self.timeout,
            round_trip: Duration::ZERO,
            is_sharded: false,
            seed: random_bits(),
            random: random_bits,
            pass_on_window: Duration::ZERO,
        };
        let (mut test_store, mut warning) = (None, None);
        let target = self.target().await?;
        let place = self.place_of(&target);
        let (transport, database): (Arc<dyn Transport>, _) = match target {
            Target::Memory { name, database } => {
                test_store = ManualStore::named(&name);
                let transport = match &test_store {
                    Some(store) => store.open(&database, &self.collection)?,
                    None => Arc::new(MemoryStore::open(&name, &database, &self.collection)),
                };
                (transport, database)
            }
            Target::Mongo { settings, .. } => {
                let (mongo, of_index) = retrying(self.timeout, || Box::pin(Mongo::open(&settings))).await?;
                warning = of_index;
                config.round_trip = mongo.round_trip;
                config.pass_on_window = mongo_locked_core::rules::timeline::PASS_ON_WINDOW;
                config.is_sharded = mongo.locks.topology() == Topology::Sharded;
                (Arc::new(mongo), settings.database)
            }
        };
        let Self { collection, prefix, defaults, holder, observer, .. } = self;
        let warning = Pending::warning(warning, observer.as_ref());
        let holder = holder.unwrap_or_else(|| format!("{}:{}", config.host, config.pid)).into();
        let (prefix, clock) = (prefix.into(), test_store.as_ref().map_or(Clock::Real, ManualStore::clock));
        let mut runtime = Runtime::current(clock);
        runtime.lockstep = test_store.as_ref().and_then(ManualStore::lockstep);
        let engine = Engine::start(Prefixed::around(transport, &prefix), config, runtime, observer);
        let schedules = Roster::default();
        let locks = Locks(Arc::new(Client {
            engine,
            holder,
            place,
            database,
            collection,
            prefix,
            defaults,
            schedules,
        }));
        if let Some(store) = test_store {
            // A store lasts as long as the process, and must not keep its clients running.
            let client = Arc::downgrade(&locks.0);
            store.add_client(locks.0.prefix.clone(), move |name| {
                client.upgrade().inspect(|client| client.engine.evict(name.clone()));
            });
        }
        Ok((locks, warning))
    }
}

// By hand, because a URI may hold a password.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("database", &self.database)
            .field("collection", &self.collection)
            .finish_non_exhaustive()
    }
}
