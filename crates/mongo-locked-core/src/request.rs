//! What a [`Client`](crate::Client) asks of a transport, and what the transport answers.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::rules::change::Change;
use crate::rules::record::{LockRecord, Name};
use crate::rules::side::{SideChange, SideDocument, SideKind};
use crate::rules::ticket::{Front, FrontEdit, Selection, TicketRecord};
use crate::rules::time::ServerTime;

/// The number of a request. A client counts up, and stamps the number on the leases that the request writes.
pub type Seq = i64;

/// What a client needs from its transport.
#[derive(Debug, Clone)]
pub enum Action {
    /// Send this, and give its reply to [`handle_reply`](crate::Client::handle_reply).
    Send(Seq, Request),
    /// Give up on this request and free its socket. It needs no reply.
    Cancel(Seq),
    /// Start passing on the notices for leases whose ids start with the client's, and for these watched locks. This takes
    /// the place of any earlier stream.
    Listen(Vec<Name>),
    StopListening,
}

#[derive(Debug, Clone)]
pub enum Request {
    /// Applies each write atomically, and durably unless its form [may roll back](Form::may_roll_back). The names differ.
    Write(Form, Vec<Write>),
    /// Reads the committed records of these locks.
    Read(Vec<Name>),
    /// As `Read`, for a caller that may take the answer for "busy". So it leaves out a record that is
    /// [outdated by a release](LockRecord::is_freer_than) which is not yet committed.
    Look(Vec<Name>),
    /// Reads the latest records, committed or not, with the server's time. A missing record is an empty one.
    Inspect(Vec<Name>),
    /// As `Inspect`, but only what is committed, and with each lock's side document of this kind in place of its tickets.
    GetSide(SideKind, Vec<Name>),
    /// Applies each change to a side document atomically and durably. A name may come more than once. A change to a
    /// rate comes alone, and is answered with a snapshot that has the rate and an empty record.
    ChangeSide(Vec<(Name, SideChange)>),
    /// Inspects the first records in a range of names, up to a number, in the order of their bytes.
    Scan(NameRange, u32),
    /// As `Scan`, for the side documents of this kind that are not past their time. Each snapshot has an empty record.
    ScanSide(SideKind, NameRange, u32),
    /// A durable write that changes nothing, to learn whether writes get through. The client waits this long for it.
    Probe(Duration),
    Ticket(Name, TicketRequest),
}

/// One command about a lock's tickets. Its write need not be durable.
#[derive(Debug, Clone)]
pub enum TicketRequest {
    /// Reads the lock's committed record. A missing or unreadable one is empty.
    Look,
    /// Edits the front, if the lock has a record.
    Edit(FrontEdit),
    /// Takes the next number from the lock's counter.
    Draw,
    /// Stores a ticket, stamped with the server's time.
    Renew {
        number: i64,
        host: Arc<str>,
        pid: u32,
        purge_at: ServerTime,
    },
    /// Gives up the ticket with this number.
    Return(i64),
    List(Selection),
}

/// The answers to the variants of [`TicketRequest`], in the same order.
#[derive(Debug, Clone, PartialEq)]
pub enum TicketReply {
    Record(Box<LockRecord>),
    Front(Option<Front>),
    /// The number, and when it was drawn. Behind a mongos that time is by the router's clock, and not the shard's.
    Drawn(i64, ServerTime),
    Renewed(ServerTime),
    Returned,
    Tickets(Vec<TicketRecord>),
}

#[derive(Debug, Clone)]
pub struct Write {
    pub name: Name,
    pub change: Change,
}

/// What the writes of one request have in common, which decides the cheapest command for them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// The plain leave of what is thought to be the lock's only lease.
    Leave,
    /// Plain leaves and nothing else, from a lock that is thought to have other holders and no waiter.
    Release,
    /// Leaves that have been [applied](Outcome::Applied) already. It need only find out whether they have lasted.
    Confirmation,
    /// Renewals, if any, and nothing else.
    Renewal,
    /// One join to a lock that is thought to have no leases.
    Join(NameMix),
    /// Any change, in a request of its own, so that its outcome is exact and never a miss.
    Single,
    /// Any change.
    General,
}

impl Form {
    /// Whether a store may answer before the write is on disk.
    pub fn may_roll_back(self) -> bool {
        matches!(self, Self::Leave | Self::Release)
    }
}

/// What the names in a request of joins are thought to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameMix {
    /// None has a record, so a join may miss a name that has one.
    New,
    /// Each has a record, so a join may miss a name that has none.
    Old,
    Mixed,
}

