//! The cheapest commands for each form of write. Every one of them can serve many locks at once.
//!
//! The commands for joins, leaves and renewals are *shortcuts*: each changes a document only where it does what the
//! general write would. A lock that a shortcut misses goes back to the client, which sends a general write for it.

use std::collections::HashMap;

use bson::{Bson, Document, doc};

use super::document::{self, FORMAT, SCHEMA_OF_THE_PAST};
use super::single::ours;
use super::{Collection, Server, Topology, failure, locked, pipeline, strings};
use crate::error::Error;
use crate::request::{Failure, Form, Outcome, Write, Written};
use crate::rules::change::Change;
use crate::rules::record::{LockRecord, Name};
use crate::rules::time::{ClockSample, ServerTime};
use crate::rules::timeline::insert_stamp;

type Outcomes = Result<Vec<Outcome>, Failure>;

impl<S: Server> Collection<S> {
    pub(super) async fn write(&self, form: Form, writes: &[Write]) -> Outcomes {
        // The others take times from `$$NOW`, which behind a mongos is the wrong clock.
        let is_direct = self.topology() != Topology::Sharded;
        if form == Form::Join
            && is_direct
            && let Some(stamp) = self.stamp_for_insert().await
        {
            return self.insert(writes, stamp).await;
        }
        match (form, writes) {
            (Form::Leave, [_]) if !locked(&self.forecast).expects_waiter => self.leave_last(writes).await,
            (_, [write]) => self.write_lone(form, write).await,
            (Form::Leave, _) => self.leave_last(writes).await,
            (Form::Join, _) if is_direct => self.join_first(writes).await,
            (Form::Renewal, _) if is_direct => self.renew_together(writes).await,
            (Form::General, _) if is_direct => self.write_general(writes).await,
            // The client batches none of these, unless the server has turned into a mongos since it connected.
            _ => Ok(vec![Outcome::Unclear; writes.len()]),
        }
    }

    async fn write_lone(&self, form: Form, write: &Write) -> Outcomes {
        let modified = self.write_single(write).await?;
        let mut forecast = locked(&self.forecast);
        match form {
            Form::Join => forecast.count_joins(1, modified.is_new.into()),
            Form::Leave => {
                forecast.expects_waiter = modified.written.record().is_some_and(|r| !r.leases.is_empty())
            }
            Form::Renewal | Form::Single | Form::General => {}
        }
        Ok(vec![Outcome::Written(modified.written)])
    }

    async fn write_general(&self, writes: &[Write]) -> Outcomes {
        let statement = |Write { name, change }: &Write| {
            doc! { "q": ours(&**name), "u": pipeline::of_change(change, "$$NOW".into()), "upsert": change.creates() }
        };
        let reply = self.update(writes.iter().map(statement).collect()).await?;
        self.read_back(writes, &reply, Outcome::Unclear).await
    }

    async fn join_first(&self, writes: &[Write]) -> Outcomes {
        let statements = writes.iter().flat_map(|Write { name, change }| {
            change.joins.iter().map(|join| {
                let filter = doc! {
                    "_id": &**name, "v": FORMAT, "leases": { "$size": 0 }, "barred.id": { "$ne": &*join.id },
                    "token": { "$type": "long", "$gte": 0, "$lt": document::MAX_INTEGER },
                    "$jsonSchema": &*SCHEMA_OF_THE_PAST,
                };
                doc! { "q": filter, "u": pipeline::of_first_join(join, change.seq), "upsert": true }
            })
        });
        let reply = self.update(statements.collect()).await?;
        locked(&self.forecast).count_joins(writes.len(), reply.get_array("upserted").map_or(0, Vec::len));
        self.read_back(writes, &reply, Outcome::Missed).await
    }

    async fn renew_together(&self, writes: &[Write]) -> Outcomes {
        let renewals = writes.iter().flat_map(|write| write.change.renewals.iter().cloned()).collect();
        let seq = writes.first().map_or(0, |write| write.change.seq);
        let update = pipeline::of_change(&Change { seq, renewals, ..Change::default() }, "$$NOW".into());
        let reply = self.update_together(ours(any_name_in(writes)), update, true).await?;
        self.read_back(writes, &reply, Outcome::Unclear).await
    }

    async fn leave_last(&self, writes: &[Write]) -> Outcomes {
        let ids = writes.iter().flat_map(|write| &write.change.leaves).map(|leave| &leave.id);
        let (filter, update) = (doc! { "_id": any_name_in(writes) }, pipeline::of_last_leave(strings(ids)));
        let reply = self.update_together(filter, update, writes.len() > 1).await?;
        let modified = count(&reply, "nModified");
        if modified == Some(writes.len()) {
            return Ok(vec![Outcome::Written(Written::Vacated); writes.len()]);
        }
        if modified == Some(0) {
            locked(&self.forecast).expects_waiter = writes.len() == 1;
            return Ok(vec![Outcome::Missed; writes.len()]);
        }
        // The reply does not say which were missed, but those still have their leases.
        let mut outcomes = self.read_back(writes, &reply, Outcome::Unclear).await?;
        for (Write { change, .. }, outcome) in writes.iter().zip(&mut outcomes) {
            let is_stored =
                |record: &LockRecord| change.leaves.iter().any(|leave| record.lease(&leave.id).is_some());
            if matches!(outcome, Outcome::Written(Written::ReadBack(record)) if is_stored(record)) {
                *outcome = Outcome::Missed;
            }
        }
        Ok(outcomes)
    }

