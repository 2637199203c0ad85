//! The states of a claim, and the data that each carries. The other files of this folder have the transitions.

use std::sync::Arc;
use std::time::Duration;

use super::lease::{Copies, OwnLease};
use crate::call::{CallId, Credential, Operation, Origin, Terms};
use crate::error::LossReason;
use crate::request::Seq;
use crate::rules::change::{Leave, Renew, Revoke, Swap, Waits};
use crate::rules::record::LeaseId;
use crate::rules::run::RunRecord;
use crate::rules::time::{Moment, ServerTime};
use crate::rules::timeline::{Deadline, Term};

#[derive(Debug, Clone)]
pub(crate) struct Claim {
    pub id: CallId,
    pub state: State,
    pub origin: Option<Origin>,
}

impl Claim {
    /// The id of a claim that only cleans up. Its answer goes to nobody.
    pub const NOBODY: CallId = CallId(u64::MAX);
}

#[derive(Debug, Clone)]
pub(crate) enum State {
    /// In the client's memory, with no lease.
    Queued(Caller),
    /// Its join has been sent, and may have landed.
    Joining(Joining),
    /// Its lease is in the lock's record, and its caller has not started.
    Waiting(Waiting),
    /// Its caller has the lock, and its lease is being renewed.
    Holding(Holding),
    /// Its caller has been told to stop. The lease stays until the caller lets go, since work may still be running.
    Lost(Lost),
    /// Its lease is on its way out of the record.
    Leaving(Leaving),
    /// Its release has been answered, and is not yet known to be on disk.
    Unconfirmed(Unconfirmed),
    /// A fixed lease that this client took, which stands without renewal.
    Standing(Standing),
    /// A fixed lease that this client took, and that ended without a release.
    Overrun(Overrun),
    /// It needs a fresh record to find the lease that its call is about.
    Finding(Lookup),
    /// It is extending, revoking or barring a lease, or listing waits in it.
    Amending(Amending),
    /// Its holder has let go, and its lease is being left to stand for a handle.
    Detaching(Box<Detaching>),
    /// It is taking over a detached lease.
    Resuming(Box<Resuming>),
    Ended,
}

/// A call that wants the lock and does not have it yet.
#[derive(Debug, Clone)]
pub(crate) struct Caller {
    pub terms: Terms,
    pub arrived: Moment,
    /// It may join although other clients have tickets. Either its own client's ticket has been called, or it has already
    /// had a place in the record and lost that.
    pub has_turn: bool,
    /// It joins only when a read shows that it [can expect its turn](crate::crowds), and draws no ticket.
    pub is_wary: bool,
    pub(super) patience: Patience,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Patience {
    /// It waits for its turn. It gives up on the server only if it has not reached it by `give_up_at`; once it
    /// has, it rides out an outage.
    Waits { until: Moment, give_up_at: Option<Moment> },
    /// It takes the lock only if that is free. A caller whose wait has run out ends with one such try, since only
    /// the server can say that the lock is busy. That takes the reply to a request that was sent no earlier than `since`.
    Tries { since: Moment, give_up_at: Moment },
}

#[derive(Debug, Clone)]
pub(crate) struct Joining {
    pub(super) caller: Caller,
    pub(super) joins: Copies,
    pub(super) id: LeaseId,
    /// A join that is not confirmed by then is undone, and the caller joins again under a new id.
    pub(super) confirm_by: Moment,
}

#[derive(Debug, Clone)]
pub(crate) struct Waiting {
    pub(super) caller: Caller,
    pub(super) lease: OwnLease,
    pub(super) renew_at: Moment,
    pub(super) term: Term,
    pub(super) start: Start,
}

/// Whether the record has the lease as started, with a holder's full term and not a waiter's short one. A fixed lease is never
/// renewed, so it needs that before its caller is told of the grant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    NotAsked,
    Asked,
    Confirmed,
}

#[derive(Debug, Clone)]
pub(crate) struct Holding {
    pub(super) lease: OwnLease,
    pub(super) tenure: Tenure,
    pub(super) deadline: Deadline,
    pub(super) renew_at: Moment,
    pub(super) max_hold: Duration,
    pub(super) limit: u32,
}

#[derive(Debug, Clone)]
pub(crate) struct Lost {
    pub(super) lease: OwnLease,
    pub(super) tenure: Tenure,
    pub(super) reason: LossReason,
}

/// What stays the same from a grant to its release.
#[derive(Debug, Clone)]
pub(super) struct Tenure {
    pub ttl: Duration,
    pub granted_at: Moment,
    /// The token of the `previous` holder that came with the grant. The release clears that entry from the record.
    pub told_of: Option<i64>,
    pub has_body: bool,
    /// Set if the lease was resumed.
    pub resumed_from: Option<Box<DetachedLease>>,
}

