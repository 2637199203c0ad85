//! One client's callers of one rate, and the slots that it has booked for them. It does no I/O.
//!
//! A slot goes to the first caller that has asked for its pace, whoever it was booked for. So the callers keep their order when
//! a slot is missed, and one that gives up leaves its slot to the next.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::rules::rate::{Micros, Party, RateChange, RateRecord, Slot};
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::time::Moment;

use super::clock::RateClock;
use super::plan::{Caller, Leave, Placed, Plan};

const WORTH_A_REFUND: Duration = Duration::from_millis(100);

/// A caller goes only on news of the rate that is this recent, so a back-off reaches it within a second.
const FRESH: Duration = Duration::from_millis(900);
const READ_INTERVAL: Duration = Duration::from_millis(450);

pub(super) struct Line {
    name: Name,
    /// By their tickets, which count up.
    callers: BTreeMap<u64, Caller>,
    next_ticket: u64,
    slots: VecDeque<Placed>,
    /// The last slot that has passed unused.
    missed: Option<Slot>,
    clock: RateClock,
    /// Some caller may lack a slot, or have one that is too late for it.
    needs_plan: bool,
    /// While callers wait beyond the horizon, the number of slots at which to book more.
    refill_at: Option<usize>,
    asking: Option<Asking>,
    /// The reply to a booking, until the clock is known well enough to place its slots.
    unplaced: Option<(Asking, RateRecord, Moment)>,
    /// When the last request that got its answer was sent.
    heard_at: Moment,
    closed_until: Micros,
    /// How long after the server's time the replies to the last two bookings came.
    lags: [Duration; 2],
    pub has_task: bool,
}

/// The request under way.
struct Asking {
    sent: Moment,
    /// The callers from this ticket on have come since.
    next_ticket: u64,
    /// Only a write tells the rate's time.
    is_write: bool,
    /// With the tickets of their callers.
    parties: Vec<(Party, Vec<u64>)>,
}

/// What the line's task is to do.
pub(super) enum Next {
    Change(RateChange),
    Read,
    SleepUntil(Moment),
    End,
}

/// The callers' side.
impl Line {
    pub fn new(name: Name) -> Self {
        Self {
            name,
            callers: BTreeMap::new(),
            next_ticket: 0,
            slots: VecDeque::new(),
            missed: None,
            clock: RateClock::default(),
            needs_plan: false,
            refill_at: None,
            asking: None,
            unplaced: None,
            heard_at: Moment::ORIGIN,
            closed_until: 0,
            lags: [Duration::ZERO; 2],
            has_task: false,
        }
    }

    pub fn new_ticket(&mut self) -> u64 {
        self.next_ticket += 1;
        self.next_ticket - 1
    }

    /// A caller that has `missed` its leave comes back to its old place.
    pub fn enter(&mut self, ticket: u64, caller: Caller, missed: Option<Leave>) {
        if let Some(Leave { slot, .. }) = missed {
            self.slots.insert(self.slots.partition_point(|other| other.at < slot.at), slot);
        }
        self.needs_plan |= self.refill_at.is_none() || caller.wait != Duration::MAX;
        self.callers.insert(ticket, caller);
    }

    pub fn leave(&mut self, ticket: u64) {
        self.callers.remove(&ticket);
    }

    pub fn fail_all(&mut self, error: &Error) {
        (self.asking, self.unplaced) = (None, None);
        self.fail_before(u64::MAX, error);
    }

    fn fail_before(&mut self, ticket: u64, error: &Error) {
        for (_, caller) in self.callers.extract_if(..ticket, |_, _| true) {
            drop(caller.answer.send(Err(error.clone().about(&self.name))));
        }
        self.needs_plan = true;
    }

    fn refuse(&mut self, ticket: u64, retry_after: Duration) {
        let caller = self.callers.remove(&ticket);
        caller.map(|caller| caller.answer.send(Err(Error::throttled(&self.name, retry_after))));
    }
}

/// The task's side.
impl Line {
    pub fn advance(&mut self, now: Moment) -> Next {
        let due_at = self.hand_out(now);
        if self.asking.is_some() {
            return Next::SleepUntil(due_at);
        }
        let asking = Asking { sent: now, next_ticket: self.next_ticket, is_write: true, parties: Vec::new() };
        if self.unplaced.is_none() {
            if let Some(refund) = self.take_refund(now) {
                self.asking = Some(asking);
                return Next::Change(refund);
            } else if self.callers.is_empty() {
                self.refill_at = None;
                return Next::End;
            }
        }
        self.needs_plan |= self.refill_at.is_some_and(|count| self.slots.len() <= count);
        if (self.needs_plan || self.unplaced.is_some())
            && let Some(offset) = self.clock.take_probe(now, self.slack())
        {
            self.asking = Some(asking);
            return Next::Change(RateChange::Probe(offset));
        }
        if let Some((asking, record, received)) = self.unplaced.take() {
            self.place(&asking, &record, received, now);
            return self.advance(now);
        }
        if std::mem::take(&mut self.needs_plan) {
            let Plan { parties, refused, refill_at } =
                Plan::new(&self.callers, &self.slots, self.clock.doubt(), now);
            // Those that this booking leaves out are looked at after it.
            (self.needs_plan, self.refill_at) = (refill_at.is_some() && !parties.is_empty(), refill_at);
            for (ticket, retry_after) in refused {
                self.refuse(ticket, retry_after);
            }
            if parties.is_empty() {
                return self.advance(now);
            }
            let change =
                RateChange::Book { parties: parties.iter().map(|it| it.0).collect(), lead: self.lead() };
            self.asking = Some(Asking { parties, ..asking });
            return Next::Change(change);
        }
        let first_slot = self.slots.front().map_or(Moment::NEVER, |slot| slot.at);
        let read_at =
            first_slot.earlier_by(READ_INTERVAL + self.clock.round_trip()).max(self.heard_at + READ_INTERVAL);
        if now < read_at {
            return Next::SleepUntil(due_at.min(read_at));
        }
        self.asking = Some(Asking { is_write: false, ..asking });
        Next::Read
    }

