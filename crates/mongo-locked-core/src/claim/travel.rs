//! A lease on its way between processes: `Detaching` from its holder, and `Resuming` in another.
//!
//! Each is one [`Swap`], which rides on every write until a reply shows what became of it. In between, the lease stands
//! in the record with an `owner`, as a fixed lease does, and no client has a claim on it.

use std::time::Duration;

use super::input::Image;
use super::lease::{Copies, OwnLease};
use super::state::{Caller, DetachCause, DetachedLease, Detaching, Holding, Leaving, Resuming, State};
use super::step::Step;
use crate::call::{Answer, Detach, Passport, Release, Terms};
use crate::context::Context;
use crate::error::Error;
use crate::rules::change::{Change, Keeper, Renew, Swap};
use crate::rules::record::{LeaseId, LeaseRecord};
use crate::rules::timeline::Term;

impl State {
    pub fn resume(passport: Passport, terms: Terms, context: &mut Context) -> Self {
        Self::Resuming(Box::new(Resuming {
            give_up_at: context.give_up_after(terms.wait_left()),
            caller: Caller::new(terms, context),
            detached: DetachedLease { passport, ends_at: context.now },
            from: None,
            id: context.new_lease_id(),
            known_after: context.last_seq,
        }))
    }

    /// The holder has stopped believing in its lease by now. The claim has taken the id of the call that detaches.
    pub fn detach(self, Detach { owner, ttl, .. }: Detach, step: &mut Step) -> Self {
        match self {
            Self::Holding(holding) => {
                holding.report_release(step);
                let (lease, term) = (holding.lease, ttl.unwrap_or(holding.tenure.ttl));
                let swap = to_handle(lease.id, Passport { token: lease.token, owner }, term, step);
                Detaching::start(swap, DetachCause::Call { joins: lease.joins }, step)
            }
            Self::Lost(lost) => {
                step.fail(Error::lost(step.lock, lost.reason));
                Self::Lost(lost).release(Release::default(), step)
            }
            _ => step.fail(Error::closed()),
        }
    }
}

impl Detaching {
    /// Undoes a resumption whose caller has gone, so that the handle stays good.
    pub(super) fn put_back(
        id: LeaseId,
        DetachedLease { passport, ends_at }: DetachedLease,
        step: &mut Step,
    ) -> State {
        let swap = to_handle(id, passport, ends_at - step.now(), step);
        step.spawn(Self::start(swap, DetachCause::PutBack, step));
        State::Ended
    }

    fn start(swap: Swap, cause: DetachCause, step: &Step) -> State {
        let give_up_at = step.context.give_up_at();
        State::Detaching(Box::new(Self { give_up_at, swap, copies: Copies::default(), cause }))
    }

    pub(super) fn add_to(&mut self, change: &mut Change) {
        change.swaps.push(self.swap.clone());
        let needs_bar = !matches!(&self.cause, DetachCause::Call { joins } if joins.is_empty());
        change.bars.extend(needs_bar.then(|| self.swap.from.clone()));
        self.copies.add(change.seq);
    }

    pub(super) fn on_written(self: Box<Self>, image: Image, step: &mut Step) -> State {
        if !self.copies.contains(image.attempt.seq) {
            return State::Detaching(self);
        }
        // By its token, since somebody who has the handle from an earlier time may have resumed it already.
        match image.record.good_lease(step.lock, self.swap.token) {
            Ok(_) => {
                step.answer(Answer::Done(true), None);
                State::Ended
            }
            Err(lost) => self.fail(lost, step),
        }
    }

    /// A caller without a handle could never free the lease, so it leaves under whichever id it has.
    pub(super) fn fail(self, error: Error, step: &mut Step) -> State {
        let Swap { from, to, term, .. } = self.swap;
        // Whoever has the handle of a lease that is put back may be counting on it.
        if let DetachCause::Call { joins } = self.cause {
            step.spawn(Leaving::withdrawal(from, joins, true, term, step));
            step.spawn(Leaving::withdrawal(to, self.copies, true, term, step));
        }
        step.fail(error)
    }
}

impl Resuming {
    pub(super) fn add_to(&self, change: &mut Change, context: &Context) {
        let Some(from) = self.from.clone() else { return };
        let term = self.caller.holding_term(context.now);
        // If an earlier copy has landed, the swap does nothing. The renewal then puts this write's mark on the lease.
        change.renew(Renew { id: self.id.clone(), term, holding: true });
        // Of several callers in one client, only the first can win.
        if change.swaps.iter().all(|other| other.from != from) {
            let (holder, host) = (self.caller.terms.holder.clone(), context.config.host.clone());
            let keeper = Keeper::Process { holder, host, pid: context.config.pid };
            change.swaps.push(Swap {
                from,
                token: self.detached.passport.token,
                to: self.id.clone(),
                term,
                keeper,
            });
        }
    }

    pub(super) fn on_written(mut self: Box<Self>, image: Image, step: &mut Step) -> State {
        if image.attempt.seq <= self.known_after {
            return State::Resuming(self);
        }
        self.known_after = image.attempt.seq;
        let Passport { token, owner } = &self.detached.passport;
        let stored = match image.record.good_lease(step.lock, *token) {
            Ok(stored) if stored.id == self.id => return self.confirm(stored, image, step),
            Ok(stored) => stored,
            Err(lost) => {
                // It may have been revoked just after the swap.
                let is_stored = image.record.lease(&self.id).is_some();
                step.spawn(Leaving::withdrawal(
                    self.id,
                    Copies::default(),
                    is_stored,
                    self.caller.terms.ttl,
                    step,
                ));
                return step.fail(lost);
            }
        };
        if let Err(refusal) = stored.ensure_detached(step.lock, owner) {
            // No copy of the swap can land any more, since the id that it swaps has gone.
            self.caller.refuse(refusal, step);
            return State::Ended;
        }
        self.from = Some(stored.id.clone());
        self.detached.ends_at = step.now() + (stored.expires_at - image.record.written_at);
        State::Resuming(self)
    }

    /// The caller gives up, or is given an error.
    pub(super) fn withdraw(self, step: &mut Step) -> State {
        if self.from.is_some() { Detaching::put_back(self.id, self.detached, step) } else { State::Ended }
    }

    fn confirm(self: Box<Self>, stored: &LeaseRecord, image: Image, step: &mut Step) -> State {
        let term = Term::confirmed(stored, image.attempt.sent, self.caller.terms.ttl);
        if stored.seq != image.attempt.seq || !term.is_usable(step.now(), step.context.round_trip) {
            return State::Resuming(self);
        }
        // A late copy of the swap is harmless, so the leave has nothing to bar.
        let (known_after, joins) = (step.context.last_seq, Copies::default());
        let lease = OwnLease { id: self.id, token: stored.token, known_after, joins };
        let mut holding = Holding::start(&self.caller, lease, term, stored, image.record, step);
        holding.tenure.resumed_from = Some(Box::new(self.detached));
        State::Holding(holding)
    }
}

fn to_handle(from: LeaseId, Passport { token, owner }: Passport, term: Duration, step: &mut Step) -> Swap {
    Swap { from, token, to: step.context.new_lease_id(), term, keeper: Keeper::Handle { owner } }
}
