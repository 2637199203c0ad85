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
    _head: OwnedMutexGuard<()>,
    _outer: Option<Arc<Turn>>,
}

impl Seat {
    /// Waits until the earlier calls of the `outer` body have ended. If there are none, the first poll is enough.
    pub async fn take_behind(&self, outer: &Self) {
        let (line, outer) = (outer.line.get_or_init(Arc::default).clone(), outer.turn.locked().clone());
        let head = tokio::task::coop::unconstrained(line.lock_owned()).await;
        *self.turn.locked() = Some(Arc::new(Turn { _head: head, _outer: outer }));
    }

    /// The next call enters once the result is dropped.
    pub fn vacate(&self) -> Option<Arc<Turn>> {
        self.turn.locked().take()
    }
}
