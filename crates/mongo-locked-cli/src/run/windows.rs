//! The command as a Windows process. There is no SIGTERM to send, so it is ended without warning.

use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::os::windows::io::AsHandle;
use std::process::{Command, Stdio};
use std::time::Duration;

use mongo_locked::internal::Lease;
use tokio::signal::windows::{ctrl_break, ctrl_c};
use tokio::sync::watch;

use super::tee::Tee;
use super::termination::{Leftovers, Overdue, Termination};

/// What a Unix shell reports after Ctrl-C.
const INTERRUPTED: u8 = 130;
/// How long the output may go on after the command has ended, since a descendant may keep its pipe open.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// The console sends these to the command too. Catching them keeps us alive to release the lock.
#[derive(Clone)]
pub struct Signals(watch::Receiver<bool>);

impl Signals {
    /// There is no SIGTERM, and so no grace.
    pub fn catch(_: Duration) -> io::Result<Self> {
        let (mut ctrl_c, mut ctrl_break, (asked_to_end, receiver)) =
            (ctrl_c()?, ctrl_break()?, watch::channel(false));
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = ctrl_c.recv() => {}
                    _ = ctrl_break.recv() => {}
                }
                asked_to_end.send_replace(true);
            }
        });
        Ok(Self(receiver))
    }

    pub fn catch_for_crontab(grace: Duration) -> io::Result<Self> {
        Self::catch(grace)
    }

    pub fn have_asked_to_end(&self) -> bool {
        *self.0.borrow()
    }

    pub fn have_asked_to_stop(&self) -> bool {
        self.have_asked_to_end()
    }

    pub fn code_of_request(&self) -> Option<u8> {
        self.have_asked_to_end().then_some(INTERRUPTED)
    }

    #[expect(clippy::unused_self, reason = "it is the same call as on Unix")]
    pub fn take_hangup_for_reload(&mut self) {}

    pub async fn request_to_end(&mut self) {
        drop(self.0.wait_for(|has_asked| *has_asked).await);
    }

    pub async fn request_to_stop(&mut self) {
        self.request_to_end().await;
    }

    /// Nothing asks for a reload here.
    pub async fn reload_or_stop(&mut self) -> bool {
        self.request_to_end().await;
        false
    }

    /// Waits for a key that would have ended this process, and gives the exit code for it.
    pub async fn interruption(&mut self) -> u8 {
        self.request_to_end().await;
        INTERRUPTED
    }
}

/// Windows has no low limit on open files.
pub fn allow_many_commands() {}

pub struct Child(tokio::process::Child);

impl Child {
    #[expect(clippy::unused_async, reason = "it is the same call as on Unix")]
    pub async fn spawn(command: Command, _: Lease, _: Leftovers) -> io::Result<Self> {
        tokio::process::Command::from(command).spawn().map(Self)
    }

    pub async fn wait(&mut self, signals: &mut Signals) -> Result<Termination, Overdue> {
        let status = tokio::select! {
            biased;
            () = signals.request_to_end() => self.0.wait().await,
            status = self.0.wait() => status,
        };
        let code = status.ok().and_then(|status| status.code());
        // Cutting a wider code down to a byte could turn a failure into 0.
        let code = code.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX);
        Ok(Termination::exited(code))
    }

    /// There is no watchdog here.
    pub fn dismiss(self) {
        drop(self.0);
    }

    pub fn terminate(&mut self) {
        self.kill();
    }

    /// Returns whether there was anything left to kill.
    pub fn kill(&mut self) -> bool {
        let running = self.is_running();
        if let Some(pid) = self.0.id() {
            let mut taskkill = Command::new("taskkill");
            taskkill.args(["/T", "/F", "/PID", &pid.to_string()]).stdout(Stdio::null()).stderr(Stdio::null());
            drop(taskkill.status());
            drop(self.0.start_kill());
        }
        running
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }
}

/// Our stdout and our stderr.
pub fn output_streams() -> io::Result<(File, Option<File>)> {
    let stdout = File::from(io::stdout().as_handle().try_clone_to_owned()?);
    let stderr = File::from(io::stderr().as_handle().try_clone_to_owned()?);
    Ok((stdout, Some(stderr)))
}

/// Copies all that is written to `source`, and returns soon after `ended` closes.
pub fn relay(mut source: PipeReader, mut tee: Tee, mut ended: PipeReader) -> io::Result<()> {
    let (sender, copied) = std::sync::mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || sender.send(io::copy(&mut source, &mut tee).and_then(|_| tee.flush())))?;
    io::copy(&mut ended, &mut io::sink())?;
    copied.recv_timeout(LAST_OUTPUT).unwrap_or(Ok(()))
}
