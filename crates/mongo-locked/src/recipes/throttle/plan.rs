//! Which of a line's callers to book for, and which to refuse.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use mongo_locked_core::error::Result;
use mongo_locked_core::rules::rate::{Micros, Pace, Party, Slot, micros};
use mongo_locked_core::rules::time::Moment;
use tokio::sync::oneshot;

/// The slots of a process that dies are lost to everyone, so a client books only one caller, or this much time.
const HORIZON: Duration = Duration::from_secs(30);

/// It books further for a few callers, to keep their order with those of other clients.
const FEW: usize = 16;
const HORIZON_OF_FEW: Duration = Duration::from_mins(5);

/// Each is two stages of a pipeline.
const MOST_PARTIES: usize = 16;

pub(super) struct Caller {
    pub pace: Pace,
    pub wait: Duration,
    pub wait_ends: Moment,
    pub answer: oneshot::Sender<Result<Leave>>,
}

/// A slot, on this client's clock.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub booked: Slot,
    pub at: Moment,
    /// How long after its `wait` a caller may still take it: the time for which the booking itself has kept it waiting.
    pub grace: Duration,
}

/// Leave to go, for a short time.
#[derive(Clone, Copy)]
pub(super) struct Leave {
    pub slot: Placed,
    pub until: Moment,
}

#[derive(Default)]
pub(super) struct Plan {
    /// With the tickets of their callers.
    pub parties: Vec<(Party, Vec<u64>)>,
    /// The tickets of those whose `wait` cannot be met, and how long they would have had to wait.
    pub refused: Vec<(u64, Duration)>,
    /// If callers are left for a later booking, the number of slots at which to make that.
    pub refill_at: Option<usize>,
}

impl Plan {
    /// `doubt` is that of the client's clock.
    pub fn new(
        callers: &BTreeMap<u64, Caller>,
        slots: &VecDeque<Placed>,
        doubt: Duration,
        now: Moment,
    ) -> Self {
        let mut spare: HashMap<Pace, VecDeque<&Placed>> = HashMap::new();
        for slot in slots {
            spare.entry(slot.booked.pace).or_default().push_back(slot);
        }
        let (mut count, mut time) =
            (slots.len(), slots.iter().map(|slot| slot.booked.pace.cost()).sum::<Micros>());
        // The soonest that the next new slot can come, but for a burst.
        let mut soonest = slots.back().map_or(now, |slot| slot.at);
        let (mut plan, mut last_asked) = (Self::default(), None);
        for (&ticket, &Caller { pace, wait, wait_ends, .. }) in callers {
            if let Some(own) = spare.get_mut(&pace)
                && let Some(slot) = own.front()
            {
                if slot.at > wait_ends + slot.grace {
                    plan.refused.push((ticket, slot.at - now));
                } else {
                    own.pop_front();
                }
                continue;
            }
            let joins = pace.may_share_a_party() && last_asked == Some((pace, wait));
            let is_within_horizon = count == 0
                || time + pace.cost() <= micros(if count < FEW { HORIZON_OF_FEW } else { HORIZON });
            if plan.refill_at.is_none() && is_within_horizon && (joins || plan.parties.len() < MOST_PARTIES) {
                plan.add(
                    ticket,
                    Party { pace, callers: 1, wait: wait_ends - now, padding: doubt + pace.patience },
                    joins,
                );
                (count, time, last_asked) = (count + 1, time + pace.cost(), Some((pace, wait)));
                continue;
            }
            plan.refill_at.get_or_insert(count / 2);
            let at = soonest.earlier_by(Duration::from_micros(pace.credit().unsigned_abs()));
            if !plan.parties.is_empty() {
                break;
            } else if at > wait_ends {
                plan.refused.push((ticket, at - now));
            } else {
                soonest = soonest + Duration::from_micros(pace.cost().unsigned_abs());
            }
        }
        plan
    }

    fn add(&mut self, ticket: u64, alone: Party, joins: bool) {
        match self.parties.last_mut().filter(|_| joins) {
            Some((party, tickets)) => {
                party.callers += 1;
                tickets.push(ticket);
            }
            None => self.parties.push((alone, vec![ticket])),
        }
    }
}
