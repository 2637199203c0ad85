//! The kinds of deployment, and what it takes on each for a write to survive a crash.

use crate::bson::{Document, doc};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topology {
    Standalone,
    ReplicaSet,
    Sharded,
}

/// How far a write has to get before it is answered, or before a read shows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Commit {
    /// The primary has it in memory.
    Applied,
    Durable,
}

impl Topology {
    pub fn of(hello: &Document) -> Self {
        // A member whose set has not been initiated has only the second of these.
        let is_member = hello.contains_key("setName") || hello.contains_key("isreplicaset");
        match hello.get_str("msg") {
            Ok("isdbgrid") => Self::Sharded,
            _ if is_member => Self::ReplicaSet,
            _ => Self::Standalone,
        }
    }

    /// Waits until the write is in the journal of every server that it takes.
    ///
    /// No one setting does that everywhere. A standalone MongoDB 8 answers `w: "majority"` before it has flushed
    /// its journal, even with `j: true`. A replica set can be configured to do so unless `j` is given.
    pub fn durable(self) -> Document {
        match self {
            Self::Standalone => doc! { "w": 1, "j": true },
            Self::ReplicaSet | Self::Sharded => doc! { "w": "majority", "j": true },
        }
    }

    /// Whether this deployment could have sent `reply`. Only a standalone server keeps no cluster time.
    pub fn fits(self, reply: &Document) -> bool {
        reply.contains_key("operationTime") != (self == Self::Standalone)
    }

    /// Why locks cannot live in `database` here, if they cannot.
    pub fn objection_to(self, database: &str) -> Option<&'static str> {
        match database {
            _ if self == Self::Standalone => None,
            "local" => {
                Some("the database \"local\" is not replicated, so a failover would forget held locks")
            }
            "config" => {
                Some("the database \"config\" belongs to MongoDB, which may change or drop what is in it")
            }
            _ => None,
        }
    }
}
