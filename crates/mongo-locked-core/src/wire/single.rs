//! Any change to one lock, in one `findAndModify`. Its reply holds the record as the write left it. If a document
//! is in the way, a read finds out why.

use super::clock::OwnTime;
use super::update::{Update, has_upserted};
use super::{Collection, Commit, Server, Topology, document, failure};
use crate::bson::{DateTime, Document, doc};
use crate::error::Error;
use crate::request::{Failure, Outcome, Write, Written};
use crate::rules::change::{Change, Renew};
use crate::rules::record::LockRecord;

/// Two first upserts can race, and the loser has to try again.
const UPSERT_ATTEMPTS: usize = 4;

/// A lock may have changed between a write that did not match and the read after it.
const CROWD_ATTEMPTS: usize = 3;

/// What a `findAndModify` did.
pub(super) struct Modified {
    pub outcome: Outcome,
    /// There was no document before.
    pub is_new: bool,
}

impl From<Outcome> for Modified {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, is_new: false }
    }
}

impl<S: Server> Collection<S> {
    /// Sends a general write that changes nothing. A server that only looks like MongoDB refuses it.
    pub async fn try_general_write(&self) -> Result<(), Failure> {
        let renewals = vec![Renew { id: "".into(), term: self.deadline, holding: false }];
        // No lock has the empty name.
        let write = Write { name: "".into(), change: Change { renewals, ..Change::default() } };
        self.modify(&write.name, Update::general(&write, "$$NOW".into()), Commit::Durable).await.map(drop)
    }

    /// Runs a write as if the server's clock showed `now`, so that a test can compare it with the rules.
    pub async fn write_at(&self, write: &Write, now: DateTime) -> Result<Written, Failure> {
        let general = Update::general(write, now.into());
        for update in Update::routine(write, now.into()).into_iter().chain([general]) {
            if let Some(Modified { outcome: Outcome::Written(written), .. }) =
                self.modify(&write.name, update, Commit::Durable).await?
            {
                return Ok(written);
            }
        }
        Ok(Written::Missing)
    }

    pub(super) async fn write_single(&self, write: &Write, commit: Commit) -> Result<Modified, Failure> {
        if let Some(modified) = self.write_in_a_crowd(write, commit).await? {
            return Ok(modified);
        }
        for attempts_left in (0..UPSERT_ATTEMPTS).rev() {
            match self.modify_now(write, commit).await {
                Ok(Some(modified)) => return Ok(modified),
                Ok(None) if self.find_record(&write.name).await?.is_none() => {
                    return Ok(Outcome::Written(Written::Missing).into());
                }
                // Another client has made the document since the write found none.
                Ok(None) => {}
                Err(failure) if failure::is_duplicate_key(&failure) => {
                    let has_tickets =
                        self.find_record(&write.name).await?.is_some_and(|record| record.tickets.is_some());
                    if write.change.only_asks_for_places() && (has_tickets || attempts_left == 0) {
                        return Ok(Outcome::KeptOut.into());
                    } else if attempts_left == 0 {
                        return Err(failure);
                    }
                }
                Err(failure) => return Err(failure),
            }
        }
        Err(failure::unexpected("findAndModify"))
    }

    /// Tries the writes that are less in the way of others, and reads the record if they miss. `None` if the general write has
    /// yet to be made.
    async fn write_in_a_crowd(&self, write: &Write, commit: Commit) -> Result<Option<Modified>, Failure> {
        // A read behind a mongos tells the wrong time.
        if self.topology() == Topology::Sharded {
            return Ok(None);
        }
        let (change, mut is_calm) = (&write.change, true);
        for _ in 0..CROWD_ATTEMPTS {
            let routine = is_calm.then(|| Update::routine(write, "$$NOW".into())).flatten();
            let general = || change.most_slots.map(|_| Update::general(write, "$$NOW".into()));
            let Some(update) = routine.or_else(general) else { break };
            let update = update.unless_kept_out(change).unless_hopeless(change, self.rough_time());
            match self.modify(&write.name, update, commit).await {
                Ok(None) => {}
                Err(failure) if failure::is_duplicate_key(&failure) => {}
                modified => return modified,
            }
            let found = self.read_with_time(doc! { "_id": &*write.name }, 1, commit).await;
            let found = found.map_err(|failure| Failure::certain(failure.error))?;
            let read = |found| record_of(&write.name, found).ok().zip(document::time(found, "readAt"));
            let Some((record, now)) = found.first().and_then(read) else { break };
            self.set_rough_time(now);
            if record.tickets.is_some() && change.only_asks_for_places() {
                return Ok(Some(Outcome::KeptOut.into()));
            } else if let Some(record) = change.spared(&record, now) {
                return Ok(Some(Outcome::Written(Written::ReadBack(record)).into()));
            }
            is_calm = record.is_calm(now);
        }
        Ok(None)
    }

    async fn modify_now(&self, write: &Write, commit: Commit) -> Result<Option<Modified>, Failure> {
        let Some(OwnTime { now, is_new }) = self.time_for_one(write).await? else { return Ok(None) };
        let update = Update::general(write, now).unless_kept_out(&write.change);
        let modified = self.modify(&write.name, update, commit).await?;
        Ok(modified.map(|modified| Modified { is_new: is_new || modified.is_new, ..modified }))
    }

    /// `None` if no document matched.
    pub(super) async fn modify(
        &self,
        name: &str,
        update: Update,
        commit: Commit,
    ) -> Result<Option<Modified>, Failure> {
        let command = doc! {
            "findAndModify": &self.name,
            "query": update.filter,
            "update": update.stages,
            "upsert": update.upsert,
            "new": true,
        };
        let reply = self.run_write(command, commit).await?;
        let Ok(document) = reply.get_document("value") else { return Ok(None) };
        let record = record_of(name, document).map_err(Failure::doubtful)?;
        self.set_rough_time(record.written_at);
        Ok(Some(Modified { outcome: Outcome::Written(Written::Exact(record)), is_new: has_upserted(&reply) }))
    }

    /// Reads the record after a write that matched nothing. If the document is damaged or not ours, the error says so.
    async fn find_record(&self, name: &str) -> Result<Option<LockRecord>, Failure> {
        let found =
            self.server.query(&self.database, doc! { "find": &self.name, "filter": { "_id": name } }).await;
        let found = found.map_err(|failure| Failure::certain(failure.error))?;
        found.first().map(|document| record_of(name, document).map_err(Failure::certain)).transpose()
    }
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
