//! The commands that take a lock: `run`, `schedule`, `elect`, and those for a handle.

mod attempt;
mod client;
mod elect;
mod ending;
mod handle;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod output;
mod program;
mod request;
mod schedule;
mod service;
mod tee;
mod waiting;
mod work;

use mongo_locked::__private::{Begun, Turn, invalid_argument};
use mongo_locked::{ErrorKind, Locks};

use self::client::with_client;
pub use self::elect::elect;
use self::ending::Leftovers;
pub use self::handle::{acquire, amend};
use self::os::Signals;
pub use self::schedule::schedule;
use self::work::{Task, Worked};
use crate::args::Run;
use crate::exit::{self, Exit, Outcome};
use crate::history;
use crate::place::Place;
use crate::show::{say, shortened};

pub async fn run(place: &Place, args: Run) -> Outcome {
    with_client(place, async |locks, signals| take_and_work(locks, &args, signals).await).await
}

async fn take_and_work(locks: &Locks, args: &Run, signals: &mut Signals) -> Outcome {
    let task = Task { command: &args.command, leftovers: Leftovers::Stay, keeps_output: args.keep_output };
    let turn = take_turn(locks, args, signals).await?;
    let (lease, job) = (turn.lease(), args.job());
    let code = match task.work(turn, signals).await? {
        Worked::Succeeded => return Ok(exit::OK),
        Worked::Failed(ending) => return Ok(ending.code),
        // Nothing is stored of a plain run, so the command has the last word.
        Worked::Interrupted(ending) if !job.runs_once() && !job.history => return Ok(ending.code),
        Worked::Interrupted(ending) => {
            let is_counted = lease.tick().is_some() && !args.force;
            let prospect = is_counted.then(|| format!("; {}", attempt::prospect(lease.is_final_attempt())));
            say(format_args!("{} was interrupted{}", attempt::subject(&lease), prospect.unwrap_or_default()));
            ending.code
        }
        Worked::Declined => exit::OK,
    };
    // A job that is not done must not look like a success.
    Ok(signals.code_of_request().filter(|_| code == exit::OK).unwrap_or(code))
}

async fn take_turn(locks: &Locks, args: &Run, signals: &mut Signals) -> Outcome<Turn> {
    let (name, verbose) = (&args.name, args.holding.verbose);
    let begun = waiting::wait(begin(locks, args), locks, name, verbose, signals).await?;
    // Cron mails whatever a job prints, so an outcome that counts as success is told only to those who want it.
    let is_heard = verbose || waiting::is_watched();
    match begun {
        Ok(Begun::Turn(turn)) => Ok(turn),
        Ok(Begun::Done(_)) if is_heard => {
            let (runs, lock) = tokio::join!(locks.history(name), locks.inspect(name));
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

async fn begin(locks: &Locks, args: &Run) -> mongo_locked::Result<Begun> {
    let (name, job) = (&args.name, args.job());
    if let Some(handle) = &args.resume {
        let other = locks.name_in(handle)?;
        if other != *name {
            return Err(invalid_argument(format!(
                "the handle is for the lock {other:?}, not {:?}",
                shortened(name)
            )));
        }
        return args.queueing.apply(args.holding.apply(locks.resume(handle))).begin().await.map(Begun::Turn);
    }
    let runs_once = job.runs_once();
    let request = args.queueing.apply(args.holding.apply(locks.lock(name))).job(job);
    if runs_once { request.begin_once().await } else { request.begin().await.map(Begun::Turn) }
}
