//! Settings for a client, and connecting with them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use mongodb::options::ClientOptions;

use super::locks::{Client, Locks};
use crate::engine::telemetry::{Observer, Pending};
use crate::engine::{Engine, HOST};
use crate::runtime;
use crate::sync::block_on;
use crate::transport::Transport;
use crate::transport::memory::MemoryStore;
use crate::transport::mongo::{Mongo, Settings, uri};
use mongo_locked_core::Config;
use mongo_locked_core::call::Report;
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::limits::{self, DEFAULT_TIMEOUT};
use mongo_locked_core::wire::Topology;

const URI_VARIABLE: &str = "MONGO_LOCKED_URI";
const DEFAULT_DATABASE: &str = "mongo_locked";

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
    source: Option<Source>,
    database: Option<String>,
    collection: String,
    holder: Option<String>,
    timeout: Duration,
    create_indexes: bool,
    only_looks: bool,
    observer: Option<Observer>,
}

#[derive(Clone)]
enum Source {
    Uri(String),
    Options(Box<ClientOptions>),
}

/// Where the settings point.
pub(super) enum Target {
    Memory { name: String, database: String },
    Mongo { settings: Box<Settings>, hosts: String },
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            source: None,
            database: None,
            collection: "locks".to_owned(),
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
    /// in this process with that name shares.
    pub fn uri(mut self, uri: impl Into<String>) -> Self {
        self.source = Some(Source::Uri(uri.into()));
        self
    }

    /// The application's own driver options, in place of a URI. The locks get a driver client of their own,
    /// because the application's would stall whenever its runtime does.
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

    #[doc(hidden)]
    pub fn observer(mut self, observer: Observer) -> Self {
        self.observer = Some(observer);
        self
    }

    /// Connects, and checks that the server and the collection will do.
    ///
    /// # Errors
    ///
    /// [`NotConfigured`](ErrorKind::NotConfigured) without a URI, [`InvalidArgument`](ErrorKind::InvalidArgument)
    /// for a bad setting, [`Unavailable`](ErrorKind::Unavailable) after the timeout,
    /// [`Unauthorized`](ErrorKind::Unauthorized), and [`Incompatible`](ErrorKind::Incompatible) for a place
    /// that cannot keep the guarantees, such as a capped collection. The message gives the cause.
    pub async fn connect(self) -> Result<Locks> {
        let (locks, warning) = runtime::run(self.start()).await?;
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
            pid: std::process::id(),
            timeout: self.timeout,
            round_trip: Duration::ZERO,
            is_sharded: false,
            seed: uuid::Uuid::new_v4().as_u64_pair().1,
        };
        let (transport, database, hosts, warning): (Arc<dyn Transport>, _, _, _) = match self.target().await?
        {
            Target::Memory { name, database } => {
                let store = MemoryStore::open(&name, &database, &self.collection);
                (Arc::new(store), database, format!("memory://{name}"), None)
            }
            Target::Mongo { settings, hosts } => {
                let (mongo, warning) = settings.retrying(|| Box::pin(Mongo::open(&settings))).await?;
                config.round_trip = mongo.round_trip;
                config.is_sharded = mongo.locks.topology() == Topology::Sharded;
                (Arc::new(mongo), settings.database, hosts, warning)
            }
        };
        let warning = warning.map(|message| Report::Warning { message });
        self.observer.iter().zip(&warning).for_each(|(observer, warning)| observer(warning));
        let holder = self.holder.unwrap_or_else(|| format!("{}:{}", *HOST, std::process::id())).into();
        let engine = Engine::start(transport, config, self.observer);
        let client = Client { engine, holder, hosts, database, collection: self.collection };
        Ok((Locks(Arc::new(client)), Pending::new(warning)))
    }

    /// Validates the settings. This must run on the engine's runtime, since it may look up DNS records.
    pub(super) async fn target(&self) -> Result<Target> {
        limits::check_duration("timeout", self.timeout, limits::TIMEOUT)?;
        self.holder.iter().try_for_each(|holder| limits::check_text("holder", holder))?;
        limits::check_collection(&self.collection)?;
        let database = |in_uri: Option<&String>| {
            let database = self.database.as_ref().or(in_uri).map_or(DEFAULT_DATABASE, String::as_str);
            limits::check_database(database).map(|()| database.to_owned())
        };
        let (options, hosts, tls_implied_by) =
            match self.source.clone().map_or_else(source_in_environment, Ok)? {
                Source::Options(options) => {
                    let hosts = options.hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
                    (*options, hosts, None)
                }
                Source::Uri(uri) => {
                    let uri = uri.trim();
                    if let Some(name) = uri.strip_prefix("memory://") {
                        if !name.is_empty() {
                            limits::check_text("the name after memory://", name)?;
                        }
                        return Ok(Target::Memory { name: name.to_owned(), database: database(None)? });
                    }
                    let parsed = tokio::time::timeout(self.timeout, Box::pin(uri::parse(uri))).await;
                    let options =
                        parsed.map_err(|_| Error::unavailable("no answer in time to the DNS look-up"))??;
                    (options, uri::hosts(uri).to_owned(), uri::tls_implied_by(uri))
                }
            };
        let settings = Box::new(Settings {
            database: database(options.default_database.as_ref())?,
            options,
            collection: self.collection.clone(),
            timeout: self.timeout,
            create_indexes: self.create_indexes,
            only_looks: self.only_looks,
            tls_implied_by,
        });
        Ok(Target::Mongo { settings, hosts })
    }
}

fn source_in_environment() -> Result<Source> {
    let uri = std::env::var(URI_VARIABLE).ok().filter(|uri| !uri.trim().is_empty());
    uri.map(Source::Uri).ok_or_else(|| {
        Error::new(
            ErrorKind::NotConfigured,
            format!("there is no MongoDB URI: give one, or set {URI_VARIABLE}"),
        )
    })
}

/// Ninety random bits, as 24 hexadecimal digits.
pub(super) fn random_id() -> String {
    format!("{:024x}", uuid::Uuid::new_v4().as_u128() >> 32)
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
