//! `pause`, `unpause`, `trigger` and `retire`.

use std::time::Duration;

use mongo_locked::internal::Engine;
use mongo_locked::internal::steer::{self, Fate, Trigger};
use mongo_locked::{Pause, RunOutcome};
use tokio::time::{Instant, sleep};

use crate::exit::{self, Exit, Outcome, conclude};
use crate::history;
use crate::place::Place;
use crate::show::{self, shortened};

const POLL: Duration = Duration::from_millis(250);

pub async fn pause(place: &Place, name: &str, note: Option<String>, until: Option<Pause>) -> Outcome {
    let (engine, pause) = (place.operator()?, note.into_iter().fold(until.unwrap_or_default(), Pause::note));
    let pause = steer::pause(&engine, name, pause).await?.ok_or_else(|| no_such_job(&engine, name))?;
    let end = pause.until.map_or("it is unpaused".to_owned(), |end| show::timestamp(end).to_string());
    conclude(&format!("Paused {name}. A run that is under way goes on, and no tick runs until {end}."))
}

pub async fn unpause(place: &Place, name: &str) -> Outcome {
    let engine = place.operator()?;
    steer::unpause(&engine, name).await?.then_some(()).ok_or_else(|| no_such_job(&engine, name))?;
    conclude(&format!("{name} is not paused now. The ticks that came in a pause are not caught up."))
}

pub async fn retire(place: &Place, name: &str) -> Outcome {
    let engine = place.operator()?;
    steer::retire(&engine, name).await?.then_some(()).ok_or_else(|| no_such_job(&engine, name))?;
    conclude(&format!("Retired {name}. It comes back if any process still has it."))
}

pub async fn trigger(place: &Place, name: &str, wait: Option<Duration>) -> Outcome {
    let engine = place.operator()?;
    let trigger = Trigger::make(&engine, name).await?.ok_or_else(|| no_such_job(&engine, name))?;
    if trigger.lacks_a_schedule() {
        show::say(
            "warning: only a schedule takes a trigger, and this job has been run by `once` or `run`. Give that the option force",
        );
    }
    match wait {
        Some(wait) => follow(trigger, name, wait).await,
        None => conclude(&format!(
            "Triggered {name}. One of its schedules runs it within 5 s, unless none is free for a minute."
        )),
    }
}

/// Exits with 0 only if the run has succeeded.
async fn follow(mut trigger: Trigger, name: &str, wait: Duration) -> Outcome {
    let (start, fail) =
        (Instant::now(), |code, news: &str| Err(Exit::new(code, format_args!("lock {name:?}: {news}"))));
    loop {
        match trigger.fate().await? {
            Fate::Ended(run) if run.outcome == RunOutcome::Succeeded => {
                return conclude(&format!("The run of {name} {}.", history::result(&run)));
            }
            Fate::Ended(run) => return fail(exit::NO_SUCCESS, &format!("the run {}", history::result(&run))),
            Fate::Lapsed => {
                return fail(
                    exit::NO_SUCCESS,
                    "the trigger has lapsed, since no schedule was free to take it for a minute",
                );
            }
            _ if start.elapsed() < wait => sleep(POLL).await,
            Fate::Running => return fail(exit::BUSY, "the run has started, and is still going"),
            Fate::Waiting => {
                return fail(exit::BUSY, "no schedule has taken the trigger yet; it stands for a minute");
            }
        }
    }
}

fn no_such_job(engine: &Engine, name: &str) -> Exit {
    let message = format!(
        "there is no job {:?} in {}; `mongo-locked jobs` lists them",
        shortened(name),
        engine.place()
    );
    Exit::new(exit::NO_SUCH_THING, message)
}
