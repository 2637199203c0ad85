//! A command's life under its lock.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use mongo_locked::ErrorKind;
use mongo_locked::internal::{Attempt, Lease, Section};
use tokio::time::{Instant, sleep};

use super::os::{Child, Signals};
use super::output::Output;
use super::tee::Tail;
use super::termination::{KILL_PATIENCE, Leftovers, Overdue, POLL, Termination};
use super::{parents, program};
use crate::exit::{self, Exit, Outcome};
use crate::show::{self, say};

/// The longest time from SIGTERM to SIGKILL.
const MAX_GRACE: Duration = Duration::from_secs(10);
/// How long a reader gets to take the rest of the output, once this process is asked to end or has lost its lock.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(1);
/// The exit code of a command that SIGTERM has ended.
const TERMINATED: u8 = 143;

/// A command, and how to treat it.
pub struct Task<'a> {
    pub command: &'a [OsString],
    pub leftovers: Leftovers,
    pub keeps_output: bool,
    pub cron: Option<CronSetting<'a>>,
}

/// What a job of a crontab gets in place of this process's own input and directory.
pub struct CronSetting<'a> {
    /// Goes before each line of its output.
    pub label: &'a str,
    /// Added to this process's own.
    pub variables: &'a BTreeMap<String, String>,
    pub home: Option<&'a Path>,
    pub input: &'a str,
}

impl CronSetting<'_> {
    fn apply(&self, command: &mut Command) -> io::Result<()> {
        let (source, mut sink) = io::pipe()?;
        command.envs(self.variables).stdin(source);
        if let Some(home) = self.home.filter(|home| home.is_dir()) {
            command.current_dir(home);
        }
        if !self.input.is_empty() {
            // A pipe may not have room for it all, and the command need not read it.
            let input = self.input.to_owned();
            std::thread::Builder::new().spawn(move || sink.write_all(input.as_bytes()))?;
        }
        Ok(())
    }
}

/// What has come of a run. A command that cannot start, or that loses its lock or its output, gives an error instead.
pub enum Worked {
    Succeeded,
    Failed(Termination),
    /// This process was asked to end, so the command may have left its job half done even if it exited with 0.
    Interrupted(Termination),
    /// This process was asked to end before the command could start.
    Declined,
}

