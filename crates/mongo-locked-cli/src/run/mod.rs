//! The commands that take a lock: `run`, `schedule`, `crontab`, `elect`, and those for a handle.

mod attempt;
mod closing;
mod crontab;
mod handle;
mod label;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod output;
mod parents;
mod program;
mod runner;
mod spec;
mod tee;
mod termination;
mod waiting;
mod work;

use std::time::Duration;

use mongo_locked::internal::{self, Begun, Call, Engine, Section, operate, travel};
use mongo_locked::{Error, ErrorKind};
use mongo_locked_spec::Method;

use self::closing::close_after;
pub use self::crontab::crontab;
pub use self::handle::{acquire, amend};
use self::os::Signals;
pub use self::runner::{elect, schedule};
use self::tee::Tail;
use self::termination::Leftovers;
use self::work::{Task, Worked};
use crate::args::{HANDLE_VARIABLE, Run};
use crate::exit::{self, Exit, Outcome};
use crate::history;
use crate::place::Place;
use crate::show::{say, shortened};

pub async fn run(place: &Place, args: Run) -> Outcome {
    let (mut signals, engine) = (Signals::catch(Duration::ZERO)?, place.contender()?);
    close_after(&engine, take_and_work(&engine, &args, &mut signals)).await
}

async fn take_and_work(engine: &Engine, args: &Run, signals: &mut Signals) -> Outcome {
    let task = Task {
        command: &args.command,
        leftovers: Leftovers::Stay,
        keeps_output: args.keep_output,
        cron: None,
    };
    if args.keep {
        return work_and_keep(engine, args, &task, signals).await;
    }
    let section = take_lock(engine, args, signals).await?;
    let (lease, spec) = (section.lease().clone(), args.spec());
    let code = match task.work(section, signals).await? {
        Worked::Succeeded => return Ok(exit::OK),
        Worked::Failed(termination) => return Ok(termination.code),
        // Nothing is stored of a plain run, so the command has the last word.
        Worked::Interrupted(termination) if !spec.runs_once() && !spec.history => return Ok(termination.code),
        Worked::Interrupted(termination) => {
            let is_counted = spec.has_ticks() && !args.force;
            let prospect = is_counted.then(|| format!("; {}", attempt::prospect(&lease)));
            say(format_args!("{} was interrupted{}", attempt::subject(&lease), prospect.unwrap_or_default()));
            termination.code
        }
        Worked::Declined => exit::OK,
    };
    // A job that is not done must not look like a success.
    Ok(signals.code_of_request().filter(|_| code == exit::OK).unwrap_or(code))
}

/// Whatever becomes of the command, the lease goes back to its handle, which a later step releases.
async fn work_and_keep(engine: &Engine, args: &Run, task: &Task<'_>, signals: &mut Signals) -> Outcome {
    let borrowed = async { travel::borrow(call(engine, args).await?).await };
    let borrowed = waiting::wait(borrowed, engine, &args.name, args.holding.verbose, signals).await?;
    let (section, ttl) = borrowed.map_err(|error| refusal(error, args))?;
    let worked = task.run(&section, &Tail::default(), signals).await;
    let detached = section.lease().detach(args.holding.ttl.or(ttl)).await;
    let code = match worked? {
        Worked::Succeeded => exit::OK,
        Worked::Failed(termination) | Worked::Interrupted(termination) => termination.code,
        Worked::Declined => signals.code_of_request().unwrap_or(exit::OK),
    };
    Ok(detached.map(|_| code)?)
}

async fn take_lock(engine: &Engine, args: &Run, signals: &mut Signals) -> Outcome<Section> {
    let (name, verbose) = (&args.name, args.holding.verbose);
    let begin = async { internal::begin(call(engine, args).await?).await };
    let begun = waiting::wait(begin, engine, name, verbose, signals).await?;
    match begun {
        Ok(Begun::Entered(section)) => Ok(section),
        Ok(Begun::Done(_)) if is_heard(args) => {
            let (runs, lock) = tokio::join!(internal::history(engine, name), operate::inspect(engine, name));
            let last = runs.ok().zip(lock.ok()).and_then(|(runs, lock)| history::last_run(&runs, lock.now));
            let past = last.map(|last| format!(". {last}")).unwrap_or_default();
            Err(Exit::new(exit::OK, format_args!("lock {name:?}: already done{past}")))
        }
        Ok(Begun::Paused(reason)) if is_heard(args) => Err(Exit::new(exit::OK, reason)),
        Ok(Begun::Done(_) | Begun::Paused(_)) => Err(Exit::quietly(exit::OK)),
        // Nobody else is doing the work, so this must not pass for a skip that is in order.
        Err(error) if error.kind() == ErrorKind::Busy && parents::hold(engine, name).await => {
            Err(error.noting("this command runs under that very lock, so take it only once").into())
        }
        Ok(Begun::Failed(error)) | Err(error) => Err(refusal(error, args)),
    }
}

fn refusal(error: Error, args: &Run) -> Exit {
    match args.busy_exit {
        _ if error.kind() != ErrorKind::Busy => error.into(),
        exit::OK if !is_heard(args) => Exit::quietly(exit::OK),
        code => Exit::new(code, error),
    }
}

/// Cron mails whatever a job prints, so an outcome that counts as success is told only to those who want it.
fn is_heard(args: &Run) -> bool {
    args.holding.verbose || waiting::is_watched()
}

async fn call(engine: &Engine, args: &Run) -> mongo_locked::Result<Call> {
    let spec = args.spec();
    let (method, target) = match &args.resume {
        Some(given) => {
            let missing =
                || Error::invalid(format!("--resume needs a handle, after it or in {HANDLE_VARIABLE}"));
            let handle = given.clone().or_else(|| std::env::var(HANDLE_VARIABLE).ok()).ok_or_else(missing)?;
            let (other, _) = engine.read_handle(&handle).await?;
            if *other != *args.name {
                return Err(Error::invalid(format!(
                    "the handle is for the lock {other:?}, not {:?}",
                    shortened(&args.name)
                )));
            }
            (Method::RunResumed, handle)
        }
        None if spec.runs_once() => (Method::Once, args.name.clone()),
        None => (Method::TryRun, args.name.clone()),
    };
    Ok(Call::new(engine, method, vec![target], spec)?.under(parents::of_this_process()))
}
