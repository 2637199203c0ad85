//! The cheapest commands for each form of write. Every one of them can serve many locks at once.
//!
//! The commands for joins, leaves and renewals are *shortcuts*: each changes a document only where it does what the
//! general write would. A lock that a shortcut misses goes back to the client, which sends a general write for it.
//! Only a batch of leaves with few misses sends those writes itself.

use std::collections::{HashMap, HashSet};

use super::document::{self, FORMAT, SCHEMA_OF_THE_PAST};
use super::single::ours;
use super::{Collection, Server, Topology, failure, locked, pipeline, strings};
use crate::bson::{Bson, Document, doc};
use crate::error::Error;
use crate::request::{Failure, Form, Outcome, Write, Written};
use crate::rules::change::Change;
use crate::rules::record::{LeaseId, LockRecord, Name};
use crate::rules::time::{ClockSample, ServerTime};
use crate::rules::timeline::insert_stamp;

type Outcomes = Result<Vec<Outcome>, Failure>;

/// A batch of leaves deals with this many misses itself. More go back to the client, which rations general writes.
const FEW_MISSES: usize = 64;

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
        let Some(modified) = self.write_single(write).await? else { return Ok(vec![Outcome::KeptOut]) };
        let mut forecast = locked(&self.forecast);
        match form {
            Form::Join => {
                let is_alone = modified.written.record().is_some_and(|r| r.leases.len() == 1);
                forecast.count_joins(1, modified.is_new.into(), (is_alone && !modified.is_new).into());
            }
            Form::Leave => {
                forecast.expects_waiter = modified.written.record().is_some_and(|r| !r.leases.is_empty());
            }
            Form::Renewal | Form::Single | Form::General => {}
        }
        Ok(vec![Outcome::Written(modified.written)])
    }

    async fn write_general(&self, writes: &[Write]) -> Outcomes {
        let reply = self.update(writes.iter().map(general_statement).collect()).await?;
        let mut outcomes = self.read_back(writes, &reply).await?;
        let created = upserted(&reply);
        for (index, (Write { change, .. }, outcome)) in writes.iter().zip(&mut outcomes).enumerate() {
            if change.expected_leases().next().is_some() && created.contains(&index) {
                *outcome = if change.joins.is_empty() { Outcome::Missed } else { Outcome::Unclear };
            }
        }
        Ok(outcomes)
    }

    async fn join_first(&self, writes: &[Write]) -> Outcomes {
        if locked(&self.forecast).expects_old_names() {
            return self.join_together(writes).await;
        }
        let statements = writes.iter().flat_map(|Write { name, change }| {
            change.joins.iter().map(|join| {
                let mut filter = vacant((&**name).into(), vec![&join.id]);
                if !join.passes_tickets() {
                    filter.insert("tickets", doc! { "$exists": false });
                }
                doc! { "q": filter, "u": pipeline::of_first_join(join, change.seq), "upsert": true }
            })
        });
        let reply = self.update(statements.collect()).await?;
        let modified = count(&reply, "nModified").unwrap_or(0);
        locked(&self.forecast).count_joins(writes.len(), upserted(&reply).len(), modified);
        self.read_back(writes, &reply).await
    }

    /// The server plans each statement anew, so one for the whole batch is several times as fast. It cannot be an upsert,
    /// and so misses a name that has no document.
    async fn join_together(&self, writes: &[Write]) -> Outcomes {
        let ids = strings(writes.iter().flat_map(|write| &write.change.joins).map(|join| &join.id));
        let mut filter = vacant(any_name_in(writes), ids);
        filter.insert("tickets", doc! { "$exists": false });
        let reply = self.update_together(filter, pipeline::of_first_joins(writes), true).await?;
        let read = self.read(writes.iter().map(|write| &write.name), Some(&reply)).await;
        let records = read.map_err(|failure| Failure::doubtful(failure.error))?;
        let (absent, modified) = (writes.len().saturating_sub(records.len()), count(&reply, "nModified"));
        locked(&self.forecast).count_joins(writes.len(), absent, modified.unwrap_or(0));
        Ok(find_joins(writes, records.into_iter().collect(), modified))
    }

    async fn renew_together(&self, writes: &[Write]) -> Outcomes {
        let renewals = writes.iter().flat_map(|write| write.change.renewals.iter().cloned()).collect();
        let seq = writes.first().map_or(0, |write| write.change.seq);
        let update = pipeline::of_change(&Change { seq, renewals, ..Change::default() }, "$$NOW".into());
        let reply = self.update_together(ours(any_name_in(writes)), update, true).await?;
        self.read_back(writes, &reply).await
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
        let mut outcomes = self.read_back(writes, &reply).await?;
        find_missed_leaves(writes, &mut outcomes, modified);
        let (queued, missed): (Vec<_>, Vec<_>) = writes
            .iter()
            .zip(&mut outcomes)
            .filter(|(_, outcome)| matches!(outcome, Outcome::Missed))
            .unzip();
        if (1..=FEW_MISSES).contains(&queued.len()) && self.topology() != Topology::Sharded {
            for (missed, outcome) in missed.into_iter().zip(self.leave_queues(&queued).await) {
                *missed = outcome;
            }
        }
        Ok(outcomes)
    }

    /// The general write for leaves whose lease is not alone. It misses a lease that is revoked or gone, so no read
    /// has to follow.
    async fn leave_queues(&self, writes: &[&Write]) -> Vec<Outcome> {
        let statement = |Write { name, change }: &Write| {
            let ids = strings(change.leaves.iter().map(|leave| &leave.id));
            let mut filter = ours(&**name);
            filter.insert(
                "leases",
                doc! { "$elemMatch": { "id": { "$in": ids }, "revoked": { "$exists": false } } },
            );
            doc! { "q": filter, "u": pipeline::of_change(change, "$$NOW".into()), "upsert": true }
        };
        let reply = match self.update(writes.iter().copied().map(statement).collect()).await {
            Ok(reply) => reply,
            Err(failure) => return vec![Outcome::Failed(failure); writes.len()],
        };
        let (mut errors, created) = (failure::of_statements(&reply), upserted(&reply));
        let outcome = |index| match errors.remove(&index) {
            None if !created.contains(&index) => Outcome::Written(Written::Vacated),
            Some(failure) if !failure::is_duplicate_key(&failure) => Outcome::Failed(failure),
            _ => Outcome::Missed,
        };
        (0..writes.len()).map(outcome).collect()
    }

    /// The cheapest join of all. That it succeeds proves that there was no record, so the client knows the
    /// whole document. `docs/internals/protocol.md` argues why its time stamp and its token are safe.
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
        locked(&self.forecast).count_joins(writes.len(), inserted, 0);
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
    pub(super) async fn update(&self, statements: Vec<Document>) -> Result<Document, Failure> {
        let reply =
            self.durably(doc! { "update": &self.name, "updates": statements, "ordered": false }).await?;
        // After some errors, such as a step-down, the server skips the rest without listing them.
        match failure::of_statements(&reply).into_values().find(|failure| failure.error.is_transient()) {
            Some(failure) => Err(failure::of_batch(failure)),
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
            Some(failure) if multi => Err(failure::of_batch(failure)),
            Some(failure) => Err(failure),
            None => Ok(reply),
        }
    }

    /// An `update` reports only counts and errors, so a read has to show what it did. An upsert whose filter
    /// matched nothing fails on `_id`, and has missed.
    async fn read_back(&self, writes: &[Write], reply: &Document) -> Outcomes {
        let mut errors = failure::of_statements(reply);
        let applied = writes.iter().enumerate().filter(|(index, _)| !errors.contains_key(index));
        let mut records: HashMap<Name, Option<LockRecord>> = HashMap::new();
        if errors.len() < writes.len() {
            let read = self.read(applied.map(|(_, write)| &write.name), Some(reply)).await;
            records.extend(read.map_err(|failure| Failure::doubtful(failure.error))?);
        }
        let outcome =
            |(index, write): (usize, &Write)| match (errors.remove(&index), records.remove(&write.name)) {
                (Some(failure), _) if failure::is_duplicate_key(&failure) => Outcome::Missed,
                (Some(failure), _) => Outcome::Failed(failure),
                (None, Some(Some(record))) => Outcome::Written(Written::ReadBack(record)),
                (None, None) if !write.change.creates() => Outcome::Written(Written::Missing),
                (None, _) => Outcome::Unclear,
            };
        Ok(writes.iter().enumerate().map(outcome).collect())
    }
}

