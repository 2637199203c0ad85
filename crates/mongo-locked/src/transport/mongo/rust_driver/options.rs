//! The Rust driver's settings, and what they explain when it cannot connect.

use std::path::Path;
use std::time::Duration;

use mongo_locked_core::error::{Error, Result};
use mongodb::options::{ClientOptions, ConnectionString, ServerAddress};

use super::super::uri;
use super::{RustDriver, failure, tls};

#[derive(Clone)]
pub(crate) struct Options {
    pub client: ClientOptions,
    /// The option of the URI that turned TLS on, if that was not `tls` itself.
    pub tls_implied_by: Option<String>,
}

impl Options {
    /// This may look up DNS records.
    pub async fn parse(text: &str) -> Result<Self> {
        let parsed = ClientOptions::parse(uri::adapt(text, knows_option)?).await;
        let client = parsed.map_err(|error| uri::without_secrets(&failure::of_driver(&error).error, text))?;
        Ok(Self { client, tls_implied_by: uri::tls_implied_by(text) })
    }

    pub fn hosts(&self) -> Vec<String> {
        self.client.hosts.iter().map(ToString::to_string).collect()
    }

    /// For a `hello` to one server of the deployment.
    pub fn direct_to(&self, host: &str) -> Result<Self> {
        let mut client = self.client.clone();
        client.hosts = vec![ServerAddress::parse(host).map_err(|error| failure::of_driver(&error))?];
        client.direct_connection = Some(true);
        client.load_balanced = None;
        client.srv_max_hosts = None;
        // `hello` needs none, and a shard does not know the cluster's users.
        client.credential = None;
        Ok(Self { client, tls_implied_by: self.tls_implied_by.clone() })
    }

    pub fn start(&self, timeout: Duration) -> Result<RustDriver> {
        let mut options = self.client.clone();
        tls::check_files(&mut options)?;
        let key_file = tls::key_file(&options).map(Path::to_owned);
        #[cfg(feature = "batteries")]
        let options = super::roots::with_system_roots(options)?;
        let driver = RustDriver::new(options, timeout);
        driver.driver().map_err(|failure| tls::blame_key_file(failure.error, key_file.as_deref()))?;
        Ok(driver)
    }

    /// Adds to the failure of the first command what these settings may have to do with it.
    pub fn explain(&self, error: Error) -> Error {
        tls::blame_option(error, self.tls_implied_by.as_deref())
    }
}

/// Takes `name=value`. Of an option that it does not know, the driver would give only the offset, in a URI that the user
/// never wrote.
pub(crate) fn knows_option(option: &str) -> bool {
    let alone = ConnectionString::parse(format!("mongodb://host/?{option}"));
    !alone.is_err_and(|error| error.to_string().contains("Unsupported option"))
}
