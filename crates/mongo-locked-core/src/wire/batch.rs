//! The commands for each [`Form`] of write, and what their replies prove. One command can serve many locks.
//!
//! The commands for joins, leaves and renewals are *shortcuts*: each changes a document only where it does what the
//! general write would. A lock that a shortcut misses goes back to the client, which sends a general write for it.
//! Only a batch of leaves with few misses sends those writes itself.
//!
//! The reply to an `update` has counts and errors, but no documents. So a read usually follows, and other clients may
//! write between the two. Where the counts and the read together do not prove what became of a write, its outcome is
//! [`Outcome::Unclear`].

use std::collections::{HashMap, HashSet};

use super::document::{self, FORMAT, SCHEMA_OF_THE_PAST};
use super::single::Modified;
use super::update::{ours, without_tickets};
use super::{Collection, Server, Topology, failure, locked, pipeline, strings};
use crate::bson::{Bson, Document, doc};
use crate::error::Error;
use crate::request::{Failure, Form, JoinStats, NameMix, Outcome, Write, Written};
use crate::rules::change::Change;
use crate::rules::record::{LeaseId, LockRecord, Name};
use crate::rules::time::{ClockSample, ServerTime};
use crate::rules::timeline::insert_stamp;

/// What a read has found. A name without a document is left out, and an unreadable document is `None`.
type Records = HashMap<Name, Option<LockRecord>>;
type Outcomes = Result<Vec<Outcome>, Failure>;
type OutcomesAndStats = Result<(Vec<Outcome>, JoinStats), Failure>;

/// A batch of leaves deals with this many misses itself. More go back to the client, which rations general writes.
const FEW_MISSES: usize = 64;

impl<S: Server> Collection<S> {
    pub(super) async fn write(&self, form: Form, writes: &[Write]) -> OutcomesAndStats {
        let outcomes = match (form, writes) {
            (Form::Join(names), _) => return self.join(names, writes).await,
            (Form::Leave, _) => self.leave_last(writes).await?,
            // For one lock, a `findAndModify` spares the read.
            (_, [write]) => vec![self.write_single(write).await?.outcome],
            (Form::Renewal, _) if self.can_batch() => self.renew_together(writes).await?,
            (Form::General, _) if self.can_batch() => self.write_general(writes).await?,
            _ => vec![Outcome::Unclear; writes.len()],
        };
        Ok((outcomes, JoinStats::default()))
    }

    /// Batches take the time from `$$NOW`, which behind a mongos is the router's clock, so only the leave's shortcut is safe
    /// there. A client sends no other batch unless the server has become a mongos since it connected. Its writes are then
    /// unclear, so that it repeats them singly.
    fn can_batch(&self) -> bool {
        self.topology() != Topology::Sharded
    }

    async fn write_general(&self, writes: &[Write]) -> Outcomes {
        let reply = self.update(writes.iter().map(general_statement).collect()).await?;
        let mut outcomes = self.read_back(writes, &reply).await?;
        let created = upserted(&reply);
        for (index, (Write { change, .. }, outcome)) in writes.iter().zip(&mut outcomes).enumerate() {
            // There was no document, and so none of the expected leases. A join in the same change has landed even so.
            if change.expected_leases().next().is_some() && created.contains(&index) {
                *outcome = if change.joins.is_empty() { Outcome::Missed } else { Outcome::Unclear };
            }
        }
        Ok(outcomes)
    }

    async fn join(&self, names: NameMix, writes: &[Write]) -> OutcomesAndStats {
        if names == NameMix::New
            && let Some(stamp) = self.stamp_for_insert().await
        {
            return self.insert(writes, stamp).await;
        }
        let (outcomes, stats) = match writes {
            [write] => self.join_single(write).await?,
            _ if !self.can_batch() => (vec![Outcome::Unclear; writes.len()], JoinStats::default()),
            _ if names == NameMix::Old => self.join_together(writes).await?,
            _ => self.join_each(writes).await?,
        };
        Ok((outcomes, JoinStats { could_not_insert: names == NameMix::New, ..stats }))
    }

    async fn join_single(&self, write: &Write) -> OutcomesAndStats {
        let Modified { outcome, is_new } = self.write_single(write).await?;
        let is_alone = record_in(&outcome).is_some_and(|record| record.leases.len() == 1);
        Ok((vec![outcome], join_stats(is_new.into(), (is_alone && !is_new).into())))
    }

    /// An upsert for each lock, which suits new and old names alike.
    async fn join_each(&self, writes: &[Write]) -> OutcomesAndStats {
        let statements = writes.iter().flat_map(|Write { name, change }| {
            change.joins.iter().map(|join| {
                let filter = vacant((&**name).into(), vec![&join.id]);
                let filter = if join.passes_tickets() { filter } else { without_tickets(filter) };
                doc! { "q": filter, "u": pipeline::of_first_join(join, change.seq), "upsert": true }
            })
        });
        let reply = self.update(statements.collect()).await?;
        let stats = join_stats(upserted(&reply).len(), count(&reply, "nModified").unwrap_or(0));
        Ok((self.read_back(writes, &reply).await?, stats))
    }

