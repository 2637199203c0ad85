//! `schedule`: a command on every tick, until a signal ends this process.

use std::ffi::OsString;

use mongo_locked::__private::{Hindrance, JobOptions, Step, Tick, Turn};
use mongo_locked::{Locks, Schedule};

use super::client::with_client;
use super::ending::Leftovers;
use super::os::Signals;
use super::work::work;
use crate::args;
use crate::exit::{self, Outcome};
use crate::place::Place;
use crate::show::{instant, say};

pub async fn schedule(place: &Place, args: args::Schedule) -> Outcome {
    with_client(place, async |locks, signals| on_every_tick(locks, args, signals).await).await
}

async fn on_every_tick(locks: &Locks, args: args::Schedule, signals: &mut Signals) -> Outcome {
    let args::Schedule { name, cron, ticks, retry_delay, catch_up, holding, command } = args;
    let job = JobOptions { cron: Some(cron), retry_delay, catch_up, ..ticks.job() };
    let schedule = Schedule::new(holding.apply(locks.lock(&name)).job(job))?;
    let mut told = None;
    while !signals.have_asked_to_end() {
        let mut next = std::pin::pin!(schedule.step());
        let step = tokio::select! {
            biased;
            // The step has to end by itself, since it may be counting an attempt.
            () = signals.request_to_end() => {
                drop(schedule.stop());
                if let Ok(Step::Turn(turn)) = next.await {
                    turn.failing("interrupted".to_owned()).finish(false).await?;
                }
                break;
            }
            step = &mut next => step,
        };
        match step {
            Ok(Step::Turn(turn)) => attempt(turn, &command, holding.verbose, signals).await,
            Ok(Step::Hindered(hindrance, tick)) => {
                if holding.verbose && told.replace((hindrance, tick)) != Some((hindrance, tick)) {
                    say(format_args!("lock {name:?}: {}", explanation(hindrance, tick)));
                }
            }
            Ok(Step::Again) => {}
            Ok(Step::End) => break,
            Ok(Step::Abandoned { error, .. }) | Err(error) => say(format_args!("warning: {error}")),
        }
    }
    Ok(exit::OK)
}

async fn attempt(turn: Turn, command: &[OsString], verbose: bool, signals: &mut Signals) {
    let lease = turn.lease();
    let tick = lease.tick().map(instant).unwrap_or_default();
    let attempt = format!("lock {:?}: attempt {} at the tick {tick}", lease.name(), lease.attempt());
    if verbose {
        say(format_args!("{attempt} starts"));
    }
    match work(turn, command, Leftovers::Stay, signals).await {
        Ok(exit::OK) => {}
        Ok(code) => say(format_args!("{attempt} ended with exit code {code}")),
        Err(exit) => say(exit),
    }
}

fn explanation(hindrance: Hindrance, tick: Tick) -> String {
    let state = match hindrance {
        Hindrance::Done => "is done",
        Hindrance::Failed => "has had all its attempts",
        Hindrance::Passed => "came before this schedule began, or is too old to catch up",
        Hindrance::Busy => "waits for another process that has the lock",
        Hindrance::RetryDelay => "is tried again after the retry delay",
    };
    format!("the tick {} {state}; the next is {}", instant(tick.at.into()), instant(tick.next.into()))
}
