//! The time by which a write stamps its leases, and judges the others.
//!
//! That is `$$NOW`, except behind a mongos. There `$$NOW` is the router's clock, and a fast router would evict live leases.
//! So a command first reads the shards' clocks, and the write carries that reading like one that has stalled on its way.

use std::time::Duration;

use super::update::{admitting, has_upserted, ours};
use super::{Collection, Server, Topology, document, failure, locked};
use crate::bson::{Bson, DateTime, doc};
use crate::request::{Failure, Write};
use crate::rules::time::{ClockSample, ServerTime};
use crate::rules::timeline::insert_stamp;

/// Shards whose clocks differ by more than this get no batches. It is half the margin of the shortest TTL.
const MOST_SKEW: Duration = Duration::from_millis(100);

const NAMESPACE_NOT_FOUND: i32 = 26;

/// The time for a write to one lock.
pub(super) struct OwnTime {
    pub now: Bson,
    /// Reading it has made the lock's document.
    pub is_new: bool,
}

impl<S: Server> Collection<S> {
    /// Behind a mongos, by the clock of the shard that has the document. `None` if the write would match no document.
    pub(super) async fn time_for_one(&self, write: &Write) -> Result<Option<OwnTime>, Failure> {
        if self.topology() != Topology::Sharded {
            return Ok(Some(OwnTime { now: "$$NOW".into(), is_new: false }));
        }
        let command = doc! {
            "findAndModify": &self.name,
            "query": admitting(ours(&*write.name), &write.change),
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
        let now = reply.get_document("value").ok().and_then(|document| document.get("writtenAt")).cloned();
        Ok(now.map(|now| OwnTime { now, is_new: has_upserted(&reply) }))
    }

    /// `None` if the locks have no time in common, and so must be written one at a time.
    pub(super) async fn time_for_many(&self) -> Result<Option<Bson>, Failure> {
        Ok(match self.topology() {
            Topology::Sharded => self.time_of_all_shards().await?.map(|now| document::date(now).into()),
            Topology::Standalone | Topology::ReplicaSet => Some("$$NOW".into()),
        })
    }

    /// An insert cannot read the server's clock, so the client has to. `None` if it cannot do so closely enough.
    pub(super) async fn time_for_insert(&self, writes: &[Write]) -> Option<ServerTime> {
        if self.topology() == Topology::Sharded {
            return (writes.len() > 1).then(|| self.time_of_all_shards())?.await.ok()?;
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

    /// Every shard that has a part of the collection answers `$collStats` with its own time. `None` if those differ, if
    /// there is no collection yet, or if the user may not ask.
    async fn time_of_all_shards(&self) -> Result<Option<ServerTime>, Failure> {
        let sent = self.server.now();
        let command = doc! {
            "aggregate": &self.name, "pipeline": [{ "$collStats": {} }], "cursor": {},
            // The server's default could be a majority read, which this stage refuses.
            "readConcern": { "level": "local" }, "maxTimeMS": self.max_time(),
        };
        let shards = match self.server.query(&self.database, command).await {
            Ok(shards) => shards,
            Err(Failure { error, code, .. })
                if !error.is_transient() || code == Some(NAMESPACE_NOT_FOUND) =>
            {
                return Ok(None);
            }
            // The router has answered, so it may be one shard that is down. Smaller batches end up going round it.
            Err(failure) if failure.code.is_some() => {
                return Err(Failure { may_land: false, ..failure::of_batch(failure) });
            }
            Err(failure) => return Err(Failure::certain(failure.error)),
        };
        let times = shards.iter().filter_map(|shard| document::time(shard, "localTime"));
        let most = self.server.now() - sent + MOST_SKEW;
        Ok(times.clone().min().filter(|earliest| times.clone().all(|time| time - *earliest <= most)))
    }
}