    /// The server plans each statement anew, so one for the whole batch is several times as fast. It cannot be an upsert,
    /// and so misses a name that has no document.
    async fn join_together(&self, writes: &[Write]) -> OutcomesAndStats {
        let ids = strings(writes.iter().flat_map(|write| &write.change.joins).map(|join| &join.id));
        let filter = without_tickets(vacant(any_name_in(writes), ids));
        let reply = self.update_together(filter, pipeline::of_first_joins(writes), true).await?;
        let records = self.read_after(writes.iter(), &reply).await?;
        let modified = count(&reply, "nModified");
        let stats = join_stats(writes.len().saturating_sub(records.len()), modified.unwrap_or(0));
        Ok((find_joins(writes, records, modified), stats))
    }

    async fn renew_together(&self, writes: &[Write]) -> Outcomes {
        let renewals = writes.iter().flat_map(|write| write.change.renewals.iter().cloned()).collect();
        let seq = writes.first().map_or(0, |write| write.change.seq);
        let update = pipeline::of_change(&Change { seq, renewals, ..Change::default() }, "$$NOW".into());
        let reply = self.update_together(ours(any_name_in(writes)), update, true).await?;
        self.read_back(writes, &reply).await
    }

    /// Takes out each lease that is alone in its record. Only if that was true of some and not all does a read follow.
    async fn leave_last(&self, writes: &[Write]) -> Outcomes {
        let ids = writes.iter().flat_map(|write| &write.change.leaves).map(|leave| &leave.id);
        let (filter, update) = (doc! { "_id": any_name_in(writes) }, pipeline::of_last_leave(strings(ids)));
        let reply = self.update_together(filter, update, writes.len() > 1).await?;
        let modified = count(&reply, "nModified");
        if modified == Some(writes.len()) {
            return Ok(vec![Outcome::Written(Written::Vacated); writes.len()]);
        }
        if modified == Some(0) {
            return Ok(vec![Outcome::Missed; writes.len()]);
        }
        let mut outcomes = self.read_back(writes, &reply).await?;
        find_missed_leaves(writes, &mut outcomes, modified);
        let (queued, missed): (Vec<_>, Vec<_>) = writes
            .iter()
            .zip(&mut outcomes)
            .filter(|(_, outcome)| matches!(outcome, Outcome::Missed))
            .unzip();
        if (1..=FEW_MISSES).contains(&queued.len()) && self.can_batch() {
            for (missed, outcome) in missed.into_iter().zip(self.leave_queues(&queued).await) {
                *missed = outcome;
            }
        }
        Ok(outcomes)
    }

    /// The general write for leaves whose lease is not alone. Each is an upsert that matches only while its lease is there
    /// and not revoked, so the reply shows which of them missed and no read has to follow.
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
            Some(failure) => outcome_of_error(failure),
            None if created.contains(&index) => Outcome::Missed,
            None => Outcome::Written(Written::Vacated),
        };
        (0..writes.len()).map(outcome).collect()
    }

    /// The cheapest join of all. An insert succeeds only if there was no record, so the client knows the whole document
    /// without a read. `docs/internals/protocol.md` argues why its time stamp and its token are safe.
    async fn insert(&self, writes: &[Write], stamp: ServerTime) -> OutcomesAndStats {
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
        let outcome = |(index, record)| match errors.remove(&index) {
            None => Outcome::Written(Written::Exact(record)),
            Some(failure) => outcome_of_error(failure),
        };
        Ok((records.into_iter().enumerate().map(outcome).collect(), join_stats(inserted, 0)))
    }

    /// An insert cannot read the server's clock, so the client has to. `None` if it cannot do so closely enough.
    async fn stamp_for_insert(&self) -> Option<ServerTime> {
        if !self.can_batch() {
            return None;
        }
        let stamp = || insert_stamp((*locked(&self.clock))?, self.server.now());
        if let Some(stamp) = stamp() {
            return Some(stamp);
        }
        let sent = self.server.now();
        let server = self.server_time().await.ok()?;
        *locked(&self.clock) = Some(ClockSample { server, sent, received: self.server.now() });
        stamp()
    }

    /// Sends one statement for each write. The errors that are left in the reply are final, and about one write each.
    pub(super) async fn update(&self, statements: Vec<Document>) -> Result<Document, Failure> {
        let reply =
            self.durably(doc! { "update": &self.name, "updates": statements, "ordered": false }).await?;
        // After some errors, such as a step-down, the server skips the rest without listing them.
        match failure::of_statements(&reply).into_values().find(|failure| failure.error.is_transient()) {
            Some(failure) => Err(failure::of_batch(failure)),
            None => Ok(reply),
        }
    }

    /// Sends one statement for all the writes. An error stops it partway, so no write is certain to have failed unless it
    /// was the only one.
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

    /// Reads what an `update` has done, for each write whose statement had no error.
    async fn read_back(&self, writes: &[Write], reply: &Document) -> Outcomes {
        let mut errors = failure::of_statements(reply);
        let mut records = Records::new();
        if errors.len() < writes.len() {
            let applied = writes.iter().enumerate().filter(|(index, _)| !errors.contains_key(index));
            records = self.read_after(applied.map(|(_, write)| write), reply).await?;
        }
        let outcome =
            |(index, write): (usize, &Write)| match (errors.remove(&index), records.remove(&write.name)) {
                (Some(failure), _) => outcome_of_error(failure),
                (None, Some(Some(record))) => Outcome::Written(Written::ReadBack(record)),
                (None, None) if !write.change.creates() => Outcome::Written(Written::Missing),
                (None, _) => Outcome::Unclear,
            };
        Ok(writes.iter().enumerate().map(outcome).collect())
    }

    /// The writes may have landed, however certain the failure of this read is.
    async fn read_after<'a>(
        &self,
        writes: impl Iterator<Item = &'a Write>,
        reply: &Document,
    ) -> Result<Records, Failure> {
        let read = self.read(writes.map(|write| &write.name), Some(reply)).await;
        Ok(read.map_err(|failure| Failure::doubtful(failure.error))?.into_iter().collect())
    }
}

