//! Calls that know a lease only by its owner or its token: `Finding` it, and then `Amending` it.
//!
//! Such a call resolves its owner or token to one lease's id first. A late copy of what follows then cannot touch
//! another lease.

use std::sync::Arc;

use super::context::ClaimContext;
use super::input::Image;
use super::lease::Copies;
use super::state::{Amending, Amendment, Claim, FixedRelease, Lookup, State};
use crate::call::{Answer, Operation};
use crate::context::Context;
use crate::rules::change::{Change, Leave, Renew, Revoke};
use crate::rules::record::{LeaseId, LeaseRecord, LockRecord};
use crate::rules::time::Moment;

impl State {
    pub fn start(operation: Operation, context: &Context) -> Self {
        let give_up_at = context.give_up_at();
        match operation {
            Operation::ListWaits(waits) => Amending::start(Amendment::ListWaits(waits), give_up_at),
            operation => Self::Finding(Lookup { give_up_at, operation, called_after: context.last_seq }),
        }
    }

    pub fn is_answerable_by(&self, image: Image) -> bool {
        matches!(self, Self::Finding(finding) if image.dispatch.seq > finding.called_after)
    }

    /// Looks for the call's lease in a fresh record. `others` are the client's other claims on the lock.
    pub fn find(self, record: &LockRecord, others: &mut [Claim], cx: &mut ClaimContext) -> Self {
        let Self::Finding(Lookup { operation, give_up_at, .. }) = self else { return self };
        let amending = |amendment| Amending::start(amendment, give_up_at);
        let next = match operation {
            Operation::Sweep => {
                cx.answer(Answer::Swept(Box::new(record.clone())), None);
                return Self::Ended;
            }
            Operation::Revoke(revoke) => revocation(revoke, record).map(amending),
            Operation::Forget(token) => Some(amending(Amendment::Forget(token))),
            Operation::ListWaits(waits) => Some(amending(Amendment::ListWaits(waits))),
            Operation::Extend { owner, ttl } => lease_of(&owner, record, others).map(|stored| {
                let renewal = Renew { id: stored.id.clone(), term: ttl, holding: true };
                amending(Amendment::Extend { renewal, token: stored.token })
            }),
            Operation::Release { owner } => release(&owner, record, others, give_up_at, cx),
        };
        next.unwrap_or_else(|| {
            cx.answer(Answer::Done(false), None);
            Self::Ended
        })
    }
}

impl Lookup {
    /// A release that looks for the owner's lease in an image that has just come.
    pub(super) fn release_in(image: Image, owner: Arc<str>, give_up_at: Moment) -> State {
        let called_after = image.dispatch.seq - 1;
        State::Finding(Self { give_up_at, operation: Operation::Release { owner }, called_after })
    }
}

impl Amending {
    pub(super) fn bar(id: LeaseId, cx: &ClaimContext) -> State {
        Self::start(Amendment::Bar(id), cx.client.give_up_at())
    }

    fn start(amendment: Amendment, give_up_at: Moment) -> State {
        State::Amending(Self { give_up_at, amendment, copies: Copies::default() })
    }

    pub(super) fn add_to(&mut self, change: &mut Change) {
        match &self.amendment {
            Amendment::Extend { renewal, .. } => change.renew(renewal.clone()),
            // A write has room for one revocation, so this one waits for the next.
            Amendment::Revoke { .. } if change.revoke.is_some() => return,
            Amendment::Revoke { revoke, evicted } => {
                change.revoke = Some(revoke.clone());
                change.leaves.extend(evicted.iter().map(|id| Leave { id: id.clone(), ..Leave::default() }));
                // A late copy of the join would bring back a lease that its owner has had no chance to bar.
                change.bars.extend(evicted.clone());
            }
            Amendment::Forget(token) => change.forget = change.forget.max(Some(*token)),
            Amendment::ListWaits(waits) => change.waits.push(waits.clone()),
            Amendment::Bar(id) => change.bars.push(id.clone()),
        }
        self.copies.add(change.seq);
    }

    pub(super) fn on_written(self, image: Image, cx: &mut ClaimContext) -> State {
        if !self.copies.contains(image.dispatch.seq) {
            return State::Amending(self);
        }
        let is_done = match self.amendment {
            Amendment::Extend { renewal, token } => image
                .record
                .lease(&renewal.id)
                .is_some_and(|stored| stored.token == token && stored.revoked.is_none()),
            Amendment::Revoke { .. } | Amendment::Forget(_) | Amendment::ListWaits(_) | Amendment::Bar(_) => {
                true
            }
        };
        cx.answer(Answer::Done(is_done), None);
        State::Ended
    }
}

/// `None` if neither a lease nor the mark has the token.
fn revocation(revoke: Revoke, record: &LockRecord) -> Option<Amendment> {
    let lease = record.lease_with(revoke.token);
    let is_marked = record.last.as_ref().is_some_and(|mark| mark.token == revoke.token);
    let evicted = lease.filter(|_| revoke.now).map(|lease| lease.id.clone());
    (lease.is_some() || is_marked).then_some(Amendment::Revoke { revoke, evicted })
}

/// The fixed lease that a caller of this client means by `owner`.
fn lease_of<'a>(owner: &str, record: &'a LockRecord, others: &[Claim]) -> Option<&'a LeaseRecord> {
    let mut states = others.iter().map(|claim| &claim.state);
    let stored = match states.clone().find(|state| state.is_memory_of(owner)) {
        Some(State::Standing(standing)) => standing.lease.find_in(record),
        Some(_overrun) => None,
        // A fixed lease that still waits is not yet its owner's to release.
        None => record
            .leases
            .iter()
            .find(|lease| lease.locked_at.is_some() && lease.owner.as_deref() == Some(owner)),
    }?;
    // A lease that is leaving belongs to an earlier release. One whose grant has not been announced cannot be the one
    // that is meant.
    let is_coming_or_going = states.any(|state| match state {
        State::Leaving(leaving) => leaving.leave.id == stored.id,
        other => other.waiting_lease() == Some(&stored.id),
    });
    (!is_coming_or_going).then_some(stored)
}

fn release(
    owner: &str,
    record: &LockRecord,
    others: &mut [Claim],
    give_up_at: Moment,
    cx: &ClaimContext,
) -> Option<State> {
    let stored = lease_of(owner, record, others);
    let Some(memory) =
        others.iter_mut().map(|claim| &mut claim.state).find(|state| state.is_memory_of(owner))
    else {
        return stored.map(|stored| FixedRelease::of_another(owner, stored, record, give_up_at, cx));
    };
    if let State::Overrun(overrun) = memory {
        overrun.on_release_refused(cx.now());
    }
    // The release takes over the `Standing` state of the lease, and goes back to that state if it fails.
    match stored.map(|_| std::mem::replace(memory, State::Ended)) {
        Some(State::Standing(standing)) => Some(standing.release(true, give_up_at, cx)),
        _ => None,
    }
}
