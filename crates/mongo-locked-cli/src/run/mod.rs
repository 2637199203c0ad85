//! `run`: a command's life under a lock.

#[cfg(unix)]
mod family;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod waiting;

use std::ffi::OsString;
use std::io;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use mongo_locked::__private::{Report, Turn};
use mongo_locked::{ErrorKind, LockRequest, Locks};
use tokio::time::{Instant, sleep, timeout};

use self::os::{Job, Signals};
use crate::args::Run;
use crate::exit::{self, Exit, Outcome};
use crate::place::Place;
use crate::show::{self, say, shortened};

/// The longest time from SIGTERM to SIGKILL.
const MAX_GRACE: Duration = Duration::from_secs(10);
/// How long killed processes get to disappear.
const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// How long leaving the queue may delay the exit. A waiter that fails to leave expires in seconds.
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(10);

/// How the command ended.
struct Ending {
    code: u8,
    /// A signal ended it or asked it to end, so whatever it leaves running was not meant to stay.
    interrupted: bool,
}

pub async fn run(place: &Place, args: Run) -> Outcome {
    let mut signals = Signals::catch()?;
    let builder = place.builder()?.observer(Arc::new(|report| {
        if let Report::Warning { message } = report {
            say(format_args!("warning: {message}"));
        }
    }));
    let locks = tokio::select! {
        locks = builder.connect() => locks?,
        code = signals.interruption() => return Ok(code),
    };
    let outcome = match take_turn(&locks, &args, &mut signals).await {
        Ok(turn) => work(turn, &args.command, &mut signals).await,
        Err(exit) => Err(exit),
    };
    let code = outcome.unwrap_or_else(Exit::report);
    timeout(CLOSE_PATIENCE, locks.close()).await.unwrap_or_default();
    Ok(code)
}

async fn take_turn(locks: &Locks, args: &Run, signals: &mut Signals) -> Outcome<Turn> {
    let begin = async {
        let request = request(locks, args);
        match (args.every, args.remember) {
            (Some(period), _) => request.every(period).begin_once().await,
            (_, Some(time)) => request.remember(time).begin_once().await,
            (None, None) => request.begin().await.map(Some),
        }
    };
    let turn = tokio::select! {
        biased;
        code = signals.interruption() => return Err(Exit::quietly(code)),
        turn = begin => turn,
        never = waiting::show_progress(locks, &args.name) => match never {},
    };
    // Cron mails whatever a job prints, so an outcome that counts as success is told only to a terminal.
    let skipped = |code, message| {
        if code == exit::OK && !waiting::is_watched() {
            Exit::quietly(code)
        } else {
            Exit::new(code, message)
        }
    };
    match turn {
        Ok(Some(turn)) => Ok(turn),
        Ok(None) => Err(skipped(exit::OK, format!("lock {:?}: already done", args.name))),
        Err(error) if error.kind() == ErrorKind::Busy => Err(skipped(args.busy_exit, error.to_string())),
        Err(error) => Err(error.into()),
    }
}

fn request(locks: &Locks, args: &Run) -> LockRequest {
    let mut request = locks.lock(&args.name).wait(args.wait);
    if let Some(ttl) = args.ttl {
        request = request.ttl(ttl);
    }
    if let Some(max_hold) = args.max_hold {
        request = request.max_hold(max_hold);
    }
    if let Some(limit) = args.limit {
        request = request.limit(limit);
    }
    if let Some(holder) = &args.holder {
        request = request.holder(holder);
    }
    if args.shared { request.shared() } else { request }
}

async fn work(turn: Turn, command: &[OsString], signals: &mut Signals) -> Outcome {
    let mut job = match spawn(command, turn.lease().token()) {
        Ok(job) => job,
        Err(exit) => {
            release(turn, false).await?;
            return Err(exit);
        }
    };
    let ending = tokio::select! {
        ending = job.wait(signals) => Ok(ending),
        error = turn.lost() => Err(error),
    };
    // Nothing is printed until the job has stopped, since a full pipe would block this thread.
    let interrupted = ending.as_ref().map_or(true, |ending| ending.interrupted);
    if interrupted && !stop(&mut job, &turn).await {
        let _ = turn.lease().abandon();
        let patience = show::span(KILL_PATIENCE);
        say(format_args!("warning: part of the command still runs {patience} after it was killed"));
    }
    // A command that was asked to end may exit with 0 and leave its job half done.
    let turn = if interrupted { turn.unmarked() } else { turn };
    release(turn, ending.as_ref().is_ok_and(|ending| ending.code == exit::OK)).await?;
    Ok(ending.map_err(|error| Exit::new(exit::LOST, format_args!("{error}; the command was stopped")))?.code)
}

/// The core keeps quiet about a release that fails, and retries it. This process is about to exit and cannot,
/// so it asks for the same release once more, to hear how it went.
async fn release(turn: Turn, succeeded: bool) -> Outcome<()> {
    let lease = turn.lease();
    let (finished, confirmed) = tokio::join!(turn.finish(succeeded), lease.release());
    if let Some(error) = confirmed.err().filter(|error| error.kind() != ErrorKind::Lost) {
        say(format_args!("warning: the release was not confirmed, so this may count as a crash: {error}"));
    }
    Ok(finished?)
}

fn spawn(command: &[OsString], token: i64) -> Outcome<Job> {
    let (program, args) = command.split_first().ok_or_else(|| Exit::quietly(exit::USAGE))?;
    let mut command = Command::new(program);
    command.args(args).env("MONGO_LOCKED_TOKEN", token.to_string());
    Job::spawn(command).map_err(|error| {
        let code =
            if error.kind() == io::ErrorKind::NotFound { exit::NOT_FOUND } else { exit::CANNOT_EXECUTE };
        Exit::new(code, format_args!("cannot run {}: {error}", shortened(&program.to_string_lossy())))
    })
}

/// Ends the command and its descendants before the lock can pass on. Returns whether they are all gone.
async fn stop(job: &mut Job, turn: &Turn) -> bool {
    let (lease, start) = (turn.lease(), Instant::now());
    job.terminate();
    // Asked afresh each time: a lease that is still held keeps renewing, and may be lost meanwhile.
    while start.elapsed() < MAX_GRACE && lease.time_to_stop() > POLL && job.is_running() {
        sleep(POLL).await;
    }
    let killed = Instant::now();
    // Again and again, since a process may fork between being listed and being killed.
    while job.kill() {
        if killed.elapsed() > KILL_PATIENCE {
            return false;
        }
        sleep(POLL).await;
    }
    true
}
