//! `acquire`, `extend` and `release`: a lease that outlives this process.

use std::io::Write;
use std::time::Duration;

use mongo_locked::__private::{DEFAULT_TTL, check_ttl};
use mongo_locked::{Error, LockRequest, Locks};

use super::client::with_client;
use super::os::Signals;
use super::waiting;
use crate::args::Acquire;
use crate::exit::{self, Exit, Outcome};
use crate::place::Place;
use crate::show;

pub async fn acquire(place: &Place, args: Acquire) -> Outcome {
    with_client(place, async |locks, signals| take_and_detach(locks, &args, signals).await).await
}

/// `extend`, or without a `ttl`, `release`.
pub async fn amend(place: &Place, handle: &str, ttl: Option<Duration>) -> Outcome {
    place.visitor()?.connect().await?.amend_detached(handle, ttl).await?;
    Ok(exit::OK)
}

async fn take_and_detach(locks: &Locks, args: &Acquire, signals: &mut Signals) -> Outcome {
    check_ttl(args.ttl)?;
    // Until it has a handle the lease is short, since nobody could free it if this process died.
    let request = args.queueing.apply(locks.lock(&args.name).ttl(args.ttl.min(DEFAULT_TTL)));
    let request = args.holder.iter().fold(request, LockRequest::holder);
    let lease = waiting::wait(request.acquire(), locks, &args.name, args.verbose, signals).await??;
    let token = lease.token();
    let handle = lease.detach(args.ttl).await.map_err(|error| {
        let revoke = show::revoke_command(&args.name, token);
        let advice =
            error.is_transient().then(|| format!("if the lock stays taken, free it with: {revoke} --now"));
        advice.into_iter().fold(error, Error::noting)
    })?;
    let mut out = show::stdout();
    if let Err(error) = writeln!(out, "{handle}").and_then(|()| out.flush()) {
        // Nobody else could free the lock.
        locks.amend_detached(&handle, None).await?;
        return Err(Exit::new(
            exit::IO_ERROR,
            format_args!("cannot print the handle, so the lock was released: {error}"),
        ));
    }
    Ok(exit::OK)
}
