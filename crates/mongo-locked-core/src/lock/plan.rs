//! When a lock writes, and what. This is the one place that decides the form of a write, which it does in two steps.
//!
//! A lock picks a form from its claims and its last reply ([`Lock::next_write`]), and waits with the other locks that
//! want that form. When their request is sent, [`form_of_request`] adjusts the form to the client's latest replies.

use super::forecast::Forecast;
use super::local_queue::places_for;
use super::lookout::Move;
use super::state::{Guess, Lock, View};
use crate::call::{CallId, Terms};
use crate::claim::{Caller, Part, State};
use crate::context::Context;
use crate::flow::{Class, Kind};
use crate::request::{Form, NameMix, Seq, Write};
use crate::rules::change::Change;
use crate::rules::mark::Yield;
use crate::rules::record::{LockRecord, SHARED};
use crate::rules::time::Moment;

/// A write takes no more tries once the client has this many callers in the record, so that the record stays small.
const TRIES_PER_WRITE: usize = 32;

impl Guess {
    /// The only holder of a semaphore seldom stays alone, since others can join it without waiting.
    pub fn of(record: &LockRecord) -> Self {
        match &record.leases[..] {
            [] => Self::NoLease,
            [only] if only.limit == 1 || only.limit == SHARED => Self::OneLease,
            [.., last] if record.tickets.is_none() && record.would_grant(last.limit, 1) => Self::Roomy,
            _ => Self::Contended,
        }
    }

    /// Each miss leads to a form that assumes less about the record. The last, [`Form::Single`], cannot miss.
    pub fn after_miss(self) -> Self {
        match self {
            Self::NoLease | Self::OneLease => Self::Contended,
            Self::Roomy | Self::Contended | Self::Irregular => Self::Irregular,
        }
    }
}

/// The form in which to send `size` writes whose locks have planned this one. It is chosen as late as possible, since
/// thousands of locks may have been queued before the first reply showed what their names are like.
pub(crate) fn form_of_request(planned: Form, size: usize, forecast: &Forecast) -> Form {
    match planned {
        Form::Join(_) => Form::Join(forecast.names()),
        // The command for `Form::Leave` misses a lock that has a waiter, whose grant would then take a second round trip.
        Form::Leave if size == 1 && forecast.expects_waiter => Form::General,
        other => other,
    }
}

impl Lock {
    /// The class of the write that the lock wants to send now, if it wants to.
    pub fn next_write(&self, now: Moment) -> Option<Class> {
        if self.in_flight.is_some() || self.retry_at().is_some_and(|at| now < at) {
            return None;
        }
        let entrants = self.entrants();
        // A caller that only fills a vacated place in the record waits for the next write that is sent anyway, so a busy
        // lock costs one write for each grant.
        let is_entry_due = self.queue.trying().next().is_some()
            || entrants.iter().any(|(_, caller)| caller.is_wary)
            || (!entrants.is_empty()
                && (self.queue.has_newcomer || self.is_called() || self.callers_in_record() == 0));
        let is_entry_due = is_entry_due && (self.join_at <= Some(now) || self.is_called());
        let mut times = self.states().filter_map(State::write_at).chain(self.sweep_at());
        (is_entry_due || times.any(|at| at <= now)).then(|| Class {
            kind: Kind::Write(self.form(&entrants)),
            is_urgent: self.states().any(|state| state.is_renewal_due(now)),
        })
    }

    /// Makes the write that [`next_write`](Self::next_write) has announced, for the request with this number.
    pub fn take_write(&mut self, seq: Seq, form: Form, context: &mut Context) -> Write {
        self.in_flight = Some(seq);
        let mut change = Change { seq, ..Change::default() };
        if form == Form::Confirmation {
            self.states().for_each(|state| state.add_to_confirmation(&mut change));
            return Write { name: self.name.clone(), change };
        }
        let entrants = self.entrants();
        change.most_slots = self.most_slots(&entrants);
        let entrants = self.queue.take(entrants.into_iter().map(|(id, _)| id).collect());
        self.queue.has_newcomer = false;
        let is_called = self.is_called();
        self.step(entrants, context, |state, cx| state.join(is_called, cx));

        // A routine write that misses costs two more round trips.
        let seems_calm = |view: &View| view.record.is_calm(view.clock.latest_at(context.now));
        change.is_familiar = context.crowds.is_familiar(&self.name, context.now)
            && self.view.as_deref().is_none_or(seems_calm);
        let record = self.view.as_ref().map(|view| &view.record);
        for claim in &mut self.claims {
            claim.state.add_to(&mut change, record, context);
        }
        Write { name: self.name.clone(), change }
    }

