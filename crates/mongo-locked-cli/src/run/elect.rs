//! `elect`: a command for as long as this process leads, and again after that, until a signal ends this process.

use std::time::Duration;

use mongo_locked::Locks;

use super::client::{close_after, connect};
use super::ending::Leftovers;
use super::os::Signals;
use super::waiting;
use super::work::work;
use crate::args::Elect;
use crate::exit::{self, Outcome};
use crate::place::Place;
use crate::show::say;

const RECONNECT_DELAY: Duration = Duration::from_secs(1);

pub async fn elect(place: &Place, args: Elect) -> Outcome {
    // A bad option is refused before the wait for MongoDB, which may be endless.
    drop(args.holding.apply(Locks::connect("memory://").await?.lock(&args.name)).elect()?);
    let mut signals = Signals::catch()?;
    if !waiting::is_watched() {
        signals.take_hangup_for_reload();
    }
    let locks = tokio::select! {
        locks = connect_at_last(place) => locks?,
        () = signals.request_to_end() => return Ok(exit::OK),
    };
    close_after(&locks, whenever_leading(&locks, &args, &mut signals)).await
}

async fn connect_at_last(place: &Place) -> Outcome<Locks> {
    let mut has_warned = false;
    loop {
        match connect(place).await {
            Err(exit) if exit.code() == exit::UNAVAILABLE => {
                if !std::mem::replace(&mut has_warned, true) {
                    say(format_args!("warning: {exit}; trying again until it answers"));
                }
                tokio::time::sleep(RECONNECT_DELAY).await;
            }
            other => return other,
        }
    }
}

async fn whenever_leading(locks: &Locks, args: &Elect, signals: &mut Signals) -> Outcome {
    let election = args.holding.apply(locks.lock(&args.name)).elect()?;
    let tell = |what: &str| args.holding.verbose.then(|| say(format_args!("lock {:?}: {what}", args.name)));
    let mut has_failed = false;
    while !signals.have_asked_to_end() {
        tell("standing for election");
        let turn = tokio::select! {
            biased;
            () = signals.request_to_end() => break,
            turn = election.stand(has_failed) => turn,
        };
        let ending = match turn {
            Ok(Some(turn)) => {
                tell(&format!("leading, with the token {}", turn.lease().token()));
                work(turn, &args.command, Leftovers::End, signals).await
            }
            Ok(None) => break,
            Err(error) => Err(error.into()),
        };
        has_failed = !matches!(ending, Ok(exit::OK));
        match ending {
            Ok(code) if code == exit::OK || signals.have_asked_to_end() => {}
            Ok(code) => say(format_args!("lock {:?}: the command ended with exit code {code}", args.name)),
            // Trying again would not help, and would keep the lead from a host where the command works.
            Err(exit) if [exit::NOT_FOUND, exit::CANNOT_EXECUTE].contains(&exit.code()) => return Err(exit),
            Err(exit) => say(exit),
        }
    }
    Ok(exit::OK)
}
