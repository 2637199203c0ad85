//! Can this server grant a lock, and remember it through a crash?

use std::time::Duration;

use mongo_locked_core::bson::{Document, doc};

use super::arrays::texts;
use super::finding::{Check, Finding};
use crate::transport::mongo::Mongo;
use mongo_locked_core::error::ErrorKind;
use mongo_locked_core::wire::Topology;

const CHECK: Check = Check("topology");

pub(super) async fn check(mongo: &Mongo) -> Finding {
    if mongo.locks.topology() != Topology::Sharded && lacks_journal(mongo).await {
        return CHECK.fail(
            ErrorKind::Incompatible,
            "the server keeps no journal, so a crash would forget held locks",
            "run it with WiredTiger, and without --nojournal",
        );
    }
    describe(mongo.locks.topology(), &mongo.hello)
}

/// Such a server refuses `j: true`, even on a write that matches nothing. Asking it outright takes a privilege.
async fn lacks_journal(mongo: &Mongo) -> bool {
    /// A refusal comes at once, while an acceptance waits for the disk.
    const PATIENCE: Duration = Duration::from_secs(1);

    let nothing = doc! { "q": { "_id": { "$in": [] } }, "u": { "$unset": { "wake": 1 } } };
    let write =
        doc! { "update": &mongo.locks.name, "updates": [nothing], "writeConcern": { "w": 1, "j": true } };
    let reply = crate::runtime::timeout(PATIENCE, mongo.run(write)).await;
    matches!(reply, Some(Err(failure)) if failure.error.to_string().contains("does not have journaling"))
}

fn describe(topology: Topology, hello: &Document) -> Finding {
    let set = hello.get_str("setName").unwrap_or_default();
    let members = texts(hello, "hosts").chain(texts(hello, "passives")).count();
    let described =
        format!("replica set {set:?} with {members} data member{}", if members == 1 { "" } else { "s" });
    match topology {
        Topology::Standalone => CHECK.ok("a standalone server, so no lock is granted while it is down"),
        Topology::Sharded => CHECK.ok("a sharded cluster"),
        Topology::ReplicaSet if set.is_empty() => CHECK.fail(
            ErrorKind::Unavailable,
            "the server was started for a replica set, but is not a member of one",
            "run rs.initiate() on it",
        ),
        Topology::ReplicaSet if hello.get_bool("isWritablePrimary").ok() != Some(true) => CHECK.fail(
            ErrorKind::Unavailable,
            format_args!("{described}, but this member is not its primary"),
            "take directConnection out of the URI",
        ),
        Topology::ReplicaSet if texts(hello, "arbiters").next().is_some() => CHECK.warn(
            format_args!("{described} and an arbiter, which cannot acknowledge a majority write"),
            "replace the arbiter with a data member, so that locks survive the loss of one",
        ),
        Topology::ReplicaSet => CHECK.ok(described),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Verdict;
    use super::*;

    #[test]
    fn an_arbiter_is_a_warning() {
        let hello =
            doc! { "setName": "rs", "isWritablePrimary": true, "hosts": ["a", "b"], "arbiters": ["c"] };
        let finding = describe(Topology::ReplicaSet, &hello);
        assert_eq!(finding.verdict, Verdict::Warn);
        assert!(finding.detail.contains("2 data members and an arbiter"), "{finding:?}");
    }

    #[test]
    fn a_member_of_no_set_is_not_a_standalone_server() {
        let hello = doc! { "isWritablePrimary": false, "isreplicaset": true };
        assert_eq!(describe(Topology::of(&hello), &hello).verdict, Verdict::Fail(ErrorKind::Unavailable));
    }
}
