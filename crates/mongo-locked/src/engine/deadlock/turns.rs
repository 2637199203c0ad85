//! The waits of re-entrant calls for their turns, which only this process can see.
//!
//! Whatever such a call keeps is also kept by the waits of the call that has the turn. So a cycle that has a wait for a lock
//! in it is found through that wait, and only a cycle of turns alone has to be found here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::engine::lease::Lease;
use crate::engine::seat::LineId;
use crate::sync::Locking;

static WAITS_BEGUN: AtomicU64 = AtomicU64::new(0);

/// The waits for a turn at one grant, by their numbers, which rise.
#[derive(Default)]
struct TurnWaits(Mutex<BTreeMap<u64, Waiter>>);

/// The line in which a call waits, and the leases that it keeps.
type Waiter = (LineId, Arc<[Lease]>);

/// Dropping it ends the wait.
pub(super) struct TurnWait {
    among: Arc<TurnWaits>,
    number: u64,
    line: LineId,
    kept: Arc<[Lease]>,
}

impl TurnWait {
    pub fn enter(outer: &Lease, kept: Arc<[Lease]>) -> Self {
        let (among, line) = (outer.extensions.get_or_insert_with(TurnWaits::default), outer.seat().line_id());
        let number = WAITS_BEGUN.fetch_add(1, Ordering::Relaxed);
        among.0.locked().insert(number, (line, kept.clone()));
        Self { among, number, line, kept }
    }

    /// The locks of a cycle that this wait has closed. The other waits in it are older, and so find none.
    pub fn cycle(&self) -> Option<BTreeSet<String>> {
        let with_turns: Vec<_> = follow(&self.kept, self.number)
            .into_iter()
            .filter(|lease| !lease.seat().turns().is_empty())
            .collect();
        let is_closed = with_turns.iter().any(|lease| lease.seat().turns().contains(&self.line));
        is_closed.then(|| with_turns.iter().map(|lease| lease.name().to_owned()).collect())
    }
}

impl Drop for TurnWait {
    fn drop(&mut self) {
        self.among.0.locked().remove(&self.number);
    }
}

/// Those of these leases that have not ended, and those of every call that waits for a turn which one of them has.
pub(super) fn with_dependents(kept: &[Lease]) -> Vec<Lease> {
    follow(kept, u64::MAX)
}

fn follow(kept: &[Lease], older_than: u64) -> Vec<Lease> {
    let (mut found, mut pending, mut followed) = (Vec::new(), kept.to_vec(), BTreeSet::new());
    while let Some(lease) = pending.pop() {
        if lease.has_ended() || !lease.is_held() {
            continue;
        }
        let turns = lease.seat().turns();
        if let Some(waits) = lease.extensions.get::<TurnWaits>().filter(|_| !turns.is_empty()) {
            for (number, (line, kept)) in waits.0.locked().range(..older_than) {
                if turns.contains(line) && followed.insert(*number) {
                    pending.extend_from_slice(kept);
                }
            }
        }
        found.push(lease);
    }
    found
}
