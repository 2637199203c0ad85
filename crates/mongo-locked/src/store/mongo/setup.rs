//! Connecting to a server, and creating the index that removes idle documents.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use mongodb::bson::{Bson, Document, doc};
use mongodb::options::{ClientOptions, ServerAddress};

use super::connection::Connection;
use super::document::FORMAT;
use super::{MongoStore, tls};
use crate::error::{Error, Result};

const WIRE_VERSION_5_0: i32 = 13;

#[derive(Clone)]
pub(crate) struct Settings {
    pub options: ClientOptions,
    pub database: String,
    pub collection: String,
    pub timeout: Duration,
    pub create_indexes: bool,
    /// The client is an operator's, who must be able to look even while no lock could be granted.
    pub only_looks: bool,
    /// The option of the URI that turned TLS on, if that was not `tls` itself.
    pub tls_implied_by: Option<String>,
}

impl MongoStore {
    /// Reaches the server and learns what it is. Changes nothing.
    pub async fn connect(settings: Settings) -> Result<Self> {
        let Settings { options, database, collection, timeout, create_indexes, tls_implied_by, .. } =
            settings;
        tls::check_files(&options)?;
        let key_file = tls::key_file(&options).map(Path::to_owned);
        #[cfg(feature = "batteries")]
        let options = super::roots::with_system_roots(options)?;
        let mut connection = Connection::new(options, database, timeout);
        connection.database().map_err(|failure| tls::blame_key_file(failure.error, key_file.as_deref()))?;
        let hello = connection.hello().await;
        let hello = hello.map_err(|failure| tls::blame_option(failure.error, tls_implied_by.as_deref()))?;
        if hello.get_i32("maxWireVersion").unwrap_or_default() < WIRE_VERSION_5_0 {
            return Err(Error::incompatible("locking needs MongoDB 5.0 or later, and this server is older"));
        }
        let members = hello.get_array("hosts").into_iter().flatten().filter_map(Bson::as_str);
        connection.remember_members(members.filter_map(|member| ServerAddress::parse(member).ok()));
        Ok(Self {
            connection,
            collection,
            hello,
            create_indexes,
            freshness: Mutex::default(),
            met_contention: false.into(),
        })
    }

    /// Creates the clean-up index, unless the settings say not to. The value is a warning.
    pub async fn create_clean_up_index(&self) -> Option<String> {
        let failure = self.create_indexes.then(|| self.connection.run(self.create_index()))?.await.err()?;
        Some(format!(
            "could not create the TTL index on `purgeAt` in collection {:?}. Locks work, but without that \
             index idle documents are never removed. {}",
            self.collection, failure.error
        ))
    }

    /// Creates the index again in the background. Failing costs only space.
    pub(super) fn restore_index(&self) {
        if let (true, Ok(database)) = (self.create_indexes, self.connection.database()) {
            let command = self.create_index();
            tokio::spawn(tokio::time::timeout(Duration::from_secs(10), async move {
                database.run_command(command).await
            }));
        }
    }

    fn create_index(&self) -> Document {
        doc! {
            "createIndexes": &self.collection,
            "indexes": [{
                "name": "purgeAt_1", "key": { "purgeAt": 1 }, "expireAfterSeconds": 0,
                // A stranger's document may have a `purgeAt` too, and is not ours to delete.
                "partialFilterExpression": { "v": FORMAT },
            }],
            "writeConcern": { "w": 1 },
        }
    }
}
