//! How the callers that have re-entered one lease take turns.
//!
//! Each of them has a seat, behind which the calls that its body makes line up. So a body's own calls enter while it
//! runs, and they enter one at a time.

use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::OwnedMutexGuard;

use crate::sync::Locking;

#[derive(Default)]
pub(super) struct Seat {
    /// Made on demand, since most bodies are never entered again.
    line: OnceLock<Arc<tokio::sync::Mutex<()>>>,
    /// The caller that was granted the lock needs none.
    turn: Mutex<Option<Arc<Turn>>>,
}

/// The right to run, at the head of one body's line. It keeps that body's own turn too, since a call may outlive the body
/// that made it.
pub(super) struct Turn {
    head: OwnedMutexGuard<()>,
    outer: Option<Arc<Turn>>,
}

/// Tells one line from another, for as long as somebody is in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LineId(usize);

impl Seat {
    /// Waits until the earlier calls of the `outer` body have ended. If there are none, the first poll is enough.
    pub async fn take_behind(&self, outer: &Self) {
        let (line, outer) = (outer.line.get_or_init(Arc::default).clone(), outer.turn.locked().clone());
        let head = tokio::task::coop::unconstrained(line.lock_owned()).await;
        *self.turn.locked() = Some(Arc::new(Turn { head, outer }));
    }

    /// That of the line behind this seat.
    pub fn line_id(&self) -> LineId {
        LineId(Arc::as_ptr(self.line.get_or_init(Arc::default)).addr())
    }

    /// The lines that stand still until this seat is vacated.
    pub fn turns(&self) -> Vec<LineId> {
        let turn = self.turn.locked();
        let turns = std::iter::successors(turn.as_deref(), |turn| turn.outer.as_deref());
        turns.map(|turn| LineId(Arc::as_ptr(OwnedMutexGuard::mutex(&turn.head)).addr())).collect()
    }

    /// The next call enters once the result is dropped.
    pub fn vacate(&self) -> Option<Arc<Turn>> {
        self.turn.locked().take()
    }
}
