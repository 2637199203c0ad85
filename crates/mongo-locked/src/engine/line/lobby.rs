//! The callers that have no lease yet. Only a few of a client's callers wait in the lock's document, so
//! ten thousand cost the server no more than a handful.

use std::collections::{BTreeMap, BTreeSet};

use super::parties::Caller;
use crate::engine::Key;
use crate::rules::time::Moment;

#[derive(Default)]
pub(super) struct Lobby {
    /// In arrival order.
    patient: BTreeMap<Key, Box<Caller>>,
    /// Those who try once, and so need no turn.
    trying: BTreeMap<Key, Box<Caller>>,
    timers: BTreeSet<(Moment, Key)>,
    /// A newcomer found room in the document, and is owed its place in the order without delay.
    pub has_newcomer: bool,
}

/// How many callers with this limit may wait in the document.
pub(super) fn window(limit: u32) -> usize {
    limit.clamp(4, 16) as usize
}

impl Lobby {
    pub fn arrive(&mut self, caller: Caller, waiters: usize) {
        self.has_newcomer |= !caller.is_try && waiters + self.patient.len() < window(caller.terms.limit);
        self.insert(caller);
    }

    pub fn insert(&mut self, caller: Caller) {
        self.timers.insert((caller.timer(), caller.key));
        let callers = if caller.is_try { &mut self.trying } else { &mut self.patient };
        callers.insert(caller.key, Box::new(caller));
    }

    pub fn remove(&mut self, key: Key) -> Option<Caller> {
        let caller = self.patient.remove(&key).or_else(|| self.trying.remove(&key))?;
        self.timers.remove(&(caller.timer(), key));
        if self.is_empty() {
            // An emptied B-tree keeps its root node, which would double the size of a held lease.
            *self = Self::default();
        }
        Some(*caller)
    }

    pub fn is_empty(&self) -> bool {
        self.timers.is_empty()
    }

    pub fn patient(&self) -> impl Iterator<Item = &Caller> {
        self.patient.values().map(AsRef::as_ref)
    }

    pub fn trying(&self) -> impl Iterator<Item = &Caller> {
        self.trying.values().map(AsRef::as_ref)
    }

    pub fn take(&mut self, keys: Vec<Key>) -> Vec<Caller> {
        keys.into_iter().filter_map(|key| self.remove(key)).collect()
    }

    pub fn take_all(&mut self) -> Vec<Caller> {
        self.take(self.patient().chain(self.trying()).map(|caller| caller.key).collect())
    }

    pub fn take_due(&mut self, now: Moment) -> Vec<Caller> {
        self.take(self.timers.iter().take_while(|(at, _)| *at <= now).map(|(_, key)| *key).collect())
    }

    pub fn next_timer(&self) -> Moment {
        self.timers.first().map_or(Moment::NEVER, |(at, _)| *at)
    }
}
