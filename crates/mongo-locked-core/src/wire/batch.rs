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

use super::clock::OwnTime;
use super::document::{self, FORMAT, SCHEMA_OF_THE_PAST};
use super::single::Modified;
use super::update::{Update, ours, without_tickets};
use super::{Collection, Commit, Server, Topology, failure, pipeline, strings};
use crate::bson::{Bson, Document, doc};
use crate::error::Error;
use crate::request::{Failure, Form, JoinStats, NameMix, Outcome, Write, Written};
use crate::rules::change::Change;
use crate::rules::record::{LeaseId, LockRecord, Name};
use crate::rules::time::ServerTime;

/// What a read has found. A name without a document is left out, and an unreadable document is `None`.
type Records = HashMap<Name, Option<LockRecord>>;
type Outcomes = Result<Vec<Outcome>, Failure>;
type OutcomesAndStats = Result<(Vec<Outcome>, JoinStats), Failure>;

/// A batch of leaves deals with this many misses itself. More go back to the client, which rations general writes.
const FEW_MISSES: usize = 64;

impl<S: Server> Collection<S> {
    pub(super) async fn write(&self, form: Form, writes: &[Write]) -> OutcomesAndStats {
        // A batch of general writes shares its wait anyway.
        let is_quick = form == Form::Leave || (form == Form::Release && writes.len() == 1);
        let commit = if is_quick { self.releases } else { Commit::Durable };
        let outcomes = match (form, writes) {
            (Form::Join(names), _) => return self.join(names, writes).await,
            (Form::Leave, _) => self.leave_last(writes, commit).await?,
            (Form::Confirmation, _) => self.confirm(writes).await?,
            // For one lock, a `findAndModify` spares the read.
            (_, [write]) => vec![self.write_single(write, commit).await?.outcome],
            _ => match self.time_for_many().await? {
                Some(now) if form == Form::Renewal => self.renew_together(writes, now).await?,
                Some(now) => self.write_general(writes, &now).await?,
                None => vec![Outcome::Missed; writes.len()],
            },
        };
        let as_committed = |outcome| match outcome {
            Outcome::Written(written) if commit == Commit::Applied => Outcome::Applied(written),
            other => other,
        };
        Ok((outcomes.into_iter().map(as_committed).collect(), JoinStats::default()))
    }

    async fn write_general(&self, writes: &[Write], now: &Bson) -> Outcomes {
        let reply = self.update(writes.iter().map(|write| general_statement(write, now)).collect()).await?;
        let mut outcomes = self.read_back(writes, &reply, Commit::Durable).await?;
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
            && let Some(stamp) = self.time_for_insert(writes).await
        {
            return self.insert(writes, stamp).await;
        }
        let (outcomes, stats) = match writes {
            [write] if names == NameMix::Old => self.join_vacant(write).await?,
            [write] => self.join_single(write).await?,
            _ => match self.time_for_many().await? {
                Some(now) if names == NameMix::Old => self.join_together(writes, &now).await?,
                Some(now) => self.join_each(writes, &now).await?,
                None => (vec![Outcome::Missed; writes.len()], JoinStats::default()),
            },
        };
        Ok((outcomes, JoinStats { could_not_insert: names == NameMix::New, ..stats }))
    }

    async fn join_single(&self, write: &Write) -> OutcomesAndStats {
        let Modified { outcome, is_new } = self.write_single(write, Commit::Durable).await?;
        let is_alone = record_in(&outcome).is_some_and(|record| record.leases.len() == 1);
        Ok((vec![outcome], join_stats(is_new.into(), (is_alone && !is_new).into())))
    }

    /// The join to a document without leases, for one lock.
    async fn join_vacant(&self, write: &Write) -> OutcomesAndStats {
        let time = match self.time_for_one(write).await {
            // Another client has made the document at the same moment.
            Err(failure) if failure::is_duplicate_key(&failure) => None,
            time => time?,
        };
        let (Some(join), Some(OwnTime { now, .. })) = (write.change.joins.first(), time) else {
            return self.join_single(write).await;
        };
        let filter = without_tickets(vacant((&*write.name).into(), vec![&join.id]));
        let update =
            Update { filter, stages: pipeline::of_first_join(join, write.change.seq, &now), upsert: false };
        Ok(match self.modify(&write.name, update, Commit::Durable).await? {
            Some(Modified { outcome, .. }) => (vec![outcome], join_stats(0, 1)),
            None => (vec![Outcome::Missed], JoinStats::default()),
        })
    }

