//! All of one client's claims on one lock.
//!
//! A lock has one write in flight at a time, which carries all that its claims have to say. So a leave and the next
//! caller's join share a write, and a busy lock costs about one write a grant. Only a few callers wait in the lock's
//! record. The rest wait in the [`local_queue`], and join in order of arrival as places come free. That is fair
//! within the client, and the record's order makes it fair between clients. When the record has no place for the
//! client, its callers wait behind one [`Ticket`] ([`admission`]). Callers that may well give up before their turn stay
//! outside, behind one [`Lookout`].
//!
//! The client drives a lock in a loop:
//!
//! 1. It passes on an input: a call (this file), a reply ([`reply`]) or a notice ([`poll`], [`watch`]).
//! 2. It calls [`Lock::on_time`], which fires whatever timers are due.
//! 3. It asks for [`Lock::next_write`], [`Lock::read_at`], [`Lock::ticket_request_at`] and [`Lock::next_timer`],
//!    and files the lock by them.
//! 4. When the flow controller has room, it calls [`Lock::take_write`] and sends the result ([`plan`]).

mod admission;
mod forecast;
mod local_queue;
mod lookout;
mod observation;
mod plan;
mod poll;
mod reply;
mod state;
#[cfg(test)]
mod tests;
mod ticket;
mod watch;

pub(crate) use self::forecast::Forecast;
use self::lookout::Lookout;
pub(crate) use self::plan::form_of_request;
pub(crate) use self::reply::Batch;
pub(crate) use self::state::Lock;
use self::ticket::Ticket;
use crate::call::{Answer, CallId, Credential, Detach, Operation, Release, Shutdown, Terms};
use crate::claim::{Caller, Claim, State};
use crate::context::Context;
use crate::rules::time::Moment;

impl Lock {
    pub fn acquire(&mut self, id: CallId, mut terms: Terms, context: &Context) {
        self.start_afresh_if_idle();
        let (origin, mut caller) = (terms.origin.take(), Caller::new(terms, context));
        if let Some(refusal) = context.crowds.refusal_for(&self.name, caller.terms.wait, context.now) {
            caller.is_wary = true;
            self.lookout.get_or_insert_with(|| Box::new(Lookout::new(refusal, context)));
        }
        self.join_at = context.crowds.join_at(&self.name);
        self.file(Claim { id, origin, state: State::Queued(caller) });
    }

    pub fn resume(&mut self, id: CallId, credential: Credential, mut terms: Terms, context: &mut Context) {
        self.start_afresh_if_idle();
        self.file(Claim {
            id,
            origin: terms.origin.take(),
            state: State::resume(credential, terms, context),
        });
    }

    pub fn detach(&mut self, id: CallId, detach: &Detach, context: &mut Context) {
        let claim = self.claims.extract_if(.., |claim| claim.id == id).next();
        let (state, origin) = claim.map_or((State::Ended, None), |claim| (claim.state, claim.origin));
        let claim = Claim { id: detach.call, state, origin };
        self.step(vec![claim], context, |state, cx| state.detach(detach.clone(), cx));
    }

    pub fn operate(&mut self, id: CallId, operation: Operation, context: &mut Context) {
        self.start_afresh_if_idle();
        let known = match &operation {
            Operation::Release { owner } => {
                self.states().position(|state| state.knows_lease_of(owner, context.now))
            }
            _ => None,
        };
        match known.map(|index| self.claims.remove(index)) {
            Some(claim) => self.step(vec![Claim { id, ..claim }], context, State::release_known_lease),
            None => self.file(Claim { id, state: State::start(operation, context), origin: None }),
        }
    }

    pub fn release(&mut self, id: CallId, release: Release, context: &mut Context) {
        let held_since =
            self.claims.iter().find(|claim| claim.id == id).and_then(|claim| claim.state.held_since());
        if let Some(since) = held_since.filter(|_| self.has_callers()) {
            self.queue.count_turn(context.now - since);
        }
        let awaited = release.awaited;
        self.step_one(id, context, move |state, cx| state.release(release.clone(), cx));
        if let Some((call, patience)) = awaited {
            let mut claims = self.claims.iter_mut().filter(|claim| claim.id == id);
            let until = context.now + patience.min(context.config.timeout);
            if !claims.any(|claim| claim.state.await_release(call, until)) {
                context.answer(call, Ok(Answer::Released(None)));
            }
        }
        self.pass_on(context);
    }

    pub fn close(&mut self, shutdown: Shutdown, context: &mut Context) {
        self.step_queued_too(context, |state, cx| state.close(shutdown, cx));
        self.watch = None;
        self.claims.retain(|claim| !claim.state.is_memory());
    }

    pub fn confirm_releases(&mut self, context: &mut Context) {
        self.claims.iter_mut().for_each(|claim| claim.state.confirm_by(context.now));
    }

    pub fn has_unconfirmed_release(&self) -> bool {
        self.states().any(|state| matches!(state, State::Unconfirmed(_)))
    }

    pub fn on_time(&mut self, context: &mut Context) {
        let now = context.now;
        let is_due = |claim: &mut Claim| claim.state.next_timer(now).is_some_and(|at| at <= now);
        let mut due: Vec<Claim> = self.claims.extract_if(.., is_due).collect();
        due.extend(self.queue.take_due(now));
        self.step(due, context, State::on_time);
        self.adjust_ticket(context);
        if self.queue.wary().next().is_none()
            && !self.states().filter_map(State::caller).any(|caller| caller.is_wary)
        {
            self.lookout = None;
        }
    }

    /// When the passing of time will next change what the lock does or wants.
    pub fn next_timer(&self, now: Moment) -> Option<Moment> {
        let of_claims = self.states().flat_map(|state| [state.next_timer(now), state.write_at()]);
        let of_gap = self.join_at.filter(|_| !self.queue.is_empty());
        let own = [of_gap, self.queue.next_timer(), self.sweep_at(), self.read_at(), self.retry_at()];
        let of_ticket = self.ticket.iter().flat_map(|ticket| [ticket.request_at(), ticket.give_up_at()]);
        of_claims.chain(own).chain(of_ticket).flatten().filter(|at| *at > now).min()
    }

    pub fn delays_closing(&self, now: Moment) -> bool {
        self.ticket.is_some() || self.states().any(|state| state.delays_closing(now))
    }

    pub fn is_letting_go(&self, now: Moment) -> bool {
        self.ticket.as_deref().is_some_and(Ticket::is_ending)
            || self.states().any(|state| state.is_letting_go(now))
    }

    /// Whether the lock has nothing to do. It may still remember fixed leases.
    pub fn is_idle(&self) -> bool {
        let has_calls =
            !self.queue.is_empty() || self.ticket.is_some() || !self.states().all(State::is_memory);
        !self.is_watched() && !has_calls
    }

    pub fn is_empty(&self) -> bool {
        self.is_idle() && self.claims.is_empty()
    }

    /// A lock without calls writes nothing, so its last error may be hours old. Nor need a new call wait for a confirmation,
    /// since its own write will serve as one.
    fn start_afresh_if_idle(&mut self) {
        let has_only_past =
            self.states().all(|state| state.is_memory() || matches!(state, State::Unconfirmed(_)));
        if has_only_past && self.queue.is_empty() && self.ticket.is_none() {
            self.failures = None;
            self.in_flight = self.in_flight.filter(|_| !self.has_unconfirmed_release());
        }
    }
}
