//! Cheaper commands for the three common writes, each of which can serve many locks at once.
//!
//! A shortcut changes a document only where it does just what the general write would. The general write
//! takes over for every lock that the shortcut missed.

use std::collections::HashMap;

use mongodb::bson::{Bson, Document, doc};

use super::document::{self, FORMAT};
use super::write::{SCHEMA, image, written};
use super::{MongoStore, Topology, failure, pipeline, strings};
use crate::clock;
use crate::rules::change::{Change, Join};
use crate::rules::record::{LockRecord, Name};
use crate::rules::time::{ClockSample, ServerTime};
use crate::rules::timeline::insert_stamp;
use crate::store::{Failure, Outcome, Shape, Sharing, Write, Written};
use crate::sync::Locking;

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub(super) enum Shortcut {
    Taken(Outcome),
    Missed,
    /// A leave in a batch of which only some matched.
    Unclear,
}

type Shortcuts = Result<Vec<Shortcut>, Failure>;

impl MongoStore {
    /// The shortcuts for joins and renewals take times from `$$NOW`, which behind a mongos is the wrong clock.
    pub fn sharing(&self) -> Sharing {
        if self.topology() == Topology::Sharded { Sharing::LeavesOnly } else { Sharing::Full }
    }

    pub(super) async fn shortcut(&self, writes: &[Write]) -> Shortcuts {
        let all = |shape| writes.iter().all(|write| write.shape() == shape);
        let direct = self.sharing() == Sharing::Full;
        if all(Shape::LastLeave) {
            self.leave_last(writes).await
        } else if direct && all(Shape::FirstJoin) {
            self.join_first(writes).await
        } else if direct && all(Shape::Renewal) && writes.len() > 1 {
            self.renew_together(writes).await
        } else {
            Ok(vec![Shortcut::Missed; writes.len()])
        }
    }

    async fn leave_last(&self, writes: &[Write]) -> Shortcuts {
        let ids = writes.iter().flat_map(|write| &write.change.leaves).map(|leave| &leave.id);
        let (filter, update) = (doc! { "_id": any_of(names(writes)) }, pipeline::of_last_leave(strings(ids)));
        let statement = doc! { "q": filter, "u": update, "multi": writes.len() > 1 };
        let reply =
            self.connection.write(doc! { "update": &self.collection, "updates": [statement] }).await?;
        if let Some(error) = statement_errors(&reply).into_values().next() {
            return Err(Failure::doubtful(error.error));
        }
        let shortcut = match reply.get("nModified").and_then(document::as_integer).map(usize::try_from) {
            Some(Ok(matched)) if matched == writes.len() => Shortcut::Taken(Ok(Written::Vacated)),
            Some(Ok(0)) => Shortcut::Missed,
            _ => Shortcut::Unclear,
        };
        Ok(vec![shortcut; writes.len()])
    }

    async fn renew_together(&self, writes: &[Write]) -> Shortcuts {
        let renewals = writes.iter().flat_map(|write| write.change.renewals.iter().cloned()).collect();
        let seq = writes.iter().map(|write| write.change.seq).min().unwrap_or_default();
        let change = Change { seq, renewals, ..Change::default() };
        let filter = doc! { "_id": any_of(names(writes)), "v": FORMAT, "$jsonSchema": &*SCHEMA };
        let statement =
            doc! { "q": filter, "u": pipeline::of_change(&change, "$$NOW".into()), "multi": true };
        self.connection.write(doc! { "update": &self.collection, "updates": [statement] }).await?;
        self.read_back(writes).await
    }

    async fn join_first(&self, writes: &[Write]) -> Shortcuts {
        if let Some(stamp) = self.stamp_for_insert().await {
            return self.insert(writes, stamp).await;
        }
        let upsert =
            |write: &Write, join: &Join| (idle(&write.name), pipeline::of_first_join(join, write.change.seq));
        let mut upserts: Vec<_> = writes
            .iter()
            .flat_map(|write| write.change.joins.iter().map(|join| upsert(write, join)))
            .collect();
        if let ([write], Some((filter, update))) = (writes, upserts.pop_if(|_| writes.len() == 1)) {
            return Ok(vec![self.upsert_one(&write.name, filter, update).await?]);
        }
        let statements: Vec<_> =
            upserts.into_iter().map(|(q, u)| doc! { "q": q, "u": u, "upsert": true }).collect();
        let command = doc! { "update": &self.collection, "updates": statements, "ordered": false };
        let reply = self.connection.write(command).await?;
        self.freshness.locked().count(reply.get_array("upserted").map_or(0, Vec::len), writes.len());
        self.read_back(writes).await
    }

    async fn upsert_one(
        &self,
        name: &str,
        filter: Document,
        update: Vec<Document>,
    ) -> Result<Shortcut, Failure> {
        let command = doc! {
            "findAndModify": &self.collection, "query": filter, "update": update, "upsert": true, "new": true,
        };
        let reply = match self.connection.write(command).await {
            Ok(reply) => Some(reply),
            Err(failure) if failure::is_duplicate_key(&failure) => None,
            Err(failure) => return Err(failure),
        };
        let result = reply.as_ref().and_then(|reply| reply.get_document("lastErrorObject").ok());
        self.freshness.locked().count(result.is_some_and(|result| result.contains_key("upserted")).into(), 1);
        Ok(reply
            .and_then(image)
            .map_or(Shortcut::Missed, |document| Shortcut::Taken(written(name, &document))))
    }

