//! Taking one lock, from the queue or from a body that holds it already.

use futures_util::future::{Either, FutureExt, ready};
use mongo_locked_core::call::{Answer, LeaseKind, Terms};
use mongo_locked_core::error::{Error, ErrorKind, Result};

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
    if let Some(share) = reenter(locks, name, &terms, options).transpose() {
        return Either::Left(ready(share.map(|share| Taken::Lock(Lease::new(share)))));
    }
    let role = if terms.yields_to.is_some() { Role::Job } else { Role::Keeper };
    Either::Right(locks.0.engine.acquire(name.into(), terms).map(move |acquired| match acquired? {
        Acquired::Lease(guard, hold) => {
            Ok(Taken::Lock(Lease::new(Share::first(locks.clone(), guard, hold, role))))
        }
        Acquired::Marked(token) => Ok(Taken::Marked(token)),
        Acquired::Fixed => Err(mismatch(&Answer::Done(true))),
    }))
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

/// A share in the lease of the innermost body that holds this lock, or `None` if the caller must queue.
pub(super) fn reenter(locks: &Locks, name: &str, terms: &Terms, options: &Options) -> Result<Option<Share>> {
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
    Ok(outer.share().another(if terms.kind == LeaseKind::Body { Role::Keeper } else { Role::Guest }))
}
