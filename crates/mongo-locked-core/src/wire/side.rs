//! The commands for side documents, which are the same for every kind, but for the change to a rate.

use std::collections::HashMap;

use super::read::within;
use super::{Collection, Commit, Server, Topology, document, failure, rate, side_format};
use crate::bson::{Bson, Document, doc};
use crate::error::{Error, Result};
use crate::request::{Failure, NameRange, Snapshot};
use crate::rules::rate::RateChange;
use crate::rules::record::{LockRecord, Name};
use crate::rules::side::{SideChange, SideKind};

impl<S: Server> Collection<S> {
    /// One command reads the locks, their side documents and the server's clock. Tickets are left out.
    pub(super) async fn get_side(&self, kind: SideKind, names: &[Name]) -> Result<Vec<Snapshot>, Failure> {
        let ids: Vec<Bson> =
            names.iter().flat_map(|name| [(&**name).into(), id(kind, name).into()]).collect();
        let count = u32::try_from(ids.len()).unwrap_or(u32::MAX);
        let found = self.read_with_time(doc! { "_id": { "$in": ids } }, count, Commit::Durable).await?;
        let now = match found.first().and_then(|document| document::time(document, "readAt")) {
            Some(now) => now,
            None => self.server_time().await?,
        };
        let (mut locks, mut sides) = (HashMap::new(), HashMap::new());
        for document in &found {
            match document.get("_id") {
                Some(Bson::String(name)) => locks.insert(name.as_str(), document),
                Some(Bson::Document(id)) => {
                    sides.insert(id.get_str(side_format::key(kind)).unwrap_or_default(), document)
                }
                _ => None,
            };
        }
        let snapshot = |name: &Name| {
            let record =
                locks.get(&**name).map_or_else(|| Ok(LockRecord::default()), |lock| document::parse(lock));
            with_side(Snapshot::new(name.clone(), now, record), kind, sides.get(&**name).copied())
        };
        Ok(names.iter().map(snapshot).collect())
    }

    pub(super) async fn scan_side(
        &self,
        kind: SideKind,
        names: &NameRange,
        limit: u32,
    ) -> Result<Vec<Snapshot>, Failure> {
        let key = side_format::key(kind);
        // Objects sort by the name of a field before its value.
        let of_kind = doc! { "$gt": id(kind, ""), "$lt": { format!("{key}!"): "" } };
        let filter = doc! {
            "_id": within(of_kind, names, |name| id(kind, name).into()),
            format!("_id.{key}"): { "$type": "string" },
            // A plain comparison would let the server choose the clean-up index, which has every lock in it.
            "$expr": { "$gte": [{ "$ifNull": ["$purgeAt", "$$NOW"] }, "$$NOW"] },
        };
        let snapshot = |found: Document| {
            let name = found.get_document("_id").ok()?.get_str(key).ok()?;
            let empty =
                Snapshot::new(name.into(), document::time(&found, "readAt")?, Ok(LockRecord::default()));
            Some(with_side(empty, kind, Some(&found)))
        };
        Ok(self
            .read_with_time(filter, limit, Commit::Durable)
            .await?
            .into_iter()
            .filter_map(snapshot)
            .collect())
    }

    /// Each statement is an upsert, so one that must not land fails on `_id`, and nothing has to be read back.
    pub(super) async fn change_side(
        &self,
        changes: &[(Name, SideChange)],
    ) -> Result<Vec<Result<bool>>, Failure> {
        let reply =
            self.update(changes.iter().map(|(name, change)| statement(name, change)).collect()).await?;
        let mut errors = failure::of_statements(&reply);
        let outcome = |index| match errors.remove(&index) {
            None => Ok(true),
            Some(failure) if failure::is_duplicate_key(&failure) => Ok(false),
            Some(failure) => Err(failure.error),
        };
        Ok((0..changes.len()).map(outcome).collect())
    }

    /// Behind a mongos `$$NOW` is the router's clock, so a probe first reads the shard's.
    pub(super) async fn change_rate(&self, name: &Name, change: &RateChange) -> Result<Snapshot, Failure> {
        let is_probe = matches!(change, RateChange::Probe(_));
        let mut now = Bson::from("$$NOW");
        if self.topology() == Topology::Sharded && !is_probe {
            now = document::date(self.modify_rate(name, &RateChange::Probe(0), &now).await?.now).into();
        }
        self.modify_rate(name, change, &now).await
    }

    async fn modify_rate(&self, name: &Name, change: &RateChange, now: &Bson) -> Result<Snapshot, Failure> {
        let filter = doc! { "_id": id(SideKind::Rate, name) };
        let command = doc! {
            "findAndModify": &self.name, "query": { "_id": id(SideKind::Rate, name), "v": document::FORMAT },
            "update": rate::update(change, now), "upsert": true, "new": true,
        };
        let commit = if matches!(change, RateChange::Probe(_)) { Commit::Applied } else { Commit::Durable };
        let failure = match self.run_write(command, commit).await {
            Ok(reply) => {
                let stored = reply.get_document("value").map_err(|_| failure::unexpected("findAndModify"))?;
                let now = document::time(stored, "writtenAt").unwrap_or_default();
                let empty = Snapshot::new(name.clone(), now, Ok(LockRecord::default()));
                return Ok(with_side(empty, SideKind::Rate, Some(stored)));
            }
            Err(failure) if failure::is_duplicate_key(&failure) => failure,
            Err(failure) => return Err(failure),
        };
        // Either the document is not ours, or another client has made it in the same moment.
        for stored in self.read_with_time(filter, 1, Commit::Applied).await? {
            side_format::parse(SideKind::Rate, &stored).map_err(Failure::certain)?;
        }
        Err(Failure::certain(Error::unavailable(failure.error)))
    }
}

fn with_side(snapshot: Snapshot, kind: SideKind, stored: Option<&Document>) -> Snapshot {
    match stored.map_or(Ok(None), |stored| side_format::parse(kind, stored)) {
        Ok(side) => Snapshot { side, ..snapshot },
        Err(error) => Snapshot { record: Err(error), ..snapshot },
    }
}

/// An object, so that it can be no lock's name. The side documents of one kind sort together, by name.
fn id(kind: SideKind, name: &str) -> Document {
    doc! { side_format::key(kind): name }
}

fn statement(name: &str, change: &SideChange) -> Document {
    let (condition, update) = side_format::update(change);
    let mut filter = doc! { "_id": id(change.kind(), name), "v": document::FORMAT };
    filter.extend(condition);
    doc! { "q": filter, "u": update, "upsert": true }
}
