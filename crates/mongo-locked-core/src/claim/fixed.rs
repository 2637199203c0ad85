//! What a client remembers of the fixed leases that it took.
//!
//! A fixed lease is released by its owner's name, and a successor may have the same one. A caller that overran its
//! lease means the lease that it had, and must not free the successor's. But if somebody has released that lease in
//! good order, the caller means whichever lease the owner has now. So a client watches how its leases end.

use std::sync::Arc;
use std::time::Duration;

use super::context::ClaimContext;
use super::input::{Dispatch, Image};
use super::lease::OwnLease;
use super::state::{Amending, Caller, FixedRelease, Leaving, Lookup, Overrun, Standing, State};
use crate::call::{Answer, Operation, Report};
use crate::error::LossReason;
use crate::request::Written;
use crate::rules::change::Leave;
use crate::rules::record::{LeaseRecord, LockRecord};
use crate::rules::time::Moment;
use crate::rules::timeline::Term;

/// How long an overrun is remembered after a release has been refused for it. Until then a second release, from a
/// `finally` or a retry, is refused too. After that the client may act for the owner like any other.
const OVERRUN_MEMORY: Duration = Duration::from_mins(20);

impl State {
    pub fn is_memory_of(&self, wanted: &str) -> bool {
        matches!(self, Self::Standing(Standing { owner, .. }) | Self::Overrun(Overrun { owner, .. }) if **owner == *wanted)
    }

    /// Whether this is a new lease of the owner whose overrun `other` remembers.
    pub fn supersedes(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Standing(new), Self::Overrun(old)) if new.owner == old.owner)
    }

    /// Whether a release for `owner` can take this claim over, and need not look for the lease first. Either the
    /// lease is trusted to be there, or an earlier call has stopped waiting for its release.
    pub fn knows_lease_of(&self, owner: &str, now: Moment) -> bool {
        match self {
            Self::Standing(lease) => *lease.owner == *owner && now + lease.margin < lease.stands_until,
            Self::Leaving(leaving) => {
                leaving.unawaited_release().is_some_and(|release| *release.owner == *owner)
            }
            _ => false,
        }
    }

    pub fn release_known_lease(self, cx: &mut ClaimContext) -> Self {
        match self {
            Self::Standing(standing) => standing.release(false, cx.client.give_up_at(), cx),
            Self::Leaving(leaving) => leaving.awaited(cx.client.give_up_at(), cx),
            other => other,
        }
    }

    /// When the claim wants the record to be read.
    pub fn read_at(&self) -> Option<Moment> {
        if let Self::Standing(standing) = self { standing.check_at } else { None }
    }

    pub fn on_read_sent(&mut self, now: Moment) {
        if let Self::Standing(standing) = self {
            standing.check_at.take_if(|at| *at <= now);
        }
    }
}

impl Standing {
    /// Gives a fixed lease to `caller`. It is `stored` in `record`.
    pub(super) fn start(
        owner: Arc<str>,
        caller: &Caller,
        lease: OwnLease,
        term: Term,
        stored: &LeaseRecord,
        record: &LockRecord,
        cx: &mut ClaimContext,
    ) -> State {
        let (now, token) = (cx.now(), lease.token);
        let report = Report::Acquired { lock: cx.lock.clone(), token, waited: now - caller.arrived };
        cx.answer(Answer::Done(true), Some(report));
        if !lease.joins.is_empty() {
            // If this lease just expires, no leave will keep a late copy of its join from bringing it back.
            cx.spawn(Amending::bar(lease.id.clone(), cx));
        }
        let standing = Self {
            owner,
            lease,
            told_of: record.previous.as_ref().map(|previous| previous.token),
            granted_at: now,
            expires_at: stored.expires_at,
            stands_until: term.ends_at(),
            margin: term.margin(),
            check_at: None,
        };
        standing.schedule_check(cx)
    }

    pub(super) fn on_read(self, dispatch: Dispatch, record: &LockRecord, cx: &mut ClaimContext) -> State {
        if record.token >= self.lease.token {
            return self.on_record(dispatch, record, cx);
        }
        // Either the lease was released and its document purged, or a deposed primary has never had it. Only a write can
        // tell which.
        if dispatch.seq > self.lease.known_after {
            cx.spawn(State::start(Operation::Sweep, cx.client));
        }
        State::Standing(self)
    }

