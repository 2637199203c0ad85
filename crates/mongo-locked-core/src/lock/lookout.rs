//! How [wary](crate::crowds) callers wait outside the record. They share one read at a time, which costs the server a
//! fifteenth of a write and is in nobody's way.

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::claim::{Caller, Dispatch};
use crate::context::Context;
use crate::crowds::Refusal;
use crate::request::Seq;
use crate::rules::record::{LockRecord, room_for, time_for};
use crate::rules::time::{ClockSample, Grid, Moment};

/// The time between two looks: while callers only wait, at most while one needs an answer, and while the last has had no reply.
const USUAL_GAP: Duration = Duration::from_millis(64);
const URGENT_GAP: Duration = Duration::from_millis(25);
const LONGEST_GAP: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub(super) struct Lookout {
    pub clock: ClockSample,
    /// A place that has only just come free is left to others at first. Each client looks again at another moment, so that
    /// few of them race for it.
    pub looks_twice: bool,
    grid: Grid,
    sight: Option<Sight>,
    /// A read with this number or a lower one may not show the client's own last write.
    known_after: Seq,
    /// When the read was sent that has had no reply yet.
    looking_since: Option<Moment>,
}

/// The latest record, and what it is good for.
#[derive(Debug, Clone)]
struct Sight {
    record: LockRecord,
    sent: Moment,
    seen_at: Moment,
    worth: Worth,
    is_open: bool,
    /// The sight before this one had no more slots.
    is_second: bool,
    /// How long a turn takes, with its hand-off.
    turn: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Worth {
    /// The record is missing or damaged, or has an expired lease, which it takes a write to drop.
    Nothing,
    Hint,
    /// It proves as well as a write would that the lock is busy.
    Proof,
}

/// What a wary caller does next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Move {
    /// Joins, unless the record has come to have more slots than this.
    Join(usize),
    Look,
    Stay,
}

impl Lookout {
    pub fn new(Refusal { clock, has_lost_race, .. }: Refusal, context: &Context) -> Self {
        let (grid, known_after) = (context.grid, context.last_seq);
        Self { clock, looks_twice: has_lost_race, grid, sight: None, known_after, looking_since: None }
    }

    /// For a caller behind this many slots that the same write adds.
    pub fn next_move(&self, caller: &Caller, added: usize) -> Move {
        let Some(sight) = &self.sight else { return Move::Look };
        // Where wary callers race, there are enough of them to keep the lock in use, and a shorter queue is cheaper.
        let patience = caller.time_left(sight.seen_at) / if self.looks_twice { 2 } else { 1 };
        let most_slots = match sight.most_slots_ahead(caller, added, patience) {
            _ if sight.worth == Worth::Nothing => usize::MAX,
            Some(most) => most,
            None if !caller.is_try() => return Move::Stay,
            None if sight.worth == Worth::Proof && added == 0 => return Move::Look,
            None => usize::MAX,
        };
        let is_sure = sight.sent >= caller.asks_since() && (sight.is_second || !self.looks_twice);
        if is_sure { Move::Join(most_slots) } else { Move::Look }
    }

    /// When to read the record. That `is_urgent` if a caller's next move is to look.
    pub fn look_at(&self, is_urgent: bool) -> Moment {
        match (self.looking_since, &self.sight) {
            (Some(since), _) => since + LONGEST_GAP,
            (None, Some(sight)) if is_urgent => self.grid.align(sight.seen_at + URGENT_GAP, URGENT_GAP),
            (None, Some(sight)) => sight.seen_at + USUAL_GAP,
            (None, None) => Moment::ORIGIN,
        }
    }

    pub fn on_read_sent(&mut self, now: Moment) {
        self.looking_since = Some(now);
    }

    /// Returns whether the record can show that the lock is busy.
    pub fn on_read(&mut self, dispatch: Dispatch, record: &LockRecord, context: &Context) -> bool {
        self.looking_since = None;
        if dispatch.seq <= self.known_after {
            return false;
        }
        self.known_after = dispatch.seq;
        let is_conclusive = record.is_current(self.clock.latest_at(context.now));
        self.see(dispatch, record, is_conclusive, context);
        is_conclusive
    }

    /// A write has had its reply, so what was seen before is outdated.
    pub fn on_outcome(&mut self, context: &Context) {
        (self.sight, self.known_after) = (None, context.last_seq);
    }

    pub fn on_written(
        &mut self,
        dispatch: Dispatch,
        record: &LockRecord,
        clock: ClockSample,
        context: &Context,
    ) {
        self.clock = clock;
        self.see(dispatch, record, true, context);
    }

    fn see(&mut self, dispatch: Dispatch, record: &LockRecord, is_conclusive: bool, context: &Context) {
        let earliest = self.clock.earliest_at(context.now);
        let is_second =
            self.sight.as_ref().is_some_and(|last| last.record.slots().count() <= record.slots().count());
        let worth = if record.token == 0 || record.leases.iter().any(|lease| lease.expires_at <= earliest) {
            Worth::Nothing
        } else if is_conclusive {
            Worth::Proof
        } else {
            Worth::Hint
        };
        self.sight = Some(Sight {
            is_second,
            record: record.clone(),
            sent: dispatch.sent,
            seen_at: context.now,
            worth,
            is_open: record.tickets.is_none() && record.has_place_for(&context.config.id),
            turn: record.turn + context.hand_off(),
        });
    }
}

impl Sight {
    /// How many slots may be ahead of the caller if it is to have its turn within `patience`. `None` if there
    /// are more than that already.
    fn most_slots_ahead(&self, caller: &Caller, added: usize, patience: Duration) -> Option<usize> {
        let (record, limit, weight) = (&self.record, caller.terms.limit, caller.terms.weight);
        let slots = record.slots().count();
        let weight_with_others = weight.saturating_add(u32::try_from(added).unwrap_or(u32::MAX));
        let is_free = record.would_grant(limit, weight_with_others);
        let may_wait = self.is_open && !caller.is_try() && record.has_room_for(limit);
        if !is_free && !may_wait {
            return None;
        }
        let patience = if may_wait { patience } else { Duration::ZERO };
        let (capacity, taken) = (self.turn + patience, time_for(&record.leases, self.turn));
        let fitting = (capacity.saturating_sub(taken).as_nanos() * u128::from(limit)) / self.turn.as_nanos();
        let spare = usize::try_from(fitting).unwrap_or(usize::MAX).checked_sub(weight_with_others as usize);
        // However long the turns are, one waiter spares the lock the time until somebody looks.
        let is_next = is_free || (added == 0 && record.waiters().is_empty());
        let most = slots.saturating_add(spare.or(is_next.then_some(0))?);
        Some(most.min(room_for(limit) as usize))
    }
}
