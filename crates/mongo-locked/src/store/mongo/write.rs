//! The general write: any change to one lock, in one `findAndModify`.

use std::sync::LazyLock;
use std::sync::atomic::Ordering;

use futures_util::stream::{self, StreamExt};
use mongodb::bson::{Bson, DateTime, Document, doc};

use super::document::{self, FORMAT};
use super::shortcuts::Shortcut;
use super::{MongoStore, Topology, failure, pipeline};
use crate::error::Error;
use crate::rules::record::{LeaseId, LockRecord};
use crate::store::{Failure, Outcome, Shape, Write, Written};

/// How many writes of one batch go at once when they have to go singly.
const SINGLE_WRITES: usize = 8;

/// Two first upserts can race, and the loser has to try again.
const UPSERT_ATTEMPTS: usize = 4;

pub(super) static SCHEMA: LazyLock<Document> = LazyLock::new(document::schema);

impl MongoStore {
    pub async fn write(&self, writes: &[Write]) -> Vec<Outcome> {
        match writes {
            [write] if matches!(write.shape(), Shape::FirstJoin | Shape::LastLeave) => {
                vec![self.write_lone(write).await]
            }
            _ => self.write_batch(writes).await,
        }
    }

    async fn write_lone(&self, write: &Write) -> Outcome {
        let shortcut = if self.met_contention.load(Ordering::Relaxed) {
            None
        } else {
            self.shortcut(std::slice::from_ref(write)).await?.pop()
        };
        let written = self.finish(write, shortcut.unwrap_or(Shortcut::Missed)).await?;
        let is_own = |id: &LeaseId| write.change.joins.iter().any(|join| join.id == *id);
        let is_alone =
            |record: &LockRecord| record.is_plain() && record.leases.iter().all(|lease| is_own(&lease.id));
        let met_others = !written.record().is_none_or(is_alone);
        self.met_contention.store(met_others, Ordering::Relaxed);
        Ok(written)
    }

    async fn write_batch(&self, writes: &[Write]) -> Vec<Outcome> {
        let shortcuts = match self.shortcut(writes).await {
            Ok(shortcuts) => shortcuts,
            Err(failure) => return vec![Err(failure); writes.len()],
        };
        let finish: Vec<_> =
            writes.iter().zip(shortcuts).map(|(write, shortcut)| self.finish(write, shortcut)).collect();
        stream::iter(finish).buffered(SINGLE_WRITES).collect().await
    }

    async fn finish(&self, write: &Write, shortcut: Shortcut) -> Outcome {
        match shortcut {
            Shortcut::Taken(outcome) => outcome,
            Shortcut::Missed => Box::pin(self.write_singly(write)).await,
            Shortcut::Unclear => match Box::pin(self.write_singly(write)).await {
                // The shortcut may have taken the lease out already. Had it been lost, `previous` would say.
                Ok(Written::Record(mut record)) => {
                    record.left.extend(write.change.leaves.iter().map(|leave| leave.id.clone()));
                    Ok(Written::Record(record))
                }
                Ok(written) => Ok(written),
                Err(failure) => Err(Failure::doubtful(failure.error)),
            },
        }
    }

    async fn write_singly(&self, write: &Write) -> Outcome {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let now = match self.topology() {
                Topology::Sharded => self.shard_time(write).await,
                Topology::Standalone | Topology::ReplicaSet => Ok(Some("$$NOW".into())),
            };
            let modified = match now {
                Ok(Some(now)) => self.modify(write, now).await,
                other => other.map(|_| None),
            };
            match modified {
                Ok(Some(document)) => return written(&write.name, &document),
                Ok(None) if !self.exists(&write.name).await? => {
                    // If the whole collection was dropped, its index went with it.
                    if !write.change.renewals.is_empty() {
                        self.restore_index();
                    }
                    return Ok(Written::Missing);
                }
                Ok(None) if attempts >= UPSERT_ATTEMPTS => return Err(failure::unexpected("findAndModify")),
                Ok(None) => {}
                Err(failure) if failure::is_duplicate_key(&failure) && attempts < UPSERT_ATTEMPTS => {
                    self.exists(&write.name).await?;
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    pub(super) async fn modify(&self, write: &Write, now: Bson) -> Result<Option<Document>, Failure> {
        let command = doc! {
            "findAndModify": &self.collection,
            "query": ours(&write.name),
            "update": pipeline::of_change(&write.change, now),
            "upsert": write.change.creates(),
            "new": true,
        };
        Ok(image(self.connection.write(command).await?))
    }

    /// Behind a mongos `$$NOW` is the router's clock, and a fast router would evict live leases.
    /// `$currentDate` reads the clock of the shard that has the document.
    async fn shard_time(&self, write: &Write) -> Result<Option<Bson>, Failure> {
        let command = doc! {
            "findAndModify": &self.collection,
            "query": ours(&write.name),
            "update": {
                "$currentDate": { "writtenAt": true },
                "$setOnInsert": { "token": 0_i64, "leases": [], "purgeAt": DateTime::from_millis(0) },
            },
            "upsert": write.change.creates(),
            "new": true,
            "fields": { "writtenAt": 1 },
            // Only the reading of the clock matters, and that holds even if the write is rolled back.
            "writeConcern": { "w": 1 },
        };
        let reply =
            self.connection.run(command).await.map_err(|failure| Failure { may_land: false, ..failure })?;
        Ok(image(reply).and_then(|mut document| document.remove("writtenAt")))
    }

    /// After a write that matched nothing: fails with the reason if a document is in the way.
    async fn exists(&self, name: &str) -> Result<bool, Failure> {
        let found =
            self.connection.collect(doc! { "find": &self.collection, "filter": { "_id": name } }).await;
        match found.map_err(|failure| Failure::certain(failure.error))?.first() {
            Some(document) => written(name, document).map(|_| true).map_err(|f| Failure::certain(f.error)),
            None => Ok(false),
        }
    }
}

/// Matches the lock's document only if it is whole and in our format.
fn ours(name: &str) -> Document {
    doc! { "_id": name, "v": FORMAT, "$jsonSchema": &*SCHEMA }
}

pub(super) fn image(mut reply: Document) -> Option<Document> {
    match reply.remove("value") {
        Some(Bson::Document(document)) => Some(document),
        _ => None,
    }
}

pub(super) fn written(name: &str, document: &Document) -> Outcome {
    match document.get_str("_id") {
        Ok(found) if found == name => {
            document::parse(document).map(Written::Record).map_err(Failure::doubtful)
        }
        found => Err(Failure::doubtful(Error::incompatible(format!(
            "the collection's collation confuses this name with {:?}; use a collection without one",
            found.unwrap_or_default()
        )))),
    }
}
