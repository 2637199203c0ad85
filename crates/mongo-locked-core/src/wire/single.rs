//! Any change to one lock, in one `findAndModify`. Its reply holds the record as the write left it. If a document
//! is in the way, a read finds out why.

use std::time::Duration;

use super::document::{self, FORMAT, SCHEMA};
use super::{Collection, Server, Topology, failure, pipeline};
use crate::bson::{Bson, DateTime, Document, doc};
use crate::error::Error;
use crate::request::{Failure, Outcome, Write, Written};
use crate::rules::change::{Change, Renew};
use crate::rules::record::LockRecord;

/// Two first upserts can race, and the loser has to try again.
const UPSERT_ATTEMPTS: usize = 4;

/// A lock may have come free between a join that did not match and the read after it.
const SPARING_ATTEMPTS: usize = 3;

/// A record that has not been written for this long has no crowd, so a write is the quickest way to an answer.
const QUIET: Duration = Duration::from_millis(20);

/// What a `findAndModify` did.
pub(super) struct Modified {
    pub outcome: Outcome,
    /// There was no document before.
    pub is_new: bool,
}

impl<S: Server> Collection<S> {
    /// Sends a general write that changes nothing. A server that only looks like MongoDB refuses it.
    pub async fn try_general_write(&self) -> Result<(), Failure> {
        let renewals = vec![Renew { id: "".into(), term: self.deadline, holding: false }];
        // No lock has the empty name.
        let write = Write { name: "".into(), change: Change { renewals, ..Change::default() } };
        self.modify(&write, target_of(&write), "$$NOW".into()).await.map(drop)
    }

    /// Runs the general write as if the server's clock showed `now`, so that a test can compare it with the rules.
    pub async fn write_at(&self, write: &Write, now: DateTime) -> Result<Written, Failure> {
        match self.modify(write, ours(&*write.name), now.into()).await? {
            Some(Modified { outcome: Outcome::Written(written), .. }) => Ok(written),
            _ => Ok(Written::Missing),
        }
    }

    pub(super) async fn write_single(&self, write: &Write) -> Result<Modified, Failure> {
        let untouched = |outcome| Ok(Modified { outcome, is_new: false });
        if let Some(modified) = self.write_unless_spared(write).await? {
            return Ok(modified);
        }
        for attempts_left in (0..UPSERT_ATTEMPTS).rev() {
            match self.modify_now(write).await {
                Ok(Some(modified)) => return Ok(modified),
                Ok(None) if self.find_record(&write.name).await?.is_none() => {
                    return untouched(Outcome::Written(Written::Missing));
                }
                // Another client has made the document since the write found none.
                Ok(None) => {}
                Err(failure) if failure::is_duplicate_key(&failure) => {
                    let has_tickets =
                        self.find_record(&write.name).await?.is_some_and(|record| record.tickets.is_some());
                    if write.change.only_asks_for_places() && (has_tickets || attempts_left == 0) {
                        return untouched(Outcome::KeptOut);
                    } else if attempts_left == 0 {
                        return Err(failure);
                    }
                }
                Err(failure) => return Err(failure),
            }
        }
        Err(failure::unexpected("findAndModify"))
    }

    /// Keeps a crowd of hopeless joins from writing, and so from conflicting with the hand-offs. They match only a record
    /// that is short, or that nobody else is writing. `None` if the write has yet to be made.
    async fn write_unless_spared(&self, write: &Write) -> Result<Option<Modified>, Failure> {
        // A read behind a mongos tells the wrong time.
        let Some(most) = write.change.most_slots.filter(|_| self.topology() != Topology::Sharded) else {
            return Ok(None);
        };
        for _ in 0..SPARING_ATTEMPTS {
            let quiet_since = document::date(self.rough_time().earlier_by(QUIET));
            let mut filter = target_of(write);
            let is_short = doc! { format!("leases.{most}"): { "$exists": false } };
            filter.insert("$or", vec![is_short, doc! { "writtenAt": { "$lt": quiet_since } }]);
            match self.modify(write, filter, "$$NOW".into()).await {
                Err(failure) if failure::is_duplicate_key(&failure) => {}
                modified => return modified,
            }
            let found = self.read_with_time((*write.name).into(), 1).await;
            let found = found.map_err(|failure| Failure::certain(failure.error))?;
            let read = |found| record_of(&write.name, found).ok().zip(document::time(found, "readAt"));
            let Some((record, now)) = found.first().and_then(read) else { break };
            self.set_rough_time(now);
            if let Some(record) = write.change.spared(&record, now) {
                return Ok(Some(Modified {
                    outcome: Outcome::Written(Written::ReadBack(record)),
                    is_new: false,
                }));
            }
        }
        Ok(None)
    }

