//! Making a claim, and the caller's handle on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mongo_locked_core::call::{Answer, CallId, Credential, Detach, Release, Terms};
use mongo_locked_core::error::{Error, LossReason, Result};
use mongo_locked_core::rules::mark::Memory;
use mongo_locked_core::rules::record::Name;

use super::actor::{Command, Delivery};
use super::hold::Hold;
use super::{Engine, telemetry};

/// Dropping a guard gives its claim up, whether that waits or holds.
pub(crate) struct ClaimGuard {
    claim: CallId,
    name: Name,
    engine: Engine,
    is_spent: AtomicBool,
}

/// The end of a call that asks for a lock, unless that is an error.
pub(crate) enum Acquired {
    Lease(ClaimGuard, Arc<Hold>),
    /// A fixed lease, which stands by itself.
    Fixed,
    Marked(i64),
}

impl Engine {
    /// Starts at the call. Dropping the future leaves the queue, or releases a grant that was on its way.
    pub fn acquire(&self, name: Name, terms: Terms) -> impl Future<Output = Result<Acquired>> + use<> {
        self.claim(name, terms, None)
    }

    /// As `acquire`, for a detached lease. Dropping the future leaves that detached.
    pub fn resume(
        &self,
        name: Name,
        credential: Credential,
        terms: Terms,
    ) -> impl Future<Output = Result<Acquired>> + use<> {
        self.claim(name, terms, Some(Box::new(credential)))
    }

    fn claim(
        &self,
        name: Name,
        terms: Terms,
        credential: Option<Box<Credential>>,
    ) -> impl Future<Output = Result<Acquired>> + use<> {
        let guard = ClaimGuard::new(self.clone(), self.new_call(), name.clone());
        let terms = Terms { origin: telemetry::origin(), ..terms };
        let delivery = self.ask(|reply| Command::Acquire(guard.claim, name, terms, credential, reply));
        async move {
            let acquired = match delivery.await {
                Ok(Delivery::Lease(hold)) => return Ok(Acquired::Lease(guard, hold)),
                Ok(Delivery::Answer(Answer::Marked(token))) => Ok(Acquired::Marked(token)),
                other => other.map(|_| Acquired::Fixed),
            };
            guard.spend();
            acquired
        }
    }
}

impl ClaimGuard {
    fn new(engine: Engine, claim: CallId, name: Name) -> Self {
        Self { claim, name, engine, is_spent: AtomicBool::new(false) }
    }

    /// Starts the release at the call. The future waits for it at most `patience`, or the client's timeout;
    /// after that the release is retried in the background.
    pub fn release(
        &self,
        hold: &Arc<Hold>,
        remember: Option<Memory>,
        patience: Duration,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.spend();
        let awaited = Some((self.engine.new_call(), patience));
        let release = Release { awaited, ..let_go(hold, remember) };
        let delivery =
            self.engine.ask(|reply| Command::Release(self.claim, self.name.clone(), release, Some(reply)));
        let hold = hold.clone();
        async move {
            let answer = delivery.await.and_then(Delivery::into_answer);
            if let Ok(Answer::Released(Some(reason))) = answer {
                hold.found_lost(reason);
            }
            hold.verdict().and(answer.map(drop))
        }
    }

    /// As `release`, with nobody to wait for it.
    pub fn release_in_background(&self, hold: &Hold, remember: Option<Memory>) {
        self.give_up(let_go(hold, remember));
    }

    /// Starts at the call. A lease that is not held by then is released instead.
    pub fn detach(
        &self,
        hold: &Arc<Hold>,
        owner: Arc<str>,
        ttl: Option<Duration>,
    ) -> impl Future<Output = Result<()>> + use<> {
        let release = let_go(hold, None);
        let loss = release.loss.or(self.spend().then_some(LossReason::Released));
        let delivery = if let Some(reason) = loss {
            self.engine.send(Command::Release(self.claim, self.name.clone(), release, None));
            Err(Error::lost(&self.name, reason))
        } else {
            let detach = Detach { call: self.engine.new_call(), owner, ttl };
            Ok(self.engine.ask(|reply| Command::Detach(self.claim, self.name.clone(), detach, reply)))
        };
        let hold = hold.clone();
        async move {
            let answer = delivery?.await;
            answer.as_ref().err().and_then(Error::reason).inspect(|reason| hold.found_lost(*reason));
            answer.map(drop)
        }
    }

    /// For a grant that its caller never got to use.
    pub fn cancel(&self, hold: &Hold) {
        self.give_up(Release { is_unaccepted: true, ..let_go(hold, None) });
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
        self.give_up(Release { is_unaccepted: true, ..Release::default() });
    }
}

/// The holder must stop believing before the server lets anyone else in.
fn let_go(hold: &Hold, remember: Option<Memory>) -> Release {
    let loss = Some(hold.end(LossReason::Released)).filter(|ending| *ending != LossReason::Released);
    Release {
        loss,
        remember,
        unrecorded: hold.unrecorded(),
        is_unused: !hold.is_used(),
        is_interrupted: hold.is_interrupted(),
        ..Release::default()
    }
}
