//! The command as a Unix process.
//!
//! It stays in our process group, so the terminal, Ctrl-Z and pipelines treat it as if we were not there. Its parent
//! is a [watchdog], which ends it if we cannot.

mod children;
mod family;
mod fork;
mod leash;
mod relay;
mod signals;
mod watchdog;

use std::io;
use std::os::fd::AsFd;
use std::process::Command;

use libc::{SIGCHLD, SIGKILL};
use mongo_locked::internal::Lease;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use signal_hook::low_level::signal_name;

use self::children::{WatchdogProcess, reap};
use self::family::Family;
pub use self::fork::allow_many_commands;
use self::leash::{Leash, Order, Report};
pub use self::relay::{output_streams, relay};
pub use self::signals::Signals;
use self::signals::{Caught, code_of_signal};
use super::termination::{Leftovers, Overdue, POLL, Termination};

/// If this is dropped without [`dismiss`](Self::dismiss), the watchdog takes us for dead.
pub struct Child {
    watchdog: WatchdogProcess,
    leash: Leash,
    /// Until it has ended.
    command: Option<Pid>,
    /// The watchdog and its descendants.
    family: Family,
    /// The lease ran out before the command could start.
    is_overdue: bool,
}

impl Child {
    pub async fn spawn(command: Command, lease: Lease, leftovers: Leftovers) -> io::Result<Self> {
        // Node marks even these close-on-exec.
        for stream in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
            fcntl_setfd(stream, FdFlags::empty()).unwrap_or_default();
        }
        let (mut family, strangers) = (Family::expecting(), children::present());
        let (watchdog, leash) = watchdog::start(command, lease, leftovers)?;
        family.add(watchdog);
        let watchdog = WatchdogProcess::new(watchdog, strangers);
        let mut child = Self { watchdog, leash, command: None, family, is_overdue: false };
        match child.first_report().await {
            Some(Report::Started { pid }) => child.command = Pid::from_raw(pid),
            Some(Report::NotStarted { errno }) => {
                child.dismiss();
                return Err(io::Error::from_raw_os_error(errno));
            }
            report => child.is_overdue = matches!(report, Some(Report::Overdue)),
        }
        Ok(child)
    }

    /// The command may be running already, so the watchdog can be paused before it has said so. Nothing answers
    /// SIGCHLD until [`wait`](Self::wait), and therefore this looks for itself.
    async fn first_report(&mut self) -> Option<Report> {
        loop {
            match tokio::time::timeout(POLL, self.leash.next_report()).await {
                Ok(report) => return report,
                Err(_) => reap(),
            }
        }
    }

    /// Waits for the command itself, and forwards signals to it meanwhile.
    pub async fn wait(&mut self, signals: &mut Signals) -> Result<Termination, Overdue> {
        if self.is_overdue {
            return Err(Overdue);
        }
        let report = loop {
            tokio::select! {
                biased;
                caught = signals.next() => self.pass_on(caught, signals.have_asked_to_end()),
                report = self.leash.next_report() => break report,
            }
        };
        self.command = None;
        let killed = |signal| Termination {
            code: code_of_signal(signal),
            signal: signal_name(signal).or(Some("a signal")),
        };
        match report {
            Some(Report::Exited { code }) => Ok(Termination::exited(code)),
            Some(Report::Killed { signal }) => Ok(killed(signal)),
            Some(Report::Overdue) => Err(Overdue),
            // Someone has killed the watchdog, and the command must not run on without one.
            _ => Ok(killed(SIGKILL)),
        }
    }

    pub fn terminate(&mut self) {
        self.leash.order(Order::EndLeftovers);
        // A stopped process cannot act on SIGTERM.
        self.signal_all(&[Signal::TERM, Signal::CONT]);
    }

    /// Returns whether there was anything left to kill.
    pub fn kill(&mut self) -> bool {
        self.signal_all(&[Signal::KILL])
    }

    pub fn is_running(&mut self) -> bool {
        self.signal_all(&[])
    }

    /// Ends the watchdog, and leaves alone whatever still runs.
    pub fn dismiss(self) {
        self.watchdog.end();
    }

    fn pass_on(&mut self, Caught { number, is_forwarded }: Caught, has_asked_to_end: bool) {
        if number == SIGCHLD {
            return reap();
        }
        self.family.note_descendants();
        if has_asked_to_end {
            self.leash.order(Order::EndLeftovers);
        }
        if is_forwarded {
            self.leash.order(Order::Forward { signal: number });
        }
    }

    fn signal_all(&mut self, signals: &[Signal]) -> bool {
        reap();
        let watchdog = self.watchdog.pid();
        let mut members = self.family.living(|child| self.watchdog.stands_for(child));
        reap();
        // If the watchdog has died meanwhile, its children may have become ours unseen.
        if self.watchdog.pid() != watchdog {
            return self.signal_all(signals);
        }
        if watchdog.is_some_and(|watchdog| !members.contains(&watchdog)) {
            // The processes cannot be listed, so the command is all that we know of.
            members.extend(self.command.filter(|command| test_kill_process(*command).is_ok()));
        }
        members.retain(|member| Some(*member) != watchdog);
        for signal in signals {
            for member in &members {
                kill_process(*member, *signal).unwrap_or_default();
            }
        }
        !members.is_empty()
    }
}
