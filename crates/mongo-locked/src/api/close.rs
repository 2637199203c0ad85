//! Shutting a client down.

use std::time::Duration;

use super::locks::Locks;
use crate::engine::closing::Plan;
use crate::sync::block_on;

/// How to [close](Locks::close_with) a client.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Close(Plan);

impl Default for Close {
    fn default() -> Self {
        Self(Plan { grace: Duration::ZERO, timeout: Duration::MAX, releases: false })
    }
}

impl Close {
    /// With no grace and no timeout.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the calls and leases that are under way this long to finish undisturbed. Meanwhile only their own bodies
    /// may ask for further locks. Schedules start no more runs, and a leader is told to stop at once.
    pub fn grace(self, grace: Duration) -> Self {
        Self(Plan { grace, ..self.0 })
    }

    /// Ends this long after the call even if a body hangs. That body's lease is then lost, and left to expire. If its run has
    /// a history, the call waits up to a second more for that to say so.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(Plan { timeout, ..self.0 })
    }

    /// Also releases the leases that have no body, once the grace is over. Whatever still works under one of those may
    /// then overlap the next holder.
    pub fn release(self) -> Self {
        Self(Plan { releases: true, ..self.0 })
    }
}

impl Locks {
    /// As [`close`](Self::close), after a grace and within a timeout.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use mongo_locked::Close;
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// locks.close_with(Close::new().grace(Duration::from_secs(20)).timeout(Duration::from_secs(25))).await;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Closing goes on if the future is dropped.
    pub fn close_with(&self, Close(plan): Close) -> impl Future<Output = ()> + Send + use<> {
        self.0.engine.close(plan)
    }

    /// The blocking form of [`close_with`](Self::close_with).
    pub fn close_with_blocking(&self, close: Close) {
        block_on(self.close_with(close));
    }
}
