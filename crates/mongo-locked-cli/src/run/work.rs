//! A command's life under its lock.

use std::ffi::OsString;
use std::io;
use std::process::Command;
use std::time::Duration;

use mongo_locked::__private::Turn;
use mongo_locked::{ErrorKind, Lease};
use tokio::time::{Instant, sleep};

use super::ending::{KILL_PATIENCE, Leftovers, Overdue, POLL};
use super::os::{Job, Signals};
use crate::exit::{self, Exit, Outcome};
use crate::show::{self, say, shortened};

/// The longest time from SIGTERM to SIGKILL.
const MAX_GRACE: Duration = Duration::from_secs(10);

/// Runs the command, releases, and gives the command's exit code.
pub async fn work(turn: Turn, command: &[OsString], leftovers: Leftovers, signals: &mut Signals) -> Outcome {
    let mut job = match spawn(command, turn.lease(), leftovers).await {
        Ok(job) => job,
        Err(exit) => {
            release(turn, Some(exit.to_string())).await.unwrap_or_default();
            return Err(exit);
        }
    };
    turn.start();
    let ending = tokio::select! {
        biased;
        ending = job.wait(signals) => ending.map_err(|Overdue| overdue(&turn.lease())),
        error = turn.lost() => Err(error.to_string()),
    };
    // Nothing is printed until the job has stopped, since a full pipe would block this thread.
    let interrupted = ending.as_ref().map_or(true, |ending| ending.interrupted);
    if (interrupted || leftovers == Leftovers::End) && !stop(&mut job, &turn).await {
        let _ = turn.lease().abandon();
        let patience = show::span(KILL_PATIENCE);
        say(format_args!("warning: part of the command still runs {patience} after it was killed"));
    }
    job.dismiss();
    // A command that was asked to end may exit with 0 and leave its job half done.
    let failure = match &ending {
        Ok(ending) if interrupted => Some(format!("interrupted, exit code {}", ending.code)),
        Ok(ending) => (ending.code != exit::OK).then(|| format!("exit code {}", ending.code)),
        Err(error) => Some(error.clone()),
    };
    let released = release(turn, failure).await;
    let code =
        ending.map_err(|error| Exit::new(exit::LOST, format_args!("{error}; the command was stopped")))?.code;
    if code == exit::OK { released.map(|()| code) } else { Ok(code) }
}

fn overdue(lease: &Lease) -> String {
    format!("lock {:?}: this process was paused or stalled until its lease had all but expired", lease.name())
}

/// Fails only if the lease had been lost.
async fn release(turn: Turn, failure: Option<String>) -> Outcome<()> {
    let succeeded = failure.is_none();
    match turn.failing(failure).end(succeeded).await {
        Err(error) if error.kind() != ErrorKind::Lost => {
            say(format_args!(
                "warning: the release was not confirmed, so this may count as a crash: {error}"
            ));
            Ok(())
        }
        released => Ok(released?),
    }
}

async fn spawn(command: &[OsString], lease: Lease, leftovers: Leftovers) -> Outcome<Job> {
    let (program, args) = command.split_first().ok_or_else(|| Exit::quietly(exit::USAGE))?;
    let mut command = Command::new(program);
    command.args(args).env("MONGO_LOCKED_TOKEN", lease.token().to_string());
    if let Some(tick) = lease.tick() {
        command.env("MONGO_LOCKED_TICK", show::instant(tick));
        command.env("MONGO_LOCKED_ATTEMPT", lease.attempt().to_string());
    }
    Job::spawn(command, lease, leftovers).await.map_err(|error| {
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
