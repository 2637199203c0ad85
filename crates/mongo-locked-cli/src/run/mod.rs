//! The commands that take a lock: `run`, `schedule`, `elect`, and those for a handle.

mod elect;
#[cfg(unix)]
mod family;
mod handle;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod schedule;
mod waiting;
mod work;

use std::time::Duration;

use mongo_locked::__private::{Begun, JobOptions, Turn, invalid_argument};
use mongo_locked::{ErrorKind, LockRequest, Locks};
use tokio::time::timeout;

pub use self::elect::elect;
use self::os::Signals;
use self::work::Leftovers;
use crate::args::{Acquire, Holding, Queueing, Run, Schedule, Ticks};
use crate::exit::{self, Exit, Outcome};
use crate::history;
use crate::place::Place;
use crate::show::{self, shortened};

/// How long leaving the queue may delay the exit. A waiter that fails to leave expires in seconds.
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);

/// How the command ended.
struct Ending {
    code: u8,
    /// A signal ended it or asked it to end, so whatever it leaves running was not meant to stay.
    interrupted: bool,
}

pub async fn run(place: &Place, args: Run) -> Outcome {
    with_client(place, async |locks, signals| {
        let turn = take_turn(locks, &args, signals).await?;
        work::work(turn, &args.command, Leftovers::Stay, signals).await
    })
    .await
}

pub async fn schedule(place: &Place, args: Schedule) -> Outcome {
    with_client(place, async |locks, signals| schedule::on_every_tick(locks, args, signals).await).await
}

pub async fn acquire(place: &Place, args: Acquire) -> Outcome {
    with_client(place, async |locks, signals| handle::take_and_detach(locks, &args, signals).await).await
}

/// `extend`, or without a `ttl`, `release`.
pub async fn amend(place: &Place, handle: &str, ttl: Option<Duration>) -> Outcome {
    place.visitor()?.connect().await?.amend_detached(handle, ttl).await?;
    Ok(exit::OK)
}

async fn connect(place: &Place) -> Outcome<Locks> {
    Ok(place.builder()?.observer(show::warnings()).connect().await?)
}

async fn with_client(place: &Place, command: impl AsyncFnOnce(&Locks, &mut Signals) -> Outcome) -> Outcome {
    let mut signals = Signals::catch()?;
    let locks = tokio::select! {
        locks = connect(place) => locks?,
        code = signals.interruption() => return Ok(code),
    };
    close_after(&locks, command(&locks, &mut signals)).await
}

async fn close_after(locks: &Locks, command: impl Future<Output = Outcome>) -> Outcome {
    let code = command.await.unwrap_or_else(Exit::report);
    timeout(CLOSE_PATIENCE, locks.close()).await.unwrap_or_default();
    Ok(code)
}

async fn take_turn(locks: &Locks, args: &Run, signals: &mut Signals) -> Outcome<Turn> {
    let (name, verbose) = (&args.name, args.holding.verbose);
    let begun = waiting::wait(begin(locks, args), locks, name, verbose, signals).await?;
    // Cron mails whatever a job prints, so an outcome that counts as success is told only to those who want it.
    let is_heard = verbose || waiting::is_watched();
    match begun {
        Ok(Begun::Turn(turn)) => Ok(turn),
        Ok(Begun::Done(_)) if is_heard => {
            // A tick is also done when it has failed for good, which is worth knowing.
            let (runs, lock) = tokio::join!(locks.history(name), locks.inspect(name));
            let last = runs.ok().zip(lock.ok()).and_then(|(runs, lock)| history::last_run(&runs, lock.now));
            let past = last.map(|last| format!(". {last}")).unwrap_or_default();
            Err(Exit::new(exit::OK, format_args!("lock {name:?}: already done{past}")))
        }
        Ok(Begun::Done(_)) => Err(Exit::quietly(exit::OK)),
        Err(error) if error.kind() != ErrorKind::Busy => Err(error.into()),
        Err(_) if args.busy_exit == exit::OK && !is_heard => Err(Exit::quietly(exit::OK)),
        Err(error) => Err(Exit::new(args.busy_exit, error)),
    }
}

async fn begin(locks: &Locks, args: &Run) -> mongo_locked::Result<Begun> {
    let name = &args.name;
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
    let Run { every, remember, force, .. } = *args;
    let job = JobOptions {
        every,
        remember,
        force,
        cron: args.cron.clone(),
        history: every.is_some(),
        ..args.ticks.job()
    };
    let runs_once = job.runs_once();
    let request = args.queueing.apply(args.holding.apply(locks.lock(name))).job(job);
    if runs_once { request.begin_once().await } else { request.begin().await.map(Begun::Turn) }
}

impl Holding {
    fn apply<Names>(&self, request: LockRequest<Names>) -> LockRequest<Names> {
        let request = self.ttl.into_iter().fold(request, LockRequest::ttl);
        let request = self.max_hold.into_iter().fold(request, LockRequest::max_hold);
        self.holder.iter().fold(request, LockRequest::holder)
    }
}

impl Queueing {
    fn apply<Names>(&self, request: LockRequest<Names>) -> LockRequest<Names> {
        let request = self.limit.into_iter().fold(request.wait(self.wait), LockRequest::limit);
        let request = self.weight.into_iter().fold(request, LockRequest::weight);
        if self.shared { request.shared() } else { request }
    }
}

impl Ticks {
    fn job(&self) -> JobOptions {
        JobOptions { time_zone: self.time_zone.clone(), attempts: self.attempts, ..JobOptions::default() }
    }
}
