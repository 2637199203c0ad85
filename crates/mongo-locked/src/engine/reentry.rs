//! Entering a lock from inside a body that holds it already.

use std::time::Duration;

use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::deadlock::BRIEF_WAIT;
use mongo_locked_core::rules::record::SHARED;
use mongo_locked_spec::{Method, Reentry};

use super::call::Call;
use super::lease::Lease;

impl Call {
    /// The lease of the innermost body that holds this lock, if there is one. It fails unless the caller may enter that.
    pub(super) fn lease_to_reenter(&self, name: &str) -> Result<Option<Lease>> {
        const INSIDE: &str = "the caller is inside a body that holds it, or has inherited that body's context through \
        a queue, a pool, a listener or a timer. If this call is part of that body's work, use reentrant to share \
        the lease. If it is not, use reentrant: 'wait' (reentrant_wait in Rust) or outside, and it will queue";

        let blocks = |lease: &Lease| self.spec.reentrant != Reentry::Wait && lease.blocks(&self.engine, name);
        let Some(outer) = self.enclosing(blocks) else { return Ok(None) };
        let (terms, reentered) =
            (self.terms(), |message| Err(Error::new(ErrorKind::Reentered, message).about(name)));
        if self.spec.reentrant == Reentry::Refuse {
            return reentered(INSIDE);
        }
        outer.verdict()?;
        if !outer.is_exclusive() && outer.limit != terms.limit {
            return reentered("the caller holds it with others, and cannot change how it is shared");
        }
        if !outer.is_exclusive() && outer.weight < terms.weight {
            return reentered("the caller holds it with a lower weight, which it cannot raise");
        }
        Ok(Some(outer))
    }

    /// Returns when `lease` has its turn among the calls of the `outer` body, or has ended. The call has `taken` others before.
    pub(super) async fn await_turn(&self, outer: &Lease, lease: &Lease, taken: &[Lease]) -> Result<()> {
        if lease.limit == SHARED {
            return Ok(());
        }
        // A locked function tries only once for the lock itself, but its own nested calls must not fail each other.
        let is_patient = self.method == Method::TryRun && self.spec.wait.is_none();
        let wait = if is_patient { Duration::MAX } else { self.wait_left().unwrap_or_default() };
        tokio::select! {
            biased;
            () = lease.seat().take_behind(outer.seat()) => Ok(()),
            _ = lease.ended(false) => Ok(()),
            error = self.deadlock_of_turns(outer, taken), if wait > BRIEF_WAIT => Err(error),
            () = self.engine.sleep_until(self.engine.now() + wait) => {
                Err(Error::busy(lease.name(), None).noting("another call that shares the caller's lease has its turn"))
            }
        }
    }
}