    pub(super) fn on_record(self, dispatch: Dispatch, record: &LockRecord, cx: &ClaimContext) -> State {
        match self.lease.find_in(record) {
            Some(stored) if stored.expires_at > self.expires_at => {
                let stands_until = self.stands_until + (stored.expires_at - self.expires_at);
                Self { expires_at: stored.expires_at, stands_until, ..self }.schedule_check(cx)
            }
            None if dispatch.seq > self.lease.known_after => self.end(record, cx),
            _ => State::Standing(self),
        }
    }

    /// Releases the lease for the call of this claim, which `has_checked` if it has just found it in the record.
    pub(super) fn release(self, has_checked: bool, give_up_at: Moment, cx: &ClaimContext) -> State {
        let leave =
            Leave { id: self.lease.id.clone(), started: true, told_of: self.told_of, ..Leave::default() };
        let release = FixedRelease {
            owner: self.owner.clone(),
            token: self.lease.token,
            time_left: self.stands_until - cx.now(),
            needs_bar: !self.lease.joins.is_empty(),
            is_unchecked: !has_checked,
            held: cx.now() - self.granted_at,
            own: Some(self),
        };
        Leaving::fixed(leave, release, give_up_at, cx)
    }

    /// The caller went away before it could hear of the grant.
    pub(super) fn undo(self, cx: &ClaimContext) -> State {
        Leaving::withdrawal(self.lease.id, self.lease.joins, true, self.stands_until - cx.now(), cx)
    }

    fn schedule_check(self, cx: &ClaimContext) -> State {
        let check_at = cx.client.grid.align(self.stands_until.earlier_by(self.margin), self.margin / 2);
        State::Standing(Self { check_at: Some(check_at), ..self })
    }

    /// The lease is gone from `record`. It was overrun unless there is evidence of a release.
    fn end(self, record: &LockRecord, cx: &ClaimContext) -> State {
        // Another client's release bars the id. The bar is no evidence if this client has set one itself.
        let was_barred_by_another = self.lease.joins.is_empty() && record.bars(&self.lease.id);
        let was_released = cx.now() < self.stands_until || was_barred_by_another;
        if was_released && record.fate_of(self.lease.token).is_none() {
            return State::Ended;
        }
        State::Overrun(Overrun { owner: self.owner, forget_at: None })
    }
}

impl Overrun {
    pub(super) fn on_release_refused(&mut self, now: Moment) {
        self.forget_at.get_or_insert(now + OVERRUN_MEMORY);
    }
}

impl FixedRelease {
    /// Releases a lease that this client did not take, for the call of this claim.
    pub fn of_another(
        owner: &str,
        stored: &LeaseRecord,
        record: &LockRecord,
        give_up_at: Moment,
        cx: &ClaimContext,
    ) -> State {
        let told_of = record.previous.as_ref().map(|previous| previous.token);
        let leave = Leave { id: stored.id.clone(), started: true, told_of, ..Leave::default() };
        let release = Self {
            owner: owner.into(),
            token: stored.token,
            time_left: stored.expires_at - record.written_at,
            needs_bar: true,
            is_unchecked: false,
            held: record.written_at - stored.locked_at.unwrap_or(record.written_at),
            own: None,
        };
        Leaving::fixed(leave, release, give_up_at, cx)
    }

    /// The leave has landed. `awaited_until` is set while the call still waits for its answer.
    pub fn finish(
        self,
        loss: Option<LossReason>,
        awaited_until: Option<Moment>,
        image: Image,
        cx: &mut ClaimContext,
    ) -> State {
        let is_taken_out = |own: &Standing| {
            matches!(image.written, Written::Vacated) || image.record.left.contains(&own.lease.id)
        };
        let mut memory =
            self.own.filter(|own| !is_taken_out(own)).map_or(State::Ended, |own| own.end(image.record, cx));
        if let State::Overrun(overrun) = &mut memory {
            overrun.on_release_refused(cx.now());
        }
        let released = Report::Released { lock: cx.lock.clone(), token: self.token, held: self.held };
        let report = loss.is_none().then_some(released);
        match (awaited_until, &memory) {
            (None, _) => report.into_iter().for_each(|report| cx.report(report)),
            // Somebody else had released it, and the owner may have taken the lock again since.
            (Some(until), State::Ended) if loss.is_some() && self.is_unchecked => {
                return Lookup::release_in(image, self.owner, until);
            }
            (Some(_), _) => cx.answer(Answer::Done(loss.is_none()), report),
        }
        memory
    }

    /// The leave did not get through, so the lease may still stand.
    pub fn give_up(self) -> State {
        self.own.map_or(State::Ended, State::Standing)
    }
}
