//! How a lock handles the outcome of a write. Replies may come late and in any order.

use super::state::{FailureStreak, Guess, Lock};
use crate::claim::{Dispatch, Image, Preview, State};
use crate::context::Context;
use crate::error::Error;
use crate::flow::Retry;
use crate::request::{Failure, Outcome, Seq, Written};
use crate::rules::record::LockRecord;
use crate::rules::time::{ClockSample, Moment};

/// What the writes of one request have in common.
#[derive(Clone, Copy)]
pub(crate) struct Batch {
    pub size: usize,
    /// They back off alike, so that their retries share a request again.
    pub jitter: f64,
}

impl Lock {
    pub fn on_outcome(&mut self, dispatch: Dispatch, outcome: Outcome, batch: Batch, context: &mut Context) {
        let was_awaited = self.in_flight.take_if(|seq| *seq == dispatch.seq).is_some();
        self.lookout.iter_mut().for_each(|lookout| lookout.on_outcome(context));
        match outcome {
            Outcome::Written(written) => self.on_written(dispatch, written, batch.jitter, context),
            Outcome::Applied(written) => self.on_applied(dispatch, &written, batch.jitter, context),
            Outcome::Checked { is_gone } => {
                self.failures = None;
                self.step_all(context, |state, cx| state.on_confirmation(dispatch, is_gone, cx));
            }
            Outcome::Missed => {
                self.guess = self.guess.after_miss();
                self.step_all(context, |state, _| state.on_not_applied(dispatch.seq));
            }
            Outcome::KeptOut => {
                (self.failures, self.was_kept_out) = (None, true);
                self.step_all(context, |state, _| state.on_not_applied(dispatch.seq));
            }
            Outcome::Unclear => self.guess = Guess::Irregular,
            Outcome::Failed(Failure { error, may_land, may_be_one_document, .. }) => {
                context.crowds.on_failed(&self.name);
                if !may_land {
                    self.step_all(context, |state, _| state.on_not_applied(dispatch.seq));
                }
                if was_awaited {
                    self.on_failed(&error, batch.jitter, context);
                    if may_be_one_document {
                        self.failures().retry.split(batch.size);
                    }
                }
                // Unless a later write has landed since, this is the latest news of the server.
                if let Some(streak) = &mut self.failures {
                    streak.error = error;
                }
            }
        }
    }

    /// The write is taking too long. It is not repeated yet, since the server may only be slow.
    pub fn on_overdue(&mut self, seq: Seq, context: &mut Context) {
        if self.in_flight == Some(seq) {
            self.step_all(context, |state, cx| state.on_delay(&Error::unanswered(), cx));
            self.failures();
        }
    }

    /// Later writes have got through, so this one is repeated. Its own reply still counts, if it comes.
    pub fn on_lost(&mut self, seq: Seq, batch_size: usize) {
        if self.in_flight.take_if(|awaited| *awaited == seq).is_some() {
            self.failures().retry.after_loss(batch_size);
        }
    }

    pub fn retry(&self) -> Retry {
        self.failures.as_ref().map(|streak| streak.retry).unwrap_or_default()
    }

    pub(super) fn retry_at(&self) -> Option<Moment> {
        self.retry().at
    }

    /// After a release, starts those of this client's waiters who are next, without waiting for the leave.
    pub(super) fn pass_on(&mut self, context: &mut Context) {
        let is_well = self.failures.is_none() && self.has_waiter();
        if let Some(view) = self.view.take_if(|view| is_well && context.is_recent(view.seen_by.sent)) {
            self.answer_callers(&view.record, view.seen_by.sent, view.clock, None, context);
            self.view = Some(view);
        }
    }