#[derive(Debug, Clone)]
pub(crate) struct Leaving {
    pub(super) leave: Leave,
    /// Set if the lease is cancelled in place of the leave, and stays for this long.
    pub(super) margin: Option<Duration>,
    pub(super) unrecorded: Option<Box<RunRecord>>,
    /// The copies of its join that may still land, and so must be barred.
    pub(super) joins: Copies,
    /// Until when closing waits for it.
    pub(super) awaited_until: Moment,
    /// The copies of its leave that have had no definite answer.
    pub(super) leaves: Copies,
    /// A write has carried a bar on its id.
    pub(super) has_barred: bool,
    /// When to stop trying, since the lease has expired by then.
    pub(super) forget_at: Moment,
    /// The calls that wait for it to land, and until when.
    pub(super) callers: Vec<(CallId, Moment)>,
    pub(super) cause: LeaveCause,
}

#[derive(Debug, Clone)]
pub(super) enum LeaveCause {
    /// Its caller never started. `is_stored` says that the lease has been seen in the record.
    Withdrawal {
        is_stored: bool,
    },
    /// Its holder let go, after a `loss` if that is known already.
    Release {
        token: i64,
        held: Duration,
        loss: Option<LossReason>,
    },
    Fixed(Box<FixedRelease>),
}

#[derive(Debug, Clone)]
pub(crate) struct Unconfirmed {
    pub(super) id: LeaseId,
    /// The last request that was sent before the release was answered. Only a later one can confirm it.
    pub(super) known_after: Seq,
    /// When to send a confirmation, if no other write has served as one.
    pub(super) confirm_at: Moment,
    /// Until when closing waits for it.
    pub(super) awaited_until: Moment,
    /// When to stop trying, since the lease has expired by then.
    pub(super) forget_at: Moment,
}

#[derive(Debug, Clone)]
pub(crate) struct Standing {
    pub(super) owner: Arc<str>,
    pub(super) lease: OwnLease,
    pub(super) told_of: Option<i64>,
    pub(super) granted_at: Moment,
    pub(super) expires_at: ServerTime,
    /// By the local clock, the lease expires no earlier than this.
    pub(super) stands_until: Moment,
    pub(super) margin: Duration,
    /// When to read the record, just before the expiry. If the lease is gone by then, it has not been overrun.
    pub(super) check_at: Option<Moment>,
}

#[derive(Debug, Clone)]
pub(crate) struct Overrun {
    pub(super) owner: Arc<str>,
    pub(super) forget_at: Option<Moment>,
}

/// The release of a fixed lease, while it is `Leaving`.
#[derive(Debug, Clone)]
pub(super) struct FixedRelease {
    pub owner: Arc<str>,
    pub token: i64,
    pub time_left: Duration,
    /// A copy of its join may still be on its way. Only the client that joined can rule that out.
    pub needs_bar: bool,
    /// Nobody has looked whether the lease is still there, so the leave itself has to tell.
    pub is_unchecked: bool,
    pub held: Duration,
    /// Set if this client took the lease.
    pub own: Option<Standing>,
}

#[derive(Debug, Clone)]
pub(crate) struct Lookup {
    pub(super) give_up_at: Moment,
    pub(super) operation: Operation,
    /// The last request that was sent before the call. Only a later one shows a record that is fresh enough.
    pub(super) called_after: Seq,
}

#[derive(Debug, Clone)]
pub(crate) struct Amending {
    pub(super) give_up_at: Moment,
    pub(super) amendment: Amendment,
    pub(super) copies: Copies,
}

#[derive(Debug, Clone)]
pub(super) enum Amendment {
    Extend {
        renewal: Renew,
        token: i64,
    },
    /// `evicted` is the lease that a revocation with `now` takes out.
    Revoke {
        revoke: Revoke,
        evicted: Option<LeaseId>,
    },
    Forget(i64),
    ListWaits(Waits),
    Bar(LeaseId),
}

#[derive(Debug, Clone)]
pub(crate) struct Detaching {
    pub(super) give_up_at: Moment,
    pub(super) swap: Swap,
    pub(super) copies: Copies,
    pub(super) cause: DetachCause,
}

#[derive(Debug, Clone)]
pub(super) enum DetachCause {
    /// Its holder has called `detach`. These copies of its join may still be on their way.
    Call { joins: Copies },
    /// A resumption is undone, whose swap may still be on its way.
    PutBack,
}

#[derive(Debug, Clone)]
pub(crate) struct Resuming {
    pub(super) give_up_at: Moment,
    pub(super) caller: Caller,
    pub(super) detached: DetachedLease,
    /// The id of the detached lease, once a record has shown it.
    pub(super) from: Option<LeaseId>,
    pub(super) id: LeaseId,
    /// A reply to this request or an earlier one is outdated, and is ignored.
    pub(super) known_after: Seq,
}

/// A resumed lease as it was while detached, so that it can be put back.
#[derive(Debug, Clone)]
pub(super) struct DetachedLease {
    pub credential: Credential,
    pub ends_at: Moment,
}