/// A statement that expects leases is an upsert, since only then does the reply say which filters matched nothing.
fn general_statement(Write { name, change }: &Write) -> Document {
    let has_lease = |id: &LeaseId| doc! { "leases": { "$elemMatch": { "id": &**id } } };
    let expected: Vec<Document> = change.expected_leases().map(has_lease).collect();
    let upsert = change.creates() || !expected.is_empty();
    let mut filter = ours(&**name);
    filter.extend((!expected.is_empty()).then(|| ("$and".to_owned(), expected.into())));
    doc! { "q": filter, "u": pipeline::of_change(change, "$$NOW".into()), "upsert": upsert }
}

/// Matches a whole document in our format that has no leases, and bars none of these.
fn vacant(names: Bson, lease_ids: Vec<&str>) -> Document {
    doc! {
        "_id": names, "v": FORMAT, "leases": { "$size": 0 }, "barred.id": { "$nin": lease_ids },
        "token": { "$type": "long", "$gte": 0, "$lt": document::MAX_INTEGER },
        "$jsonSchema": &*SCHEMA_OF_THE_PAST,
    }
}

/// Sorts out a batch of joins of which `modified` were applied, by the records as they were read afterwards.
fn find_joins(
    writes: &[Write],
    mut records: HashMap<Name, Option<LockRecord>>,
    modified: Option<usize>,
) -> Vec<Outcome> {
    let joined = |Write { name, change }: &Write| {
        let (record, join) = records.remove(name)?.zip(change.joins.first())?;
        (record.lease(&join.id)?.seq >= change.seq).then_some(record)
    };
    let joined: Vec<Option<LockRecord>> = writes.iter().map(joined).collect();
    // Otherwise some lease was taken out again before the read, and nothing tells which.
    let is_accounted_for = modified == Some(joined.iter().flatten().count());
    let outcome = |record| match record {
        Some(record) => Outcome::Written(Written::ReadBack(record)),
        None if is_accounted_for => Outcome::Missed,
        None => Outcome::Unclear,
    };
    joined.into_iter().map(outcome).collect()
}

