//! What the server's answers mean for a line. They may come late and in any order.

use std::time::Duration;

use super::parties::{Place, Waiter};
use super::{Attempt, Context, Line, Trouble, View};
use crate::engine::telemetry::Event;
use crate::error::{Error, LossReason};
use crate::rules::record::{LeaseRecord, LockRecord};
use crate::rules::time::{ClockSample, Moment};
use crate::rules::timeline::Term;
use crate::store::{Failure, Written};

const FIRST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_millis(500);

/// One blocked document stalls its whole batch, so an overdue batch is retried in this many parts.
const BATCH_SPLIT: usize = 32;

impl Line {
    pub fn written(&mut self, attempt: Attempt, written: Written, context: &Context) {
        self.awaited.take_if(|seq| *seq == attempt.seq);
        self.trouble = None;
        self.finish_leavers(attempt, &written, context);
        let (record, has_time) = match written {
            Written::Record(record) => (record, true),
            Written::Vacated | Written::Missing => (LockRecord::default(), false),
        };
        self.alone = record.is_plain() && record.leases.len() == 1;
        self.renew_holders(attempt, &record);

        let answered = self.loose_joins.extract_if(.., |(_, seq)| *seq == attempt.seq);
        let joined: Vec<_> = answered.map(|(id, _)| id).collect();
        for mut waiter in std::mem::take(&mut self.waiters) {
            let in_queue = self.confirm(&mut waiter, attempt, &record, context);
            if in_queue.unwrap_or(!joined.contains(&waiter.id)) {
                self.waiters.push(waiter);
            } else {
                self.requeue(waiter, context);
            }
        }
        if has_time {
            let clock = ClockSample { server: record.written_at, sent: attempt.sent, received: context.now };
            self.answer_callers(&record, clock, context);
            self.refuse_tries(attempt, &record, context);
            self.keep_view(attempt, record, clock, context.now);
        } else {
            self.view = None;
        }
        if std::mem::take(&mut self.woken_in_flight) {
            self.poll_at = context.now;
        } else {
            self.schedule_poll(context);
        }
    }

    /// A read can show a grant, but it confirms no term and proves no loss: the primary may be stale.
    pub fn polled(&mut self, attempt: Attempt, record: Option<LockRecord>, context: &Context) {
        let record = record.unwrap_or_default();
        for waiter in &mut self.waiters {
            if waiter.place.is_some_and(|place| place.known_after < attempt.seq)
                && record.lease(&waiter.id).is_none()
            {
                waiter.write_now();
            }
        }
        if let Some(clock) = self.view.as_ref().map(|view| view.clock) {
            self.answer_callers(&record, clock, context);
            self.keep_view(attempt, record, clock, context.now);
        }
    }

    pub fn failed(&mut self, attempt: Attempt, Failure { error, may_land, .. }: Failure, context: &Context) {
        if !may_land {
            self.loose_joins.retain(|(_, seq)| *seq != attempt.seq);
        }
        if self.awaited.take_if(|seq| *seq == attempt.seq).is_some() {
            self.report_failed_renewals(&error, context);
        } else if self.trouble.is_none() {
            // A later write has succeeded since.
            return;
        }
        if !error.is_transient() {
            self.refuse_callers(&error, context);
            let refusal = Err(error.clone().about(&self.name));
            self.leavers
                .extract_if(.., |leaver| leaver.was_carried_by(attempt.seq))
                .for_each(|l| l.reply(&refusal));
        }
        let longest = (self.shortest_term() / 10).min(LONGEST_RETRY);
        let trouble = self.trouble();
        trouble.retry_at = context.now + (FIRST_RETRY * 2_u32.pow(trouble.failures.min(8))).min(longest);
        trouble.failures = trouble.failures.saturating_add(1);
        trouble.error = error;
    }

    pub fn overdue(&mut self, seq: i64, batch_size: usize, context: &Context) {
        if self.awaited.take_if(|awaited| *awaited == seq).is_some() {
            self.report_failed_renewals(&Error::unanswered(), context);
            self.trouble().batch_limit = batch_size.div_ceil(BATCH_SPLIT);
        }
    }

