//! The way to a grant: `Joining` the lock's queue, and `Waiting` in it.

use super::context::ClaimContext;
use super::input::{Dispatch, Image};
use super::lease::{Copies, OwnLease};
use super::preview::Preview;
use super::state::{Caller, Holding, Joining, Leaving, Standing, Start, State, Waiting};
use crate::call::{Answer, LeaseKind};
use crate::context::Context;
use crate::rules::change::{Change, Join, Renew};
use crate::rules::mark::Yield;
use crate::rules::record::{LeaseRecord, LockRecord};
use crate::rules::time::Moment;
use crate::rules::timeline::{JOIN_WINDOW, Term};

impl State {
    /// Whether the caller's join may pass the tickets, and has been sent but not answered.
    pub fn is_entering(&self) -> bool {
        matches!(self, Self::Joining(Joining { caller, .. }) if caller.has_turn && !caller.is_try())
    }

    pub fn has_entered(&self, record: &LockRecord) -> bool {
        matches!(self, Self::Joining(joining) if self.is_entering() && record.lease(&joining.id).is_some())
    }

    pub fn has_lost_race(&self, record: &LockRecord) -> bool {
        matches!(self, Self::Joining(joining) if joining.caller.is_wary && record.lease(&joining.id).is_none())
    }

    /// A read has failed, and only a write can tell the caller why.
    pub fn stop_being_wary(self) -> Self {
        let Self::Queued(caller) = self else { return self };
        Self::Queued(Caller { is_wary: false, ..caller })
    }

    /// The next write has room for this queued caller. `is_called` says that the turn of the client's ticket has come.
    pub fn join(self, is_called: bool, cx: &mut ClaimContext) -> Self {
        let Self::Queued(mut caller) = self else { return self };
        caller.has_turn |= is_called;
        let (id, confirm_by) = (cx.client.new_lease_id(), cx.now() + JOIN_WINDOW);
        Self::Joining(Joining { caller, joins: Copies::default(), id, confirm_by })
    }
}

impl Joining {
    pub(super) fn add_to(&mut self, change: &mut Change, context: &Context) {
        let (caller, terms, now) = (&self.caller, &self.caller.terms, context.now);
        if !self.joins.is_empty() {
            // If an earlier copy has landed, the join does nothing. The renewal then stamps this write's `seq` on the lease.
            change.renew(Renew { id: self.id.clone(), term: caller.waiting_term(now), holding: false });
        }
        self.joins.add(change.seq);
        change.joins.push(Join {
            id: self.id.clone(),
            limit: terms.limit,
            weight: terms.weight,
            holder: terms.holder.clone(),
            host: context.config.host.clone(),
            pid: context.config.pid,
            owner: if let LeaseKind::Fixed { owner, .. } = &terms.kind { Some(owner.clone()) } else { None },
            term: caller.holding_term(now),
            waiting_term: (!caller.is_try()).then(|| caller.waiting_term(now)),
            once: terms.yields_to == Some(Yield::Any),
            has_turn: caller.has_turn || caller.is_wary,
        });
    }

    pub(super) fn on_written(mut self, image: Image, had_join: bool, cx: &mut ClaimContext) -> State {
        let seq = image.dispatch.seq;
        match image.record.lease(&self.id) {
            _ if !had_join => State::Joining(self),
            Some(stored) if stored.seq == seq && cx.now() < self.confirm_by => {
                self.confirm(stored, image, cx)
            }
            // A later copy has reached the lease, and its own reply will confirm it.
            Some(stored) if stored.seq > seq && !self.joins.is_empty() => State::Joining(self),
            // The join was refused, or is confirmed too late, or has been revoked already.
            stored => {
                self.caller.has_turn = stored.is_some();
                self.requeue(stored.is_some(), cx)
            }
        }
    }

    pub(super) fn on_preview(self, preview: &Preview, cx: &mut ClaimContext) -> State {
        let Some(token) = self.caller.mark_in(preview) else { return State::Joining(self) };
        cx.answer(Answer::Marked(token), None);
        self.withdraw(cx)
    }

    pub(super) fn on_not_applied(self) -> State {
        if self.joins.is_empty() { State::Queued(self.caller) } else { State::Joining(self) }
    }

    pub(super) fn on_time(mut self, cx: &mut ClaimContext) -> State {
        if self.caller.gives_up(cx) {
            return self.withdraw(cx);
        }
        if cx.now() < self.confirm_by { State::Joining(self) } else { self.requeue(false, cx) }
    }

    pub(super) fn next_timer(&self) -> Moment {
        self.caller.next_timer().into_iter().fold(self.confirm_by, Moment::min)
    }

    pub(super) fn withdraw(self, cx: &ClaimContext) -> State {
        Leaving::withdrawal(self.id, self.joins, false, self.caller.terms.ttl, cx)
    }