    /// An upsert for each lock, which suits new and old names alike.
    async fn join_each(&self, writes: &[Write], now: &Bson) -> OutcomesAndStats {
        let statements = writes.iter().flat_map(|Write { name, change }| {
            change.joins.iter().map(|join| {
                let filter = vacant((&**name).into(), vec![&join.id]);
                let filter = if join.passes_tickets() { filter } else { without_tickets(filter) };
                doc! { "q": filter, "u": pipeline::of_first_join(join, change.seq, now), "upsert": true }
            })
        });
        let reply = self.update(statements.collect()).await?;
        let stats = join_stats(upserted(&reply).len(), count(&reply, "nModified").unwrap_or(0));
        Ok((self.read_back(writes, &reply, Commit::Durable).await?, stats))
    }

    /// The server plans each statement anew, so one for the whole batch is several times as fast. It cannot be an upsert,
    /// and so misses a name that has no document.
    async fn join_together(&self, writes: &[Write], now: &Bson) -> OutcomesAndStats {
        let ids = strings(writes.iter().flat_map(|write| &write.change.joins).map(|join| &join.id));
        let filter = without_tickets(vacant(any_name_in(writes), ids));
        let update = pipeline::of_first_joins(writes, now);
        let reply = self.update_together(writes, filter, update, Commit::Durable).await?;
        let records = self.read_after(writes.iter(), &reply, Commit::Durable).await?;
        let modified = count(&reply, "nModified");
        let stats = join_stats(writes.len().saturating_sub(records.len()), modified.unwrap_or(0));
        Ok((find_joins(writes, records, modified), stats))
    }

    async fn renew_together(&self, writes: &[Write], now: Bson) -> Outcomes {
        let renewals = writes.iter().flat_map(|write| write.change.renewals.iter().cloned()).collect();
        let seq = writes.first().map_or(0, |write| write.change.seq);
        let update = pipeline::of_change(&Change { seq, renewals, ..Change::default() }, now);
        let reply = self.update_together(writes, ours(any_name_in(writes)), update, Commit::Durable).await?;
        self.read_back(writes, &reply, Commit::Durable).await
    }

    /// Takes out each lease that is alone in its record. Only if that was true of some and not all does a read follow.
    async fn leave_last(&self, writes: &[Write], commit: Commit) -> Outcomes {
        let (filter, update) =
            (doc! { "_id": any_name_in(writes) }, pipeline::of_last_leave(leaving(writes)));
        let reply = self.update_together(writes, filter, update, commit).await?;
        let modified = count(&reply, "nModified");
        if modified == Some(writes.len()) {
            return Ok(vec![Outcome::Written(Written::Vacated); writes.len()]);
        }
        // If a chunk moves, a mongos starts a statement for many documents again, and counts only the second run.
        let modified = modified.filter(|_| writes.len() == 1 || self.topology() != Topology::Sharded);
        if modified == Some(0) {
            return Ok(vec![Outcome::Missed; writes.len()]);
        }
        let mut outcomes = self.read_back(writes, &reply, commit).await?;
        find_missed_leaves(writes, &mut outcomes, modified);
        let (queued, missed): (Vec<_>, Vec<_>) = writes
            .iter()
            .zip(&mut outcomes)
            .filter(|(_, outcome)| matches!(outcome, Outcome::Missed))
            .unzip();
        if (1..=FEW_MISSES).contains(&queued.len())
            && let Ok(Some(now)) = self.time_for_many().await
        {
            for (missed, outcome) in missed.into_iter().zip(self.leave_queues(&queued, &now).await) {
                *missed = outcome;
            }
        }
        Ok(outcomes)
    }

