//! Where a client's settings point.

use std::sync::Arc;

use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::limits;

use super::builder::Builder;
use crate::transport::manual::ManualStore;
use crate::transport::mongo::connection::{HostDriver, Opened};
#[cfg(not(target_family = "wasm"))]
use crate::transport::mongo::rust_driver::Options;
use crate::transport::mongo::{Route, Settings, retrying, uri};

const URI_VARIABLE: &str = "MONGO_LOCKED_URI";
const MEMORY: &str = "memory://";
const DEFAULT_DATABASE: &str = "mongo_locked";

#[derive(Clone)]
pub(super) enum Source {
    Uri(String),
    #[cfg(not(target_family = "wasm"))]
    Options(Box<mongodb::options::ClientOptions>),
}

pub(super) enum Target {
    Memory { name: String, database: String },
    Mongo { settings: Box<Settings>, hosts: String, doubt: Option<String> },
}

impl Builder {
    /// Validates the settings. This must run among the engine's tasks, since it may look up DNS records.
    pub(super) async fn target(&self) -> Result<Target> {
        self.check()?;
        let uri = match (&self.source, &self.host_driver) {
            (Some(Source::Uri(uri)), _) => uri.trim(),
            #[cfg(not(target_family = "wasm"))]
            (Some(Source::Options(client)), _) => {
                let options = Options((**client).clone());
                return self.through_rust(options, None);
            }
            (None, Some(driver)) => return self.through_host(driver, None).await,
            (None, None) => &uri_in_environment()?,
        };
        if let Some(name) = uri.strip_prefix(MEMORY) {
            if !name.is_empty() {
                limits::check_text("the name after memory://", name)?;
            }
            return Ok(Target::Memory { name: name.to_owned(), database: self.database_or(None)? });
        }
        match &self.host_driver {
            Some(driver) => {
                let target = self.through_host(driver, Some(uri)).await;
                target.map_err(|error| uri::without_secrets(&error, uri))
            }
            #[cfg(not(target_family = "wasm"))]
            None => {
                let parsed = crate::runtime::timeout(self.timeout, Box::pin(Options::parse(uri))).await;
                let options =
                    parsed.ok_or_else(|| Error::unavailable("no answer in time to the DNS look-up"))??;
                self.through_rust(options, Some(uri))
            }
            #[cfg(target_family = "wasm")]
            None => Err(Error::invalid("in WebAssembly, only the npm package can reach MongoDB")),
        }
    }

    /// The one that the given URI names.
    pub(super) fn test_store(&self) -> Option<ManualStore> {
        let Some(Source::Uri(uri)) = &self.source else { return None };
        ManualStore::named(uri.trim().strip_prefix(MEMORY)?)
    }

    /// The settings that say nothing of the servers.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        limits::check_duration("timeout", self.timeout, limits::TIMEOUT)?;
        self.holder.iter().try_for_each(|holder| limits::check_text("holder", holder))?;
        self.database.iter().try_for_each(|database| limits::check_database(database))?;
        limits::check_collection(&self.collection)?;
        limits::check_prefix(&self.prefix)?;
        limits::check_ttl(self.defaults.ttl)?;
        limits::check_duration("max hold", self.defaults.max_hold, limits::MAX_HOLD)
    }

    #[cfg(not(target_family = "wasm"))]
    fn through_rust(&self, options: Options, uri: Option<&str>) -> Result<Target> {
        let hosts = uri.map_or_else(|| options.hosts().join(","), |uri| uri::hosts(uri).to_owned());
        let database = options.0.default_database.clone();
        self.mongo(Route::Rust(Box::new(options)), Opened { hosts, database }, uri)
    }

    async fn through_host(&self, driver: &Arc<dyn HostDriver>, uri: Option<&str>) -> Result<Target> {
        let adapted = uri.map(uri::for_node).transpose()?;
        let opened = retrying(self.timeout, || driver.open(adapted.clone(), self.timeout)).await?;
        self.mongo(Route::Host(driver.clone()), opened, uri)
    }

    fn mongo(&self, route: Route, Opened { hosts, database }: Opened, uri: Option<&str>) -> Result<Target> {
        let settings = Box::new(Settings {
            route,
            database: self.database_or(database.as_ref())?,
            collection: self.collection.clone(),
            timeout: self.timeout,
            create_indexes: self.create_indexes,
            only_looks: self.only_looks,
            tls_implied_by: uri.and_then(uri::tls_implied_by),
        });
        let doubt = uri.and_then(|uri| uri::doubt_about(uri, &settings.database));
        Ok(Target::Mongo { settings, hosts, doubt })
    }

    fn database_or(&self, of_source: Option<&String>) -> Result<String> {
        let database = self.database.as_ref().or(of_source).map_or(DEFAULT_DATABASE, String::as_str);
        limits::check_database(database).map(|()| database.to_owned())
    }
}

fn uri_in_environment() -> Result<String> {
    let uri = std::env::var(URI_VARIABLE).ok().map(|uri| uri.trim().to_owned()).filter(|uri| !uri.is_empty());
    uri.ok_or_else(|| {
        Error::new(
            ErrorKind::NotConfigured,
            format!("there is no MongoDB URI: give one, or set {URI_VARIABLE}"),
        )
    })
}