    /// Answers every caller for whom the record shows a grant, a busy lock or a job that is done. The record is from
    /// no earlier than `seen_after`.
    pub(super) fn answer_callers(
        &mut self,
        record: &LockRecord,
        seen_after: Moment,
        clock: ClockSample,
        swept_after: Option<Moment>,
        context: &mut Context,
    ) {
        if !self.has_callers() {
            return;
        }
        let preview = Preview::new(record, self.states(), clock, swept_after, context.is_recent(seen_after));
        // Looking through the whole local queue pays only when a mark covers one of the first callers.
        let first = self.queue.waiting().next().map(|(_, caller)| caller);
        let any_covered = self
            .states()
            .filter_map(State::caller)
            .chain(first)
            .any(|caller| caller.mark_in(&preview).is_some());
        let queued = self
            .queue
            .waiting()
            .take_while(|_| any_covered)
            .chain(self.queue.trying())
            .chain(self.queue.wary());
        let answered =
            queued.filter(|(_, caller)| caller.has_answer_in(&preview)).map(|(id, _)| id).collect();

        let mut claims = std::mem::take(&mut self.claims);
        claims.extend(self.queue.take(answered));
        self.step(claims, context, |state, cx| state.on_preview(&preview, cx));
    }

    fn on_written(&mut self, dispatch: Dispatch, written: Written, jitter: f64, context: &mut Context) {
        let empty = LockRecord::default();
        let image = Image { dispatch, written: &written, record: written.record().unwrap_or(&empty) };
        self.failures = None;
        self.guess = Guess::of(image.record);
        self.learn_of_crowd(image, jitter, context);
        self.show_write_to_ticket(image, context);
        self.step_all(context, |state, cx| state.on_written(image, cx));
        self.find_leases(image, context);

        // A record that was read back may have been written last by another client's stalled write.
        let (server, record) = match written {
            Written::Exact(record) => (record.written_at, record),
            Written::ReadBack(record) => (record.latest_time(), record),
            Written::Vacated | Written::Missing => return self.view = None,
        };
        let clock = ClockSample { server, sent: dispatch.sent, received: context.now };
        if let Some(lookout) = &mut self.lookout {
            lookout.on_written(dispatch, &record, clock, context);
        }
        self.answer_callers(&record, dispatch.sent, clock, Some(dispatch.sent), context);
        self.keep_view(dispatch, record, clock, context);
    }

    /// No caller is answered by this record, and so the lock keeps none.
    fn on_applied(&mut self, dispatch: Dispatch, written: &Written, jitter: f64, context: &mut Context) {
        let empty = LockRecord::default();
        let image = Image { dispatch, written, record: written.record().unwrap_or(&empty) };
        (self.guess, self.view) = (Guess::of(image.record), None);
        self.learn_of_crowd(image, jitter, context);
        self.step_all(context, |state, cx| state.on_applied(image, cx));
    }

    /// Call this before the claims see the write.
    fn learn_of_crowd(&mut self, Image { dispatch, record, .. }: Image, jitter: f64, context: &mut Context) {
        // A write's time is that of its start. The round trip bounds the stamps of a clock that has since gone back.
        let overtaken = (record.latest_time() - record.written_at).min(context.now - dispatch.sent);
        context.crowds.on_written(&self.name, overtaken, jitter, context.now);
        self.join_at = context.crowds.join_at(&self.name);
        context.note_record(&self.name, record);
        let Some(lookout) = &mut self.lookout else { return };
        if context.is_alone_in(record) {
            context.crowds.on_alone(&self.name);
        } else if self.claims.iter().any(|claim| claim.state.has_lost_race(record)) {
            lookout.looks_twice = true;
            context.crowds.on_lost_race(&self.name);
        }
    }

    /// One call at a time, since what one finds depends on what the others have found.
    fn find_leases(&mut self, image: Image, context: &mut Context) {
        while let Some(index) = self.claims.iter().position(|claim| claim.state.is_answerable_by(image)) {
            let claim = self.claims.remove(index);
            let mut others = std::mem::take(&mut self.claims);
            self.step(vec![claim], context, |state, cx| state.find(image.record, &mut others, cx));
            others.retain(|claim| !matches!(claim.state, State::Ended));
            self.claims.splice(..0, others);
        }
    }

    fn on_failed(&mut self, error: &Error, jitter: f64, context: &mut Context) {
        self.step_all(context, |state, cx| state.on_delay(error, cx).on_error(error, cx));
        if !error.is_transient() {
            self.step_queued_too(context, |state, cx| state.on_error(error, cx));
        }
        let needed_by = self.needs_reply_by(context.now);
        self.failures().retry.after_failure(needed_by, jitter, context);
    }

    fn failures(&mut self) -> &mut FailureStreak {
        self.failures.get_or_insert_with(|| {
            Box::new(FailureStreak { error: Error::unanswered(), retry: Retry::default() })
        })
    }
}
