//! The callers that wait in the client's memory. Only a few of a client's callers wait in the lock's record, so ten
//! thousand cost the server no more than those few.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::call::CallId;
use crate::claim::{Caller, Claim};
use crate::rules::time::Moment;

const FEWEST_PLACES: usize = 4;
/// With this many, a record still has room for every client that may wait.
const MOST_PLACES: usize = 16;

/// A lock counts as quick once this many of the client's holders in a row have each held it for at most this long.
const SHORT_TURNS: u8 = 8;
const SHORT_TURN: Duration = Duration::from_millis(50);

/// How many places in the record are owed to one client's callers with this limit.
pub(super) fn places_for(limit: u32) -> usize {
    (limit as usize).clamp(FEWEST_PLACES, MOST_PLACES)
}

#[derive(Debug, Clone, Default)]
pub(super) struct LocalQueue {
    /// In order of arrival.
    waiting: BTreeMap<CallId, Box<Claim>>,
    /// The callers that try only once, and so need not wait for a place in the record.
    trying: BTreeMap<CallId, Box<Claim>>,
    /// The wary callers, whether or not they wait. The others do not queue behind them.
    wary: BTreeMap<CallId, Box<Claim>>,
    timers: BTreeSet<(Moment, CallId)>,
    /// A caller has arrived while a place in the record was free, and is owed that place without delay.
    pub has_newcomer: bool,
    short_turns: u8,
}

impl LocalQueue {
    /// How many places a write may fill. Callers that stand together pass the lock on without waiting for the server, so on a
    /// quick lock they join in long runs. On a slow one that would gain nothing, and keep other clients waiting.
    pub fn places_to_fill(&self, limit: u32, callers_in_record: usize) -> usize {
        let starts_run = self.short_turns == SHORT_TURNS && callers_in_record < FEWEST_PLACES;
        if starts_run { MOST_PLACES } else { places_for(limit) }
    }

    pub fn count_turn(&mut self, length: Duration) {
        self.short_turns = if length <= SHORT_TURN { SHORT_TURNS.min(self.short_turns + 1) } else { 0 };
    }

    pub fn insert(&mut self, claim: Claim, callers_in_record: usize) {
        let Some(caller) = claim.state.caller() else { return };
        self.timers.extend(caller.next_timer().map(|at| (at, claim.id)));
        if caller.is_wary {
            self.wary.insert(claim.id, Box::new(claim));
        } else if caller.is_try() {
            self.trying.insert(claim.id, Box::new(claim));
        } else {
            self.has_newcomer |= callers_in_record + self.waiting.len() < places_for(caller.terms.limit);
            self.waiting.insert(claim.id, Box::new(claim));
        }
    }

    pub fn remove(&mut self, id: CallId) -> Option<Claim> {
        let claim = [&mut self.waiting, &mut self.trying, &mut self.wary]
            .into_iter()
            .find_map(|line| line.remove(&id))?;
        if let Some(at) = claim.state.caller().and_then(Caller::next_timer) {
            self.timers.remove(&(at, id));
        }
        if self.is_empty() {
            // An emptied B-tree keeps its root node, which would double the size of a held lease.
            *self = Self { short_turns: self.short_turns, ..Self::default() };
        }
        Some(*claim)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.trying.is_empty() && self.wary.is_empty()
    }

    pub fn waiting(&self) -> impl Iterator<Item = (CallId, &Caller)> {
        callers(&self.waiting)
    }

    pub fn trying(&self) -> impl Iterator<Item = (CallId, &Caller)> {
        callers(&self.trying)
    }

    pub fn wary(&self) -> impl DoubleEndedIterator<Item = (CallId, &Caller)> {
        callers(&self.wary)
    }

    pub fn take(&mut self, ids: Vec<CallId>) -> Vec<Claim> {
        ids.into_iter().filter_map(|id| self.remove(id)).collect()
    }

    pub fn take_all(&mut self) -> Vec<Claim> {
        self.take(self.waiting.keys().chain(self.trying.keys()).chain(self.wary.keys()).copied().collect())
    }

    pub fn take_due(&mut self, now: Moment) -> Vec<Claim> {
        self.take(self.timers.iter().take_while(|(at, _)| *at <= now).map(|(_, id)| *id).collect())
    }

    pub fn next_timer(&self) -> Option<Moment> {
        self.timers.first().map(|(at, _)| *at)
    }
}

fn callers(claims: &BTreeMap<CallId, Box<Claim>>) -> impl DoubleEndedIterator<Item = (CallId, &Caller)> {
    claims.values().filter_map(|claim| Some((claim.id, claim.state.caller()?)))
}
