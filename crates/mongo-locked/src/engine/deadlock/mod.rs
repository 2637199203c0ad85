//! Fails one call of a deadlock. [`mongo_locked_core::rules::deadlock`] has the idea.
//!
//! A call that waits inside a body becomes a [`Wait`] after a second, and its client's [`detector`] takes it from there.

mod detector;
mod turns;
mod wait;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::deadlock::BRIEF_WAIT;
use mongo_locked_core::rules::record::Name;
use mongo_locked_spec::Reentry;
use tokio::sync::oneshot;

use self::turns::TurnWait;
use self::wait::Wait;
use super::call::Call;
use super::lease::Lease;

/// A call that is granted within this time costs the server nothing more for being inside a body.
const GRACE: Duration = Duration::from_secs(1);

const ADVICE: &str = "Take locks in one order everywhere, or all in one call. If the body does not await this call, \
    use `reentrant: 'wait'` (`reentrant_wait` in Rust), or start it through `outside`";
const ADVICE_FOR_A_SHELL: &str = "Take locks in one order everywhere, and none twice. If the outer command does not wait \
    for this one, start it with `env -u MONGO_LOCKED_INSIDE`";

impl Call {
    /// Whether the call could be in a deadlock, once it has `taken` these leases itself.
    pub(super) fn may_deadlock(&self, taken: &[Lease]) -> bool {
        let is_nested = || !self.parents.is_empty() || self.enclosing(|_| true).is_some();
        (!taken.is_empty() || (self.spec.reentrant != Reentry::Wait && is_nested()))
            && self.terms().wait > BRIEF_WAIT
    }

    /// Awaits a `claim` on the lock `name`, unless that turns out to be in vain.
    pub(super) async fn unless_deadlocked<T>(
        &self,
        name: &Name,
        taken: &[Lease],
        claim: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let deadlock = async {
            let began = self.engine.now();
            self.engine.sleep(GRACE).await;
            let (verdict, failed) = oneshot::channel();
            let _entry = detector::enter(Wait::new(self, name, self.kept_by(taken), began), verdict);
            match failed.await {
                Ok(cycle) => self.deadlock_error(name, &cycle),
                Err(_) => std::future::pending().await,
            }
        };
        match select(pin!(claim), pin!(deadlock)).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right((error, _)) => Err(error),
        }
    }

    /// For a call that waits for its turn among those of the `outer` body. It ends only if that turn can never come.
    pub(super) async fn deadlock_of_turns(&self, outer: &Lease, taken: &[Lease]) -> Error {
        let entry = TurnWait::enter(outer, self.kept_by(taken));
        self.engine.sleep(GRACE).await;
        let Some(locks) = entry.cycle() else { return std::future::pending().await };
        let cycle =
            format!("calls that share the leases on {locks:?} each have a turn that another waits for");
        self.deadlock_error(outer.name(), &cycle)
    }

    /// The leases that are not let go while this call waits.
    fn kept_by(&self, taken: &[Lease]) -> Arc<[Lease]> {
        let inside = self.all_enclosing().into_iter().filter(|_| self.spec.reentrant != Reentry::Wait);
        inside.chain(taken.iter().cloned()).collect()
    }

    fn deadlock_error(&self, name: &str, cycle: &str) -> Error {
        let advice = if self.parents.is_empty() { ADVICE } else { ADVICE_FOR_A_SHELL };
        Error::new(ErrorKind::Deadlock, format!("waiting for it would never end: {cycle}. {advice}"))
            .about(name)
    }
}
