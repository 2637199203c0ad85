//! `elect`: a command for as long as this process leads, and again after that, until a signal ends this process.

use mongo_locked::{Election, Locks};

use super::ending::Leftovers;
use super::os::Signals;
use super::work::{Task, Worked};
use super::{service, waiting};
use crate::args::Elect;
use crate::exit::{self, Outcome};
use crate::place::Place;
use crate::show::say;

pub async fn elect(place: &Place, args: Elect) -> Outcome {
    let mut signals = Signals::catch()?;
    if !waiting::is_watched() {
        signals.take_hangup_for_reload();
    }
    let make = |locks: &Locks| args.holding.apply(locks.lock(&args.name)).elect();
    let drive = async |election, signals: &mut Signals| whenever_leading(&election, &args, signals).await;
    service::serve(place, &args.command, signals, make, drive).await
}

async fn whenever_leading(election: &Election, args: &Elect, signals: &mut Signals) -> Outcome {
    let task = Task { command: &args.command, leftovers: Leftovers::End, keeps_output: false };
    let tell = |what: &str| args.holding.verbose.then(|| say(format_args!("lock {:?}: {what}", args.name)));
    let mut has_failed = false;
    while !signals.have_asked_to_end() {
        tell("standing for election");
        let worked = match service::next(election.stand(has_failed), || election.stop(), signals).await {
            Ok(Some(turn)) => {
                tell(&format!("leading, with the token {}", turn.lease().token()));
                task.work(turn, signals).await
            }
            Ok(None) => break,
            Err(error) => Err(error.into()),
        };
        has_failed = !matches!(worked, Ok(Worked::Succeeded));
        match worked {
            Ok(Worked::Failed(ending)) => {
                say(format_args!("lock {:?}: the command ended with {ending}", args.name));
            }
            Ok(_) => {}
            // Trying again would not help, and would keep the lead from a host where the command works.
            Err(exit) if [exit::NOT_FOUND, exit::CANNOT_EXECUTE].contains(&exit.code()) => return Err(exit),
            Err(exit) => say(exit),
        }
    }
    Ok(exit::OK)
}
