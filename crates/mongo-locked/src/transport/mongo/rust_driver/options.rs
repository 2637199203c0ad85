//! The Rust driver's settings.

use mongo_locked_core::error::{Error, Result};
use mongodb::options::{ClientOptions, ConnectionString, ServerAddress};

use super::super::uri;
use super::failure;

#[derive(Clone)]
pub(crate) struct DriverOptions(pub ClientOptions);

impl DriverOptions {
    /// This may look up DNS records.
    pub async fn parse(text: &str) -> Result<Self> {
        ClientOptions::parse(Self::read(text)?).await.map(Self).map_err(|error| refusal(&error, text))
    }

    /// The part of parsing that needs only the text.
    pub fn read(text: &str) -> Result<ConnectionString> {
        ConnectionString::parse(uri::adapt(text, knows_option)?).map_err(|error| refusal(&error, text))
    }

    pub fn hosts(&self) -> Vec<String> {
        self.0.hosts.iter().map(ToString::to_string).collect()
    }

    /// For a `hello` to one server of the deployment.
    pub fn direct_to(&self, host: &str) -> Result<Self> {
        let mut client = self.0.clone();
        client.hosts = vec![ServerAddress::parse(host).map_err(|error| failure::of_driver(&error))?];
        client.direct_connection = Some(true);
        client.load_balanced = None;
        client.srv_max_hosts = None;
        // `hello` needs none, and a shard does not know the cluster's users.
        client.credential = None;
        Ok(Self(client))
    }
}

fn refusal(error: &mongodb::error::Error, uri: &str) -> Error {
    uri::without_secrets(&failure::of_driver(error).error, uri)
}

/// Takes `name=value`. Of an option that it does not know, the driver would give only the offset, in a URI that the user
/// never wrote.
pub(crate) fn knows_option(option: &str) -> bool {
    let alone = ConnectionString::parse(format!("mongodb://host/?{option}"));
    !alone.is_err_and(|error| error.to_string().contains("Unsupported option"))
}
