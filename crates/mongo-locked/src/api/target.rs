//! Where a client's settings point.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::limits;

use super::builder::Builder;
use crate::runtime;
use crate::transport::manual::ManualStore;
use crate::transport::mongo::connection::{HostDriver, Opened};
#[cfg(not(target_family = "wasm"))]
use crate::transport::mongo::rust_driver::DriverOptions;
use crate::transport::mongo::{MongoSettings, Route, retrying, uri};

const URI_VARIABLE: &str = "MONGO_LOCKED_URI";
const MEMORY: &str = "memory://";
const DEFAULT_DATABASE: &str = "mongo_locked";
const DEFAULT_PORT: &str = ":27017";

#[derive(Clone)]
pub(super) enum Source {
    Uri(String),
    #[cfg(not(target_family = "wasm"))]
    Options(Box<mongodb::options::ClientOptions>),
}

pub(super) enum Target {
    Memory { name: String, database: String },
    Mongo { settings: Box<MongoSettings>, hosts: String },
}

impl Builder {
    /// Validates the settings. This must run among the engine's tasks, since it may look up DNS records.
    pub(super) async fn target(&self) -> Result<Target> {
        self.check()?;
        let uri = match (&self.source, &self.host_driver) {
            (Some(Source::Uri(uri)), _) => uri.trim(),
            #[cfg(not(target_family = "wasm"))]
            (Some(Source::Options(client)), _) => {
                let options = DriverOptions((**client).clone());
                return self.through_rust(options, None);
            }
            (None, Some(driver)) => return self.through_host(driver, None).await,
            (None, None) => &uri_in_environment()?,
        };
        if let Some(name) = uri.strip_prefix(MEMORY) {
            if !name.is_empty() {
                limits::check_text("the name after memory://", name)?;
            }
            return Ok(Target::Memory { name: name.to_owned(), database: self.database_for(None, None)? });
        }
        match &self.host_driver {
            Some(driver) => {
                let target = self.through_host(driver, Some(uri)).await;
                target.map_err(|error| uri::without_secrets(&error, uri))
            }
            #[cfg(not(target_family = "wasm"))]
            None => {
                let parsed = runtime::timeout(self.timeout, Box::pin(DriverOptions::parse(uri))).await;
                let options =
                    parsed.ok_or_else(|| Error::unavailable("no answer in time to the DNS look-up"))??;
                self.through_rust(options, Some(uri))
            }
            #[cfg(target_family = "wasm")]
            None => Err(Error::invalid("in WebAssembly, only the npm package can reach MongoDB")),
        }
    }

    /// What [`Locks::place`](crate::Locks::place) would be, without a word to any server.
    #[doc(hidden)]
    pub async fn place(self) -> Result<String> {
        runtime::run(async move { Ok(self.place_of(&self.target().await?)) }).await
    }

    /// Clients with the same text exclude each other, so each store without a name gets a number.
    pub(super) fn place_of(&self, target: &Target) -> String {
        static UNNAMED_STORES: AtomicUsize = AtomicUsize::new(1);

        let (database, hosts) = match target {
            Target::Memory { name, database } if name.is_empty() => {
                (database, format!("{MEMORY} (store {})", UNNAMED_STORES.fetch_add(1, Ordering::Relaxed)))
            }
            Target::Memory { name, database } => (database, format!("{MEMORY}{name}")),
            Target::Mongo { settings, hosts } => (&settings.database, in_one_spelling(hosts)),
        };
        let Self { collection, prefix, .. } = self;
        let under = if prefix.is_empty() { String::new() } else { format!(" under the prefix {prefix:?}") };
        format!("{database}.{collection} on {hosts}{under}")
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
    fn through_rust(&self, options: DriverOptions, uri: Option<&str>) -> Result<Target> {
        let hosts = uri.map_or_else(|| options.hosts().join(","), |uri| uri::hosts(uri).to_owned());
        let database = options.0.default_database.clone();
        self.mongo(Route::Rust(Box::new(options)), Opened { hosts, database, uri: None }, uri)
    }

    async fn through_host(&self, driver: &Arc<dyn HostDriver>, uri: Option<&str>) -> Result<Target> {
        let adapted = uri.map(uri::for_node).transpose()?;
        let opened = retrying(self.timeout, || driver.open(adapted.clone(), self.timeout)).await?;
        self.mongo(Route::Host(driver.clone()), opened, uri)
    }

    fn mongo(&self, route: Route, opened: Opened, uri: Option<&str>) -> Result<Target> {
        let settings = Box::new(MongoSettings {
            route,
            database: self.database_for(opened.database.as_deref(), uri.or(opened.uri.as_deref()))?,
            collection: self.collection.clone(),
            timeout: self.timeout,
            create_indexes: self.create_indexes,
            only_looks: self.only_looks,
            tls_implied_by: uri.and_then(uri::tls_implied_by),
        });
        Ok(Target::Mongo { settings, hosts: opened.hosts })
    }

    /// Unless the settings name a database, one URI must lead every kind of client to the same one.
    fn database_for(&self, of_driver: Option<&str>, uri: Option<&str>) -> Result<String> {
        if let Some(database) = &self.database {
            return Ok(database.clone());
        }
        let database = of_driver.unwrap_or(DEFAULT_DATABASE);
        if let Some(uri) = uri {
            let of_uri = uri::database(uri.trim())?;
            check_agreement(database, of_uri.as_deref().unwrap_or(DEFAULT_DATABASE))?;
        }
        limits::check_database(database).map(|()| database.to_owned())
    }
}

fn check_agreement(of_driver: &str, of_uri: &str) -> Result<()> {
    if of_driver == of_uri {
        return Ok(());
    }
    let [of_driver, of_uri] = [of_driver, of_uri].map(limits::quoted);
    Err(Error::invalid(format!(
        "this source would lock in the database {of_driver}, but its URI leads other clients, such as the command \
         line, to {of_uri}, where they would not exclude it. Give the option database: {of_driver}, and name that \
         database to the other clients too"
    )))
}

/// The drivers, and people, write one list of hosts in several ways.
fn in_one_spelling(hosts: &str) -> String {
    let spelt = |host: &str| {
        let is_socket = host.contains(['/', '%']);
        if is_socket { host.to_owned() } else { host.trim_end_matches(DEFAULT_PORT).to_ascii_lowercase() }
    };
    let mut hosts: Vec<_> = hosts.split(',').map(spelt).collect();
    hosts.sort();
    hosts.join(",")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_place_is_the_same_however_its_hosts_are_written() {
        for uri in
            ["mongodb://a.invalid,b.invalid:1/app", "mongodb://me:pw@B.invalid:1,a.invalid:27017?dbName=app"]
        {
            let place = Builder::default().uri(uri).place().await.unwrap();
            assert_eq!(place, "app.locks on a.invalid,b.invalid:1");
        }
    }
}