    /// The cheapest join of all. That it succeeds proves that there was no record, so the client knows the
    /// whole document. `docs/protocol.md` argues why its time stamp and its token are safe.
    async fn insert(&self, writes: &[Write], stamp: ServerTime) -> Shortcuts {
        let make = |write: &Write| {
            let mut record = LockRecord::default();
            write.change.apply(&mut record, stamp);
            record
        };
        let records: Vec<LockRecord> = writes.iter().map(make).collect();
        let documents: Vec<Document> = writes
            .iter()
            .zip(&records)
            .map(|(write, record)| document::of_first_join(&write.name, record))
            .collect();
        let command = doc! { "insert": &self.collection, "documents": documents, "ordered": false };
        let reply = self.connection.write(command).await?;
        let mut errors = statement_errors(&reply);
        let inserted = writes.len().saturating_sub(errors.len());
        // After some errors, such as a step-down, the server skips the rest without listing them.
        if reply.get("n").and_then(document::as_integer) != i64::try_from(inserted).ok() {
            return Err(Failure::doubtful(crate::Error::unavailable("the insert was interrupted")));
        }
        self.freshness.locked().count(inserted, writes.len());
        let shortcut = |(index, record)| match errors.remove(&index) {
            None => Shortcut::Taken(Ok(Written::Record(record))),
            Some(failure) if failure::is_duplicate_key(&failure) => Shortcut::Missed,
            Some(failure) => Shortcut::Taken(Err(failure)),
        };
        Ok(records.into_iter().enumerate().map(shortcut).collect())
    }

    async fn stamp_for_insert(&self) -> Option<ServerTime> {
        let sample = {
            let freshness = self.freshness.locked();
            freshness.favours_inserts().then_some(freshness.sample)?
        };
        if let Some(stamp) = sample.and_then(|sample| insert_stamp(sample, clock::now())) {
            return Some(stamp);
        }
        let sent = clock::now();
        let server = self.now().await.ok();
        let sample = server.map(|server| ClockSample { server, sent, received: clock::now() });
        let stamp = sample.and_then(|sample| insert_stamp(sample, clock::now()));
        // On a link too slow for a tight sample, do not ask for the time before every join.
        let mut freshness = self.freshness.locked();
        *freshness = Freshness { sample, score: if stamp.is_some() { freshness.score } else { 0 } };
        stamp
    }

    /// A batched update reports only counts. A write is confirmed by an image that shows exactly its `seq`.
    /// A higher one comes from a later write, which a read can show before it is on disk.
    async fn read_back(&self, writes: &[Write]) -> Shortcuts {
        let names: Vec<Name> = writes.iter().map(|write| write.name.clone()).collect();
        let records = self.read(&names).await.map_err(|failure| Failure::doubtful(failure.error))?;
        let mut records: HashMap<Name, LockRecord> = records.into_iter().collect();
        let shortcut = |Write { name, change, .. }: &Write| {
            let mut ids =
                change.joins.iter().map(|join| &join.id).chain(change.renewals.iter().map(|r| &r.id));
            let shows =
                |record: &LockRecord| ids.all(|id| record.lease(id).is_some_and(|l| l.seq == change.seq));
            let record = records.remove(name).filter(shows);
            record.map_or(Shortcut::Missed, |record| Shortcut::Taken(Ok(Written::Record(record))))
        };
        Ok(writes.iter().map(shortcut).collect())
    }
}

/// Whether this client's names tend to be new. An insert that finds a record wastes a round trip.
#[derive(Default)]
pub(super) struct Freshness {
    score: usize,
    sample: Option<ClockSample>,
}

impl Freshness {
    const ENOUGH: usize = 32;
    const COST_OF_A_MISS: usize = 8;

    fn count(&mut self, fresh: usize, joins: usize) {
        let penalty = joins.saturating_sub(fresh) * Self::COST_OF_A_MISS;
        self.score = (self.score + fresh).saturating_sub(penalty).min(Self::ENOUGH + Self::COST_OF_A_MISS);
    }

    fn favours_inserts(&self) -> bool {
        self.score >= Self::ENOUGH
    }
}

/// Matches the lock's document if it is whole, and has no leases and nothing else to take care of.
fn idle(name: &str) -> Document {
    let absent = doc! { "$exists": false };
    doc! {
        "_id": name, "v": FORMAT, "leases": { "$size": 0 },
        "token": { "$type": "long", "$gte": 0, "$lt": document::MAX_INTEGER },
        "previous": &absent, "last": &absent, "barred": absent,
    }
}

fn names(writes: &[Write]) -> Vec<&str> {
    strings(writes.iter().map(|write| &write.name))
}

fn any_of(values: Vec<&str>) -> Bson {
    match values[..] {
        [only] => only.into(),
        _ => doc! { "$in": values }.into(),
    }
}

fn statement_errors(reply: &Document) -> HashMap<usize, Failure> {
    let errors = reply.get_array("writeErrors").into_iter().flatten().filter_map(Bson::as_document);
    let index = |error: &Document| usize::try_from(error.get_i32("index").ok()?).ok();
    errors.filter_map(|error| Some((index(error)?, failure::of_statement(error)))).collect()
}