    pub fn on_reply(&mut self, reply: Result<RateRecord>, now: Moment) {
        let Some(asking) = self.asking.take() else { return };
        let record = match reply {
            Ok(record) => record,
            Err(error) => {
                self.unplaced = None;
                return self.fail_before(asking.next_ticket, &error);
            }
        };
        self.heard_at = asking.sent;
        self.close_until(record.closed_until);
        if asking.is_write {
            self.clock.observe(&record, asking.sent, now, self.slack());
        }
        if !asking.parties.is_empty() {
            self.unplaced = Some((asking, record, now));
        }
    }

    /// Drops the slots that a back-off covers.
    pub fn close_until(&mut self, time: Micros) {
        self.closed_until = self.closed_until.max(time);
        while self.slots.pop_front_if(|slot| slot.booked.at < time).is_some() {
            self.needs_plan = true;
        }
    }

    /// Lets the callers go whose slots have come, and gives the time at which to do that again.
    fn hand_out(&mut self, now: Moment) -> Moment {
        let fresh_until = self.heard_at + self.clock.round_trip() + FRESH;
        while let Some(&slot) = self.slots.front() {
            // The rest of the lateness is for the error of the clock.
            let missed_at = slot.at + slot.booked.pace.lateness() * 3 / 4 + slot.booked.pace.patience;
            if now < slot.at {
                return slot.at;
            } else if now >= missed_at || slot.booked.at < self.closed_until {
                // With more slots behind it, giving it back would be in vain.
                (self.needs_plan, self.missed) = (true, Some(slot.booked).filter(|_| self.slots.len() == 1));
            } else if now >= fresh_until {
                return missed_at;
            } else if let Some((_, caller)) =
                self.callers.extract_if(.., |_, it| it.pace == slot.booked.pace).next()
            {
                drop(
                    caller.answer.send(Ok(Leave {
                        slot,
                        until: missed_at.min(fresh_until + slot.booked.pace.patience),
                    })),
                );
            }
            self.slots.pop_front();
        }
        Moment::NEVER
    }

    /// A slot that nobody has used would keep the next caller waiting, which for a slow rate is long.
    fn take_refund(&mut self, now: Moment) -> Option<RateChange> {
        let spare = if self.callers.is_empty() { self.slots.len() } else { 0 };
        let worth_from = now + self.clock.round_trip() + WORTH_A_REFUND;
        let unused: Vec<Slot> =
            self.missed.take().into_iter().chain(self.slots.drain(..spare).map(|slot| slot.booked)).collect();
        (self.clock.moment_of(unused.last()?.end()) > worth_from).then(|| RateChange::refund(unused))
    }

    fn place(&mut self, asking: &Asking, record: &RateRecord, received: Moment, now: Moment) {
        let (written_at, grace) = (self.clock.moment_of(record.now()), now - asking.sent + self.lead());
        let doubt = self.clock.doubt();
        let grace = grace + (written_at - received) + doubt;
        let has_room = asking
            .parties
            .iter()
            .all(|(party, _)| doubt + party.pace.patience <= party.padding + party.pace.lateness() / 4);
        self.lags = [received - written_at, self.lags[0].max(self.clock.round_trip() / 2)];
        for booked in record.slots(&asking.parties.iter().map(|(party, _)| party.pace).collect::<Vec<_>>()) {
            // Without room for the doubt, it counts as missed.
            let at = if has_room { self.clock.moment_of(booked.at) + doubt / 2 } else { Moment::ORIGIN };
            self.slots.push_back(Placed { booked, at, grace });
        }
        for ((Party { pace, callers, wait, .. }, tickets), booked) in
            asking.parties.iter().zip(&record.booked)
        {
            let too_late = self.clock.moment_of(booked.slot(*pace, booked.slots));
            for ticket in tickets.iter().skip(booked.slots.try_into().unwrap_or(0)) {
                // The party had the `wait` of its first caller, and a later one may have more left.
                let has_more =
                    |caller: &Caller| caller.wait_ends > asking.sent + *wait && caller.wait_ends >= too_late;
                if !self.callers.get(ticket).is_some_and(has_more) {
                    self.refuse(*ticket, too_late - now);
                }
            }
            self.needs_plan |= booked.slots < i64::from(*callers);
        }
    }

    /// How soon a slot can be, if the reply is to come in time for it. One slow reply does not count.
    fn lead(&self) -> Duration {
        self.lags[0].min(self.lags[1]).saturating_sub(self.slack() + self.clock.doubt() / 2)
    }

    /// How far the clock may be off.
    fn slack(&self) -> Duration {
        self.callers.values().next().map_or(Duration::MAX, |caller| caller.pace.lateness()) / 4
    }
}