    fn trouble(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_with(|| {
            let error = Error::unanswered();
            Box::new(Trouble { error, failures: 0, retry_at: Moment::ORIGIN, batch_limit: usize::MAX })
        })
    }

    fn report_failed_renewals(&self, error: &Error, context: &Context) {
        for holder in self.live_holders().filter(|holder| holder.renew_at <= context.now) {
            context.telemetry.report(Event::RenewalFailed {
                lock: &self.name,
                token: holder.hold.token,
                error,
            });
        }
    }

    fn finish_leavers(&mut self, attempt: Attempt, written: &Written, context: &Context) {
        for leaver in self.leavers.extract_if(.., |leaver| leaver.was_carried_by(attempt.seq)) {
            self.loose_joins.retain(|(id, _)| *id != leaver.id);
            let only_copy = leaver.sent_in == Some((attempt.seq, attempt.seq));
            let loss =
                leaver.held.as_ref().and_then(|(hold, _)| written.loss_of(&hold.id, hold.token, only_copy));
            leaver.finish(loss, context);
        }
        for leaver in &mut self.leavers {
            leaver.was_seen |= written.record().is_some_and(|record| record.lease(&leaver.id).is_some());
        }
    }

    fn renew_holders(&mut self, attempt: Attempt, record: &LockRecord) {
        for holder in self.holders.iter_mut().filter(|holder| !holder.is_lost) {
            let hold = &holder.hold;
            // With another token it is a late copy of the join, which landed after the lease had gone.
            match record.lease(&hold.id).filter(|lease| lease.token == hold.token) {
                Some(lease) if lease.revoked.is_some() => hold.end(LossReason::Revoked),
                Some(lease) if lease.seq >= attempt.seq => {
                    hold.extend(Term::confirmed(lease, attempt.sent, holder.ttl));
                    holder.schedule_renewal(lease);
                }
                None if attempt.seq > holder.known_after => {
                    hold.end(record.fate_of(hold.token).unwrap_or(LossReason::Removed));
                }
                Some(_) | None => {}
            }
        }
    }

    /// Whether the waiter has a good place in the queue, as far as this write can tell.
    fn confirm(
        &self,
        waiter: &mut Waiter,
        attempt: Attempt,
        record: &LockRecord,
        context: &Context,
    ) -> Option<bool> {
        let own = |lease: &&LeaseRecord| waiter.place.is_none_or(|place| place.token == lease.token);
        let Some(lease) = record.lease(&waiter.id).filter(own) else {
            return waiter.place.map(|place| attempt.seq <= place.known_after);
        };
        if lease.seq < attempt.seq && waiter.place.is_some() {
            return Some(true);
        }
        let (too_late, known) = (waiter.joined_too_long_ago(context.now), waiter.place);
        let confirmed = Term::confirmed(lease, attempt.sent, waiter.caller.terms.ttl);
        let term = known.map_or(confirmed, |place| place.term.or_later(confirmed));
        let known_after = known.map_or(self.last_seq, |place| place.known_after);
        waiter.place = Some(Place { token: lease.token, known_after, term, renew_at: term.renew_at() });
        Some(!too_late && lease.seq >= attempt.seq)
    }

    /// Sends a waiter back to the lobby, from where it joins again under a new id.
    pub(super) fn requeue(&mut self, waiter: Waiter, context: &Context) {
        let caller = self.withdraw(waiter, context);
        self.lobby.arrive(caller, self.waiters.len());
    }

    fn keep_view(&mut self, attempt: Attempt, record: LockRecord, clock: ClockSample, now: Moment) {
        let head = |record: &LockRecord| record.leases.first().map(|lease| lease.token);
        let moved_at = match &self.view {
            _ if !self.has_callers() => return self.view = None,
            Some(view) if view.seen_by.seq > attempt.seq && view.clock.sent >= clock.sent => return,
            Some(view) if head(&view.record) == head(&record) => view.moved_at,
            _ => now,
        };
        self.view = Some(Box::new(View { record, seen_by: attempt, clock, moved_at }));
    }
}
