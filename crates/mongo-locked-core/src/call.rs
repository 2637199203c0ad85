//! What callers ask of a [`Client`](crate::Client), and what it tells them.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, LossReason, Result};
use crate::request::{NameRange, Snapshot};
use crate::rules::change::{Revoke, Waits};
use crate::rules::mark::{Memory, Yield};
use crate::rules::record::{LockRecord, Name, PreviousRecord};
use crate::rules::run::RunRecord;
use crate::rules::side::{SideChange, SideKind};
use crate::rules::time::ClockSample;
use crate::rules::timeline::Deadline;

/// Names a call, and the claim that it makes. Callers number their calls in order of arrival.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

/// The terms on which a caller wants a lock, already validated.
#[derive(Debug, Clone)]
pub struct Terms {
    pub ttl: Duration,
    /// Zero tries once, and `Duration::MAX` waits for ever.
    pub wait: Duration,
    /// How much of the `wait` has gone on earlier steps of the call.
    pub waited: Duration,
    pub max_hold: Duration,
    /// `max_hold` starts when the caller says so, rather than at the grant.
    pub defers_max_hold: bool,
    pub limit: u32,
    pub weight: u32,
    pub holder: Arc<str>,
    /// If the lock has such a mark, the job is done already, and the caller is told so instead of getting a lease.
    pub yields_to: Option<Yield>,
    pub kind: LeaseKind,
    pub origin: Option<Origin>,
}

impl Terms {
    /// `None` for a call that tries once.
    pub fn wait_left(&self) -> Option<Duration> {
        (!self.wait.is_zero()).then(|| self.wait.saturating_sub(self.waited))
    }
}

/// Where a call was made, such as a tracing span. The client only hands it back with the reports about that call.
pub type Origin = Arc<dyn Any + Send + Sync>;

/// What becomes of a lease once it is granted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LeaseKind {
    /// It is renewed while a body runs under it. Closing waits for the body.
    Body,
    /// It is renewed until it is released or the client closes.
    Bare,
    /// It is left to stand, and any caller that gives this owner may extend or release it. If it `has_end_date`, its
    /// `ttl` counts from the call, however long that waits.
    Fixed { owner: Arc<str>, has_end_date: bool },
}

/// The part of a handle that identifies a detached lease, and proves the right to resume it.
#[derive(Debug, Clone)]
pub struct Credential {
    pub token: i64,
    pub owner: Arc<str>,
}

/// A holder lets go, and leaves its lease to stand for whoever has the handle.
#[derive(Debug, Clone)]
pub struct Detach {
    /// The call that waits for it to land.
    pub call: CallId,
    pub owner: Arc<str>,
    /// By default the lease's own.
    pub ttl: Option<Duration>,
}

/// What closing does to the leases that are held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shutdown {
    /// Bodies are signalled and keep their leases. Leases without a body are lost, and `releases` says whether they leave.
    Orderly { releases: bool },
    /// The leases of bodies are lost too, and left to expire. The calls that wait for the server time out.
    Abrupt,
}

/// A call about a lease that the caller knows only by its owner or its token, and that must first be found in the lock's record.
#[derive(Debug, Clone)]
pub enum Operation {
    /// Only drops the expired leases. Unlike a read, this write can never give an outdated record.
    Sweep,
    Release {
        owner: Arc<str>,
    },
    Extend {
        owner: Arc<str>,
        ttl: Duration,
    },
    Revoke(Revoke),
    /// [Forgets](crate::rules::change::Change::forget) the runs up to this token.
    Forget(i64),
    /// Needs no finding, since it does no harm if it lands late.
    ListWaits(Waits),
}

/// A call that changes no lock.
#[derive(Debug, Clone)]
pub enum Query {
    Inspect(Name),
    /// The lock, its side document of this kind, and the server's clock, from one read.
    GetSide(SideKind, Name),
    ChangeSide(Name, SideChange),
    /// The first records in a range of names, up to a number.
    Scan(NameRange, u32),
    /// The same for side documents, without their locks.
    ScanSide(SideKind, NameRange, u32),
}

