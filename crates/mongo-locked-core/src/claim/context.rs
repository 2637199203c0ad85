//! What a transition can see and do.

use super::state::{Claim, State};
use crate::call::{Answer, CallId, Event, Origin, Report, Traced};
use crate::context::Context;
use crate::error::Error;
use crate::rules::record::Name;
use crate::rules::time::Moment;

/// What one claim's transition may read, and where its answers, reports and new claims go.
pub(crate) struct ClaimContext<'a> {
    pub client: &'a mut Context,
    pub lock: &'a Name,
    pub health: Health<'a>,
    pub claim: CallId,
    pub origin: Option<Origin>,
    /// Claims that transitions have split off, such as the leave of a lease whose caller joins again.
    pub spawned: Vec<Claim>,
}

/// How the lock's dealings with the server are going.
#[derive(Clone, Copy, Default)]
pub(crate) struct Health<'a> {
    /// The latest failure of a write, unless another write has landed since.
    pub last_error: Option<&'a Error>,
    /// When the newest request that showed the lock's record was sent.
    pub seen_after: Option<Moment>,
    /// Another caller of this client has a place in the record, or a ticket.
    pub has_place: bool,
}

impl ClaimContext<'_> {
    /// Takes `claim` through one transition.
    pub fn apply(&mut self, claim: &mut Claim, transition: impl FnOnce(State, &mut Self) -> State) {
        let from = claim.state.name();
        (self.claim, self.origin) = (claim.id, claim.origin.take());
        claim.state = transition(std::mem::replace(&mut claim.state, State::Ended), self);
        let to = claim.state.name();
        if self.client.reports_transitions && from != to {
            self.report(Report::Transition { lock: self.lock.clone(), claim: claim.id, from, to });
        }
        // A fixed lease is remembered long after its call has ended, and must not keep that call's tracing span open.
        claim.origin = self.origin.take().filter(|_| !claim.state.is_memory());
    }

    pub(super) fn now(&self) -> Moment {
        self.client.now
    }

    pub(super) fn emit(&mut self, event: Event) {
        self.client.events.push_back(event);
    }

    pub(super) fn report(&mut self, report: Report) {
        self.emit(Event::Report(self.traced(report)));
    }

    pub(super) fn traced(&self, report: Report) -> Traced {
        Traced { report, origin: self.origin.clone() }
    }

    pub(super) fn answer(&mut self, answer: Answer, report: Option<Report>) {
        let report = report.map(|report| self.traced(report));
        self.emit(Event::Answer { call: self.claim, answer: Ok(answer), report });
    }

    /// Answers the call with an error, and gives the state of a claim that has nothing to clean up.
    pub(super) fn fail(&mut self, error: Error) -> State {
        self.client.answer(self.claim, Err(error.about(self.lock)));
        State::Ended
    }

    /// The error for a call that has run out of time. It is the latest failure, if there has been one.
    pub(super) fn unavailable(&self) -> Error {
        self.health.last_error.cloned().unwrap_or_else(Error::unanswered).about(self.lock)
    }

    /// Starts a claim that no caller knows of.
    pub(super) fn spawn(&mut self, state: State) {
        self.spawned.push(Claim { id: Claim::NOBODY, state, origin: self.origin.clone() });
    }

    /// The same for one that must not keep the tracing span of its call open.
    pub(super) fn spawn_untraced(&mut self, state: State) {
        self.spawned.push(Claim { id: Claim::NOBODY, state, origin: None });
    }
}
