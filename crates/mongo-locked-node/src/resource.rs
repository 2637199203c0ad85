//! What a call can produce that stays in the addon, for JavaScript to refer to.

use std::sync::Arc;

use futures_util::stream::ReadyChunks;
use mongo_locked::__private::Turn;
use mongo_locked::{Lease, List, Locks, Watch};
use tokio::sync::Mutex;

use crate::failure::Failure;
use crate::runner::Runner;

pub type Pages = Arc<Mutex<ReadyChunks<List>>>;

pub enum Resource {
    Client(Locks),
    Pages(Pages),
    States(Arc<Mutex<Watch>>),
    Runner(Runner),
    /// The JSON of a shared value. It is no part of the reply, since JavaScript may have it from another call.
    Value(Arc<str>),
    /// A fixed lease that JavaScript has not yet accepted.
    Fixed(Undo),
    /// Boxed, since every entry of the table is as large as the largest kind.
    Grant(Box<Grant>),
}

/// The leases of one call. Dropping it releases them.
pub struct Grant {
    /// First, so that it acts before the leases are dropped. It does nothing once they have ended.
    pub undo: Undo,
    pub leases: Vec<Lease>,
    /// Present if a body runs under them.
    pub turn: Option<Turn>,
}

/// Takes a call's success back when dropped, since a signal can cancel the call before JavaScript has heard of that.
pub struct Undo(Option<Box<dyn FnOnce() + Send>>);

impl Undo {
    pub fn new(undo: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(undo)))
    }

    /// Lets the success stand.
    pub fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        if let Some(undo) = self.0.take() {
            undo();
        }
    }
}

/// Why the work under `lease` should stop, if it should by now.
pub fn ending(lease: &Lease) -> Option<Failure> {
    lease.stop_reason().map(|reason| Failure::ending(lease, reason))
}
