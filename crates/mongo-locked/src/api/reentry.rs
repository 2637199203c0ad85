//! Taking one lock, from the queue or from a body that holds it already.

use std::time::Duration;

use futures_util::future::{Either, FutureExt};
use mongo_locked_core::call::{Answer, LeaseKind, Terms};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::record::SHARED;

use super::lease::Lease;
use super::locks::Locks;
use super::request::{Options, Reentry};
use super::scope::Scope;
use super::share::{Role, Share};
use crate::engine::closing::UnderWay;
use crate::engine::guard::Acquired;
use crate::engine::mismatch;
use crate::recipes::several::Taken;

/// Starts at the call.
pub(crate) fn take<'a>(
    locks: &'a Locks,
    name: &str,
    terms: Terms,
    options: &Options,
) -> impl Future<Output = Result<Taken<Lease>>> + use<'a> {
    if let Some(shared) = share(locks, name, &terms, options).transpose() {
        let wait =
            if options.always_awaits_turn { Duration::MAX } else { terms.wait_left().unwrap_or_default() };
        return Either::Left(Box::pin(async move {
            let (outer, lease) = shared?;
            await_turn(&outer, &lease, wait).await.map(|()| Taken::Lock(lease))
        }));
    }
    let role = if options.job().runs_once() { Role::Job } else { Role::Keeper };
    let outer = enclosing(options, |_| options.reentry != Reentry::Wait).map(|outer| outer.hold().clone());
    Either::Right(locks.0.engine.acquire(name.into(), terms).map(move |acquired| match acquired? {
        Acquired::Lease(guard, hold) => {
            outer.inspect(|outer| hold.set_outer(outer));
            Ok(Taken::Lock(Lease::new(Share::first(locks.clone(), guard, hold, role))))
        }
        Acquired::Marked(token) => Ok(Taken::Marked(token)),
        Acquired::Fixed => Err(mismatch(&Answer::Done(true))),
    }))
}

/// The lease of the body that the caller enters and the caller's share in it, or `None` if the caller must queue.
fn share(locks: &Locks, name: &str, terms: &Terms, options: &Options) -> Result<Option<(Lease, Lease)>> {
    let role = if terms.kind == LeaseKind::Body { Role::Keeper } else { Role::Guest };
    let with_share = |outer: Lease| outer.share().another(role).map(|share| (outer, Lease::new(share)));
    Ok(reenter(locks, name, terms, options)?.and_then(with_share))
}

/// Returns when the caller has its turn, or the lease has ended.
async fn await_turn(outer: &Lease, lease: &Lease, wait: Duration) -> Result<()> {
    if lease.hold().limit == SHARED {
        return Ok(());
    }
    let engine = lease.engine();
    tokio::select! {
        biased;
        () = lease.share().seat.take_behind(&outer.share().seat) => Ok(()),
        _ = lease.ended() => Ok(()),
        () = engine.sleep_until(engine.now() + wait) => {
            Err(Error::busy(lease.name(), None).noting("another call that shares the caller's lease has its turn"))
        }
    }
}

/// Lets a call begin, unless the client is closing and the call is no part of one of its running bodies.
pub(crate) fn admit(locks: &Locks, name: &str, options: &Options) -> Result<UnderWay> {
    let is_running = |lease: &Lease| lease.blocks(locks, lease.name());
    locks.0.engine.admit(name, || enclosing(options, is_running).is_some())
}

/// The innermost such lease of the bodies that the caller is inside, in a binding or in Rust.
pub(super) fn enclosing(options: &Options, wanted: impl Fn(&Lease) -> bool) -> Option<Lease> {
    let of_binding = options.enclosing.iter().rfind(|lease| wanted(lease)).map(|lease| lease.view());
    of_binding.or_else(|| Scope::find(wanted))
}

/// The lease of the innermost body that holds this lock, if there is one and the caller may share it.
pub(super) fn reenter(locks: &Locks, name: &str, terms: &Terms, options: &Options) -> Result<Option<Lease>> {
    const INSIDE: &str = "the caller is inside a body that holds it, or has inherited that body's context through \
        a queue, a pool, a listener or a timer. If this call is part of that body's work, use reentrant to share \
        the lease. If it is not, use reentrant: 'wait' (reentrant_wait in Rust) or outside, and it will queue";

    let blocks = |lease: &Lease| options.reentry != Reentry::Wait && lease.blocks(locks, name);
    let Some(outer) = enclosing(options, blocks) else { return Ok(None) };
    let reentered = |message| Err(Error::new(ErrorKind::Reentered, message).about(name));
    if options.reentry == Reentry::Refuse {
        return reentered(INSIDE);
    }
    outer.hold().verdict()?;
    if !outer.is_exclusive() && outer.hold().limit != terms.limit {
        return reentered("the caller holds it with others, and cannot change how it is shared");
    }
    if !outer.is_exclusive() && outer.hold().weight < terms.weight {
        return reentered("the caller holds it with a lower weight, which it cannot raise");
    }
    Ok(Some(outer))
}
