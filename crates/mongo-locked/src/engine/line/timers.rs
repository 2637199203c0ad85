//! What the passing of time does to a line.

use std::time::Duration;

use super::parties::Caller;
use super::{Context, Line};
use crate::rules::record::LeaseId;
use crate::rules::time::Moment;

/// How long a caller whose wait has run out gives the server to say that the lock really is busy.
const LAST_TRY: Duration = Duration::from_secs(2);

const FASTEST_POLL: Duration = Duration::from_millis(2);
const SLOWEST_POLL: Duration = Duration::from_millis(256);

enum Verdict {
    Stay,
    Busy,
    Unavailable,
}

impl Line {
    pub fn tick(&mut self, context: &Context) {
        let now = context.now;
        for holder in &mut self.holders {
            holder.notice_loss(context);
        }
        for mut caller in self.lobby.take_due(now) {
            match self.judge(&mut caller, None, context) {
                Verdict::Stay => self.lobby.insert(caller),
                verdict => self.dismiss(caller, &verdict, context),
            }
        }
        if self.waiters.iter().any(|waiter| waiter.caller.timer() <= now || waiter.joined_too_long_ago(now)) {
            self.tick_waiters(context);
        }
        if !self.leavers.is_empty() {
            self.tick_leavers(now);
        }
    }

    /// When `tick`, `lane` or `wants_poll` will next have something new to say.
    pub fn next_timer(&self, now: Moment) -> Moment {
        let holders = self.live_holders().flat_map(|holder| [holder.renew_at, holder.hold.deadline()]);
        let waiters = self.waiters.iter().flat_map(|waiter| [waiter.caller.timer(), waiter.write_at()]);
        let leavers = self.leavers.iter().flat_map(|leaver| {
            leaver.replies.iter().map(|(at, _)| *at).chain([leaver.awaited_until, leaver.forget_at])
        });
        let others = [self.lobby.next_timer(), self.sweep_at(), self.next_poll()];
        let retry = self.trouble.as_ref().map(|trouble| trouble.retry_at);
        let all = holders.chain(waiters).chain(leavers).chain(others).chain(retry);
        all.filter(|at| *at > now).min().unwrap_or(Moment::NEVER)
    }

    pub fn wants_poll(&self, now: Moment) -> bool {
        self.next_poll() <= now
    }

    /// Polls quickly while a hand-off is likely: near the head of a queue that has lately moved.
    pub fn schedule_poll(&mut self, context: &Context) {
        // Callers shut out of a full document have no lease for a notice to name.
        let pushed = context.listening && self.has_queued_waiter();
        self.poll_at = self.view.as_ref().filter(|_| !pushed).map_or(Moment::NEVER, |view| {
            let is_ours = |id: &LeaseId| self.waiters.iter().any(|waiter| waiter.id == *id);
            let ahead = view.record.waiters().iter().take_while(|lease| !is_ours(&lease.id)).count();
            let base = FASTEST_POLL + (context.now - view.moved_at) / 12;
            let interval =
                base.saturating_mul(u32::try_from(ahead + 1).unwrap_or(u32::MAX)).min(SLOWEST_POLL);
            let step = Duration::from_millis(1 << interval.as_millis().ilog2()) / 2;
            (context.now + interval).align(step)
        });
    }

    fn next_poll(&self) -> Moment {
        if self.view.is_some() && self.has_callers() { self.poll_at } else { Moment::NEVER }
    }

    /// When the first lease in the record is due. Expiry sends no notice, and it takes a write to drop one.
    pub(super) fn sweep_at(&self) -> Moment {
        let Some(view) = self.view.as_ref().filter(|_| self.has_callers()) else { return Moment::NEVER };
        let first = view.record.leases.iter().map(|lease| lease.expires_at).min();
        first.map_or(Moment::NEVER, |expiry| view.clock.surely_past(expiry))
    }

    fn tick_waiters(&mut self, context: &Context) {
        for mut waiter in std::mem::take(&mut self.waiters) {
            let was_try = waiter.caller.is_try;
            match self.judge(&mut waiter.caller, Some(&waiter.id), context) {
                Verdict::Stay if waiter.joined_too_long_ago(context.now) => self.requeue(waiter, context),
                Verdict::Stay => {
                    if waiter.caller.is_try && !was_try {
                        waiter.write_now();
                    }
                    self.waiters.push(waiter);
                }
                verdict => {
                    let caller = self.withdraw(waiter, context);
                    self.dismiss(caller, &verdict, context);
                }
            }
        }
    }

    fn tick_leavers(&mut self, now: Moment) {
        for mut leaver in std::mem::take(&mut self.leavers) {
            for (_, reply) in leaver.replies.extract_if(.., |(at, _)| *at <= now) {
                drop(reply.send(Err(self.unavailable())));
            }
            if now < leaver.forget_at && (leaver.was_seen || self.has_loose_join(&leaver.id)) {
                self.leavers.push(leaver);
            } else {
                self.loose_joins.retain(|(id, _)| *id != leaver.id);
            }
        }
    }

    /// Busy takes evidence: a record read since the call, from a server that still answers.
    fn judge(&self, caller: &mut Caller, lease: Option<&str>, context: &Context) -> Verdict {
        let view = self.view.as_ref().filter(|view| view.seen_by.sent >= caller.arrived);
        if context.now >= caller.wait_until {
            let blocked = view.is_some_and(|view| match lease {
                Some(id) => view.record.waiters().iter().any(|waiter| *waiter.id == *id),
                None => !view.record.would_grant(caller.terms.limit),
            });
            if blocked && self.trouble.is_none() && context.now < self.sweep_at() {
                return Verdict::Busy;
            }
            (caller.is_try, caller.wait_until) = (true, Moment::NEVER);
            let last_try =
                if self.trouble.is_some() { LAST_TRY.min(context.timeout) } else { context.timeout };
            caller.give_up_at = caller.give_up_at.min(context.now + last_try);
        }
        if context.now >= caller.give_up_at {
            let behind_a_waiter = lease.is_none() && self.trouble.is_none() && self.has_queued_waiter();
            if caller.is_try || !(view.is_some() || behind_a_waiter) {
                return Verdict::Unavailable;
            }
            caller.give_up_at = Moment::NEVER;
        }
        Verdict::Stay
    }

    fn dismiss(&self, caller: Caller, verdict: &Verdict, context: &Context) {
        match (verdict, &self.view) {
            (Verdict::Busy, Some(view)) => caller.answer_busy(&self.name, &view.record, context),
            _ => caller.answer(Err(self.unavailable())),
        }
    }
}
