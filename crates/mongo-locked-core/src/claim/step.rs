//! What a transition can see and do, and the pieces that several states share.

use super::{Claim, Image, State};
use crate::call::{Answer, CallId, Event, Origin, Report, Traced};
use crate::context::Context;
use crate::error::Error;
use crate::request::Seq;
use crate::rules::record::{LeaseId, LeaseRecord, LockRecord, Name};
use crate::rules::time::Moment;

/// The surroundings of one transition.
pub(crate) struct Step<'a> {
    pub context: &'a mut Context,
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
    /// Why writes have not got through since the last that did.
    pub trouble: Option<&'a Error>,
    /// When the newest request that showed the lock's record was sent.
    pub seen_after: Option<Moment>,
    /// Another caller of this client has a place in the record, or a ticket.
    pub has_place: bool,
}

impl Step<'_> {
    /// Takes `claim` through one transition.
    pub fn apply(&mut self, claim: &mut Claim, transition: impl FnOnce(State, &mut Self) -> State) {
        let from = claim.state.name();
        (self.claim, self.origin) = (claim.id, claim.origin.take());
        claim.state = transition(std::mem::replace(&mut claim.state, State::Ended), self);
        let to = claim.state.name();
        if self.context.reports_transitions && from != to {
            self.report(Report::Transition { lock: self.lock.clone(), claim: claim.id, from, to });
        }
        // A fixed lease is remembered for far longer than its call lasts.
        claim.origin = self.origin.take().filter(|_| !claim.state.is_memory());
    }

    pub(super) fn now(&self) -> Moment {
        self.context.now
    }

    pub(super) fn emit(&mut self, event: Event) {
        self.context.events.push_back(event);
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
        self.emit(Event::Answer { call: self.claim, answer: Err(error.about(self.lock)), report: None });
        State::Ended
    }

    /// Why the server has not answered.
    pub(super) fn unavailable(&self) -> Error {
        self.health.trouble.cloned().unwrap_or_else(Error::unanswered).about(self.lock)
    }

    /// Starts a claim that no caller knows of.
    pub(super) fn spawn(&mut self, state: State) {
        self.spawned.push(Claim { id: Claim::NOBODY, state, origin: self.origin.clone() });
    }
}

impl Claim {
    /// The id of a claim that only cleans up. Its answer goes to nobody.
    pub const NOBODY: CallId = CallId(u64::MAX);
}

/// The writes that carried one join, leave or amendment, and that have landed or may yet land unnoticed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Copies(Vec<Seq>);

impl Copies {
    pub fn add(&mut self, seq: Seq) {
        self.0.push(seq);
    }

    pub fn contains(&self, seq: Seq) -> bool {
        self.0.contains(&seq)
    }

    /// Forgets a copy whose fate is now known, and returns whether there was one.
    pub fn settle(&mut self, seq: Seq) -> bool {
        let was_there = self.contains(seq);
        // A new vector, since an empty one needs no memory for as long as the lease is held.
        self.0 = self.0.iter().copied().filter(|other| *other != seq).collect();
        was_there
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A lease of this client's that the server has confirmed.
#[derive(Debug, Clone)]
pub(crate) struct OwnLease {
    pub id: LeaseId,
    pub token: i64,
    /// The last request sent before the join was confirmed. Only a later one can prove the lease gone.
    pub known_after: Seq,
    /// The copies of its join that have had no definite answer. If there are any, its leave must bar them.
    pub joins: Copies,
}

impl OwnLease {
    /// With another token it would be a late copy of the join, which landed after the lease had gone.
    pub fn find_in<'a>(&self, record: &'a LockRecord) -> Option<&'a LeaseRecord> {
        record.lease(&self.id).filter(|stored| stored.token == self.token)
    }

    pub fn is_gone_from(&self, image: Image) -> bool {
        image.attempt.seq > self.known_after && self.find_in(image.record).is_none()
    }

    /// The stored lease, if this very write has renewed it. A higher `seq` comes from a later write, which a read
    /// can show before it is on disk.
    pub fn renewed_by<'a>(&self, image: Image<'a>) -> Option<&'a LeaseRecord> {
        self.find_in(image.record).filter(|stored| stored.seq == image.attempt.seq)
    }
}
