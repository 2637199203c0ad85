//! What `mongo-locked doctor` checks. Nothing here writes.

mod clocks;
mod collection;
mod privileges;

use std::fmt::Display;

use futures_util::StreamExt;
use mongodb::bson::{Bson, Document, doc};
use serde::Serialize;

use super::{MongoStore, Settings, Topology};
use crate::error::{Error, ErrorKind, Result};
use crate::store::Notice;

/// Where the doctor looked, and what it found.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "for the command line only")]
pub struct Checkup {
    pub hosts: Vec<String>,
    pub database: String,
    pub collection: String,
    pub findings: Vec<Finding>,
}

/// The result of one check.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "for the command line only")]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    pub fix: Option<String>,
}

/// How much a finding matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Nothing to do.
    Ok,
    /// Locks work, at some cost or risk.
    Warn,
    /// Locks do not work, or are not safe.
    #[serde(untagged, serialize_with = "fail")]
    Fail(ErrorKind),
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes the field by reference")]
fn fail<S: serde::Serializer>(_: &ErrorKind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str("fail")
}

/// The name of a check, and the ways that it can come out.
#[derive(Clone, Copy)]
struct Check(&'static str);

impl Check {
    fn ok(self, detail: impl Display) -> Finding {
        Finding { check: self.0, verdict: Verdict::Ok, detail: detail.to_string(), fix: None }
    }

    fn warn(self, detail: impl Display, fix: impl Display) -> Finding {
        Finding { verdict: Verdict::Warn, fix: Some(fix.to_string()), ..self.ok(detail) }
    }

    fn fail(self, kind: ErrorKind, detail: impl Display, fix: impl Display) -> Finding {
        Finding { verdict: Verdict::Fail(kind), ..self.warn(detail, fix) }
    }

    /// The check could not be made. `action` is the privilege that it takes.
    fn unknown(self, error: &Error, action: &str) -> Finding {
        match error.kind() {
            ErrorKind::Unauthorized => self.warn(
                format_args!("not checked, since the user lacks {action}"),
                format_args!("run doctor as a user who has {action}"),
            ),
            kind => self.fail(kind, error, "deal with that cause, and run doctor again"),
        }
    }
}

impl Checkup {
    pub(crate) async fn of(settings: &Settings, store: Result<MongoStore>) -> Self {
        let findings = examine(settings, store).await.unwrap_or_else(|error| vec![unreachable(&error)]);
        Self {
            hosts: settings.options.hosts.iter().map(ToString::to_string).collect(),
            database: settings.database.clone(),
            collection: settings.collection.clone(),
            findings,
        }
    }
}

async fn examine(settings: &Settings, store: Result<MongoStore>) -> Result<Vec<Finding>> {
    let store = store?;
    let start = std::time::Instant::now();
    let hello = store.connection.run(doc! { "hello": 1 }).await?;
    let connection = Check("connection").ok(format_args!("a round trip takes {:.1?}", start.elapsed()));
    let (version, privileges, collection, waiting, clocks) = tokio::join!(
        version(&store),
        privileges::check(&store, settings),
        collection::check(&store, settings),
        waiting(&store),
        clocks::check(&store, settings, &hello),
    );
    let first = [connection, version, topology(store.topology, &hello), privileges];
    Ok(first.into_iter().chain(collection).chain([waiting]).chain(clocks).collect())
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
async fn version(store: &MongoStore) -> Finding {
    let build = store.connection.run(doc! { "buildInfo": 1 }).await.unwrap_or_default();
    Check("version").ok(format_args!("MongoDB {}", build.get_str("version").unwrap_or("5.0 or later")))
}

fn topology(topology: Topology, hello: &Document) -> Finding {
    let check = Check("topology");
    let (set, members) = (hello.get_str("setName").unwrap_or_default(), members(hello).count());
    let described = format!("replica set {set:?} with {members} data member{}", plural(members));
    match topology {
        Topology::Standalone => check.ok("a standalone server, so no lock is granted while it is down"),
        Topology::Sharded => check.ok("a sharded cluster"),
        Topology::ReplicaSet if hello.get_bool("isWritablePrimary").ok() != Some(true) => check.fail(
            ErrorKind::Unavailable,
            format_args!("{described}, but this member is not its primary"),
            "take directConnection out of the URI",
        ),
        Topology::ReplicaSet if texts(hello, "arbiters").next().is_some() => check.warn(
            format_args!("{described} and an arbiter, which cannot acknowledge a majority write"),
            "replace the arbiter with a data member, so that locks survive the loss of one",
        ),
        Topology::ReplicaSet => check.ok(described),
    }
}

async fn waiting(store: &MongoStore) -> Finding {
    let check = Check("waiting");
    let Some(mut notices) = store.watch("doctor") else {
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

/// The members of a replica set that hold data and are not hidden.
fn members(hello: &Document) -> impl Iterator<Item = &str> {
    texts(hello, "hosts").chain(texts(hello, "passives"))
}

fn texts<'a>(document: &'a Document, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    document.get_array(key).into_iter().flatten().filter_map(Bson::as_str)
}

fn documents<'a>(document: &'a Document, key: &str) -> impl Iterator<Item = &'a Document> + use<'a> {
    document.get_array(key).into_iter().flatten().filter_map(Bson::as_document)
}

fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}

/// A connection like ours, to another database or server.
async fn connect_with(settings: &Settings, change: impl FnOnce(&mut Settings)) -> Result<MongoStore> {
    let mut settings = settings.clone();
    change(&mut settings);
    Box::pin(MongoStore::connect(settings)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arbiter_is_a_warning() {
        let hello =
            doc! { "setName": "rs", "isWritablePrimary": true, "hosts": ["a", "b"], "arbiters": ["c"] };
        let finding = topology(Topology::ReplicaSet, &hello);
        assert_eq!(finding.verdict, Verdict::Warn);
        assert!(finding.detail.contains("2 data members and an arbiter"), "{finding:?}");
    }
}