/// Sorts out a batch of last leaves of which only `modified` were applied. The reply does not say which.
fn find_missed_leaves(writes: &[Write], outcomes: &mut [Outcome], modified: Option<usize>) {
    let (mut surely_applied, mut doubtful) = (0, Vec::new());
    for (Write { change, .. }, outcome) in writes.iter().zip(outcomes) {
        let record = if let Outcome::Written(written) = &*outcome { written.record() } else { None };
        match record.zip(change.leaves.first()) {
            Some((record, leave)) if record.lease(&leave.id).is_some() => *outcome = Outcome::Missed,
            // Another client that takes a lease out also bars it.
            Some((record, leave)) if record.left.contains(&leave.id) && !record.bars(&leave.id) => {
                surely_applied += 1;
            }
            None if matches!(outcome, Outcome::Written(Written::Missing)) => {}
            // Its lease had gone already, or a later write has covered the traces.
            _ => doubtful.push(outcome),
        }
    }
    if modified != Some(surely_applied + doubtful.len()) {
        let verdict = if modified == Some(surely_applied) { Outcome::Missed } else { Outcome::Unclear };
        for outcome in doubtful {
            *outcome = verdict.clone();
        }
    }
}

/// The indexes of the statements that made a document.
fn upserted(reply: &Document) -> HashSet<usize> {
    let entries = reply.get_array("upserted").into_iter().flatten().filter_map(Bson::as_document);
    entries.filter_map(|entry| count(entry, "index")).collect()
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
