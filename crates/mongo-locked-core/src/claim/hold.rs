//! A claim whose caller has the lock: `Holding`, or `Lost` and not yet let go.

use super::context::ClaimContext;
use super::input::Image;
use super::lease::OwnLease;
use super::state::{Caller, Detaching, Holding, Leaving, Lost, State, Tenure};
use crate::call::{Answer, Event, Grant, LeaseKind, Release, Report, Shutdown};
use crate::error::{Error, LossReason};
use crate::rules::change::{Change, Renew};
use crate::rules::record::{LeaseRecord, LockRecord, joint_limit};
use crate::rules::time::Moment;
use crate::rules::timeline::{self, Deadline, FIRST_RENEWAL_DELAY, Term};

impl State {
    pub fn held_since(&self) -> Option<Moment> {
        let Self::Holding(holding) = self else { return None };
        Some(holding.tenure.granted_at)
    }

    /// Starts a `max_hold` that was deferred.
    pub fn end_hold_at(mut self, end: Moment) -> Self {
        if let Self::Holding(holding) = &mut self {
            holding.deadline.hold_ends = Some(end);
        }
        self
    }

    /// The holder has found by its own clock that its deadline has passed.
    pub fn lose(self, reason: LossReason, cx: &mut ClaimContext) -> Self {
        if let Self::Holding(holding) = self { holding.lose(reason, cx) } else { self }
    }

    /// Whether this claim holds the lock in a way that keeps out a lease with this limit.
    pub fn excludes(&self, limit: u32) -> bool {
        matches!(self, Self::Holding(holding) if joint_limit(holding.limit, limit) <= 1)
    }

    pub fn is_renewal_due(&self, now: Moment) -> bool {
        matches!(self, Self::Holding(holding) if holding.renew_at <= now)
    }

    /// A write has failed or is overdue. That is worth a report if a holder was counting on it.
    pub fn on_delay(self, error: &Error, cx: &mut ClaimContext) -> Self {
        if let Self::Holding(Holding { lease, .. }) = &self
            && self.is_renewal_due(cx.now())
        {
            cx.report(Report::RenewalFailed {
                lock: cx.lock.clone(),
                token: lease.token,
                error: error.clone(),
            });
        }
        self
    }
}

impl Holding {
    /// Gives the lock to `caller`, whose lease is `stored` in `record`.
    pub(super) fn start(
        caller: &Caller,
        lease: OwnLease,
        term: Term,
        stored: &LeaseRecord,
        record: &LockRecord,
        cx: &mut ClaimContext,
    ) -> Self {
        let LeaseRecord { limit, weight, .. } = *stored;
        let (now, terms, token) = (cx.now(), &caller.terms, lease.token);
        let deadline = Deadline { term, hold_ends: (!terms.defers_max_hold).then(|| now + terms.max_hold) };
        let (previous, margin) = (record.previous.clone().map(Box::new), timeline::margin(terms.ttl));
        let grant = Grant { token, limit, weight, previous, deadline, margin, clock: term.clock(stored) };
        let report = Report::Acquired { lock: cx.lock.clone(), token, waited: now - caller.arrived };
        cx.answer(Answer::Granted(grant), Some(report));

        let tenure = Tenure {
            ttl: terms.ttl,
            granted_at: now,
            told_of: record.previous.as_ref().map(|previous| previous.token),
            has_body: terms.kind == LeaseKind::Body,
            resumed_from: None,
        };
        Self { lease, tenure, deadline, renew_at: now, max_hold: terms.max_hold, limit }
            .schedule_renewal(stored, cx)
    }

    pub(super) fn add_to(&self, change: &mut Change, now: Moment) {
        let hold_left = self.deadline.hold_ends.map_or(self.max_hold, |end| (end - now).min(self.max_hold));
        let term = timeline::holding_term(self.tenure.ttl, hold_left);
        change.renew(Renew { id: self.lease.id.clone(), term, holding: true });
    }