    async fn modify_now(&self, write: &Write) -> Result<Option<Modified>, Failure> {
        let now = match self.topology() {
            Topology::Sharded => self.shard_time(write).await?,
            Topology::Standalone | Topology::ReplicaSet => Some("$$NOW".into()),
        };
        let Some(now) = now else { return Ok(None) };
        self.modify(write, target_of(write), now).await
    }

    /// `None` if no document matched.
    async fn modify(&self, write: &Write, filter: Document, now: Bson) -> Result<Option<Modified>, Failure> {
        let command = doc! {
            "findAndModify": &self.name,
            "query": filter,
            "update": pipeline::of_change(&write.change, now),
            "upsert": write.change.creates(),
            "new": true,
        };
        let reply = self.durably(command).await?;
        let Ok(document) = reply.get_document("value") else { return Ok(None) };
        let record = record_of(&write.name, document).map_err(Failure::doubtful)?;
        self.set_rough_time(record.written_at);
        let written = Written::Exact(record);
        let is_new =
            reply.get_document("lastErrorObject").is_ok_and(|result| result.contains_key("upserted"));
        Ok(Some(Modified { outcome: Outcome::Written(written), is_new }))
    }

    /// Behind a mongos `$$NOW` is the router's clock, and a fast router would evict live leases.
    /// `$currentDate` reads the clock of the shard that has the document.
    async fn shard_time(&self, write: &Write) -> Result<Option<Bson>, Failure> {
        let command = doc! {
            "findAndModify": &self.name,
            "query": target_of(write),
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
        let reply = self.server.run(&self.database, command).await;
        let reply = reply.map_err(|failure| Failure { may_land: false, ..failure })?;
        Ok(reply.get_document("value").ok().and_then(|document| document.get("writtenAt")).cloned())
    }

    /// Reads the record after a write that matched nothing. If the document is damaged or not ours, the error says so.
    async fn find_record(&self, name: &str) -> Result<Option<LockRecord>, Failure> {
        let found =
            self.server.query(&self.database, doc! { "find": &self.name, "filter": { "_id": name } }).await;
        let found = found.map_err(|failure| Failure::certain(failure.error))?;
        found.first().map(|document| record_of(name, document).map_err(Failure::certain)).transpose()
    }
}

/// The filter for a write. Joins that tickets keep out match nothing and fail on `_id`. Otherwise every client in a crowd
/// would write the one document, and the server runs the whole pipeline again after each write conflict.
fn target_of(Write { name, change }: &Write) -> Document {
    if change.only_asks_for_places() { without_tickets(ours(&**name)) } else { ours(&**name) }
}

pub(super) fn without_tickets(mut filter: Document) -> Document {
    filter.insert("tickets", doc! { "$exists": false });
    filter
}

/// Matches a lock's document only if it is whole and in our format.
pub(super) fn ours(id: impl Into<Bson>) -> Document {
    doc! { "_id": id.into(), "v": FORMAT, "$jsonSchema": &*SCHEMA }
}

fn record_of(name: &str, document: &Document) -> Result<LockRecord, Error> {
    match document.get_str("_id") {
        Ok(found) if found == name => document::parse(document),
        found => Err(Error::incompatible(format!(
            "the collection's collation confuses this name with {:?}; use a collection without one",
            found.unwrap_or_default()
        ))),
    }
}
