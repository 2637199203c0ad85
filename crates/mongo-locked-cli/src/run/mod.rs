//! The commands that take a lock: `run`, `schedule`, `elect`, and those for a handle.

mod attempt;
mod closing;
mod handle;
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

use mongo_locked::internal::{self, Begun, Call, Engine, Section, operate};
use mongo_locked::{Error, ErrorKind};
use mongo_locked_spec::Method;

use self::closing::close_after;
pub use self::handle::{acquire, amend};
use self::os::Signals;
pub use self::runner::{elect, schedule};
use self::termination::Leftovers;
use self::work::{Task, Worked};
use crate::args::Run;
use crate::exit::{self, Exit, Outcome};
use crate::history;
use crate::place::Place;
use crate::show::{say, shortened};

pub async fn run(place: &Place, args: Run) -> Outcome {
    let (mut signals, engine) = (Signals::catch()?, place.contender()?);
    close_after(&engine, take_and_work(&engine, &args, &mut signals)).await
}

async fn take_and_work(engine: &Engine, args: &Run, signals: &mut Signals) -> Outcome {
    let task = Task { command: &args.command, leftovers: Leftovers::Stay, keeps_output: args.keep_output };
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

async fn take_lock(engine: &Engine, args: &Run, signals: &mut Signals) -> Outcome<Section> {
    let (name, verbose) = (&args.name, args.holding.verbose);
    let begun = waiting::wait(begin(engine, args), engine, name, verbose, signals).await?;
    // Cron mails whatever a job prints, so an outcome that counts as success is told only to those who want it.
    let is_heard = verbose || waiting::is_watched();
    match begun {
        Ok(Begun::Entered(section)) => Ok(section),
        Ok(Begun::Done(_)) if is_heard => {
            let (runs, lock) = tokio::join!(internal::history(engine, name), operate::inspect(engine, name));
            let last = runs.ok().zip(lock.ok()).and_then(|(runs, lock)| history::last_run(&runs, lock.now));
            let past = last.map(|last| format!(". {last}")).unwrap_or_default();
            Err(Exit::new(exit::OK, format_args!("lock {name:?}: already done{past}")))
        }
        Ok(Begun::Done(_)) => Err(Exit::quietly(exit::OK)),
        Ok(Begun::Failed(error)) => Err(error.into()),
        Err(error) if error.kind() != ErrorKind::Busy => Err(error.into()),
        Err(_) if args.busy_exit == exit::OK && !is_heard => Err(Exit::quietly(exit::OK)),
        Err(error) => Err(Exit::new(args.busy_exit, error)),
    }
}

async fn begin(engine: &Engine, args: &Run) -> mongo_locked::Result<Begun> {
    let spec = args.spec();
    let (method, target) = match &args.resume {
        Some(handle) => {
            let (other, _) = engine.read_handle(handle).await?;
            if *other != *args.name {
                return Err(Error::invalid(format!(
                    "the handle is for the lock {other:?}, not {:?}",
                    shortened(&args.name)
                )));
            }
            (Method::RunResumed, handle)
        }
        None if spec.runs_once() => (Method::Once, &args.name),
        None => (Method::Run, &args.name),
    };
    internal::begin(Call::new(engine, method, vec![target.clone()], spec)?.under(parents::of_this_process()))
        .await
}
