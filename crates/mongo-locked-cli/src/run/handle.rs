//! `acquire`, `extend` and `release`: a lease that outlives this process.

use std::io::Write;
use std::time::Duration;

use mongo_locked::Error;
use mongo_locked::internal::{Call, Engine, begin, travel};
use mongo_locked_spec::limits::{DEFAULT_TTL, check_ttl};
use mongo_locked_spec::{Method, Spec};

use super::closing::close_after;
use super::os::Signals;
use super::{parents, waiting};
use crate::args::Acquire;
use crate::exit::{self, Exit, Outcome};
use crate::place::Place;
use crate::show;

pub async fn acquire(place: &Place, args: Acquire) -> Outcome {
    let (mut signals, engine) = (Signals::catch(Duration::ZERO)?, place.contender()?);
    close_after(&engine, take_and_detach(&engine, &args, &mut signals)).await
}

/// `extend`, or without a `ttl`, `release`.
pub async fn amend(place: &Place, handle: &str, ttl: Option<Duration>) -> Outcome {
    travel::amend(&place.visitor()?, handle, ttl).await?;
    Ok(exit::OK)
}

async fn take_and_detach(engine: &Engine, args: &Acquire, signals: &mut Signals) -> Outcome {
    check_ttl(args.ttl).map_err(Error::from)?;
    // Until it has a handle the lease is short, since nobody could free it if this process died.
    let spec = Spec { ttl: Some(args.ttl.min(DEFAULT_TTL)), holder: args.holder.clone(), ..Spec::default() };
    let call = Call::new(engine, Method::TryAcquire, vec![args.name.clone()], args.queueing.added_to(spec))?;
    let call = call.under(parents::of_this_process());
    let section =
        waiting::wait(begin(call), engine, &args.name, args.verbose, signals).await??.entered(&args.name)?;
    section.start();
    let token = section.lease().token();
    let handle = section.lease().detach(Some(args.ttl)).await.map_err(|error| {
        let revoke = show::revoke_command(&args.name, token);
        let advice =
            error.is_transient().then(|| format!("if the lock stays taken, free it with: {revoke} --now"));
        advice.into_iter().fold(error, Error::noting)
    })?;
    let mut out = show::stdout();
    if let Err(error) = writeln!(out, "{handle}").and_then(|()| out.flush()) {
        // Nobody else could free the lock.
        travel::amend(engine, &handle, None).await?;
        return Err(Exit::new(
            exit::IO_ERROR,
            format_args!("cannot print the handle, so the lock was released: {error}"),
        ));
    }
    Ok(exit::OK)
}
