//! Every check, for the command line.

use futures_util::StreamExt;
use mongo_locked_core::bson::doc;
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::request::Notice;
use serde::Serialize;

use super::finding::{Check, Finding};
use super::{clocks, collection, indexes, privileges, topology};
use crate::transport::mongo::connect::time_round_trip;
use crate::transport::mongo::{Mongo, MongoSettings};

/// Where the doctor looked, and what it found.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "for the command line only")]
pub struct Checkup {
    pub hosts: Vec<String>,
    pub database: String,
    pub collection: String,
    pub findings: Vec<Finding>,
}

impl Checkup {
    pub(crate) async fn of(settings: &MongoSettings, mongo: Result<Mongo>) -> Self {
        let findings = examine(settings, mongo).await.unwrap_or_else(|error| vec![unreachable(&error)]);
        Self {
            hosts: clocks::seeds(settings),
            database: settings.database.clone(),
            collection: settings.collection.clone(),
            findings,
        }
    }
}

async fn examine(settings: &MongoSettings, mongo: Result<Mongo>) -> Result<Vec<Finding>> {
    let mongo = mongo?;
    let round_trip = time_round_trip(&mongo.locks).await?;
    let connection = Check("connection").ok(format_args!("a round trip takes {round_trip:.1?}"));
    let (version, topology, privileges, collection, listed, waiting, clocks, writes) = tokio::join!(
        version(&mongo),
        topology::check(&mongo),
        privileges::check(&mongo, settings),
        collection::check(&mongo, settings),
        indexes::list(&mongo),
        waiting(&mongo),
        clocks::check(&mongo, settings),
        writes(&mongo),
    );
    let first = [connection, version, topology, privileges, collection].into_iter().chain(writes);
    Ok(first.chain(indexes::check(&listed, settings)).chain([waiting]).chain(clocks).collect())
}

fn unreachable(error: &Error) -> Finding {
    let (check, fix) = match error.kind() {
        ErrorKind::Unauthorized => ("connection", "check the URI's user, password and authSource"),
        ErrorKind::Incompatible => ("version", "upgrade the server to MongoDB 5.0 or later"),
        ErrorKind::InvalidArgument => ("connection", "correct that setting in the URI"),
        _ => ("connection", "check the URI's hosts, replicaSet and TLS options, and that a primary is up"),
    };
    Check(check).fail(error.kind(), error, fix)
}

/// Connecting has already refused a server that is too old.
async fn version(mongo: &Mongo) -> Finding {
    let build = mongo.run(doc! { "buildInfo": 1 }).await.unwrap_or_default();
    Check("version").ok(format_args!("MongoDB {}", build.get_str("version").unwrap_or("5.0 or later")))
}

/// Servers that only look like MongoDB take simple commands, and refuse the pipeline that locks are written with.
/// Any other failure is the business of the other checks.
async fn writes(mongo: &Mongo) -> Option<Finding> {
    /// A refusal comes at once, while an acceptance waits for the disks.
    const LONGEST_WAIT: std::time::Duration = std::time::Duration::from_secs(2);

    let error = tokio::time::timeout(LONGEST_WAIT, mongo.locks.try_general_write()).await.ok()?.err()?;
    (error.code.is_some() && error.error.kind() == ErrorKind::Incompatible).then(|| {
        let detail = format!("a write that changes nothing was refused: {}", error.error);
        Check("writes").fail(
            ErrorKind::Incompatible,
            detail,
            "use MongoDB itself, 5.0 or later, and an ordinary collection",
        )
    })
}

async fn waiting(mongo: &Mongo) -> Finding {
    let check = Check("waiting");
    let Some(mut notices) = mongo.watch("doctor", &[]) else {
        return check.ok("poll: waiters are woken by a change stream only on a plain replica set");
    };
    match notices.next().await {
        Some(Notice::Listening) => check.ok("push: a change stream wakes the next waiter"),
        _ => check.warn(
            "poll: the server gave no change stream, so hand-offs are slower",
            "grant the user changeStream on the collection",
        ),
    }
}
