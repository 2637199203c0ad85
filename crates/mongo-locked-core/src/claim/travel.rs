//! A lease on its way between processes: `Detaching` from its holder, and `Resuming` in another.
//!
//! Each is one [`Swap`], which rides on every write until a reply shows what became of it. In between, the lease stands
//! in the record with an `owner`, as a fixed lease does, and no client has a claim on it.

use std::time::Duration;

use super::context::ClaimContext;
use super::input::Image;
use super::lease::{Copies, OwnLease};
use super::state::{Caller, DetachCause, DetachedLease, Detaching, Holding, Leaving, Resuming, State};
use crate::call::{Answer, Credential, Detach, Release, Terms};
use crate::context::Context;
use crate::error::Error;
use crate::rules::change::{Change, Keeper, Renew, Swap};
use crate::rules::record::{LeaseId, LeaseRecord};
use crate::rules::timeline::Term;

impl State {
    pub fn resume(credential: Credential, terms: Terms, context: &mut Context) -> Self {
        Self::Resuming(Box::new(Resuming {
            give_up_at: context.give_up_after(terms.wait_left()),
            caller: Caller::new(terms, context),
            detached: DetachedLease { credential, ends_at: context.now },
            from: None,
            id: context.new_lease_id(),
            known_after: context.last_seq,
        }))
    }

    /// The holder has stopped believing in its lease by now. The claim has taken the id of the call that detaches.
    pub fn detach(self, Detach { owner, ttl, .. }: Detach, cx: &mut ClaimContext) -> Self {
        match self {
            Self::Holding(holding) => {
                holding.report_release(cx);
                let (lease, term) = (holding.lease, ttl.unwrap_or(holding.tenure.ttl));
                let swap = to_handle(lease.id, Credential { token: lease.token, owner }, term, cx);
                Detaching::start(swap, DetachCause::Call { joins: lease.joins }, cx)
            }
            Self::Lost(lost) => {
                cx.fail(Error::lost(cx.lock, lost.reason));
                Self::Lost(lost).release(Release::default(), cx)
            }
            _ => cx.fail(Error::closed()),
        }
    }
}

impl Detaching {
    /// Undoes a resumption whose caller has gone, so that the handle stays good.
    pub(super) fn put_back(
        id: LeaseId,
        DetachedLease { credential, ends_at }: DetachedLease,
        cx: &mut ClaimContext,
    ) -> State {
        let swap = to_handle(id, credential, ends_at - cx.now(), cx);
        cx.spawn(Self::start(swap, DetachCause::PutBack, cx));
        State::Ended
    }

    fn start(swap: Swap, cause: DetachCause, cx: &ClaimContext) -> State {
        let give_up_at = cx.client.give_up_at();
        State::Detaching(Box::new(Self { give_up_at, swap, copies: Copies::default(), cause }))
    }

    pub(super) fn add_to(&mut self, change: &mut Change) {
        change.swaps.push(self.swap.clone());
        let needs_bar = !matches!(&self.cause, DetachCause::Call { joins } if joins.is_empty());
        change.bars.extend(needs_bar.then(|| self.swap.from.clone()));
        self.copies.add(change.seq);
    }

    pub(super) fn on_written(self: Box<Self>, image: Image, cx: &mut ClaimContext) -> State {
        if !self.copies.contains(image.dispatch.seq) {
            return State::Detaching(self);
        }
        // The lease is looked up by its token, since somebody who has the handle from an earlier time may have resumed it
        // already.
        match image.record.good_lease(cx.lock, self.swap.token) {
            Ok(_) => {
                cx.answer(Answer::Done(true), None);
                State::Ended
            }
            Err(lost) => self.fail(lost, cx),
        }
    }

    /// The caller gets no handle and so could never free the lease. It is therefore taken out, under both the ids that it
    /// may have.
    pub(super) fn fail(self, error: Error, cx: &mut ClaimContext) -> State {
        let Swap { from, to, term, .. } = self.swap;
        // Whoever has the handle of a lease that is put back may be counting on it.
        if let DetachCause::Call { joins } = self.cause {
            cx.spawn(Leaving::withdrawal(from, joins, true, term, cx));
            cx.spawn(Leaving::withdrawal(to, self.copies, true, term, cx));
        }
        cx.fail(error)
    }
}

impl Resuming {
    pub(super) fn add_to(&self, change: &mut Change, context: &Context) {
        let Some(from) = self.from.clone() else { return };
        let term = self.caller.holding_term(context.now);
        // If an earlier copy has landed, the swap does nothing. The renewal then stamps this write's `seq` on the lease.
        change.renew(Renew { id: self.id.clone(), term, holding: true });
        // Of several callers in one client, only the first can win.
        if change.swaps.iter().all(|other| other.from != from) {
            let (holder, host) = (self.caller.terms.holder.clone(), context.config.host.clone());
            let keeper = Keeper::Process { holder, host, pid: context.config.pid };
            change.swaps.push(Swap {
                from,
                token: self.detached.credential.token,
                to: self.id.clone(),
                term,
                keeper,
            });
        }
    }

    pub(super) fn on_written(mut self: Box<Self>, image: Image, cx: &mut ClaimContext) -> State {
        if image.dispatch.seq <= self.known_after {
            return State::Resuming(self);
        }
        self.known_after = image.dispatch.seq;
        let Credential { token, owner } = &self.detached.credential;
        let stored = match image.record.good_lease(cx.lock, *token) {
            Ok(stored) if stored.id == self.id => return self.confirm(stored, image, cx),
            Ok(stored) => stored,
            Err(lost) => {
                // It may have been revoked just after the swap.
                let is_stored = image.record.lease(&self.id).is_some();
                cx.spawn(Leaving::withdrawal(
                    self.id,
                    Copies::default(),
                    is_stored,
                    self.caller.terms.ttl,
                    cx,
                ));
                return cx.fail(lost);
            }
        };
        if let Err(refusal) = stored.ensure_detached(cx.lock, owner) {
            // No copy of the swap can land any more, since the id that it swaps has gone.
            self.caller.refuse(refusal, cx);
            return State::Ended;
        }
        self.from = Some(stored.id.clone());
        self.detached.ends_at = cx.now() + (stored.expires_at - image.record.written_at);
        State::Resuming(self)
    }

    /// The caller gives up, or is given an error.
    pub(super) fn withdraw(self, cx: &mut ClaimContext) -> State {
        if self.from.is_some() { Detaching::put_back(self.id, self.detached, cx) } else { State::Ended }
    }

    fn confirm(self: Box<Self>, stored: &LeaseRecord, image: Image, cx: &mut ClaimContext) -> State {
        let term = Term::confirmed(stored, image.dispatch.sent, self.caller.terms.ttl);
        if stored.seq != image.dispatch.seq || !term.is_usable(cx.now(), cx.client.round_trip) {
            return State::Resuming(self);
        }
        // A late copy of the swap is harmless, so the leave has nothing to bar.
        let (known_after, joins) = (cx.client.last_seq, Copies::default());
        let lease = OwnLease { id: self.id, token: stored.token, known_after, joins };
        let mut holding = Holding::start(&self.caller, lease, term, stored, image.record, cx);
        holding.tenure.resumed_from = Some(Box::new(self.detached));
        State::Holding(holding)
    }
}

fn to_handle(
    from: LeaseId,
    Credential { token, owner }: Credential,
    term: Duration,
    cx: &mut ClaimContext,
) -> Swap {
    Swap { from, token, to: cx.client.new_lease_id(), term, keeper: Keeper::Handle { owner } }
}
