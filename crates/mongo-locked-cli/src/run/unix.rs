//! The command as a Unix process.
//!
//! It stays in our process group, so the terminal, Ctrl-Z and pipelines treat it as if we were not there.

use std::io;
use std::os::fd::AsFd;
use std::process::Command;

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, wait};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tokio::sync::mpsc;

use super::ending::Ending;
use super::family::Family;

const REQUESTS_TO_END: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
const OTHERS_FORWARDED: [c_int; 3] = [SIGUSR1, SIGUSR2, SIGALRM];

pub struct Signals {
    caught: mpsc::UnboundedReceiver<Caught>,
    have_asked_to_end: bool,
    hangup_ends: bool,
}

struct Caught {
    number: c_int,
    /// The terminal sent it to the whole group. To many programs a second Ctrl-C means "skip the clean-up".
    typed: bool,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let forwarded = REQUESTS_TO_END.into_iter().chain(OTHERS_FORWARDED);
        let wanted: Vec<c_int> = forwarded.filter(|number| reset_unless_ignored(*number)).collect();
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted.into_iter().chain([SIGCHLD]))?;
        let (sender, receiver) = mpsc::unbounded_channel();
        std::thread::Builder::new().name("signals".to_owned()).spawn(move || {
            signals.forever().try_for_each(|info| {
                let typed = matches!(info.si_signo, SIGINT | SIGQUIT) && is_from_kernel(&info);
                sender.send(Caught { number: info.si_signo, typed })
            })
        })?;
        Ok(Self { caught: receiver, have_asked_to_end: false, hangup_ends: true })
    }

    /// Waits for a signal that would have ended this process, and gives the exit code for it.
    pub async fn interruption(&mut self) -> u8 {
        loop {
            let Caught { number, .. } = self.next().await;
            if number != SIGCHLD {
                return code_of_signal(number);
            }
        }
    }

    /// Waits for a signal that asks this process to end. The others are meant for a command.
    pub async fn request_to_end(&mut self) {
        while !self.have_asked_to_end {
            self.next().await;
        }
    }

    /// Without a terminal, SIGHUP is how a service is told to read its settings again.
    pub fn take_hangup_for_reload(&mut self) {
        self.hangup_ends = false;
    }

    pub fn have_asked_to_end(&self) -> bool {
        self.have_asked_to_end
    }

    async fn next(&mut self) -> Caught {
        let Some(caught) = self.caught.recv().await else { return std::future::pending().await };
        self.have_asked_to_end |=
            REQUESTS_TO_END.contains(&caught.number) && (self.hangup_ends || caught.number != SIGHUP);
        caught
    }
}

pub struct Job {
    /// Until it is reaped, after which the id may be someone else's.
    child: Option<Pid>,
    family: Family,
}

impl Job {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        // Node marks even these close-on-exec.
        for stream in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
            fcntl_setfd(stream, FdFlags::empty()).unwrap_or_default();
        }
        #[cfg(target_os = "linux")]
        die_with_us(&mut command);
        let mut family = Family::expecting();
        let child = Pid::from_child(&command.spawn()?);
        family.add(child);
        Ok(Self { child: Some(child), family })
    }

    /// Waits for the command itself, and forwards signals to it meanwhile.
    pub async fn wait(&mut self, signals: &mut Signals) -> Ending {
        loop {
            let Caught { number, typed } = signals.next().await;
            if number == SIGCHLD {
                if let Some(status) = self.reap() {
                    let exited = status.exit_status().and_then(|code| u8::try_from(code).ok());
                    let killed = || code_of_signal(status.terminating_signal().unwrap_or_default());
                    return Ending {
                        code: exited.unwrap_or_else(killed),
                        interrupted: signals.have_asked_to_end || exited.is_none(),
                    };
                }
            } else if let (Some(child), Some(signal)) = (self.child, Signal::from_named_raw(number)) {
                self.family.note_descendants();
                if !typed {
                    kill_process(child, signal).unwrap_or_default();
                }
            }
        }
    }

    pub fn terminate(&mut self) {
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

    fn signal_all(&mut self, signals: &[Signal]) -> bool {
        self.reap();
        let mut members = self.family.living();
        // In case the processes cannot be listed.
        members.extend(self.child.filter(|child| !members.contains(child)));
        for signal in signals {
            for member in &members {
                kill_process(*member, *signal).unwrap_or_default();
            }
        }
        !members.is_empty()
    }

    /// Collects every child that has ended, adopted ones too, and returns the command's status if it is one.
    fn reap(&mut self) -> Option<WaitStatus> {
        let ended = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten());
        ended.filter_map(|(pid, status)| self.child.take_if(|child| *child == pid).map(|_| status)).last()
    }
}

fn code_of_signal(number: c_int) -> u8 {
    u8::try_from(128 + number).unwrap_or(u8::MAX)
}

/// Returns false for an ignored signal, as under `nohup`, which the command should inherit. Any handler has to
/// go, since ours would call it in turn, and Node's end the process.
#[expect(unsafe_code, reason = "no safe call reads or resets a signal's disposition")]
fn reset_unless_ignored(number: c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and neither call installs a handler.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &raw mut current);
        current.sa_sigaction != libc::SIG_IGN && libc::signal(number, libc::SIG_DFL) != libc::SIG_ERR
    }
}

#[cfg(target_os = "linux")]
fn is_from_kernel(info: &libc::siginfo_t) -> bool {
    info.si_code == libc::SI_KERNEL
}

/// These systems do not say who sent a signal, so in the foreground it is taken for the terminal's.
#[cfg(not(target_os = "linux"))]
fn is_from_kernel(_: &libc::siginfo_t) -> bool {
    let foreground =
        std::fs::File::open("/dev/tty").ok().and_then(|tty| rustix::termios::tcgetpgrp(tty).ok());
    foreground == Some(rustix::process::getpgrp())
}

/// The kernel watches the *thread* that spawns, which here is the one that blocks until the exit.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the request must be made between fork and exec")]
fn die_with_us(command: &mut Command) {
    use std::os::unix::process::CommandExt;

    use rustix::process::{getpid, getppid, set_parent_process_death_signal};

    let parent = getpid();
    let request = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // We may have died before the request.
        if getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(request) };
}
