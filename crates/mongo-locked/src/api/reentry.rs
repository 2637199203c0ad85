//! Taking one lock, from the queue or from a body that holds it already.

use futures_util::future::{Either, TryFutureExt, ready};
use mongo_locked_core::call::{LeaseKind, Terms};
use mongo_locked_core::error::{Error, ErrorKind, Result};

use super::lease::Lease;
use super::locks::Locks;
use super::request::{Options, Reentry};
use super::scope::Scope;
use super::share::{Role, Share};
use crate::engine::Acquired;

/// Starts at the call. `None` means that a mark covers the caller.
pub(crate) fn take<'a>(
    locks: &'a Locks,
    name: &str,
    terms: Terms,
    options: &Options,
) -> impl Future<Output = Result<Option<Lease>>> + use<'a> {
    if let Some(share) = reenter(locks, name, &terms, options).transpose() {
        return Either::Left(ready(share.map(|share| Some(Lease::new(share)))));
    }
    let (limit, role) = (terms.limit, if terms.yields_to_mark { Role::Job } else { Role::Keeper });
    Either::Right(locks.0.engine.acquire(name.into(), terms).map_ok(move |acquired| match acquired {
        Acquired::Lease(guard, hold) => {
            Some(Lease::new(Share::first(locks.clone(), guard, hold, limit, role)))
        }
        Acquired::Fixed | Acquired::Marked => None,
    }))
}

/// A share in the lease of the innermost body that holds this lock, or `None` if the caller must queue.
fn reenter(locks: &Locks, name: &str, terms: &Terms, options: &Options) -> Result<Option<Share>> {
    const INSIDE: &str = "the caller is inside a body that holds it, or has inherited that body's context through \
        a queue, a pool, a listener or a timer. If this call is part of that body's work, use reentrant to share \
        the lease. If it is not, use reentrant: 'wait' (reentrant_wait in Rust) or outside, and it will queue";

    let blocks = |lease: &Lease| options.reentry != Reentry::Wait && lease.blocks(locks, name);
    let enclosing = options.enclosing.iter().rfind(|lease| blocks(lease)).map(|lease| lease.view());
    let Some(outer) = enclosing.or_else(|| Scope::find(blocks)) else { return Ok(None) };
    let reentered = |message| Err(Error::new(ErrorKind::Reentered, message).about(name));
    if options.reentry == Reentry::Refuse {
        return reentered(INSIDE);
    }
    outer.hold().verdict()?;
    if !outer.is_exclusive() && outer.share().grant.limit != terms.limit {
        return reentered("the caller holds it with others, and cannot change how it is shared");
    }
    Ok(outer.share().another(if terms.kind == LeaseKind::Body { Role::Keeper } else { Role::Guest }))
}
