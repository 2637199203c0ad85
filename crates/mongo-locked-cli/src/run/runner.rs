//! `schedule` and `elect`: a command again and again. They refuse mistakes at once, outlast an outage, and end on a signal.

use std::cell::Cell;
use std::pin::pin;
use std::time::{Duration, Instant};

use mongo_locked::internal::{self, Call, Runner, Section, Step, overrun};
use mongo_locked::{Error, RunError};
use mongo_locked_spec::Method;

use super::attempt::{prospect, subject};
use super::closing::close_after;
use super::os::Signals;
use super::termination::Leftovers;
use super::work::{Task, Worked};
use super::{program, waiting};
use crate::args::{Elect, Schedule};
use crate::exit::{self, Exit, Outcome};
use crate::place::Place;
use crate::show::say;

/// Every schedule of a crontab reports the same outage, which is said only this often.
const OUTAGE_INTERVAL: Duration = Duration::from_secs(30);

/// What the runners of this process have in common.
pub(super) struct Service {
    verbose: bool,
    outage_told_at: Cell<Option<Instant>>,
}

pub async fn schedule(place: &Place, args: Schedule) -> Outcome {
    let (signals, engine) = (Signals::catch(args.grace.grace)?, place.contender()?);
    let runner =
        internal::schedule(Call::new(&engine, Method::Schedule, vec![args.name.clone()], args.spec())?)?;
    // Before the wait for MongoDB, which may be endless.
    program::check(program::split(&args.command)?.0)?;
    let task = Task {
        command: &args.command,
        leftovers: Leftovers::Stay,
        keeps_output: args.keep_output,
        cron: None,
    };
    close_after(&engine, Service::new(args.holding.verbose).schedule(&runner, &task, signals)).await
}

pub async fn elect(place: &Place, args: Elect) -> Outcome {
    let (mut signals, engine) = (Signals::catch(args.grace.grace)?, place.contender()?);
    if !waiting::is_watched() {
        signals.take_hangup_for_reload();
    }
    let runner = internal::elect(Call::new(&engine, Method::Elect, vec![args.name], args.holding.spec())?)?;
    program::check(program::split(&args.command)?.0)?;
    let task = Task { command: &args.command, leftovers: Leftovers::End, keeps_output: false, cron: None };
    let service = Service::new(args.holding.verbose);
    let lead = async |section, signals: &mut Signals| lead(&task, section, service.verbose, signals).await;
    close_after(&engine, service.serve(&runner, signals, lead)).await
}

impl Service {
    pub fn new(verbose: bool) -> Self {
        Self { verbose, outage_told_at: Cell::default() }
    }

    pub async fn schedule(&self, runner: &Runner, task: &Task<'_>, signals: Signals) -> Outcome {
        // Boxed, so that a job takes the room for running a command only while it does.
        let attempt = async |section, signals: &mut Signals| {
            Box::pin(attempt(task, section, self.verbose, signals)).await
        };
        self.serve(runner, signals, attempt).await
    }

    /// Takes the runner's steps until it ends, and has `work` run the command.
    async fn serve(
        &self,
        runner: &Runner,
        mut signals: Signals,
        work: impl AsyncFn(Section, &mut Signals) -> Outcome<()>,
    ) -> Outcome {
        let mut last_note = String::new();
        loop {
            match next_step(runner, &mut signals).await {
                Step::Run(section) => {
                    last_note.clear();
                    work(section, &mut signals).await?;
                }
                Step::Report(error) => self.report(&error, runner)?,
                Step::Note(note) if self.verbose && note != last_note => {
                    say(format_args!("lock {:?}: {note}", runner.name()));
                    last_note = note;
                }
                Step::Note(_) | Step::Start(..) | Step::Again => {}
                Step::End => return Ok(exit::OK),
            }
        }
    }

    /// Fails if the first connection was refused for a reason that waiting will not mend, such as a wrong password.
    fn report(&self, error: &RunError, runner: &Runner) -> Outcome<()> {
        match error.downcast_ref::<Error>() {
            _ if error.tick.is_some() => say(error),
            Some(error) if error.is_transient() => {
                if self.outage_told_at.get().is_none_or(|at| at.elapsed() > OUTAGE_INTERVAL) {
                    self.outage_told_at.set(Some(Instant::now()));
                    say(format_args!("warning: {error}; trying again until it answers"));
                }
            }
            Some(error) if !runner.engine().is_connected() => return Err(Exit::from(error.clone())),
            _ => say(format_args!("warning: {error}")),
        }
        Ok(())
    }
}

/// Stops the runner if this process is asked to.
async fn next_step(runner: &Runner, signals: &mut Signals) -> Step {
    let mut step = pin!(runner.step());
    tokio::select! {
        biased;
        () = signals.request_to_stop() => runner.stop(),
        step = &mut step => return step,
    }
    step.await
}

async fn attempt(task: &Task<'_>, section: Section, verbose: bool, signals: &mut Signals) -> Outcome<()> {
    let lease = section.lease().clone();
    let attempt = subject(&lease);
    if verbose {
        say(format_args!("{attempt} starts"));
    }
    let mut work = pin!(task.work(section, signals));
    let worked = tokio::select! {
        biased;
        worked = &mut work => worked,
        overrun = overrun(&lease) => {
            // A full pipe would block this thread, which has to be free to stop the command.
            tokio::task::spawn_blocking(move || say(format_args!("warning: {overrun}")));
            work.await
        }
    };
    let fate = match worked {
        Ok(Worked::Succeeded | Worked::Declined) => return Ok(()),
        Ok(Worked::Failed(termination)) => format!("ended with {termination}"),
        Ok(Worked::Interrupted(_)) => "was interrupted".to_owned(),
        Err(exit) => format!("failed: {exit}"),
    };
    say(format_args!("{attempt} {fate}; {}", prospect(&lease)));
    Ok(())
}

async fn lead(task: &Task<'_>, section: Section, verbose: bool, signals: &mut Signals) -> Outcome<()> {
    let lease = section.lease().clone();
    if verbose {
        say(format_args!("lock {:?}: leading, with the token {}", lease.name(), lease.token()));
    }
    match task.work(section, signals).await {
        Ok(Worked::Failed(termination)) => say(format_args!("{} ended with {termination}", subject(&lease))),
        Ok(_) => {}
        // Trying again would not help, and would keep the lead from a host where the command works.
        Err(exit) if [exit::NOT_FOUND, exit::CANNOT_EXECUTE].contains(&exit.code()) => return Err(exit),
        Err(exit) => say(exit),
    }
    Ok(())
}