/// An insert fails on `_id` if there is a document, and so does an upsert if its filter does not match that document.
fn outcome_of_error(failure: Failure) -> Outcome {
    if failure::is_duplicate_key(&failure) { Outcome::Missed } else { Outcome::Failed(failure) }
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
fn find_joins(writes: &[Write], mut records: Records, modified: Option<usize>) -> Vec<Outcome> {
    let mut surely_applied = 0;
    let joined = |Write { name, change }: &Write| {
        let (record, join) = records.remove(name)?.zip(change.joins.first())?;
        let seq = record.lease(&join.id)?.seq;
        // A higher number is from the client's repeat of this join, which may have landed in its place.
        surely_applied += usize::from(seq == change.seq);
        (seq >= change.seq).then_some(record)
    };
    let joined: Vec<Option<LockRecord>> = writes.iter().map(joined).collect();
    // If more were applied, a lease may have joined and been taken out before the read, and nothing tells which.
    let is_accounted_for = modified == Some(surely_applied);
    let outcome = |record| match record {
        Some(record) => Outcome::Written(Written::ReadBack(record)),
        None if is_accounted_for => Outcome::Missed,
        None => Outcome::Unclear,
    };
    joined.into_iter().map(outcome).collect()
}

/// Sorts out a batch of last leaves of which only `modified` were applied. The reply does not say which, so this corrects
/// the `outcomes` of the read that followed.
///
/// A record does not show which copy of a leave took its lease out. So if the client has repeated these leaves meanwhile,
/// one that landed may be reported as [missed](Outcome::Missed), and the client must not rely on that.
fn find_missed_leaves(writes: &[Write], outcomes: &mut [Outcome], modified: Option<usize>) {
    let (mut surely_applied, mut deleted, mut doubtful) = (0, 0, Vec::new());
    for (Write { change, .. }, outcome) in writes.iter().zip(outcomes) {
        match record_in(outcome).zip(change.leaves.first()) {
            Some((record, leave)) if record.lease(&leave.id).is_some() => *outcome = Outcome::Missed,
            // Another client that takes a lease out also bars it.
            Some((record, leave)) if record.left.contains(&leave.id) && !record.bars(&leave.id) => {
                surely_applied += 1;
            }
            // The document may have been deleted after its leave, and then it is in the count.
            None if matches!(outcome, Outcome::Written(Written::Missing)) => deleted += 1,
            // Either its lease had gone already, or it left and a later write has replaced `left`.
            _ => doubtful.push(outcome),
        }
    }
    // The count settles the doubtful leaves only if it is as high, or as low, as it can be.
    if modified != Some(surely_applied + deleted + doubtful.len()) {
        let verdict = if modified == Some(surely_applied) { Outcome::Missed } else { Outcome::Unclear };
        for outcome in doubtful {
            *outcome = verdict.clone();
        }
    }
}

fn record_in(outcome: &Outcome) -> Option<&LockRecord> {
    if let Outcome::Written(written) = outcome { written.record() } else { None }
}

fn join_stats(new_names: usize, old_names: usize) -> JoinStats {
    JoinStats { new_names, old_names, could_not_insert: false }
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

#[cfg(test)]
mod tests;
