//! A caller's handle on its claim.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mongo_locked_core::call::{Answer, CallId, Release};
use mongo_locked_core::error::{LossReason, Result};
use mongo_locked_core::rules::record::Name;

use super::Engine;
use super::actor::Command;
use super::hold::Hold;

/// Dropping a guard gives its claim up, whether that waits or holds.
pub(crate) struct ClaimGuard {
    pub(super) claim: CallId,
    name: Name,
    engine: Engine,
    is_spent: AtomicBool,
}

impl ClaimGuard {
    pub(super) fn new(engine: Engine, claim: CallId, name: Name) -> Self {
        Self { claim, name, engine, is_spent: AtomicBool::new(false) }
    }

    /// Starts the release at the call. The future waits for it at most `patience`, or the client's timeout;
    /// after that the release is retried in the background.
    pub fn release(
        &self,
        hold: &Arc<Hold>,
        remember: Option<Duration>,
        patience: Duration,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.spend();
        let awaited = Some((self.engine.new_call(), patience.min(self.engine.0.timeout)));
        let release = Release { awaited, ..let_go(hold, remember) };
        let delivery =
            self.engine.ask(|reply| Command::Release(self.claim, self.name.clone(), release, Some(reply)));
        let hold = hold.clone();
        async move {
            let answer = delivery.await.and_then(super::Delivery::into_answer);
            if let Ok(Answer::Released(Some(reason))) = answer {
                hold.found_lost(reason);
            }
            hold.verdict().and(answer.map(drop))
        }
    }

    /// As `release`, with nobody to wait for it.
    pub fn release_in_background(&self, hold: &Hold, remember: Option<Duration>) {
        self.give_up(let_go(hold, remember));
    }

    /// Stops renewing without releasing, so the lease stays until it expires.
    pub fn abandon(&self) {
        self.spend();
        self.engine.send(Command::Abandon(self.claim, self.name.clone()));
    }

    /// Starts a `max_hold` that was deferred.
    pub fn start_max_hold(&self, hold: &Hold, max_hold: Duration) {
        if let Some(end) = hold.start_max_hold(max_hold) {
            self.engine.send(Command::EndHoldAt(self.claim, self.name.clone(), end));
        }
    }

    /// Leaves nothing for the drop to give up. Returns whether that was so already.
    pub(super) fn spend(&self) -> bool {
        self.is_spent.swap(true, Ordering::Relaxed)
    }

    fn give_up(&self, release: Release) {
        if !self.spend() {
            self.engine.send(Command::Release(self.claim, self.name.clone(), release, None));
        }
    }
}

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        self.give_up(Release::default());
    }
}

/// The holder must stop believing before the server lets anyone else in.
fn let_go(hold: &Hold, remember: Option<Duration>) -> Release {
    let loss = Some(hold.end(LossReason::Released)).filter(|ending| *ending != LossReason::Released);
    Release { loss, remember, awaited: None }
}
