//! Where a client's settings point.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::wire::Commit;
use mongo_locked_spec::limits;

use super::settings::{Settings, Source};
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

pub(super) enum Destination {
    Memory { name: String },
    Mongo(Box<MongoSettings>),
}

/// Where a client's locks are.
pub(crate) struct Place {
    pub database: String,
    /// Such as `app.locks on db1,db2:27018`. Clients with the same text exclude each other.
    pub text: String,
    /// The same without the prefix. Clients that agree in this can have a lock in common.
    pub store: String,
}

impl Settings {
    /// What [`Engine::place`](crate::internal::Engine::place) would be once connected, without a word to any server.
    pub async fn place(self) -> Result<String> {
        runtime::run(async move { Ok(self.complete()?.destination().await?.1.text) }).await
    }

    /// Validates the settings, and reads the environment if they have no source.
    pub(crate) fn complete(mut self) -> Result<Self> {
        self.validate()?;
        if self.source.is_none() && self.host_driver.is_none() {
            self.source = Some(Source::Uri(uri_in_environment()?));
        }
        Ok(self)
    }

    /// Refuses a URI with which no attempt to connect could succeed, as far as its text shows that.
    pub fn check_uri(&self) -> Result<()> {
        let (Some(Source::Uri(uri)), None) = (&self.source, self.memory_store()) else { return Ok(()) };
        #[cfg(not(target_family = "wasm"))]
        DriverOptions::read(uri.trim())?;
        #[cfg(target_family = "wasm")]
        uri::for_node(uri.trim()).map_err(|error| uri::without_secrets(&error, uri.trim()))?;
        if self.database.is_none() {
            uri::database(uri.trim())?.iter().try_for_each(|database| limits::check_database(database))?;
        }
        Ok(())
    }

    /// This must run among the engine's tasks, since it may look up DNS records.
    pub(super) async fn destination(&self) -> Result<(Destination, Place)> {
        if let Some(name) = self.memory_store() {
            if !name.is_empty() {
                limits::check_text("the name after memory://", name)?;
            }
            return Ok((Destination::Memory { name: name.to_owned() }, self.expected_place()));
        }
        match (&self.source, &self.host_driver) {
            (None, Some(driver)) => self.through_host(driver, None).await,
            (Some(Source::Uri(uri)), Some(driver)) => {
                let found = self.through_host(driver, Some(uri.trim())).await;
                found.map_err(|error| uri::without_secrets(&error, uri.trim()))
            }
            #[cfg(not(target_family = "wasm"))]
            (Some(Source::Uri(uri)), None) => {
                let parsed = runtime::timeout(self.timeout, Box::pin(DriverOptions::parse(uri.trim()))).await;
                let options =
                    parsed.ok_or_else(|| Error::unavailable("no answer in time to the DNS look-up"))??;
                self.through_rust(options, Some(uri.trim()))
            }
            #[cfg(not(target_family = "wasm"))]
            (Some(Source::Options(options)), _) => {
                self.through_rust(DriverOptions((**options).clone()), None)
            }
            _ => Err(Error::invalid("in WebAssembly, only the npm package can reach MongoDB")),
        }
    }

    /// The place as the source spells it. Only the application's own client in Node can turn out to lead elsewhere.
    pub(super) fn expected_place(&self) -> Place {
        static UNNAMED_STORES: AtomicUsize = AtomicUsize::new(1);

        let (database, hosts) = match (self.memory_store(), &self.source) {
            // Each store without a name is a place of its own.
            (Some(""), _) => {
                (None, format!("{MEMORY} (store {})", UNNAMED_STORES.fetch_add(1, Ordering::Relaxed)))
            }
            (Some(name), _) => (None, format!("{MEMORY}{name}")),
            (None, Some(Source::Uri(uri))) => {
                (uri::database(uri.trim()).unwrap_or_default(), in_one_spelling(uri::hosts(uri.trim())))
            }
            #[cfg(not(target_family = "wasm"))]
            (None, Some(Source::Options(options))) => {
                let hosts = DriverOptions((**options).clone()).hosts().join(",");
                (options.default_database.clone(), in_one_spelling(&hosts))
            }
            (None, None) => (None, "the application's client".to_owned()),
        };
        self.place_of(
            self.database.as_ref().or(database.as_ref()).map_or(DEFAULT_DATABASE, |name| name),
            &hosts,
        )
    }

    pub(super) fn test_store(&self) -> Option<ManualStore> {
        ManualStore::named(self.memory_store()?)
    }

    /// What follows `memory://`, if that is how the URI starts.
    fn memory_store(&self) -> Option<&str> {
        let Some(Source::Uri(uri)) = &self.source else { return None };
        uri.trim().strip_prefix(MEMORY)
    }

    fn place_of(&self, database: &str, hosts: &str) -> Place {
        let Self { collection, prefix, .. } = self;
        let under = if prefix.is_empty() { String::new() } else { format!(" under the prefix {prefix:?}") };
        let store = format!("{database}.{collection} on {hosts}");
        Place { database: database.to_owned(), text: format!("{store}{under}"), store }
    }

    #[cfg(not(target_family = "wasm"))]
    fn through_rust(&self, options: DriverOptions, uri: Option<&str>) -> Result<(Destination, Place)> {
        let hosts = uri.map_or_else(|| options.hosts().join(","), |uri| uri::hosts(uri).to_owned());
        let database = options.0.default_database.clone();
        self.mongo(Route::Rust(Box::new(options)), &Opened { hosts, database, uri: None }, uri)
    }

    async fn through_host(
        &self,
        driver: &Arc<dyn HostDriver>,
        uri: Option<&str>,
    ) -> Result<(Destination, Place)> {
        let adapted = uri.map(uri::for_node).transpose()?;
        let opened = retrying(self.timeout, || driver.open(adapted.clone(), self.timeout)).await?;
        self.mongo(Route::Host(driver.clone()), &opened, uri)
    }

    fn mongo(&self, route: Route, opened: &Opened, uri: Option<&str>) -> Result<(Destination, Place)> {
        // Our own client in Node's driver does not keep Node alive, and nothing can be sent through it during the exit.
        let is_cut_off_by_exit = matches!(route, Route::Host(_)) && uri.is_some();
        let settings = Box::new(MongoSettings {
            releases: if self.releases_durably || is_cut_off_by_exit {
                Commit::Durable
            } else {
                Commit::Applied
            },
            route,
            database: self.database_for(opened.database.as_deref(), uri.or(opened.uri.as_deref()))?,
            collection: self.collection.clone(),
            timeout: self.timeout,
            create_indexes: self.create_indexes,
            only_looks: self.only_looks,
            tls_implied_by: uri.and_then(uri::tls_implied_by),
        });
        let place = self.place_of(&settings.database, &in_one_spelling(&opened.hosts));
        Ok((Destination::Mongo(settings), place))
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
        limits::check_database(database)?;
        Ok(database.to_owned())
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
            let settings = Settings { source: Some(Source::Uri(uri.to_owned())), ..Settings::default() };
            assert_eq!(settings.expected_place().text, "app.locks on a.invalid,b.invalid:1");
            assert_eq!(settings.place().await.unwrap(), "app.locks on a.invalid,b.invalid:1");
        }
    }
}
