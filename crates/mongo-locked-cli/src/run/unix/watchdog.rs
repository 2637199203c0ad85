//! A second process, which kills the command and its descendants if this one dies or stops renewing.
//!
//! It is the command's parent, because only an ancestor can adopt orphans and so find them all. It knows nothing of
//! MongoDB: it has a deadline, which we move with each renewal.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use mongo_locked::internal::Lease;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, setsid, wait};

use super::family::Family;
use super::fork::{self, Forked};
use super::leash::{self, Collar, Leash, Order, Orphaned, Report, uptime};
use crate::run::termination::{KILL_PATIENCE, Leftovers, POLL};

/// Unlike ours, so that `pkill -9 mongo-locked` does not kill both.
const NAME: &str = "lock-watchdog";
/// A sleep does not count a suspend of the machine, and the deadline does.
const MAX_SLEEP: Duration = Duration::from_millis(250);

struct Watchdog {
    collar: Collar,
    deadline: Duration,
    leftovers: Leftovers,
    family: Family,
    /// Until it is reaped, after which the id may be someone else's.
    command: Option<Pid>,
}

/// Starts the watchdog, which starts the command.
pub fn start(command: Command, lease: Lease, leftovers: Leftovers) -> io::Result<(Pid, Leash)> {
    let deadline = leash::deadline(&lease);
    let (leash, collar) = leash::pair(lease)?;
    let pid = fork::fork(move |process| {
        let family = Family::expecting();
        Watchdog { collar, deadline, leftovers, family, command: None }.run(command, process);
    })?;
    Ok((pid, leash))
}

impl Watchdog {
    fn run(mut self, command: Command, process: &Forked) {
        process.close(self.collar.stray());
        process.rename(NAME);
        // The lease may have run out in a pause between its grant and now.
        if !self.may_go_on() {
            return;
        }
        match process.spawn(command) {
            Ok(pid) => self.adopt(pid),
            Err(error) => {
                let errno = error.raw_os_error().unwrap_or(libc::EINVAL);
                return self.collar.report(Report::NotStarted { errno });
            }
        }
        // The command has the streams now. Whoever reads them must not have to wait for us too.
        process.close_all_but(&self.collar.descriptors());

        while self.may_go_on() {
            self.family.note_descendants();
            process.sleep(self.collar.orders(), self.deadline.saturating_sub(uptime()).min(MAX_SLEEP));
            self.reap();
        }
        if self.command.is_some() || self.leftovers == Leftovers::End {
            self.kill_all();
        }
    }

    fn adopt(&mut self, command: Pid) {
        self.command = Some(command);
        self.family.add(command);
        self.collar.report(Report::Started { pid: command.as_raw_nonzero().get() });
        // What stops or kills the command's group must not reach us. A group of our own in the same session would not
        // do: the system would take us for a shell, and let Ctrl-Z stop a command that nobody can resume.
        setsid().map(drop).unwrap_or_default();
    }

    /// Carries out the orders that have come, and says whether the command may still run.
    fn may_go_on(&mut self) -> bool {
        // The clock is read first, so that a pause of our own cannot make a deadline look missed that has been moved.
        let now = uptime();
        loop {
            match self.collar.next_order() {
                Ok(Some(order)) => self.obey(order),
                Ok(None) if now < self.deadline => return true,
                Ok(None) => {
                    self.collar.report(Report::Overdue);
                    return false;
                }
                Err(Orphaned) => {
                    // An exit that nobody has answered may be an effect of that death, as when a pipe has closed.
                    self.leftovers = Leftovers::End;
                    return false;
                }
            }
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Extend { deadline } => self.deadline = self.deadline.max(deadline),
            Order::EndLeftovers => self.leftovers = Leftovers::End,
            Order::Forward { signal } => {
                if let Some((command, signal)) = self.command.zip(Signal::from_named_raw(signal)) {
                    kill_process(command, signal).unwrap_or_default();
                }
            }
        }
    }

    /// Collects every child that has ended, adopted ones too.
    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if self.command.take_if(|command| *command == pid).is_none() {
                continue;
            }
            if let Some(code) = status.exit_status().and_then(|code| u8::try_from(code).ok()) {
                self.collar.report(Report::Exited { code });
            } else {
                self.leftovers = Leftovers::End;
                self.collar
                    .report(Report::Killed { signal: status.terminating_signal().unwrap_or_default() });
            }
        }
    }

    /// There is no SIGTERM first. Before the deadline it could hit a command whose renewal is on its way to us, and
    /// after the deadline there is no time.
    fn kill_all(&mut self) {
        let start = Instant::now();
        // Again and again, since a process may fork between being listed and being killed.
        while start.elapsed() < KILL_PATIENCE {
            // The command is named in case the processes cannot be listed.
            let members: Vec<Pid> = self.family.living(|_| true).into_iter().chain(self.command).collect();
            if members.is_empty() {
                return;
            }
            for member in members {
                kill_process(member, Signal::KILL).unwrap_or_default();
            }
            std::thread::sleep(POLL);
            self.reap();
        }
    }
}