impl Task<'_> {
    /// Runs the command, tells the history how that went, and releases.
    pub async fn work(&self, section: Section, signals: &mut Signals) -> Outcome<Worked> {
        let tail = Tail::default();
        let worked = self.run(&section, &tail, signals).await;
        let (code, error) = match &worked {
            Ok(Worked::Succeeded) => return release(section.exited(Some(0), None), true).await.and(worked),
            Ok(Worked::Declined) => (None, None),
            Ok(Worked::Failed(termination) | Worked::Interrupted(termination)) => {
                (Some(termination.code), Some(termination.to_string()))
            }
            Err(exit) => (Some(exit.code()), Some(exit.to_string())),
        };
        let section =
            section.failing(error).exited(code.map(i32::from), tail.text().filter(|_| self.keeps_output));
        let is_interrupted = matches!(worked, Ok(Worked::Interrupted(_) | Worked::Declined));
        release(if is_interrupted { section.interrupted() } else { section }, false)
            .await
            .unwrap_or_default();
        worked
    }

    /// Only runs the command.
    pub async fn run(&self, section: &Section, tail: &Tail, signals: &mut Signals) -> Outcome<Worked> {
        if signals.have_asked_to_stop() {
            return Ok(Worked::Declined);
        }
        let (child, output) = self.spawn(section.lease().clone(), tail).await?;
        section.start();
        let worked = self.supervise(child, section, signals).await;
        let Some(output) = output else { return worked };
        match (worked, flush(output, section, signals).await) {
            (Ok(Worked::Succeeded), Err(_)) if signals.have_asked_to_end() => {
                Ok(Worked::Interrupted(Termination::exited(exit::OK)))
            }
            // The command could not see the error, as it would have without our pipe.
            (Ok(Worked::Succeeded | Worked::Failed(_)), Err(error)) => {
                Err(Exit::new(exit::IO_ERROR, format_args!("cannot write the command's output: {error}")))
            }
            (worked, _) => worked,
        }
    }

    async fn spawn(&self, lease: Lease, tail: &Tail) -> Outcome<(Child, Option<Output>)> {
        let (program, args) = program::split(self.command)?;
        let mut command = Command::new(program);
        self.cron.iter().try_for_each(|cron| cron.apply(&mut command))?;
        command.args(args).env("MONGO_LOCKED_TOKEN", lease.token().to_string());
        parents::pass_on(&mut command, &lease).map_err(io::Error::from)?;
        if let Some(attempt) = Attempt::of(&lease) {
            command.env("MONGO_LOCKED_TICK", show::instant(attempt.tick.at.into()));
            command.env("MONGO_LOCKED_ATTEMPT", attempt.number.to_string());
        }
        let label = self.cron.as_ref().map(|cron| cron.label);
        let output = (self.keeps_output || label.is_some())
            .then(|| Output::capture(&mut command, tail, label))
            .transpose()?;
        let child = Child::spawn(command, lease, self.leftovers).await;
        Ok((child.map_err(|error| program::cannot_run(program, &error))?, output))
    }

    /// Waits for the command, and ends whatever must not outlast it.
    async fn supervise(&self, mut child: Child, section: &Section, signals: &mut Signals) -> Outcome<Worked> {
        let termination = tokio::select! {
            biased;
            termination = child.wait(signals) => termination.map_err(|Overdue| overdue(section.lease())),
            error = section.lost() => Err(error.to_string()),
        };
        // Nothing is printed until the command has stopped, since a full pipe would block this thread.
        // A SIGTERM to the whole group reaches the command even in a grace.
        let is_terminated = termination.as_ref().is_ok_and(|termination| termination.code == TERMINATED);
        let is_interrupted = signals.have_asked_to_end() || (is_terminated && signals.have_asked_to_stop());
        let is_orderly =
            !is_interrupted && termination.as_ref().is_ok_and(|termination| termination.signal.is_none());
        if (!is_orderly || self.leftovers == Leftovers::End) && !stop(&mut child, section).await {
            let _ = section.lease().abandon();
            let patience = show::span(KILL_PATIENCE);
            say(format_args!("warning: part of the command still runs {patience} after it was killed"));
        }
        child.dismiss();
        match termination {
            Err(error) => Err(Exit::new(exit::LOST, format_args!("{error}; the command was stopped"))),
            Ok(termination) if is_interrupted => Ok(Worked::Interrupted(termination)),
            Ok(termination) if termination.code == exit::OK => Ok(Worked::Succeeded),
            Ok(termination) => Ok(Worked::Failed(termination)),
        }
    }
}

fn overdue(lease: &Lease) -> String {
    format!("lock {:?}: this process was paused or stalled until its lease had all but expired", lease.name())
}

/// A slow reader keeps the lock taken, as it would if the command wrote to it directly.
async fn flush(output: Output, section: &Section, signals: &mut Signals) -> io::Result<()> {
    let out_of_patience = async {
        tokio::select! {
            () = signals.request_to_end() => {}
            _ = section.lost() => {}
        }
        sleep(OUTPUT_PATIENCE).await;
    };
    tokio::select! {
        biased;
        flushed = output.flush() => flushed,
        () = out_of_patience => Err(io::Error::other("its reader has stopped reading")),
    }
}

/// Fails only if the lease had been lost.
async fn release(section: Section, succeeded: bool) -> Outcome<()> {
    match section.end(succeeded).await {
        Err(error) if error.kind() != ErrorKind::Lost => {
            say(format_args!(
                "warning: the release was not confirmed, so this may count as a crash: {error}"
            ));
            Ok(())
        }
        released => Ok(released?),
    }
}

/// Ends the command and its descendants before the lock can pass on. Returns whether they are all gone.
async fn stop(child: &mut Child, section: &Section) -> bool {
    let (lease, start) = (section.lease(), Instant::now());
    child.terminate();
    // Asked afresh each time: a lease that is still held keeps renewing, and may be lost meanwhile.
    while start.elapsed() < MAX_GRACE && lease.time_to_stop() > POLL && child.is_running() {
        sleep(POLL).await;
    }
    let killed = Instant::now();
    // Again and again, since a process may fork between being listed and being killed.
    while child.kill() {
        if killed.elapsed() > KILL_PATIENCE {
            return false;
        }
        sleep(POLL).await;
    }
    true
}