    fn confirm(self, stored: &LeaseRecord, image: Image, cx: &ClaimContext) -> State {
        let Self { mut caller, joins, id, .. } = self;
        caller.reach_server();
        caller.has_turn = true;
        let term = Term::confirmed(stored, image.dispatch.sent, caller.terms.ttl);
        let renew_at = term.waiter_renews_at(image.record.leases.len(), cx.client.grid);
        let lease = OwnLease { id, token: stored.token, known_after: cx.client.last_seq, joins };
        // If an earlier copy of the join was granted, part of the term has passed, so the lease has to be started again.
        // A lease with an end date need not be, since it ends at that date whenever it began.
        let has_end_date = matches!(caller.terms.kind, LeaseKind::Fixed { has_end_date: true, .. });
        let is_whole = stored.locked_at.is_some_and(|at| at == stored.renewed_at || has_end_date);
        let start = if is_whole { Start::Confirmed } else { Start::NotAsked };
        State::Waiting(Waiting { caller, lease, renew_at, term, start })
    }

    /// Gives up this id, and lets the caller join again under a new one.
    fn requeue(self, is_stored: bool, cx: &mut ClaimContext) -> State {
        cx.spawn(Leaving::withdrawal(self.id, self.joins, is_stored, self.caller.terms.ttl, cx));
        State::Queued(self.caller)
    }
}

impl Waiting {
    pub(super) fn add_to(&self, change: &mut Change, record: Option<&LockRecord>, now: Moment) {
        let holding = self.start == Start::Asked;
        // On a link too slow for the short term, a granted waiter would block the queue and never start.
        let is_granted = holding || record.is_some_and(|record| record.is_granted(&self.lease.id));
        let term = if is_granted { self.caller.holding_term(now) } else { self.caller.waiting_term(now) };
        change.renew(Renew { id: self.lease.id.clone(), term, holding });
    }

    pub(super) fn on_written(mut self, image: Image, cx: &mut ClaimContext) -> State {
        if self.lease.is_gone_from(image) {
            // It expired in an outage, most likely. The leave takes out any late copy of its join.
            let Self { caller, lease, .. } = self;
            cx.spawn(Leaving::withdrawal(lease.id, lease.joins, true, caller.terms.ttl, cx));
            return State::Queued(caller);
        }
        if let Some(stored) = self.lease.renewed_by(image) {
            self.term =
                self.term.or_later(Term::confirmed(stored, image.dispatch.sent, self.caller.terms.ttl));
            self.renew_at = self.term.waiter_renews_at(image.record.leases.len(), cx.client.grid);
            if stored.locked_at.is_some() {
                self.start = Start::Confirmed;
            }
        }
        State::Waiting(self)
    }

    pub(super) fn on_read(self, dispatch: Dispatch, record: &LockRecord) -> State {
        let seems_gone = dispatch.seq > self.lease.known_after && self.lease.find_in(record).is_none();
        if seems_gone { self.write_now() } else { State::Waiting(self) }
    }

    pub(super) fn on_preview(self, preview: &Preview, cx: &mut ClaimContext) -> State {
        let record = &*preview.after_releases;
        if let Some(token) = self.caller.mark_in(preview) {
            cx.answer(Answer::Marked(token), None);
            return self.withdraw(cx);
        }
        let Some(stored) = self.lease.find_in(record) else { return State::Waiting(self) };
        let is_blocked = !preview.after_leaves.is_granted(&stored.id);
        if stored.revoked.is_some() || (is_blocked && self.caller.can_be_refused_by(preview)) {
            self.caller.answer_busy(preview, cx);
            return self.withdraw(cx);
        }
        if !record.is_granted(&stored.id) {
            // A try can be refused only by the reply to a write that is recent enough, so it needs another.
            return if self.caller.is_try() { self.write_now() } else { State::Waiting(self) };
        }
        // Too little of the term is left to start work on, so the caller waits for a renewal first.
        if !self.term.is_usable(cx.now(), cx.client.round_trip) {
            return self.write_now();
        }
        match &self.caller.terms.kind {
            LeaseKind::Fixed { .. } if self.start != Start::Confirmed => {
                Self { start: Start::Asked, ..self }.write_now()
            }
            LeaseKind::Fixed { owner, .. } => {
                Standing::start(owner.clone(), &self.caller, self.lease, self.term, stored, record, cx)
            }
            LeaseKind::Body | LeaseKind::Bare => {
                State::Holding(Holding::start(&self.caller, self.lease, self.term, stored, record, cx))
            }
        }
    }

    pub(super) fn on_time(mut self, cx: &mut ClaimContext) -> State {
        if self.caller.gives_up(cx) {
            return self.withdraw(cx);
        }
        if self.caller.is_try() { self.write_now() } else { State::Waiting(self) }
    }

    pub(super) fn withdraw(self, cx: &ClaimContext) -> State {
        Leaving::withdrawal(self.lease.id, self.lease.joins, true, self.caller.terms.ttl, cx)
    }

    fn write_now(self) -> State {
        State::Waiting(Self { renew_at: Moment::ORIGIN, ..self })
    }
}
