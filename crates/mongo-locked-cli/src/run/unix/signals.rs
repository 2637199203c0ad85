//! The signals that this process catches, to pass them on or to end in good order.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tokio::runtime::Handle;
use tokio::sync::broadcast::{self, error::RecvError};

const REQUESTS_TO_END: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
pub const FORWARDED: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// How far a listener may fall behind. Nearly all of these are SIGCHLD, of which the latest says as much as any.
const BACKLOG: usize = 1024;

/// Each clone hears the signals that come after it is made.
pub struct Signals {
    caught: broadcast::Receiver<Caught>,
    requests: Requests,
    hangup_ends: bool,
}

/// The handlers set these to the signal's exit code themselves. A command may exit on a Ctrl-C, and we may hear of that,
/// before the signal has come through the channel.
#[derive(Clone, Default)]
struct Requests {
    to_end: Arc<AtomicUsize>,
    /// A SIGTERM that has a grace. At the end of that it becomes a request to end.
    to_stop: Arc<AtomicUsize>,
    hangup: Arc<AtomicUsize>,
}

#[derive(Clone, Copy)]
pub struct Caught {
    pub number: c_int,
    /// Not if it is meant for us alone, or if the terminal sent it to the whole group. To many programs a second Ctrl-C means
    /// "skip the clean-up".
    pub is_forwarded: bool,
}

impl Clone for Signals {
    fn clone(&self) -> Self {
        Self {
            caught: self.caught.resubscribe(),
            requests: self.requests.clone(),
            hangup_ends: self.hangup_ends,
        }
    }
}

impl Signals {
    /// A command is left alone for the `grace` after a SIGTERM.
    pub fn catch(grace: Duration) -> io::Result<Self> {
        Self::start(grace, false)
    }

    /// The same, and SIGHUP asks for a [reload](Self::reload_or_stop), even under `nohup`.
    pub fn catch_for_crontab(grace: Duration) -> io::Result<Self> {
        Self::start(grace, true)
    }

    fn start(grace: Duration, reloads: bool) -> io::Result<Self> {
        let is_reload = move |number| reloads && number == SIGHUP;
        let has_grace = move |number| number == SIGTERM && !grace.is_zero();
        let wanted: Vec<c_int> = FORWARDED
            .into_iter()
            .filter(|number| reset_unless_ignored(*number) || is_reload(*number))
            .collect();
        let requests = Requests::default();
        for &number in wanted.iter().filter(|number| REQUESTS_TO_END.contains(number)) {
            let flag = match number {
                SIGHUP => &requests.hangup,
                _ if has_grace(number) => &requests.to_stop,
                _ => &requests.to_end,
            };
            signal_hook::flag::register_usize(number, flag.clone(), code_of_signal(number).into())?;
        }
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted.into_iter().chain([SIGCHLD]))?;
        let ((sender, caught), runtime) = (broadcast::channel(BACKLOG), Handle::current());
        let mut after_grace = Some(end_grace(grace, requests.to_end.clone(), sender.clone()));
        std::thread::Builder::new().name("signals".to_owned()).spawn(move || {
            signals.forever().try_for_each(|info| {
                let number = info.si_signo;
                if let Some(end) = after_grace.take_if(|_| has_grace(number)) {
                    runtime.spawn(end);
                }
                let is_typed = matches!(number, SIGINT | SIGQUIT) && is_from_kernel(&info);
                sender
                    .send(Caught {
                        number,
                        is_forwarded: !(is_typed || is_reload(number) || has_grace(number)),
                    })
                    .map(drop)
            })
        })?;
        Ok(Self { caught, requests, hangup_ends: !reloads })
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

    /// The same, without waiting for the end of a grace.
    pub async fn request_to_stop(&mut self) {
        while !self.have_asked_to_stop() {
            self.next().await;
        }
    }

    /// Gives true for a SIGHUP, and false for a request to stop.
    pub async fn reload_or_stop(&mut self) -> bool {
        while !self.have_asked_to_stop() {
            if self.requests.hangup.swap(0, Ordering::SeqCst) != 0 {
                return true;
            }
            self.next().await;
        }
        false
    }

    /// Whether no more commands are to start.
    pub fn have_asked_to_stop(&self) -> bool {
        self.have_asked_to_end() || self.requests.to_stop.load(Ordering::SeqCst) != 0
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
        read(&self.requests.to_end).or(read(&self.requests.hangup).filter(|_| self.hangup_ends))
    }

    pub async fn next(&mut self) -> Caught {
        loop {
            match self.caught.recv().await {
                Ok(caught) => return caught,
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return std::future::pending().await,
            }
        }
    }
}

async fn end_grace(grace: Duration, to_end: Arc<AtomicUsize>, sender: broadcast::Sender<Caught>) {
    tokio::time::sleep(grace).await;
    to_end.store(code_of_signal(SIGTERM).into(), Ordering::SeqCst);
    drop(sender.send(Caught { number: SIGTERM, is_forwarded: true }));
}

pub fn code_of_signal(number: c_int) -> u8 {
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
