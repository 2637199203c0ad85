//! Connecting to a server, and creating the index that removes idle documents.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked_core::bson::{Document, doc};
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::request::Failure;
use mongo_locked_core::wire::document::FORMAT;
use mongo_locked_core::wire::{Collection, Server};
use mongo_locked_core::{Backoff, Config};

use super::connection::{Connection, Driver};
use super::{Mongo, doctor, uri};
use crate::runtime::{self, clock};

const WIRE_VERSION_5_0: i32 = 13;

/// Which driver carries the commands.
#[derive(Clone)]
pub(crate) enum Route {
    #[cfg(not(target_family = "wasm"))]
    Rust(Box<super::rust_driver::Options>),
    Host(Arc<dyn Driver>),
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub route: Route,
    pub database: String,
    pub collection: String,
    pub timeout: Duration,
    pub create_indexes: bool,
    /// The client is an operator's, who must be able to look even while no lock could be granted.
    pub only_looks: bool,
    /// The option of the URI that turned TLS on, if that was not `tls` itself.
    pub tls_implied_by: Option<String>,
}

/// Tries to connect until that succeeds, fails for good or runs out of time.
pub(crate) async fn retrying<T, F: Future<Output = Result<T>>>(
    timeout: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let give_up_at = clock::now() + timeout;
    // An attempt on a dead socket must leave time for another.
    let longest = (timeout * 3 / 5).max(Duration::from_secs(1));
    let (backoff, mut cause) = (Backoff::for_requests(Duration::from_millis(50)), Error::unanswered());
    let mut random = fastrand::Rng::with_seed(uuid::Uuid::new_v4().as_u64_pair().1);
    for failures in 0.. {
        match runtime::timeout(longest.min(give_up_at - clock::now()), attempt()).await {
            Some(Err(error)) if error.is_transient() && !error.is_lasting() => cause = error,
            Some(result) => return result,
            None => {}
        }
        let delay = backoff.delay(failures, random.f64());
        if clock::now() + delay >= give_up_at {
            break;
        }
        runtime::sleep(delay).await;
    }
    Err(cause)
}

impl Mongo {
    /// Connects to a place that can keep the guarantees, and prepares it. Also gives a warning, if there is one.
    pub async fn open(settings: &Settings) -> Result<(Self, Option<String>)> {
        let mongo = Self::connect(settings.clone()).await?;
        let has_index = doctor::admit(&mongo, settings).await?.has_clean_up_index;
        let warning = if has_index { None } else { mongo.create_clean_up_index().await };
        Ok((mongo, warning))
    }

    /// Reaches the server and learns what it is. Changes nothing.
    pub async fn connect(settings: Settings) -> Result<Self> {
        let Settings { route, database, collection, timeout, create_indexes, tls_implied_by, .. } = settings;
        #[allow(clippy::infallible_destructuring_match, reason = "WebAssembly has only one route")]
        let driver: Arc<dyn Driver> = match route {
            #[cfg(not(target_family = "wasm"))]
            Route::Rust(options) => Arc::new(options.start(timeout)?),
            Route::Host(driver) => driver,
        };
        let deadline = Config::request_deadline(timeout);
        let locks = Collection::new(Connection { driver, deadline }, database, collection, deadline);
        let hello = locks.server.bounded(locks.hello()).await;
        let hello = hello.map_err(|failure| uri::blame_option(failure.error, tls_implied_by.as_deref()))?;
        if hello.get_i32("maxWireVersion").unwrap_or_default() < WIRE_VERSION_5_0 {
            return Err(Error::incompatible("locking needs MongoDB 5.0 or later, and this server is older"));
        }
        let round_trip = match locks.server.driver.round_trip() {
            Some(round_trip) => round_trip,
            None => time_round_trip(&locks).await?,
        };
        Ok(Self { locks, round_trip, hello, create_indexes })
    }

    /// Runs a command of connect's or the doctor's.
    pub(super) async fn run(&self, command: Document) -> Result<Document, Failure> {
        self.run_in(&self.locks.database, command).await
    }

    pub(super) async fn run_in(&self, database: &str, command: Document) -> Result<Document, Failure> {
        self.connection().bounded(self.connection().run(database, command)).await
    }

    pub(super) async fn query(&self, command: Document) -> Result<Vec<Document>, Failure> {
        self.query_in(&self.locks.database, command).await
    }

    pub(super) async fn query_in(&self, database: &str, command: Document) -> Result<Vec<Document>, Failure> {
        self.connection().bounded(self.connection().query(database, command)).await
    }

    /// Creates the index again in the background. Failing costs only space.
    pub(super) fn restore_index(self: Arc<Self>) {
        runtime::Executor::current().spawn(async move { drop(self.create_clean_up_index().await) });
    }

    /// Creates the clean-up index, unless the settings say not to. The value is a warning.
    async fn create_clean_up_index(&self) -> Option<String> {
        let failure = self.create_indexes.then(|| self.run(self.create_index()))?.await.err()?;
        Some(format!(
            "could not create the TTL index on `purgeAt` in collection {:?}. Locks work, but without that \
             index idle documents are never removed. {}",
            self.locks.name, failure.error
        ))
    }

    fn create_index(&self) -> Document {
        doc! {
            "createIndexes": &self.locks.name,
            "indexes": [{
                "name": "purgeAt_1", "key": { "purgeAt": 1 }, "expireAfterSeconds": 0,
                // A stranger's document may have a `purgeAt` too, and is not ours to delete.
                "partialFilterExpression": { "v": FORMAT },
            }],
            "writeConcern": { "w": 1 },
        }
    }
}

/// The first `hello` will not do, since it may have had to connect and log in.
pub(super) async fn time_round_trip(locks: &Collection<Connection>) -> Result<Duration, Failure> {
    let sent = clock::now();
    locks.server.bounded(locks.hello()).await.map(|_| clock::now() - sent)
}
