//! Which server and collection a client uses, and by which driver.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked_core::wire::Commit;

use super::connection::Driver;

/// Which driver carries the commands.
#[derive(Clone)]
pub(crate) enum Route {
    #[cfg(not(target_family = "wasm"))]
    Rust(Box<super::rust_driver::DriverOptions>),
    Host(Arc<dyn Driver>),
}

#[derive(Clone)]
pub(crate) struct MongoSettings {
    pub route: Route,
    pub database: String,
    pub collection: String,
    pub timeout: Duration,
    /// What a plain release waits for.
    pub releases: Commit,
    pub create_indexes: bool,
    /// The client is an operator's, who must be able to look even while no lock could be granted.
    pub only_looks: bool,
    /// The option of the URI that turned TLS on, if that was not `tls` itself.
    pub tls_implied_by: Option<String>,
}
