//! The MongoDB store: one document a lock, changed by update pipelines on the server's clock.

mod connection;
pub(crate) mod doctor;
mod document;
mod failure;
mod pipeline;
#[cfg(feature = "batteries")]
mod roots;
mod setup;
mod shortcuts;
mod stream;
#[cfg(test)]
mod tests;
mod tls;
mod topology;
pub(crate) mod uri;
mod write;

use std::ops::Bound;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use futures_util::stream::BoxStream;
use mongodb::bson::{Document, doc};

use self::connection::Connection;
pub(crate) use self::setup::Settings;
use self::shortcuts::Freshness;
pub(crate) use self::topology::Topology;
use super::{Failure, NameRange, Notice, Snapshot};
use crate::rules::record::{LockRecord, Name};
use crate::rules::time::ServerTime;

pub(crate) struct MongoStore {
    connection: Connection,
    collection: String,
    /// What the server said of itself at connect.
    hello: Document,
    create_indexes: bool,
    freshness: Mutex<Freshness>,
    /// The last lone join or leave found more than its own lease, where a shortcut only wastes a round trip.
    met_contention: AtomicBool,
}

impl MongoStore {
    pub async fn read(&self, names: &[Name]) -> Result<Vec<(Name, LockRecord)>, Failure> {
        let documents = self.find(doc! { "_id": { "$in": strings(names) } }).await?;
        let parse = |document| Some((document::name(document)?, document::parse(document).ok()?));
        Ok(documents.iter().filter_map(parse).collect())
    }

    pub async fn scan(&self, (start, end): &NameRange, limit: u32) -> Result<Vec<Snapshot>, Failure> {
        // A range rather than `$regex`, which refuses a NUL.
        let mut range = doc! { "$type": "string" };
        for (bound, included, excluded) in [(start, "$gte", "$gt"), (end, "$lte", "$lt")] {
            match bound {
                Bound::Included(name) => range.insert(included, name),
                Bound::Excluded(name) => range.insert(excluded, name),
                Bound::Unbounded => None,
            };
        }
        let command = doc! {
            "aggregate": &self.collection,
            "pipeline": [
                { "$match": { "_id": range } },
                { "$sort": { "_id": 1 } },
                { "$limit": limit },
                { "$set": { "readAt": "$$NOW" } },
            ],
            "cursor": { "batchSize": limit + 1 },
        };
        let snapshot = |document: &Document| {
            let (name, now) = (document::name(document)?, document::time(document, "readAt")?);
            let record = document::parse(document).map_err(|error| error.about(&name));
            Some(Snapshot { name, now, record })
        };
        Ok(self.connection.read(command).await?.iter().filter_map(snapshot).collect())
    }

    pub async fn now(&self) -> Result<ServerTime, Failure> {
        let hello = self.connection.hello().await?;
        document::time(&hello, "localTime").ok_or_else(|| failure::unexpected("hello"))
    }

    /// `None` where polling is all there is, or quicker: a standalone server has no change streams, and
    /// events take seconds to pass a mongos.
    pub fn watch(&self, client: &str) -> Option<BoxStream<'static, Notice>> {
        let database =
            (self.topology() == Topology::ReplicaSet).then(|| self.connection.database().ok())??;
        Some(stream::watch(database.collection(&self.collection), client))
    }

    pub fn disconnect(&self) {
        self.connection.disconnect();
    }

    fn topology(&self) -> Topology {
        self.connection.topology()
    }

    async fn find(&self, filter: Document) -> Result<Vec<Document>, Failure> {
        self.connection.read(doc! { "find": &self.collection, "filter": filter, "batchSize": i32::MAX }).await
    }
}

fn strings<'a>(names: impl IntoIterator<Item = &'a Name>) -> Vec<&'a str> {
    names.into_iter().map(|name| &**name).collect()
}
