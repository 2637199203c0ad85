//! `schedule`: a command on every tick, until a signal ends this process.

use std::pin::pin;

use mongo_locked::__private::{Hindrance, JobOptions, Step, Tick, Turn};
use mongo_locked::{Locks, Schedule};

use super::attempt::{prospect, subject};
use super::ending::Leftovers;
use super::os::Signals;
use super::service;
use super::work::{Task, Worked};
use crate::args;
use crate::exit::{self, Outcome};
use crate::place::Place;
use crate::show::{instant, say};

pub async fn schedule(place: &Place, args: args::Schedule) -> Outcome {
    let args::Schedule { retry_delay, catch_up, .. } = args;
    let job = JobOptions { cron: Some(args.cron.clone()), retry_delay, catch_up, ..args.ticks.job() };
    let make = |locks: &Locks| Schedule::new(args.holding.apply(locks.lock(&args.name)).job(job.clone()));
    let drive = async |schedule, signals: &mut Signals| on_every_tick(&schedule, &args, signals).await;
    service::serve(place, &args.command, Signals::catch()?, make, drive).await
}

async fn on_every_tick(schedule: &Schedule, args: &args::Schedule, signals: &mut Signals) -> Outcome {
    let mut told = None;
    loop {
        match service::next(schedule.step(), || schedule.stop(), signals).await {
            Ok(Step::Turn(turn)) => attempt(turn, args, signals).await,
            Ok(Step::Abandoned { error, .. }) => say(error),
            Ok(Step::Hindered(hindrance, tick)) => {
                if args.holding.verbose && told.replace((hindrance, tick)) != Some((hindrance, tick)) {
                    say(format_args!("lock {:?}: {}", args.name, explanation(hindrance, tick)));
                }
            }
            Ok(Step::Again) => {}
            Ok(Step::End) => return Ok(exit::OK),
            Err(error) => say(format_args!("warning: {error}")),
        }
    }
}

async fn attempt(turn: Turn, args: &args::Schedule, signals: &mut Signals) {
    let task = Task { command: &args.command, leftovers: Leftovers::Stay, keeps_output: args.keep_output };
    let lease = turn.lease();
    let attempt = subject(&lease);
    if args.holding.verbose {
        say(format_args!("{attempt} starts"));
    }
    let mut work = pin!(task.work(turn, signals));
    let worked = tokio::select! {
        biased;
        worked = &mut work => worked,
        overrun = lease.overrun() => {
            // A full pipe would block this thread, which has to be free to stop the command.
            tokio::task::spawn_blocking(move || say(format_args!("warning: {overrun}")));
            work.await
        }
    };
    let fate = match worked {
        Ok(Worked::Succeeded | Worked::Declined) => return,
        Ok(Worked::Failed(ending)) => format!("ended with {ending}"),
        Ok(Worked::Interrupted(_)) => "was interrupted".to_owned(),
        Err(exit) => format!("failed: {exit}"),
    };
    say(format_args!("{attempt} {fate}; {}", prospect(lease.is_final_attempt())));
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
