//! Connecting to a server.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked_core::Config;
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::request::Failure;
use mongo_locked_core::wire::Collection;

use super::connection::{Connection, Driver};
#[cfg(not(target_family = "wasm"))]
use super::rust_driver::RustDriver;
use super::{Mongo, MongoSettings, Route, uri};
use crate::runtime::clock;

const WIRE_VERSION_5_0: i32 = 13;

impl Mongo {
    /// Reaches the server and learns what it is. Changes nothing.
    pub async fn connect(settings: MongoSettings) -> Result<Self> {
        let MongoSettings { route, database, collection, timeout, create_indexes, tls_implied_by, .. } =
            settings;
        #[allow(clippy::infallible_destructuring_match, reason = "WebAssembly has only one route")]
        let driver: Arc<dyn Driver> = match route {
            #[cfg(not(target_family = "wasm"))]
            Route::Rust(options) => Arc::new(RustDriver::start(&options, timeout)?),
            Route::Host(driver) => driver,
        };
        let deadline = Config::request_deadline(timeout);
        let mut locks = Collection::new(Connection { driver, deadline }, database, collection, deadline);
        locks.releases = settings.releases;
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
}

/// The first `hello` will not do, since it may have had to connect and log in.
pub(super) async fn time_round_trip(locks: &Collection<Connection>) -> Result<Duration, Failure> {
    let sent = clock::now();
    locks.server.bounded(locks.hello()).await.map(|_| clock::now() - sent)
}
