//! Taking the locks of one call, which may name several.
//!
//! They are taken one at a time, in the order of their bytes. One order for everyone is what rules out deadlock.

use mongo_locked_core::call::Terms;
use mongo_locked_core::error::{Error, LossReason, Result};
use mongo_locked_core::rules::limits;

use crate::api::lease::Lease;
use crate::api::locks::Locks;
use crate::api::reentry::{admit, take};
use crate::api::request::{Ending, LockRequest};
use crate::api::turn::Turn;

/// What a caller that asks for a lock gets, unless that is an error.
pub(crate) enum Taken<T> {
    Lock(T),
    /// It has yielded to the mark with this token.
    Marked(i64),
}

/// Gives the leases in the caller's order.
///
/// Every pending call holds this future, so what it awaits only rarely is boxed.
pub(crate) async fn take_all(request: LockRequest<Vec<String>>, ending: Ending) -> Result<Taken<Turn>> {
    let LockRequest { locks, names, options } = &request;
    let terms = Terms { defers_max_hold: names.len() > 1, ..options.terms(ending, locks)? };
    let order = order_of(names, locks)?;
    // A job has been admitted by its own recipe.
    let _under_way = (!ending.is_job()).then(|| admit(locks, &names[order[0]], options)).transpose()?;
    let began = locks.0.engine.now().earlier_by(terms.waited);
    let mut is_retry = false;
    loop {
        let mut leases: Vec<Lease> = Vec::with_capacity(names.len());
        while let Some(name) = order.get(leases.len()).map(|index| &names[*index]) {
            if let Some(same) = leases.last().filter(|last| last.name() == name) {
                leases.push(same.view());
                continue;
            }
            let taking =
                take(locks, name, Terms { waited: locks.0.engine.now() - began, ..terms.clone() }, options);
            match taking.await {
                Ok(Taken::Lock(lease)) => leases.push(lease),
                // Only a call with one name yields to a mark, so there is nothing to give back.
                Ok(Taken::Marked(token)) => return Ok(Taken::Marked(token)),
                Err(error) => return give_back(Turn::new(leases, options), error).await,
            }
        }
        // The first may have been lost while the last was awaited, or the process may have been paused.
        let Some(lost) = leases.iter().find(|lease| !lease.is_held()) else {
            for lease in &leases {
                lease.start_max_hold(terms.max_hold);
            }
            let mut placed: Vec<_> = order.iter().zip(leases).collect();
            placed.sort_by_key(|(index, _)| **index);
            let turn = Turn::new(placed.into_iter().map(|(_, lease)| lease).collect(), options);
            // An attempt at a tick has to be counted too, which its own recipe does.
            if options.job().history && !options.job().counts_attempts() {
                return Box::pin(turn.record_start(terms.holder)).await.map(Taken::Lock);
            }
            return Ok(Taken::Lock(turn));
        };
        // Even a caller that will not wait gets a second try, since one pause says nothing about the next.
        if std::mem::replace(&mut is_retry, true) && locks.0.engine.now() >= began + terms.wait {
            let error = Error::lost(lost.name(), lost.hold().ending().unwrap_or(LossReason::Expired));
            return give_back(Turn::new(leases, options), error).await;
        }
    }
}

/// The indexes of the names, in the order in which to take them.
fn order_of(names: &[String], locks: &Locks) -> Result<Vec<usize>> {
    limits::check_count(names.len())?;
    names.iter().try_for_each(|name| locks.check_name(name))?;
    let mut order: Vec<usize> = (0..names.len()).collect();
    order.sort_by_key(|index| &names[*index]);
    Ok(order)
}

fn give_back(turn: Turn, error: Error) -> impl Future<Output = Result<Taken<Turn>>> {
    Box::pin(async move {
        let released = turn.finish(false);
        // The releases have started, and a server that does not answer would only hold up the call.
        if error.is_transient() { Err(error) } else { released.await.and(Err(error)) }
    })
}
