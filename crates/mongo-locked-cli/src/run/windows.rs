//! The command as a Windows process. There is no SIGTERM to send, so it is ended without warning.

use std::io;
use std::process::{Command, Stdio};

use mongo_locked::Lease;
use tokio::process::Child;
use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};

use super::ending::{Ending, Leftovers, Overdue};

/// What a Unix shell reports after Ctrl-C.
const INTERRUPTED: u8 = 130;

/// The console sends these to the command too. Catching them keeps us alive to release the lock.
pub struct Signals(CtrlC, CtrlBreak);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self(ctrl_c()?, ctrl_break()?))
    }

    /// A key that was pressed while a command ran is still there for [`interruption`](Self::interruption).
    #[expect(clippy::unused_self, reason = "it is the same call as on Unix")]
    pub fn have_asked_to_end(&self) -> bool {
        false
    }

    #[expect(clippy::unused_self, reason = "it is the same call as on Unix")]
    pub fn take_hangup_for_reload(&mut self) {}

    pub async fn request_to_end(&mut self) {
        self.interruption().await;
    }

    /// Waits for a key that would have ended this process, and gives the exit code for it.
    pub async fn interruption(&mut self) -> u8 {
        tokio::select! {
            _ = self.0.recv() => INTERRUPTED,
            _ = self.1.recv() => INTERRUPTED,
        }
    }
}

pub struct Job(Child);

impl Job {
    #[expect(clippy::unused_async, reason = "it is the same call as on Unix")]
    pub async fn spawn(command: Command, _: Lease, _: Leftovers) -> io::Result<Self> {
        tokio::process::Command::from(command).spawn().map(Self)
    }

    pub async fn wait(&mut self, _: &mut Signals) -> Result<Ending, Overdue> {
        let code = self.0.wait().await.ok().and_then(|status| status.code());
        // Cutting a wider code down to a byte could turn a failure into 0.
        let code = code.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX);
        Ok(Ending { code, interrupted: false })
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
