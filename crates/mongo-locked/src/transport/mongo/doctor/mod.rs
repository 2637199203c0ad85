//! Can locks live here? `mongo-locked doctor` shows every check, and `connect` refuses a place that fails one,
//! so the two cannot disagree. Nothing here changes anything.

mod clocks;
mod collection;
mod finding;
mod indexes;
mod privileges;
mod topology;

use futures_util::StreamExt;
use mongo_locked_core::bson::{Bson, Document, doc};
use serde::Serialize;

use self::finding::Check;
pub use self::finding::{Finding, Verdict};
use super::{Mongo, Settings, Topology};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::request::Notice;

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
    pub(crate) async fn of(settings: &Settings, mongo: Result<Mongo>) -> Self {
        let findings = examine(settings, mongo).await.unwrap_or_else(|error| vec![unreachable(&error)]);
        Self {
            hosts: settings.options.hosts.iter().map(ToString::to_string).collect(),
            database: settings.database.clone(),
            collection: settings.collection.clone(),
            findings,
        }
    }
}

/// A place that `connect` accepts.
pub(crate) struct Admitted {
    pub has_clean_up_index: bool,
}

/// Refuses a place that cannot keep the guarantees, with the cause.
///
/// The checks that can only warn are left out. So is the right to write, since a client may only want to read.
pub(crate) async fn admit(mongo: &Mongo, settings: &Settings) -> Result<Admitted> {
    let refuse = |finding: Finding| match finding {
        Finding { verdict: Verdict::Fail(kind), detail, fix, .. } => {
            let message = format!("cannot lock in {}.{}: {detail}", settings.database, settings.collection);
            Err(fix.into_iter().fold(Error::new(kind, message), Error::noting))
        }
        _ => Ok(()),
    };
    // One command after another, so that they need only one connection.
    let place = async {
        if !settings.only_looks {
            refuse(topology::check(mongo).await)?;
        }
        refuse(collection::check(mongo, settings).await)?;
        let listed = indexes::list(mongo).await;
        if listed.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unauthorized) {
            // Listing is a privilege of its own. A user who may not even read cannot lock.
            mongo.query(find_nothing(mongo)).await?;
        }
        indexes::check(&listed, settings).into_iter().try_for_each(refuse)?;
        Ok(Admitted { has_clean_up_index: listed.iter().flatten().any(indexes::is_clean_up_index) })
    };
    let clocks = async {
        let finding = if settings.only_looks { None } else { clocks::check_briefly(mongo, settings).await };
        finding.map_or(Ok(()), refuse)
    };
    Ok(tokio::try_join!(place, clocks)?.0)
}

async fn examine(settings: &Settings, mongo: Result<Mongo>) -> Result<Vec<Finding>> {
    let mongo = mongo?;
    let start = std::time::Instant::now();
    mongo.server_time().await?;
    let connection = Check("connection").ok(format_args!("a round trip takes {:.1?}", start.elapsed()));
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

/// No lock has the empty name.
fn find_nothing(mongo: &Mongo) -> Document {
    doc! { "find": &mongo.locks.name, "filter": { "_id": "" } }
}

fn texts<'a>(document: &'a Document, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    document.get_array(key).into_iter().flatten().filter_map(Bson::as_str)
}

fn documents<'a>(document: &'a Document, key: &str) -> impl Iterator<Item = &'a Document> + use<'a> {
    document.get_array(key).into_iter().flatten().filter_map(Bson::as_document)
}