    /// By when a write that is sent `now` must be answered, or a claim may lose its lease or its place.
    pub fn needs_reply_by(&self, now: Moment) -> Option<Moment> {
        self.states().filter_map(|state| state.needs_reply_by(now)).min()
    }

    /// If the write in flight has only the joins of callers that wait, when the first of them stops waiting.
    pub fn only_joins_until(&self) -> Option<Moment> {
        let mut parts = self.states().filter(|state| state.part().is_some());
        parts.try_fold(Moment::NEVER, |until, state| {
            let caller =
                state.caller().filter(|caller| matches!(state, State::Joining(_)) && !caller.is_try())?;
            Some(caller.next_timer().into_iter().fold(until, Moment::min))
        })
    }

    fn form(&self, entrants: &[(CallId, &Caller)]) -> Form {
        let parts: Vec<Part> = self.states().filter_map(State::part).collect();
        let are_all = |wanted| parts.iter().all(|part| *part == wanted);
        let is_plain = |terms: &Terms| terms.yields_to != Some(Yield::Any) && terms.weight == 1;
        match (entrants, &parts[..], self.guess) {
            ([], [], _) => Form::Confirmation,
            (.., Guess::Irregular) => Form::Single,
            ([(_, caller)], [], Guess::NoLease) if is_plain(&caller.terms) => Form::Join(NameMix::Mixed),
            ([], [Part::PlainLeave], Guess::OneLease) => Form::Leave,
            ([], _, Guess::Roomy) if are_all(Part::PlainLeave) => Form::Release,
            ([], ..) if are_all(Part::Renewal) => Form::Renewal,
            _ => Form::General,
        }
    }

    /// How long a queue makes a write with these joins needless. None does if it has anything else to do, or if one of
    /// the callers will wait behind any queue.
    fn most_slots(&self, entrants: &[(CallId, &Caller)]) -> Option<usize> {
        let ordinary = entrants.iter().map(|(_, caller)| caller).filter(|caller| !caller.is_wary);
        if self.states().any(|state| state.part().is_some())
            || !ordinary.clone().all(|caller| caller.is_try())
        {
            return None;
        }
        let of_tries = ordinary.map(|caller| caller.terms.limit.saturating_sub(caller.terms.weight) as usize);
        of_tries.chain(self.wary_entrants().map(|(.., most)| most)).max().filter(|most| *most < usize::MAX)
    }

    /// The callers that the next write would take from the local queue, in order of arrival.
    fn entrants(&self) -> Vec<(CallId, &Caller)> {
        let taken = self.callers_in_record();
        let waiting = self.queue.waiting().zip(taken..).map_while(|((id, caller), place)| {
            (place < self.queue.places_to_fill(caller.terms.limit, taken) && self.may_join(caller))
                .then_some((id, caller))
        });
        // A try that this client's own holder keeps out need not join. The reply to that holder's renewal refuses it.
        let has_chance =
            |(_, caller): &(CallId, &Caller)| !self.states().any(|state| state.excludes(caller.terms.limit));
        let trying = self.queue.trying().take(TRIES_PER_WRITE.saturating_sub(taken)).filter(has_chance);
        let wary = self.wary_entrants().map(|(id, caller, _)| (id, caller));
        let mut entrants: Vec<_> = waiting.chain(trying).chain(wary).collect();
        entrants.sort_by_key(|(id, _)| *id);
        entrants
    }

    /// The wary callers that are ready to join, each with the most slots that may be ahead of it.
    fn wary_entrants(&self) -> impl Iterator<Item = (CallId, &Caller, usize)> {
        let (mut added, mut taken) = (0, self.callers_in_record());
        self.queue.wary().take(TRIES_PER_WRITE).filter_map(move |(id, caller)| {
            let Move::Join(most) = self.lookout.as_ref()?.next_move(caller, added) else { return None };
            (caller.is_try() || taken < places_for(caller.terms.limit)).then(|| {
                (added, taken) = (added + caller.terms.weight as usize, taken + 1);
                (id, caller, most)
            })
        })
    }
}

#[cfg(test)]
mod tests;
