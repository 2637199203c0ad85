//! Where records live. A store applies changes and reads records; it knows nothing of callers or deadlines.

pub(crate) mod memory;
pub(crate) mod mongo;

use std::ops::Bound;

use futures_util::stream::{self, BoxStream, StreamExt};

use self::memory::MemoryStore;
use self::mongo::MongoStore;
use crate::error::{Error, LossReason, Result};
use crate::rules::change::{Change, Leave};
use crate::rules::record::{LeaseId, LockRecord, Name};
use crate::rules::time::ServerTime;

pub(crate) enum Store {
    Memory(MemoryStore),
    Mongo(Box<MongoStore>),
    #[cfg(test)]
    Simulated(crate::simulation::Link),
}

#[derive(Debug, Clone)]
pub(crate) struct Write {
    pub name: Name,
    pub change: Change,
    /// The sender knows of nothing in the record but its own unexpired lease, so a shortcut will probably
    /// apply. A wrong guess costs a round trip.
    pub uncontended: bool,
}

/// The kinds of write that can share a command with others of their kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    /// One join to a lock that is thought to be idle.
    FirstJoin,
    /// The plain leave of what is thought to be the only lease.
    LastLeave,
    /// Renewals and nothing else.
    Renewal,
    Other,
}

/// Which shapes of write a store can put into one command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    Full,
    LeavesOnly,
}

/// A write that a majority has acknowledged.
#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub(crate) enum Written {
    /// The record, as of this write or a later one.
    Record(LockRecord),
    /// The leaving lease was the only one, and the lock is now idle.
    Vacated,
    /// There is no record, and the change did not make one.
    Missing,
}

#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub error: Error,
    /// The write may have been applied, or may be applied later.
    pub may_land: bool,
    /// The server's number for the error.
    pub code: Option<i32>,
}

pub(crate) type Outcome = Result<Written, Failure>;

/// A record with the server's time at which it was read.
pub(crate) struct Snapshot {
    pub name: Name,
    pub now: ServerTime,
    /// The error is about this document alone.
    pub record: Result<LockRecord>,
}

pub(crate) type NameRange = (Bound<String>, Bound<String>);

/// What a store pushes to a client that has waiters. The stream ends when pushing stops working.
pub(crate) enum Notice {
    /// No later change will be missed.
    Listening,
    /// One of the client's waiters on this lock has news. The text is `wake` in a majority-committed record.
    Wake(Name, String),
}

impl Store {
    pub fn sharing(&self) -> Sharing {
        if let Self::Mongo(store) = self { store.sharing() } else { Sharing::Full }
    }

    /// Applies each write atomically, sharing commands where it can. The names must differ.
    pub async fn write(&self, writes: &[Write]) -> Vec<Outcome> {
        match self {
            Self::Memory(store) => writes.iter().map(|write| Ok(store.write(write))).collect(),
            Self::Mongo(store) => store.write(writes).await,
            #[cfg(test)]
            Self::Simulated(link) => link.write(writes).await,
        }
    }

    /// The majority-committed records among `names`. Missing and unreadable ones are left out.
    pub async fn read(&self, names: &[Name]) -> Result<Vec<(Name, LockRecord)>> {
        match self {
            Self::Memory(store) => Ok(store.read(names)),
            Self::Mongo(store) => Ok(store.read(names).await?),
            #[cfg(test)]
            Self::Simulated(link) => link.read(names).await,
        }
    }

    /// The first `limit` records in a range of names, in the order of their bytes.
    pub async fn scan(&self, range: &NameRange, limit: u32) -> Result<Vec<Snapshot>> {
        match self {
            Self::Memory(store) => Ok(store.scan(range, limit)),
            Self::Mongo(store) => Ok(store.scan(range, limit).await?),
            #[cfg(test)]
            Self::Simulated(link) => Ok(link.store().scan(range, limit)),
        }
    }

    pub async fn now(&self) -> Result<ServerTime> {
        match self {
            Self::Memory(store) => Ok(store.now()),
            Self::Mongo(store) => Ok(store.now().await?),
            #[cfg(test)]
            Self::Simulated(link) => Ok(link.store().now()),
        }
    }

    /// Notices for the leases whose ids start with `client`.
    pub fn watch(&self, client: &str) -> BoxStream<'static, Notice> {
        match self {
            Self::Memory(store) => store.watch(client),
            Self::Mongo(store) => store.watch(client).unwrap_or_else(|| stream::empty().boxed()),
            #[cfg(test)]
            Self::Simulated(link) => link.watch(client),
        }
    }

    /// Gives up the open connections. Requests in flight go on, and the next one connects afresh.
    pub fn disconnect(&self) {
        if let Self::Mongo(store) = self {
            store.disconnect();
        }
    }
}

impl Write {
    pub fn shape(&self) -> Shape {
        let Change { revoke: None, leaves, renewals, joins, .. } = &self.change else { return Shape::Other };
        match (&leaves[..], &renewals[..], &joins[..]) {
            ([], [], [join]) if self.uncontended && !join.once => Shape::FirstJoin,
            ([Leave { bar: false, told_of: None, remember: None, .. }], [], []) if self.uncontended => {
                Shape::LastLeave
            }
            ([], [_, ..], []) => Shape::Renewal,
            _ => Shape::Other,
        }
    }
}

impl Written {
    /// After a leave: why the lease had been lost, if it had. When several copies of the leave were sent,
    /// finding the lease gone proves nothing, since another copy may have taken it out.
    pub fn loss_of(&self, id: &LeaseId, token: i64, only_copy: bool) -> Option<LossReason> {
        let vanished = only_copy.then_some(LossReason::Removed);
        match self {
            Self::Vacated => None,
            Self::Missing => vanished,
            Self::Record(record) => record.fate_of(token).or(vanished.filter(|_| !record.left.contains(id))),
        }
    }

    pub fn record(&self) -> Option<&LockRecord> {
        match self {
            Self::Record(record) => Some(record),
            Self::Vacated | Self::Missing => None,
        }
    }
}

impl Failure {
    pub fn certain(error: Error) -> Self {
        Self { error, may_land: false, code: None }
    }

    pub fn doubtful(error: Error) -> Self {
        Self { error, may_land: true, code: None }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}