impl Query {
    /// The lock that it is about, if that is just one.
    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Inspect(name) | Self::GetSide(_, name) | Self::ChangeSide(name, _) => Some(name),
            Self::Scan(..) | Self::ScanSide(..) => None,
        }
    }
}

/// A caller gives up its claim, whatever state that is in.
#[derive(Debug, Clone, Default)]
pub struct Release {
    /// The holder had seen its lease lost before it let go.
    pub loss: Option<LossReason>,
    /// Marks the job as done, for this long.
    pub remember: Option<Memory>,
    /// A run whose end has not been confirmed by its history. The lock's record keeps it, or readers would take it to have died.
    pub unrecorded: Option<Box<RunRecord>>,
    /// The call that waits for the release to land, and for at most how long.
    pub awaited: Option<(CallId, Duration)>,
    /// No work has started under the grant. So nobody has acted on the `previous` holder that came with it, and the next
    /// holder has to be told of that again.
    pub is_unused: bool,
    /// The caller gave up before it had accepted a grant. That implies `is_unused`, and a lease that it has resumed is
    /// detached again.
    pub is_unaccepted: bool,
    /// A body was dropped in mid-run, so the lease is [cancelled](crate::rules::change::Cancel) and does not leave.
    pub is_interrupted: bool,
}

/// The successful end of a call.
#[derive(Debug, Clone)]
pub enum Answer {
    Granted(Grant),
    /// The caller [yields](Terms::yields_to) to the mark with this token.
    Marked(i64),
    /// The lease is gone. It had been lost first if there is a reason, which the holder may not have known.
    Released(Option<LossReason>),
    /// A fixed lease was taken, or a lease detached. Otherwise it says whether the lease of an [`Operation`] was there to
    /// act on, or whether a [`SideChange`] has landed.
    Done(bool),
    Swept(Box<LockRecord>),
    /// The record as it stands, expired leases and all.
    Inspected(Box<Snapshot>),
    Scanned(Vec<Snapshot>),
}

/// What a new holder knows.
#[derive(Debug, Clone)]
pub struct Grant {
    pub token: i64,
    pub limit: u32,
    pub weight: u32,
    pub previous: Option<Box<PreviousRecord>>,
    pub deadline: Deadline,
    /// The safety margin of its TTL.
    pub margin: Duration,
    /// A sample of the server's clock, which is precise enough for the times in a run's record.
    pub clock: ClockSample,
}

/// What a client has to tell its callers.
#[derive(Debug, Clone)]
pub enum Event {
    /// Each call is answered once, unless its caller has given it up. The report is about that answer.
    Answer {
        call: CallId,
        answer: Result<Answer>,
        report: Option<Traced>,
    },
    /// The holder of this claim may trust its lease for longer.
    Renewed(CallId, Deadline),
    /// The holder of this claim must stop.
    Lost(CallId, LossReason),
    /// The client is closing, and waits for the body under this claim to end.
    Closing(CallId),
    /// The holders of this [watched](crate::Client::watch) lock may have changed.
    Changed(Name),
    Report(Traced),
}

/// A report, and the origin of the call that it is about.
#[derive(Debug, Clone)]
pub struct Traced {
    pub report: Report,
    pub origin: Option<Origin>,
}

/// Something that happened to a lock, for telemetry.
#[derive(Debug, Clone)]
pub enum Report {
    Acquired {
        lock: Name,
        token: i64,
        waited: Duration,
    },
    Busy {
        lock: Name,
        holder: Option<Arc<str>>,
        waited: Duration,
    },
    Released {
        lock: Name,
        token: i64,
        held: Duration,
    },
    Lost {
        lock: Name,
        token: i64,
        held: Duration,
        reason: LossReason,
    },
    RenewalFailed {
        lock: Name,
        token: i64,
        error: Error,
    },
    Warning {
        message: String,
    },
    /// A claim changed its state. These come only when [asked for](crate::Client::report_transitions).
    Transition {
        lock: Name,
        claim: CallId,
        from: &'static str,
        to: &'static str,
    },
}
