//! All of one client's claims on one lock.
//!
//! A lock has one write in flight at a time, which carries all that its claims have to say. So a leave and the next
//! caller's join share a write, and a busy lock costs about one write a grant. Only a few callers wait in the lock's
//! record. The rest wait in the [`LocalQueue`], and join in order of arrival as places come free. That is fair
//! within the client, and the record's order makes it fair between clients. When the record has no place for the
//! client, its callers wait behind one [`Ticket`] ([`admission`]).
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
mod plan;
mod poll;
mod reply;
mod sight;
#[cfg(test)]
mod tests;
mod ticket;
mod watch;

pub(crate) use self::forecast::Forecast;
use self::local_queue::LocalQueue;
use self::plan::Guess;
pub(crate) use self::plan::form_of_request;
use self::poll::View;
pub(crate) use self::reply::Batch;
use self::reply::Trouble;
use self::ticket::Ticket;
use self::watch::Watch;
use crate::call::{Answer, CallId, Detach, Event, Operation, Passport, Release, Shutdown, Terms};
use crate::claim::{Caller, Claim, Health, State, Step};
use crate::context::Context;
use crate::request::Seq;
use crate::rules::record::Name;
use crate::rules::time::Moment;

/// How many ended fixed leases a lock remembers. Each may have had another owner.
const MEMORIES: usize = 64;

#[derive(Debug, Clone)]
pub(crate) struct Lock {
    name: Name,
    /// The claims that are `Queued`. There may be thousands.
    queue: LocalQueue,
    /// The claims in every other state. There are about as many as the client has leases in the record.
    claims: Vec<Claim>,
    /// The newest record, kept only while some caller waits.
    view: Option<Box<View>>,
    guess: Guess,
    /// The write that must be answered, or found lost, before another is sent.
    in_flight: Option<Seq>,
    /// A notice came while that write was in flight, so its record may be too old.
    was_woken_in_flight: bool,
    trouble: Option<Box<Trouble>>,
    ticket: Option<Box<Ticket>>,
    /// The ticket's request that is in flight.
    ticket_request: Option<Seq>,
    /// A write has met tickets, and the lock has not drawn one of its own since.
    was_kept_out: bool,
    watch: Option<Box<Watch>>,
}

impl Lock {
    pub fn new(name: Name) -> Self {
        let (queue, claims) = (LocalQueue::default(), Vec::new());
        Self {
            name,
            queue,
            claims,
            view: None,
            guess: Guess::NoLease,
            in_flight: None,
            was_woken_in_flight: false,
            trouble: None,
            ticket: None,
            ticket_request: None,
            was_kept_out: false,
            watch: None,
        }
    }

    pub fn acquire(&mut self, id: CallId, mut terms: Terms, context: &Context) {
        self.forget_old_trouble();
        self.file(Claim {
            id,
            origin: terms.origin.take(),
            state: State::Queued(Caller::new(terms, context)),
        });
    }

    pub fn resume(&mut self, id: CallId, passport: Passport, mut terms: Terms, context: &mut Context) {
        self.forget_old_trouble();
        self.file(Claim { id, origin: terms.origin.take(), state: State::resume(passport, terms, context) });
    }

    pub fn detach(&mut self, id: CallId, detach: &Detach, context: &mut Context) {
        let claim = self.claims.extract_if(.., |claim| claim.id == id).next();
        let (state, origin) = claim.map_or((State::Ended, None), |claim| (claim.state, claim.origin));
        let claim = Claim { id: detach.call, state, origin };
        self.step(vec![claim], context, |state, step| state.detach(detach.clone(), step));
    }

    pub fn operate(&mut self, id: CallId, operation: Operation, context: &mut Context) {
        self.forget_old_trouble();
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
        self.step_one(id, context, move |state, step| state.release(release.clone(), step));
        if let Some((call, patience)) = awaited {
            let mut claims = self.claims.iter_mut().filter(|claim| claim.id == id);
            if !claims.any(|claim| {
                claim.state.await_release(call, context.now + patience.min(context.config.timeout))
            }) {
                context.events.push_back(Event::Answer {
                    call,
                    answer: Ok(Answer::Released(None)),
                    report: None,
                });
            }
        }
        self.pass_on(context);
    }

    pub fn close(&mut self, shutdown: Shutdown, context: &mut Context) {
        self.step_queued_too(context, |state, step| state.close(shutdown, step));
        self.watch = None;
        self.claims.retain(|claim| !claim.state.is_memory());
    }

