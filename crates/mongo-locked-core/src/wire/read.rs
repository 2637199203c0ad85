//! Reads of records. What a lock acts on must be committed. What a caller is shown must include the latest releases.

use std::collections::{HashMap, HashSet};
use std::ops::Bound;

use super::{Collection, Commit, Server, Topology, document, strings};
use crate::bson::{Bson, Document, doc};
use crate::request::{Failure, NameRange, Snapshot};
use crate::rules::record::{LockRecord, Name};

impl<S: Server> Collection<S> {
    /// Missing and unreadable records are left out.
    pub(super) async fn records(
        &self,
        names: &[Name],
        commit: Commit,
    ) -> Result<Vec<(Name, LockRecord)>, Failure> {
        let found = self.read(names.iter(), commit, None).await?.into_iter();
        Ok(found.filter_map(|(name, record)| Some((name, record?))).collect())
    }

    /// Only a committed record can show that the primary is not deposed, and only the latest shows every release.
    pub(super) async fn look(&self, names: &[Name]) -> Result<Vec<(Name, LockRecord)>, Failure> {
        let mut committed = self.records(names, Commit::Durable).await?;
        // A standalone server shows the latest record either way.
        if self.topology() != Topology::Standalone {
            let latest: HashMap<_, _> = self.records(names, Commit::Applied).await?.into_iter().collect();
            committed.retain(|(name, record)| latest.get(name).is_some_and(|it| !it.is_freer_than(record)));
        }
        Ok(committed)
    }

    /// Missing records are left out, and unreadable ones are `None`. With the reply to a write as `after`, the read shows
    /// that write even if another server has become the primary since.
    pub(super) async fn read<'a>(
        &self,
        names: impl Iterator<Item = &'a Name>,
        commit: Commit,
        after: Option<&Document>,
    ) -> Result<Vec<(Name, Option<LockRecord>)>, Failure> {
        let find = match &strings(names)[..] {
            // This skips the query planner, which is half of the cost. A `batchSize` would not.
            [only] => doc! { "find": &self.name, "filter": { "_id": *only } },
            all => doc! { "find": &self.name, "filter": { "_id": { "$in": all } }, "batchSize": i32::MAX },
        };
        let documents =
            self.run_read(find, commit, after.and_then(|reply| reply.get("operationTime"))).await?;
        let parse = |document| Some((document::name(document)?, document::parse(document).ok()));
        Ok(documents.iter().filter_map(parse).collect())
    }

    pub(super) async fn inspect(&self, names: &[Name]) -> Result<Vec<Snapshot>, Failure> {
        let count = u32::try_from(names.len()).unwrap_or(u32::MAX);
        let mut snapshots = self.snapshots(doc! { "$in": strings(names) }, count).await?;
        let found: HashSet<Name> = snapshots.iter().map(|snapshot| snapshot.name.clone()).collect();
        let missing: Vec<&Name> = names.iter().filter(|name| !found.contains(*name)).collect();
        if !missing.is_empty() {
            let now = self.server_time().await?;
            let empty = |name: &Name| Snapshot::new(name.clone(), now, Ok(LockRecord::default()));
            snapshots.extend(missing.into_iter().map(empty));
        }
        Ok(snapshots)
    }

    pub(super) async fn scan(&self, names: &NameRange, limit: u32) -> Result<Vec<Snapshot>, Failure> {
        self.snapshots(within(doc! { "$type": "string" }, names, |name| name.into()), limit).await
    }

    /// The first documents that match, in the order of their `_id`, each with the server's time as `readAt`.
    pub(super) async fn read_with_time(
        &self,
        filter: Document,
        limit: u32,
        commit: Commit,
    ) -> Result<Vec<Document>, Failure> {
        let command = doc! {
            "aggregate": &self.name,
            "pipeline": [
                { "$match": filter },
                { "$sort": { "_id": 1 } },
                { "$limit": limit },
                { "$set": { "readAt": "$$NOW" } },
            ],
            "cursor": { "batchSize": limit.saturating_add(1) },
        };
        self.run_read(command, commit, None).await
    }

    async fn snapshots(&self, names: Document, limit: u32) -> Result<Vec<Snapshot>, Failure> {
        let snapshot = |document: &Document| {
            let (name, now) = (document::name(document)?, document::time(document, "readAt")?);
            let record = document::parse(document).map_err(|error| error.about(&name));
            Some(Snapshot::new(name, now, record))
        };
        let mut snapshots: Vec<_> = self
            .read_with_time(doc! { "_id": names }, limit, Commit::Applied)
            .await?
            .iter()
            .filter_map(snapshot)
            .collect();
        for snapshot in &mut snapshots {
            if let Some(selection) = snapshot.live_tickets() {
                snapshot.tickets = self.tickets(&snapshot.name, &selection).await?;
            }
        }
        Ok(snapshots)
    }

    /// Runs a read that shows at least what was written by the cluster time `after`.
    async fn run_read(
        &self,
        mut command: Document,
        commit: Commit,
        after: Option<&Bson>,
    ) -> Result<Vec<Document>, Failure> {
        let mut concern = doc! { "level": if commit == Commit::Durable { "majority" } else { "local" } };
        concern.extend(after.map(|time| ("afterClusterTime".to_owned(), time.clone())));
        command.insert("readConcern", concern);
        command.insert("maxTimeMS", self.max_time());
        self.server.query(&self.database, command).await
    }
}

/// Narrows a condition on `_id` to a range of names. That is not done with `$regex`, which refuses a NUL.
pub(super) fn within(mut ids: Document, (start, end): &NameRange, id: impl Fn(&str) -> Bson) -> Document {
    for (bound, included, excluded) in [(start, "$gte", "$gt"), (end, "$lte", "$lt")] {
        match bound {
            Bound::Included(name) => ids.insert(included, id(name)),
            Bound::Excluded(name) => ids.insert(excluded, id(name)),
            Bound::Unbounded => None,
        };
    }
    ids
}
