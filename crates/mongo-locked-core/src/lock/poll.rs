//! How waiting callers learn that the lock has moved: by a notice, by polling, or by a write when a lease expires.

use std::time::Duration;

use super::lookout::Move;
use super::observation::pace;
use super::state::{Lock, View};
use crate::claim::{Caller, Dispatch, State};
use crate::context::Context;
use crate::rules::record::{LeaseRecord, LockRecord, Name, client_of, time_for, token_time};
use crate::rules::time::{ClockSample, Moment};
use crate::rules::timeline::FASTEST_POLL;

const SLOWEST_POLL: Duration = Duration::from_millis(256);

/// How many waiters count as near the head of a crowd.
const NEAR_HEAD: u32 = 3;

impl Lock {
    /// Whether the lock is worth a stream of notices. Each stream costs the server something for every write, and a crowd
    /// would open one for every grant. So there, only a waiter that is near the head and has been kept waiting wants one.
    pub fn wants_notices(&self) -> bool {
        if self.view.as_ref().is_none_or(|view| view.record.tickets.is_none()) {
            return self.has_waiter();
        }
        self.first_waiter().is_some_and(|(ahead, lease)| {
            ahead < NEAR_HEAD as usize && lease.renewed_at > token_time(lease.token) + SLOWEST_POLL
        })
    }

    /// When the lock wants its record to be read.
    pub fn read_at(&self) -> Option<Moment> {
        // A write shows the record too. In a crowd, a read beside it would cost the server a socket for each waiter.
        let is_writing_by =
            |at| self.in_flight.is_some() || self.states().filter_map(State::write_at).any(|due| due <= at);
        // A caller whose join is on its way learns all that it needs from the reply to that. So does one whose grant awaits a
        // renewal, and on a slow link its polls would take the sockets that the renewal needs.
        let awaits_grant = |view: &&View| {
            self.states().filter_map(State::waiting_lease).any(|id| !view.record.is_granted(id))
        };
        let poll_at = self
            .waiting_view()
            .filter(awaits_grant)
            .and_then(|view| view.poll_at.filter(|at| view.record.tickets.is_none() || !is_writing_by(*at)));
        let of_watch = self.watch.as_ref().and_then(|watch| watch.poll_at);
        self.states().filter_map(State::read_at).chain(poll_at).chain(of_watch).chain(self.look_at()).min()
    }

    /// When the wary callers want a read. They do not while a write is in flight, which will show the record too.
    fn look_at(&self) -> Option<Moment> {
        let lookout = self.lookout.as_ref().filter(|_| self.in_flight.is_none())?;
        let (_, first) = self.queue.wary().next()?;
        let (_, last) = self.queue.wary().next_back()?;
        Some(lookout.look_at([first, last].iter().any(|caller| lookout.next_move(caller, 0) == Move::Look)))
    }

    /// Whether a read that is sent now could tell a caller that the lock is busy.
    pub fn may_be_refused_by_read(&self) -> bool {
        let queued = self.queue.trying().chain(self.queue.wary()).map(|(_, caller)| caller);
        self.lookout.is_some() && queued.chain(self.states().filter_map(State::caller)).any(Caller::is_try)
    }

    /// Gives the name for a read that is about to be sent.
    pub fn take_read(&mut self, context: &Context) -> Name {
        self.claims.iter_mut().for_each(|claim| claim.state.on_read_sent(context.now));
        self.lookout.iter_mut().for_each(|lookout| lookout.on_read_sent(context.now));
        self.schedule_poll(context);
        self.schedule_watch(context);
        self.name.clone()
    }

    pub fn on_read(&mut self, dispatch: Dispatch, record: LockRecord, context: &mut Context) {
        self.step_all(context, |state, cx| state.on_read(dispatch, &record, cx));
        self.show_read_to_watch(dispatch, &record, context);
        if self.has_callers() {
            context.note_record(&self.name, &record);
        }
        let of_ticket = self.ticket.as_ref().and_then(|ticket| ticket.clock());
        let of_lookout = self.lookout.as_ref().map(|lookout| lookout.clock);
        let is_conclusive =
            self.lookout.as_mut().is_some_and(|lookout| lookout.on_read(dispatch, &record, context));
        if let Some(clock) = self.view.as_ref().map(|view| view.clock).or(of_ticket).or(of_lookout) {
            self.answer_callers(
                &record,
                dispatch.sent,
                clock,
                is_conclusive.then_some(dispatch.sent),
                context,
            );
            self.replace_view(dispatch, record, clock, context);
            self.adjust_poll(context);
        }
    }

    pub fn on_read_failed(&mut self, context: &mut Context) {
        let wary = self.queue.take(self.queue.wary().map(|(id, _)| id).collect());
        self.step(wary, context, |state, _| state.stop_being_wary());
    }

    /// Takes the record's [`wake`](LockRecord::wake) from a notice. A waiter that is named there without a `?`, once for each
    /// of its slots, has been granted and starts without a read.
    pub fn on_wake(&mut self, wake: &str, context: &mut Context) {
        if let Some(view) = &mut self.view {
            view.poll_at = Some(context.now);
            let is_named = |lease: &&LeaseRecord| {
                wake.split(' ').filter(|id| **id == *lease.id).count() >= lease.weight as usize
            };
            let (leases, clock) = (view.record.leases.iter().filter(is_named).cloned().collect(), view.clock);
            let (granted, seen_after) = (LockRecord { leases, ..LockRecord::default() }, view.seen_by.sent);
            self.answer_callers(&granted, seen_after, clock, None, context);
        }
        self.was_woken_in_flight = self.in_flight.is_some();
    }

