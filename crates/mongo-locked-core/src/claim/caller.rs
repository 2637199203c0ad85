//! A caller that waits for the lock, and how long it is willing to.

use std::time::Duration;

use super::context::ClaimContext;
use super::preview::Preview;
use super::state::{Caller, Patience, State};
use crate::call::{Answer, Event, LeaseKind, Report, Terms};
use crate::context::Context;
use crate::error::{Error, ErrorKind};
use crate::rules::time::Moment;
use crate::rules::timeline;
use mongo_locked_spec::limits::TTL;

/// A write that was sent this shortly before a wait ran out still counts as that caller's last try.
const LAST_TRY_LEAD: Duration = Duration::from_millis(100);

impl Caller {
    pub fn new(terms: Terms, context: &Context) -> Self {
        let (arrived, give_up_at) = (context.now, context.give_up_at());
        let patience = match terms.wait_left() {
            None => Patience::Tries { since: arrived, give_up_at },
            Some(left) => Patience::Waits { until: arrived + left, give_up_at: Some(give_up_at) },
        };
        Self { terms, arrived, has_turn: false, is_wary: false, patience }
    }

    pub fn is_try(&self) -> bool {
        matches!(self.patience, Patience::Tries { .. })
    }

    /// A record from before this cannot decide what becomes of the caller.
    pub fn asks_since(&self) -> Moment {
        if let Patience::Tries { since, .. } = self.patience { since } else { self.arrived }
    }

    pub fn time_left(&self, now: Moment) -> Duration {
        if let Patience::Waits { until, .. } = self.patience { until - now } else { Duration::ZERO }
    }

    /// The term to ask for in a write that is sent `now`.
    pub fn holding_term(&self, now: Moment) -> Duration {
        match self.terms.kind {
            LeaseKind::Fixed { has_end_date: true, .. } if !self.terms.wait.is_zero() => {
                self.terms.ttl.saturating_sub(now - self.arrived).max(*TTL.start())
            }
            _ => timeline::holding_term(self.terms.ttl, self.terms.max_hold),
        }
    }

    pub(super) fn waiting_term(&self, now: Moment) -> Duration {
        timeline::waiting_term(self.holding_term(now))
    }

    pub fn next_timer(&self) -> Option<Moment> {
        match self.patience {
            Patience::Waits { until, give_up_at } => {
                Some(give_up_at.into_iter().fold(until, Moment::min)).filter(|at| *at != Moment::NEVER)
            }
            Patience::Tries { give_up_at, .. } => Some(give_up_at),
        }
    }

    /// Turns a wait that has run out into a last try. Returns true, and answers the call, if the server has had its time.
    pub(super) fn gives_up(&mut self, cx: &mut ClaimContext) -> bool {
        let (now, health) = (cx.now(), cx.health);
        if health.seen_after >= Some(self.arrived) || (health.has_place && health.last_error.is_none()) {
            self.reach_server();
        }
        if let Patience::Waits { until, give_up_at } = self.patience
            && now >= until
        {
            let overdue_at = cx.client.give_up_after(Some(Duration::ZERO));
            self.patience = Patience::Tries {
                since: until.earlier_by(LAST_TRY_LEAD).max(self.arrived),
                give_up_at: give_up_at.into_iter().fold(overdue_at, Moment::min),
            };
        }
        let is_overdue = self.next_timer().is_some_and(|at| now >= at);
        if is_overdue {
            cx.fail(cx.unavailable());
        }
        is_overdue
    }

    pub(super) fn reach_server(&mut self) {
        if let Patience::Waits { give_up_at, .. } = &mut self.patience {
            *give_up_at = None;
        }
    }

    /// Whether a caller that has no lease can be told that the lock is busy, or that its job is done.
    pub fn has_answer_in(&self, preview: &Preview) -> bool {
        let Terms { limit, weight, .. } = self.terms;
        let is_busy = self.can_be_refused_by(preview) && !preview.after_leaves.would_grant(limit, weight);
        is_busy || self.mark_in(preview).is_some()
    }

    pub(super) fn on_preview(self, preview: &Preview, cx: &mut ClaimContext) -> State {
        if !self.has_answer_in(preview) {
            return State::Queued(self);
        }
        if let Some(token) = self.mark_in(preview) {
            cx.answer(Answer::Marked(token), None);
        } else {
            self.answer_busy(preview, cx);
        }
        State::Ended
    }

    /// The token of the lock's mark, if the caller yields to that.
    pub fn mark_in(&self, preview: &Preview) -> Option<i64> {
        let (marks, mark) = self.terms.yields_to.zip(preview.after_releases.last.as_ref())?;
        marks.is_met_by(mark, preview.clock.latest_at(self.arrived)).then_some(mark.token)
    }

    pub(super) fn can_be_refused_by(&self, preview: &Preview) -> bool {
        matches!(self.patience, Patience::Tries { since, .. } if preview.swept_after >= Some(since))
    }

    pub(super) fn answer_busy(&self, preview: &Preview, cx: &mut ClaimContext) {
        if !self.is_wary {
            cx.client.note_refusal(cx.lock, self.terms.wait, preview.clock);
        }
        let record = &preview.after_leaves;
        let busy = Error::busy(cx.lock, record.holders().first().map(|lease| &*lease.holder));
        self.refuse(record.clash_of_limits(self.terms.limit).into_iter().fold(busy, Error::noting), cx);
    }

    pub(super) fn refuse(&self, error: Error, cx: &mut ClaimContext) {
        let (holder, waited) = (error.holder().map(Into::into), cx.now() - self.arrived);
        let report = (error.kind() == ErrorKind::Busy)
            .then(|| cx.traced(Report::Busy { lock: cx.lock.clone(), holder, waited }));
        cx.emit(Event::Answer { call: cx.claim, answer: Err(error), report });
    }
}