    pub(super) fn on_written(mut self, image: Image, cx: &mut ClaimContext) -> State {
        // The deadline is checked first, because a renewal that is confirmed after it must not revive the lease.
        if let Some(reason) = self.deadline.loss(cx.now()) {
            return self.lose(reason, cx);
        }
        if self.lease.is_gone_from(image) {
            let reason = image.record.fate_of(self.lease.token).unwrap_or(LossReason::Removed);
            return self.lose(reason, cx);
        }
        if self.lease.find_in(image.record).is_some_and(|stored| stored.revoked.is_some()) {
            return self.lose(LossReason::Revoked, cx);
        }
        let Some(stored) = self.lease.renewed_by(image) else { return State::Holding(self) };
        let confirmed = Term::confirmed(stored, image.dispatch.sent, self.tenure.ttl);
        self.deadline.term = self.deadline.term.or_later(confirmed);
        cx.emit(Event::Renewed(cx.claim, self.deadline));
        State::Holding(self.schedule_renewal(stored, cx))
    }

    pub(super) fn on_time(self, cx: &mut ClaimContext) -> State {
        match self.deadline.loss(cx.now()) {
            Some(reason) => self.lose(reason, cx),
            None => State::Holding(self),
        }
    }

    pub(super) fn release(mut self, release: Release, cx: &mut ClaimContext) -> State {
        match (
            release.loss,
            self.tenure.resumed_from.take_if(|_| release.is_unaccepted && release.loss.is_none()),
        ) {
            (Some(reason), _) => self.lose(reason, cx).release(release, cx),
            (None, Some(detached)) => {
                self.report_release(cx);
                Detaching::put_back(self.lease.id, *detached, cx)
            }
            (None, None) => Leaving::release(self.lease, &self.tenure, release, cx),
        }
    }

    pub(super) fn close(self, shutdown: Shutdown, cx: &mut ClaimContext) -> State {
        match shutdown {
            Shutdown::Orderly { .. } if self.tenure.has_body => {
                cx.emit(Event::Closing(cx.claim));
                State::Holding(self)
            }
            _ => self.lose(LossReason::Closed, cx).close(shutdown, cx),
        }
    }

    /// For a lease that this client stops holding without a leave.
    pub(super) fn report_release(&self, cx: &mut ClaimContext) {
        let held = cx.now() - self.tenure.granted_at;
        cx.report(Report::Released { lock: cx.lock.clone(), token: self.lease.token, held });
    }

    fn schedule_renewal(self, stored: &LeaseRecord, cx: &ClaimContext) -> Self {
        let usual = self.deadline.term.holder_renews_at(cx.client.round_trip, cx.client.grid);
        // A lease that has waited still has a waiter's short term, and the record does not know that it has started.
        let first = stored.locked_at.is_none().then(|| self.tenure.granted_at + FIRST_RENEWAL_DELAY);
        Self { renew_at: first.into_iter().fold(usual, Moment::min), ..self }
    }

    fn lose(self, reason: LossReason, cx: &mut ClaimContext) -> State {
        let Self { lease, tenure, .. } = self;
        let held = cx.now() - tenure.granted_at;
        cx.report(Report::Lost { lock: cx.lock.clone(), token: lease.token, held, reason });
        cx.emit(Event::Lost(cx.claim, reason));
        State::Lost(Lost { lease, tenure, reason })
    }
}

impl Lost {
    pub(super) fn close(mut self, shutdown: Shutdown, cx: &mut ClaimContext) -> State {
        match shutdown {
            Shutdown::Orderly { releases: true } if !self.tenure.has_body => {
                return self.release(Release::default(), cx);
            }
            Shutdown::Orderly { .. } => {}
            // Closing waits for the body no longer.
            Shutdown::Abrupt => self.tenure.has_body = false,
        }
        State::Lost(self)
    }

    pub(super) fn release(mut self, release: Release, cx: &mut ClaimContext) -> State {
        if let Some(detached) =
            self.tenure.resumed_from.take_if(|_| release.is_unaccepted && self.reason != LossReason::Revoked)
        {
            return Detaching::put_back(self.lease.id, *detached, cx);
        }
        let release = Release { loss: Some(self.reason), remember: None, ..release };
        Leaving::release(self.lease, &self.tenure, release, cx)
    }
}