    /// When the first lease in the record is due to expire. That sends no notice, and it takes a write to drop one.
    pub(super) fn sweep_at(&self) -> Option<Moment> {
        let view = self.waiting_view()?;
        // A stamp that is later than the last write may be from a clock that has since gone back, as in a failover. By that
        // stamp a lease would seem due when it is not, and every reply would ask for another write.
        let doubt = view.record.latest_time() - view.record.written_at;
        view.record.leases.iter().map(|lease| view.clock.surely_past(lease.expires_at + doubt)).min()
    }

    /// Takes in the record from a write.
    pub(super) fn keep_view(
        &mut self,
        dispatch: Dispatch,
        record: LockRecord,
        clock: ClockSample,
        context: &Context,
    ) {
        self.replace_view(dispatch, record, clock, context);
        self.schedule_poll(context);
        if let (true, Some(view)) = (std::mem::take(&mut self.was_woken_in_flight), &mut self.view) {
            view.poll_at = Some(context.now);
        }
    }

    fn replace_view(
        &mut self,
        dispatch: Dispatch,
        record: LockRecord,
        clock: ClockSample,
        context: &Context,
    ) {
        let head = |record: &LockRecord| record.leases.first().map(|lease| lease.token);
        let (moved_at, poll_at) = match &self.view {
            _ if !self.has_callers() => return self.view = None,
            Some(view) if view.seen_by.seq > dispatch.seq && view.clock.sent >= clock.sent => return,
            Some(view) if head(&view.record) == head(&record) => (view.moved_at, view.poll_at),
            view => (context.now, view.as_ref().and_then(|view| view.poll_at)),
        };
        let is_open = record.tickets.is_none() && record.has_place_for(&context.config.id);
        self.view = Some(Box::new(View { record, seen_by: dispatch, clock, is_open, moved_at, poll_at }));
    }

    /// The next poll was timed when a read was sent, and its reply may show that the waiter has moved up. Only in a crowd is
    /// the poll put off as well, since on a slow link that would add a round trip to every interval.
    fn adjust_poll(&mut self, context: &Context) {
        let Some(view) = self.view.as_ref().filter(|_| !context.is_listening) else { return };
        let at_latest = view.poll_at.filter(|_| view.record.tickets.is_none());
        self.schedule_poll(context);
        if let Some(view) = &mut self.view {
            view.poll_at = view.poll_at.into_iter().chain(at_latest).min();
        }
    }

    /// Polls quickly while a hand-off is likely: near the head of a queue that has lately moved, or whose holder has had
    /// its usual turn.
    fn schedule_poll(&mut self, context: &Context) {
        let ahead = self.first_waiter().map_or(0, |(ahead, _)| ahead);
        let Some(view) = &mut self.view else { return };
        let (ahead, turn, held) =
            (&view.record.waiters()[..ahead], view.record.turn, context.now - view.moved_at);
        let at_head = FASTEST_POLL + held.min(held.abs_diff(turn)) / 12;
        // A client's waiters that stand together need one hand-off, and those at a semaphore have theirs side by side.
        let runs = ahead.chunk_by(|one, next| client_of(&one.id) == client_of(&next.id));
        let each_hand_off = |delay: Duration| runs.clone().map(|run| delay / run[0].limit).sum::<Duration>();
        // The turns ahead may be far shorter than usual.
        let longest =
            (FASTEST_POLL * 2 + held / 12).saturating_mul(u32::try_from(ahead.len() + 1).unwrap_or(1));
        let usual = at_head + each_hand_off(at_head + FASTEST_POLL) + time_for(ahead, turn / 2);
        let mut interval = usual.min(longest).min(SLOWEST_POLL);
        // In a crowd, reads compete with the hand-offs for the server.
        if view.record.tickets.is_some() {
            let pace = pace(view.record.leases.iter(), &view.record, view.clock.earliest_at(context.now));
            let slower = (each_hand_off(interval) / NEAR_HEAD).clamp(interval, interval * 4);
            interval = slower.max(each_hand_off(pace));
        }
        let step = Duration::from_millis(1 << interval.as_millis().ilog2()) / 2;
        view.poll_at = (!context.is_listening).then(|| context.grid.align(context.now + interval, step));
    }

    /// The client's first lease that waits in the record, and how many wait ahead of it.
    fn first_waiter(&self) -> Option<(usize, &LeaseRecord)> {
        let is_ours =
            |lease: &LeaseRecord| self.states().any(|state| state.waiting_lease() == Some(&lease.id));
        self.view.as_ref()?.record.waiters().iter().enumerate().find(|(_, lease)| is_ours(lease))
    }

    /// The view, if a caller is in the record. Other callers need no polls: they are about to join, or their ticket polls
    /// for them.
    fn waiting_view(&self) -> Option<&View> {
        self.view.as_deref().filter(|_| self.callers_in_record() > 0)
    }
}
