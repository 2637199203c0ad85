//! The settings of a client, whichever face has collected them.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked_core::error::Result;
use mongo_locked_spec::{Defaults, limits};

use super::telemetry::Observer;
use crate::transport::mongo::connection::HostDriver;

/// The fields without a comment are the methods of [`Builder`](crate::Builder).
#[derive(Clone)]
pub struct Settings {
    /// By default the application's own client if there is a `host_driver`, and otherwise `MONGO_LOCKED_URI`.
    pub source: Option<Source>,
    /// Carries the commands in place of the Rust driver, and opens the URI if there is one.
    pub host_driver: Option<Arc<dyn HostDriver>>,
    pub database: Option<String>,
    pub collection: String,
    pub prefix: String,
    pub defaults: Defaults,
    pub max_jobs: Option<u32>,
    pub holder: Option<String>,
    pub timeout: Duration,
    pub create_indexes: bool,
    /// The client is an operator's. It creates nothing, and connects even while the servers could grant no lock.
    pub only_looks: bool,
    /// Each release waits for the disk. That spares a round trip where the client closes after its one call.
    pub releases_durably: bool,
    pub observer: Option<Observer>,
}

#[derive(Clone)]
pub enum Source {
    Uri(String),
    #[cfg(not(target_family = "wasm"))]
    Options(Box<mongodb::options::ClientOptions>),
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            source: None,
            host_driver: None,
            database: None,
            collection: "locks".to_owned(),
            prefix: String::new(),
            defaults: Defaults::default(),
            max_jobs: None,
            holder: None,
            timeout: limits::DEFAULT_TIMEOUT,
            create_indexes: true,
            only_looks: false,
            releases_durably: false,
            observer: None,
        }
    }
}

impl Settings {
    /// Checks everything but the source.
    pub fn validate(&self) -> Result<()> {
        limits::check_duration("timeout", self.timeout, limits::TIMEOUT)?;
        self.holder.iter().try_for_each(|holder| limits::check_text("holder", holder))?;
        self.database.iter().try_for_each(|database| limits::check_database(database))?;
        self.max_jobs.into_iter().try_for_each(limits::check_max_jobs)?;
        limits::check_collection(&self.collection)?;
        limits::check_prefix(&self.prefix)?;
        Ok(self.defaults.validate()?)
    }
}