    /// The cheapest join of all. That it succeeds proves that there was no record, so the client knows the
    /// whole document. `docs/protocol.md` argues why its time stamp and its token are safe.
    async fn insert(&self, writes: &[Write], stamp: ServerTime) -> Outcomes {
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
        let reply =
            self.durably(doc! { "insert": &self.name, "documents": documents, "ordered": false }).await?;
        let mut errors = failure::of_statements(&reply);
        let inserted = writes.len().saturating_sub(errors.len());
        // After some errors, such as a step-down, the server skips the rest without listing them.
        if count(&reply, "n") != Some(inserted) {
            return Err(Failure::doubtful(Error::unavailable("the insert was interrupted")));
        }
        locked(&self.forecast).count_joins(writes.len(), inserted);
        let outcome = |(index, record)| match errors.remove(&index) {
            None => Outcome::Written(Written::Exact(record)),
            Some(failure) if failure::is_duplicate_key(&failure) => Outcome::Missed,
            Some(failure) => Outcome::Failed(failure),
        };
        Ok(records.into_iter().enumerate().map(outcome).collect())
    }

    async fn stamp_for_insert(&self) -> Option<ServerTime> {
        let stamp = |sample: Option<ClockSample>| insert_stamp(sample?, self.server.now());
        let sample = {
            let forecast = locked(&self.forecast);
            forecast.expects_new_names().then_some(forecast.clock)?
        };
        if let Some(stamp) = stamp(sample) {
            return Some(stamp);
        }
        let sent = self.server.now();
        let server = self.server_time().await.ok();
        let mut forecast = locked(&self.forecast);
        forecast.clock = server.map(|server| ClockSample { server, sent, received: self.server.now() });
        stamp(forecast.clock).or_else(|| {
            forecast.put_off_inserts();
            None
        })
    }

    /// One statement for each write.
    async fn update(&self, statements: Vec<Document>) -> Result<Document, Failure> {
        let reply =
            self.durably(doc! { "update": &self.name, "updates": statements, "ordered": false }).await?;
        // After some errors, such as a step-down, the server skips the rest without listing them.
        match failure::of_statements(&reply).into_values().find(|failure| failure.error.is_transient()) {
            Some(failure) => Err(failure),
            None => Ok(reply),
        }
    }

    /// One statement for all the writes.
    async fn update_together(
        &self,
        filter: Document,
        update: Vec<Document>,
        multi: bool,
    ) -> Result<Document, Failure> {
        let statement = doc! { "q": filter, "u": update, "multi": multi };
        let reply = self.durably(doc! { "update": &self.name, "updates": [statement] }).await?;
        match failure::of_statements(&reply).into_values().next() {
            // It may have changed some documents before it failed.
            Some(failure) => Err(Failure::doubtful(failure.error)),
            None => Ok(reply),
        }
    }

    /// An `update` reports only counts and errors, so a read has to show what it did. An upsert whose filter
    /// matched nothing fails on `_id`, and has the outcome `unmatched`.
    async fn read_back(&self, writes: &[Write], reply: &Document, unmatched: Outcome) -> Outcomes {
        let mut errors = failure::of_statements(reply);
        let applied = writes.iter().enumerate().filter(|(index, _)| !errors.contains_key(index));
        let mut records: HashMap<Name, LockRecord> = HashMap::new();
        if errors.len() < writes.len() {
            let read = self.read(applied.map(|(_, write)| &write.name), Some(reply)).await;
            records.extend(read.map_err(|failure| Failure::doubtful(failure.error))?);
        }
        let outcome =
            |(index, write): (usize, &Write)| match (errors.remove(&index), records.remove(&write.name)) {
                (Some(failure), _) if failure::is_duplicate_key(&failure) => unmatched.clone(),
                (Some(failure), _) => Outcome::Failed(failure),
                (None, Some(record)) => Outcome::Written(Written::ReadBack(record)),
                (None, None) => Outcome::Unclear,
            };
        Ok(writes.iter().enumerate().map(outcome).collect())
    }
}

fn any_name_in(writes: &[Write]) -> Bson {
    match writes {
        [only] => (*only.name).into(),
        _ => doc! { "$in": strings(writes.iter().map(|write| &write.name)) }.into(),
    }
}

fn count(reply: &Document, key: &str) -> Option<usize> {
    usize::try_from(document::as_integer(reply.get(key)?)?).ok()
}