/// What a request of joins has found, from which the client guesses the next [`NameMix`]. A store that does all joins
/// alike gives the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct JoinStats {
    /// How many names had no record.
    pub new_names: usize,
    /// How many had a record, which was free to join.
    pub old_names: usize,
    /// The names were thought to be new, but the server's clock was not known well enough for an insert.
    pub could_not_insert: bool,
}

pub type NameRange = (Bound<String>, Bound<String>);

pub type Reply = Result<Response, Failure>;

#[derive(Debug, Clone)]
pub enum Response {
    /// One outcome for each write, in their order.
    Written(Vec<Outcome>, JoinStats),
    /// Missing and unreadable records are left out.
    Read(Vec<(Name, LockRecord)>),
    Snapshots(Vec<Snapshot>),
    /// For each change to a side document, in their order, whether it has landed.
    SideChanged(Vec<Result<bool>>),
    Probed,
    Ticket(TicketReply),
}

/// What became of one write.
#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub enum Outcome {
    /// The write is on disk.
    Written(Written),
    /// The primary has applied the write, and a crash or a failover may undo that.
    Applied(Written),
    /// The answer to a [`Form::Confirmation`]. If the leases are gone, that is on disk. If not, they may have come back.
    Checked {
        is_gone: bool,
    },
    /// The record was not as the form or the change supposed, so the change was not applied. In a batch of
    /// [leaves](Form::Leave) that is certain only if the client has not repeated any of them.
    Missed,
    /// The change [only asks for places](Change::only_asks_for_places) and the record has tickets, so it was not applied.
    KeptOut,
    /// It may have been written, but only a [`Form::Single`] can tell what state the record is in.
    Unclear,
    Failed(Failure),
}

/// What is known of the record after a write.
#[derive(Debug, Clone)]
pub enum Written {
    /// The record as this write left it.
    Exact(LockRecord),
    /// The record as a read found it after this write, which met the leases that it expected. Later writes may
    /// show in it. It is also the answer to a write that was [spared](Change::spared).
    ReadBack(LockRecord),
    /// The leaving lease was there and not revoked, and has left. The record was not read, and most likely has no other.
    Vacated,
    /// There is no record, and the change did not make one.
    Missing,
}

#[derive(Debug, Clone)]
pub struct Failure {
    pub error: Error,
    /// The write may have been applied, or may be applied later.
    pub may_land: bool,
    /// The server's number for the error.
    pub code: Option<i32>,
    /// The fault may lie with one document, which has stopped the rest of its batch.
    pub may_be_one_document: bool,
}

/// A record with the server's time at which it was read.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub name: Name,
    pub now: ServerTime,
    /// The error is about this lock alone.
    pub record: Result<LockRecord>,
    /// The lock's live tickets, in the order of their numbers.
    pub tickets: Vec<TicketRecord>,
    /// The side document, if one was [asked for](Request::GetSide) and the lock has it.
    pub side: Option<SideDocument>,
}

/// What a transport pushes to a client that has waiters or watchers.
#[derive(Debug, Clone)]
pub enum Notice {
    /// The stream is open, so no later change will be missed.
    Listening,
    /// One of the client's waiters on this lock has news, or the lock is watched and has had more than a renewal. The
    /// text is `wake` in a committed record, or empty.
    Wake(Name, String),
    /// Pushing was refused or has broken.
    Stopped,
}

impl Snapshot {
    /// A snapshot of the record alone.
    pub fn new(name: Name, now: ServerTime, record: Result<LockRecord>) -> Self {
        Self { name, now, record, tickets: Vec::new(), side: None }
    }

    /// What to read for [`tickets`](Self::tickets), if the lock may have any.
    pub fn live_tickets(&self) -> Option<Selection> {
        let front = self.record.as_ref().ok()?.tickets?;
        Some(front.live_tickets(i64::MAX, self.now, u32::MAX))
    }
}

impl Outcome {
    /// What the write did, whether or not that is on disk.
    pub fn effect(&self) -> Option<&Written> {
        if let Self::Written(written) | Self::Applied(written) = self { Some(written) } else { None }
    }
}

impl Written {
    pub fn record(&self) -> Option<&LockRecord> {
        match self {
            Self::Exact(record) | Self::ReadBack(record) => Some(record),
            Self::Vacated | Self::Missing => None,
        }
    }
}

impl Failure {
    pub fn certain(error: Error) -> Self {
        Self { error, may_land: false, code: None, may_be_one_document: false }
    }

    pub fn doubtful(error: Error) -> Self {
        Self { may_land: true, ..Self::certain(error) }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}
