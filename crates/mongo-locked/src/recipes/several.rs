//! Taking the locks of one call, which may name several.
//!
//! They are taken one at a time, in the order of their bytes. One order for everyone is what rules out deadlock.

use mongo_locked_core::call::Terms;
use mongo_locked_core::error::{Error, LossReason, Result};
use mongo_locked_core::rules::limits;

use crate::api::lease::Lease;
use crate::api::reentry::take;
use crate::api::request::{Ending, LockRequest};
use crate::api::turn::Turn;
use crate::runtime::clock;

/// Gives the leases in the caller's order, or `None` if the job of `once` is done.
///
/// Every pending call holds this future, so what it awaits only rarely is boxed.
pub(crate) async fn take_all(request: LockRequest<Vec<String>>, ending: Ending) -> Result<Option<Turn>> {
    let LockRequest { locks, names, options } = &request;
    let terms = Terms { defers_max_hold: names.len() > 1, ..options.terms(ending, locks)? };
    let order = order_of(names)?;
    let wait_until = clock::now() + terms.wait;
    let mut is_retry = false;
    loop {
        let mut leases: Vec<Lease> = Vec::with_capacity(names.len());
        while let Some(name) = order.get(leases.len()).map(|index| &names[*index]) {
            if let Some(same) = leases.last().filter(|last| last.name() == name) {
                leases.push(same.view());
                continue;
            }
            let taking = take(
                locks,
                name,
                Terms { wait: terms.wait.min(wait_until - clock::now()), ..terms.clone() },
                options,
            );
            match taking.await {
                Ok(Some(lease)) => leases.push(lease),
                refusal => return give_back(Turn::new(leases, options), refusal.err()).await,
            }
        }
        // The first may have been lost while the last was awaited, or the process may have been paused.
        let Some(lost) = leases.iter().find(|lease| !lease.is_held()) else {
            for lease in &leases {
                lease.start_max_hold(terms.max_hold);
            }
            let mut placed: Vec<_> = order.iter().zip(leases).collect();
            placed.sort_by_key(|(index, _)| **index);
            return Ok(Some(Turn::new(placed.into_iter().map(|(_, lease)| lease).collect(), options)));
        };
        // Even a caller that will not wait gets a second try, since one pause says nothing about the next.
        if std::mem::replace(&mut is_retry, true) && clock::now() >= wait_until {
            let error = Error::lost(lost.name(), lost.hold().ending().unwrap_or(LossReason::Expired));
            return give_back(Turn::new(leases, options), Some(error)).await;
        }
    }
}

/// The indexes of the names, in the order in which to take them.
fn order_of(names: &[String]) -> Result<Vec<usize>> {
    if names.is_empty() {
        return Err(Error::invalid("names must not be empty"));
    }
    names.iter().try_for_each(|name| limits::check_text("name", name))?;
    let mut order: Vec<usize> = (0..names.len()).collect();
    order.sort_by_key(|index| &names[*index]);
    Ok(order)
}

fn give_back(turn: Turn, error: Option<Error>) -> impl Future<Output = Result<Option<Turn>>> {
    Box::pin(async move { turn.finish(false).await.and(error.map_or(Ok(None), Err)) })
}
