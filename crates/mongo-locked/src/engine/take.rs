//! Taking the locks of one call.
//!
//! Several are taken one at a time, in the order of their bytes. One order for everyone rules out a deadlock among them.
//! Dropping any of these futures leaves the queue, and gives back a grant that was on its way.

use std::sync::Arc;

use futures_util::future::{Either, FutureExt};
use mongo_locked_core::call::{Answer, CallId, Credential, LeaseKind, Release, Terms};
use mongo_locked_core::error::{Error, LossReason, Result};
use mongo_locked_core::rules::mark::Yield;
use mongo_locked_core::rules::record::Name;
use mongo_locked_spec::{Reentry, limits};

use super::call::Call;
use super::client::{Engine, mismatch};
use super::command::{Command, Delivery};
use super::guard::Guard;
use super::lease::{Lease, Role};
use super::telemetry;

/// What a caller that asks for its locks gets, unless that is an error.
pub(crate) enum Taken {
    Locks(Guard),
    /// It has yielded to the mark with this token.
    Marked(i64),
}

/// A claim that has no answer yet. Dropping it gives the claim up.
struct Unanswered<'a>(&'a Engine, CallId, &'a Name);

impl Call {
    /// Takes a lease on each name, unless the lock has a mark that the caller `yields_to`.
    ///
    /// Every pending call holds this future, so what it awaits only rarely is boxed.
    pub(crate) async fn take(&self, yields_to: Option<Yield>) -> Result<Taken> {
        let mut order: Vec<usize> = (0..self.names.len()).collect();
        order.sort_by_key(|index| &self.names[*index]);
        let mut is_retry = false;
        loop {
            let mut guard = self.guard(Vec::with_capacity(order.len()));
            for index in &order {
                match self.take_one(&self.names[*index], yields_to, &mut guard).await {
                    Ok(None) => {}
                    // Only a call with one name yields to a mark, so there is nothing to give back.
                    Ok(Some(token)) => return Ok(Taken::Marked(token)),
                    Err(error) => return Err(Box::pin(guard.give_back(error)).await),
                }
            }
            // The first may have been lost while the last was awaited, or the process may have been paused.
            let Some(lost) = guard.leases.iter().find(|lease| !lease.is_held()) else {
                if order.len() > 1 {
                    self.start_max_hold(&guard);
                    let mut placed: Vec<_> = order.iter().zip(guard.leases.drain(..)).collect();
                    placed.sort_by_key(|(index, _)| **index);
                    guard.leases.extend(placed.into_iter().map(|(_, lease)| lease));
                }
                return Ok(Taken::Locks(guard));
            };
            // Even a caller that will not wait gets a second try, since one pause says nothing about the next.
            if std::mem::replace(&mut is_retry, true) && self.engine.now() >= self.wait_ends() {
                let error = Error::lost(lost.name(), lost.ending().unwrap_or(LossReason::Expired));
                return Err(Box::pin(guard.give_back(error)).await);
            }
        }
    }

    /// For a call that has had more to wait for after its first grant: other locks, or its rate.
    pub(crate) fn start_max_hold(&self, guard: &Guard) {
        let max_hold = self.terms().max_hold;
        guard.leases.iter().for_each(|lease| lease.limit_hold(max_hold));
    }

    /// Takes over a detached lease. Dropping the future leaves that detached.
    pub(crate) async fn take_detached(&self, credential: &Credential) -> Result<Guard> {
        let Delivery::Lease(hold) = self.claim(self.name(), self.terms(), Some(credential), &[]).await?
        else {
            return Err(mismatch());
        };
        hold.owner.get_or_init(|| credential.owner.clone());
        Ok(self.guard(vec![Lease::granted(self.engine.clone(), hold, Role::Keeper, None)]))
    }

    /// Takes a lease that stands by itself. If it `has_end_date`, its TTL counts from the call, and the wait ends in time
    /// for that.
    pub(crate) async fn take_fixed(&self, owner: Arc<str>, has_end_date: bool) -> Result<()> {
        let mut terms = Terms { kind: LeaseKind::Fixed { owner, has_end_date }, ..self.terms() };
        if has_end_date {
            terms.wait = terms.wait.min(terms.ttl.saturating_sub(*limits::TTL.start()));
        }
        if !terms.wait.is_zero() {
            // It never re-enters, but must not wait for the body that it is inside.
            self.lease_to_reenter(self.name())?;
        }
        self.claim(self.name(), terms, None, &[]).await.map(drop)
    }

    /// Adds a lease on `name` to the `guard`, or gives the token of the mark that the caller yields to.
    async fn take_one(
        &self,
        name: &Name,
        yields_to: Option<Yield>,
        guard: &mut Guard,
    ) -> Result<Option<i64>> {
        if let Some(same) = guard.leases.last().filter(|last| last.name == *name) {
            guard.leases.push(same.clone());
            return Ok(None);
        }
        let role = if self.method.has_body() { Role::Keeper } else { Role::Guest };
        if let Some((lease, outer)) =
            self.lease_to_reenter(name)?.and_then(|outer| Some((outer.reentered(role)?, outer)))
        {
            guard.leases.push(lease.clone());
            let taken = &guard.leases[..guard.leases.len() - 1];
            return Box::pin(self.await_turn(&outer, &lease, taken)).await.map(|()| None);
        }
        let outer = self.enclosing(|_| guard.inherits);
        match self.claim(name, Terms { yields_to, ..self.terms() }, None, &guard.leases).await? {
            Delivery::Lease(hold) => {
                let role = if self.method.is_job() { Role::Job } else { Role::Keeper };
                guard.leases.push(Lease::granted(self.engine.clone(), hold, role, outer.as_ref()));
                Ok(None)
            }
            Delivery::Answer(Answer::Marked(token)) => Ok(Some(token)),
            _ => Err(mismatch()),
        }
    }

    /// Asks the core for one lock, before the future is polled. The call has `taken` others before.
    fn claim<'a>(
        &'a self,
        name: &'a Name,
        terms: Terms,
        credential: Option<&Credential>,
        taken: &'a [Lease],
    ) -> impl Future<Output = Result<Delivery>> + use<'a> {
        let may_deadlock = credential.is_none() && self.may_deadlock(taken);
        let claim = Unanswered(&self.engine, self.engine.new_call(), name);
        let (terms, credential) =
            (Terms { origin: telemetry::origin(), ..terms }, credential.cloned().map(Box::new));
        let delivery =
            self.engine.ask(|reply| Command::Acquire(claim.1, name.clone(), terms, credential, reply));
        let answered = delivery.inspect(|_| std::mem::forget(claim));
        if may_deadlock {
            Either::Left(Box::pin(self.unless_deadlocked(name, taken, answered)))
        } else {
            Either::Right(answered)
        }
    }

    fn guard(&self, leases: Vec<Lease>) -> Guard {
        Guard { leases, inherits: self.spec.reentrant != Reentry::Wait }
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Self(engine, claim, name) = *self;
        engine.send(Command::Release(
            claim,
            name.clone(),
            Release { is_unaccepted: true, ..Release::default() },
            None,
        ));
    }
}
