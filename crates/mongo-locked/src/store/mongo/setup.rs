//! Connecting: is this a server and a collection that we can lock on?

use std::sync::Mutex;
use std::time::Duration;

use mongodb::bson::{Bson, Document, doc};
use mongodb::options::{ClientOptions, ServerAddress};

use super::connection::Connection;
use super::document::FORMAT;
use super::{MongoStore, Topology};
use crate::error::{Error, ErrorKind, Result};

const WIRE_VERSION_5_0: i32 = 13;
const NAMESPACE_NOT_FOUND: i32 = 26;

/// The top-level fields of our documents.
const FIELDS: [&str; 9] = ["v", "token", "leases", "previous", "last", "barred", "left", "wake", "writtenAt"];

#[derive(Clone)]
pub(crate) struct Settings {
    pub options: ClientOptions,
    pub database: String,
    pub collection: String,
    pub timeout: Duration,
    pub create_indexes: bool,
}

impl MongoStore {
    /// Reaches the server and learns what it is. Changes nothing.
    pub async fn connect(settings: Settings) -> Result<Self> {
        let Settings { options, database, collection, timeout, create_indexes } = settings;
        #[cfg(feature = "batteries")]
        let options = super::roots::with_system_roots(options)?;
        let mut connection = Connection::new(options, database, timeout);
        let hello = connection.run(doc! { "hello": 1 }).await?;
        if hello.get_i32("maxWireVersion").unwrap_or_default() < WIRE_VERSION_5_0 {
            return Err(Error::incompatible("locking needs MongoDB 5.0 or later, and this server is older"));
        }
        let members = hello.get_array("hosts").into_iter().flatten().filter_map(Bson::as_str);
        connection.remember_members(members.filter_map(|member| ServerAddress::parse(member).ok()));
        let topology = match (hello.get_str("msg"), hello.contains_key("setName")) {
            (Ok("isdbgrid"), _) => Topology::Sharded,
            (_, true) => Topology::ReplicaSet,
            (_, false) => Topology::Standalone,
        };
        Ok(Self {
            connection,
            collection,
            topology,
            create_indexes,
            freshness: Mutex::default(),
            met_contention: false.into(),
        })
    }

    /// Refuses a collection that would break locks, and creates the clean-up index. The value is a warning.
    pub async fn prepare(&self) -> Result<Option<String>> {
        let indexes = match self.indexes().await {
            Ok(indexes) => indexes,
            // Listing is a privilege of its own. A user who may not even read cannot lock.
            Err(error) if error.kind() == ErrorKind::Unauthorized => {
                self.connection.collect(doc! { "find": &self.collection, "filter": { "_id": "" } }).await?;
                Vec::new()
            }
            Err(error) => return Err(error),
        };
        if let Some(objection) = indexes.iter().find_map(objection) {
            return Err(Error::incompatible(format!("collection {:?} {objection}", self.collection)));
        }
        if !self.create_indexes || indexes.iter().any(is_clean_up_index) {
            return Ok(None);
        }
        Ok(self.connection.run(self.create_index()).await.err().map(|failure| {
            format!(
                "could not create the TTL index on `purgeAt` in collection {:?}. Locks work, but without that \
                 index idle documents are never removed. {}",
                self.collection, failure.error
            )
        }))
    }

    pub(super) async fn indexes(&self) -> Result<Vec<Document>> {
        match self.connection.collect(doc! { "listIndexes": &self.collection }).await {
            Err(failure) if failure.code == Some(NAMESPACE_NOT_FOUND) => Ok(Vec::new()),
            indexes => Ok(indexes?),
        }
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

fn keys(index: &Document) -> impl Iterator<Item = &str> {
    index.get_document("key").into_iter().flat_map(Document::keys).map(String::as_str)
}

pub(super) fn is_clean_up_index(index: &Document) -> bool {
    index.contains_key("expireAfterSeconds") && keys(index).eq(["purgeAt"])
}

/// Why locks cannot live under this index, if they cannot.
pub(super) fn objection(index: &Document) -> Option<String> {
    let name = index.get_str("name").unwrap_or_default();
    let flag =
        |key| index.get(key).is_some_and(|value| !matches!(value, Bson::Boolean(false) | Bson::Int32(0)));
    let on_our_fields = keys(index).any(|key| FIELDS.contains(&key.split('.').next().unwrap_or(key)));
    let skips_our_documents = flag("partialFilterExpression") || (flag("sparse") && !on_our_fields);
    if name == "_id_" {
        let objection = "has a default collation, which merges lock names; use a collection without one";
        flag("collation").then(|| objection.to_owned())
    } else if flag("unique") && !skips_our_documents && keys(index).all(|key| key != "_id") {
        Some(format!("has the unique index {name:?}, on which locks would collide; use another collection"))
    } else if index.contains_key("expireAfterSeconds") && on_our_fields {
        Some(format!("has the TTL index {name:?}, which would delete held locks; use another collection"))
    } else {
        None
    }
}
