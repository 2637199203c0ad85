//! The signals that this process catches, to pass them on or to end in good order.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tokio::sync::mpsc;

const REQUESTS_TO_END: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
pub const FORWARDED: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

pub struct Signals {
    caught: mpsc::UnboundedReceiver<Caught>,
    /// The handlers set these two to the signal's exit code themselves. A command may exit on a Ctrl-C, and we may hear
    /// of that, before the signal has come through the channel.
    asked_to_end: Arc<AtomicUsize>,
    hung_up: Arc<AtomicUsize>,
    hangup_ends: bool,
}

pub struct Caught {
    pub number: c_int,
    /// The terminal sent it to the whole group. To many programs a second Ctrl-C means "skip the clean-up".
    pub typed: bool,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let wanted: Vec<c_int> =
            FORWARDED.into_iter().filter(|number| reset_unless_ignored(*number)).collect();
        let (asked_to_end, hung_up) = (Arc::default(), Arc::default());
        for &number in wanted.iter().filter(|number| REQUESTS_TO_END.contains(number)) {
            let flag = if number == SIGHUP { &hung_up } else { &asked_to_end };
            signal_hook::flag::register_usize(number, Arc::clone(flag), code_of_signal(number).into())?;
        }
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted.into_iter().chain([SIGCHLD]))?;
        let (sender, receiver) = mpsc::unbounded_channel();
        std::thread::Builder::new().name("signals".to_owned()).spawn(move || {
            signals.forever().try_for_each(|info| {
                let typed = matches!(info.si_signo, SIGINT | SIGQUIT) && is_from_kernel(&info);
                sender.send(Caught { number: info.si_signo, typed })
            })
        })?;
        Ok(Self { caught: receiver, asked_to_end, hung_up, hangup_ends: true })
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
        while !self.have_asked_to_end() {
            self.next().await;
        }
    }

    /// Without a terminal, SIGHUP is how a service is told to read its settings again.
    pub fn take_hangup_for_reload(&mut self) {
        self.hangup_ends = false;
    }

    pub fn have_asked_to_end(&self) -> bool {
        self.code_of_request().is_some()
    }

    /// The exit code for the signal that has asked this process to end, if one has.
    pub fn code_of_request(&self) -> Option<u8> {
        let read = |flag: &AtomicUsize| flag.load(Ordering::SeqCst).try_into().ok().filter(|code| *code != 0);
        read(&self.asked_to_end).or(read(&self.hung_up).filter(|_| self.hangup_ends))
    }

    pub async fn next(&mut self) -> Caught {
        let Some(caught) = self.caught.recv().await else { return std::future::pending().await };
        caught
    }
}

pub fn code_of_signal(number: c_int) -> u8 {
    u8::try_from(128 + number).unwrap_or(u8::MAX)
}

/// Returns false for an ignored signal, as under `nohup`, which the command should inherit. Any handler has to
/// go, since ours would call it in section, and Node's end the process.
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