    pub fn on_time(&mut self, context: &mut Context) {
        let now = context.now;
        let is_due = |claim: &mut Claim| claim.state.next_timer(now).is_some_and(|at| at <= now);
        let mut due: Vec<Claim> = self.claims.extract_if(.., is_due).collect();
        due.extend(self.queue.take_due(now));
        self.step(due, context, State::on_time);
        self.adjust_ticket(context);
    }

    /// When the passing of time will next change what the lock does or wants.
    pub fn next_timer(&self, now: Moment) -> Option<Moment> {
        let of_claims = self.states().flat_map(|state| [state.next_timer(now), state.write_at()]);
        let own = [self.queue.next_timer(), self.sweep_at(), self.read_at(), self.retry_at()];
        let of_ticket = self.ticket.iter().flat_map(|ticket| [ticket.request_at(), ticket.give_up_at()]);
        of_claims.chain(own).chain(of_ticket).flatten().filter(|at| *at > now).min()
    }

    /// Whether a lease of this client waits in the record, where a notice could name it.
    pub fn has_waiter(&self) -> bool {
        self.states().any(|state| state.waiting_lease().is_some())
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
        !self.is_watched() && !self.has_calls()
    }

    pub fn is_empty(&self) -> bool {
        self.is_idle() && self.claims.is_empty()
    }

    fn has_calls(&self) -> bool {
        !self.queue.is_empty() || self.ticket.is_some() || !self.states().all(State::is_memory)
    }

    /// A lock without calls writes nothing, so its last error may be hours old.
    fn forget_old_trouble(&mut self) {
        if !self.has_calls() {
            self.trouble = None;
        }
    }

    fn states(&self) -> impl Iterator<Item = &State> + Clone {
        self.claims.iter().map(|claim| &claim.state)
    }

    /// The number of callers that have a lease in the record, or have asked for one, and have not started.
    fn callers_in_record(&self) -> usize {
        self.states().filter_map(State::caller).count()
    }

    fn has_callers(&self) -> bool {
        !self.queue.is_empty() || self.callers_in_record() > 0
    }
}

/// Taking claims through transitions.
impl Lock {
    pub fn step_one(
        &mut self,
        id: CallId,
        context: &mut Context,
        transition: impl Fn(State, &mut Step) -> State,
    ) {
        let index = self.claims.iter().position(|claim| claim.id == id);
        let claim = index.map(|index| self.claims.remove(index)).or_else(|| self.queue.remove(id));
        self.step(Vec::from_iter(claim), context, transition);
    }

    /// Every claim but those in the local queue.
    fn step_all(&mut self, context: &mut Context, transition: impl Fn(State, &mut Step) -> State) {
        let claims = std::mem::take(&mut self.claims);
        self.step(claims, context, transition);
    }

    fn step_queued_too(&mut self, context: &mut Context, transition: impl Fn(State, &mut Step) -> State) {
        let mut claims = std::mem::take(&mut self.claims);
        claims.extend(self.queue.take_all());
        self.step(claims, context, transition);
    }

    /// Applies a transition to claims that have been taken out of the lock, and files them by their new states.
    fn step(
        &mut self,
        mut claims: Vec<Claim>,
        context: &mut Context,
        mut transition: impl FnMut(State, &mut Step) -> State,
    ) {
        if claims.is_empty() {
            return;
        }
        let health = Health {
            trouble: self.trouble.as_ref().map(|trouble| &trouble.error),
            seen_after: self.view.as_ref().map(|view| view.seen_by.sent),
            has_place: self.has_waiter() || self.ticket.is_some(),
        };
        let mut step = Step {
            context,
            lock: &self.name,
            health,
            claim: Claim::NOBODY,
            origin: None,
            spawned: Vec::new(),
        };
        for claim in &mut claims {
            step.apply(claim, &mut transition);
        }
        let spawned = step.spawned;
        claims.into_iter().chain(spawned).for_each(|claim| self.file(claim));
    }

    fn file(&mut self, claim: Claim) {
        match &claim.state {
            State::Ended => return,
            State::Queued(_) => return self.queue.insert(claim, self.callers_in_record()),
            // An owner's new lease takes the place of its overrun one, whichever of them is filed first.
            State::Standing(_) | State::Overrun(_) => {
                if self.states().any(|other| other.supersedes(&claim.state)) {
                    return;
                }
                self.claims.retain(|other| !claim.state.supersedes(&other.state));
                if self.states().filter(|state| state.is_memory()).count() >= MEMORIES {
                    self.claims.extract_if(.., |other| matches!(other.state, State::Overrun(_))).next();
                }
            }
            _ => {}
        }
        // Most locks have one claim for as long as they are held, so room for four would double their size.
        self.claims.reserve_exact(usize::from(self.claims.is_empty()));
        self.claims.push(claim);
    }
}