    /// The general write for leaves whose lease is not alone. Each is an upsert that matches only while its lease is there
    /// and not revoked, so the reply shows which of them missed and no read has to follow.
    async fn leave_queues(&self, writes: &[&Write], now: &Bson) -> Vec<Outcome> {
        let statement = |Write { name, change }: &Write| {
            let ids = strings(change.leaves.iter().map(|leave| &leave.id));
            let mut filter = ours(&**name);
            filter.insert(
                "leases",
                doc! { "$elemMatch": { "id": { "$in": ids }, "revoked": { "$exists": false } } },
            );
            doc! { "q": filter, "u": pipeline::of_change(change, now.clone()), "upsert": true }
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

    /// A durable write that changes nothing still waits for every earlier one, on each shard that it reaches. So the
    /// leases that it does not find are gone for good.
    async fn confirm(&self, writes: &[Write]) -> Outcomes {
        let filter = doc! { "_id": any_name_in(writes), "leases.id": { "$in": leaving(writes) } };
        let nothing = doc! { "$setOnInsert": { "v": FORMAT } };
        let reply = self.update_together(writes, filter, nothing, Commit::Durable).await?;
        Ok(vec![Outcome::Checked { is_gone: count(&reply, "n") == Some(0) }; writes.len()])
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
        let command = doc! { "insert": &self.name, "documents": documents, "ordered": false };
        let reply = self.run_write(command, Commit::Durable).await?;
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

    /// Sends one statement for each write. The errors that are left in the reply are final, and about one write each.
    pub(super) async fn update(&self, statements: Vec<Document>) -> Result<Document, Failure> {
        let command = doc! { "update": &self.name, "updates": statements, "ordered": false };
        let reply = self.run_write(command, Commit::Durable).await?;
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
        writes: &[Write],
        filter: Document,
        update: impl Into<Bson>,
        commit: Commit,
    ) -> Result<Document, Failure> {
        let multi = writes.len() > 1;
        let statement = doc! { "q": filter, "u": update.into(), "multi": multi };
        let reply = self.run_write(doc! { "update": &self.name, "updates": [statement] }, commit).await?;
        match failure::of_statements(&reply).into_values().next() {
            Some(failure) if multi => Err(failure::of_batch(failure)),
            Some(failure) => Err(failure),
            None => Ok(reply),
        }
    }

    /// Reads what an `update` has done, for each write whose statement had no error.
    async fn read_back(&self, writes: &[Write], reply: &Document, commit: Commit) -> Outcomes {
        let mut errors = failure::of_statements(reply);
        let mut records = Records::new();
        if errors.len() < writes.len() {
            let applied = writes.iter().enumerate().filter(|(index, _)| !errors.contains_key(index));
            records = self.read_after(applied.map(|(_, write)| write), reply, commit).await?;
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
        commit: Commit,
    ) -> Result<Records, Failure> {
        let read = self.read(writes.map(|write| &write.name), commit, Some(reply)).await;
        Ok(read.map_err(|failure| Failure::doubtful(failure.error))?.into_iter().collect())
    }
}

/// An insert fails on `_id` if there is a document, and so does an upsert if its filter does not match that document.
fn outcome_of_error(failure: Failure) -> Outcome {
    if failure::is_duplicate_key(&failure) { Outcome::Missed } else { Outcome::Failed(failure) }
}

/// A statement that expects leases is an upsert, since only then does the reply say which filters matched nothing.
fn general_statement(Write { name, change }: &Write, now: &Bson) -> Document {
    let has_lease = |id: &LeaseId| doc! { "leases": { "$elemMatch": { "id": &**id } } };
    let expected: Vec<Document> = change.expected_leases().map(has_lease).collect();
    let upsert = change.creates() || !expected.is_empty();
    let mut filter = ours(&**name);
    filter.extend((!expected.is_empty()).then(|| ("$and".to_owned(), expected.into())));
    doc! { "q": filter, "u": pipeline::of_change(change, now.clone()), "upsert": upsert }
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
    outcome.effect()?.record()
}

fn leaving(writes: &[Write]) -> Vec<&str> {
    strings(writes.iter().flat_map(|write| &write.change.leaves).map(|leave| &leave.id))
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
