//! A short wait at the process's exit, for the releases that are under way.
//!
//! A lease that is dropped at the end of `main` only starts its release. The C library runs `atexit` hooks after `main` and
//! in `std::process::exit`, while the other threads still run.

use std::sync::Once;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::process::PerProcess;

/// An unreachable server holds up the exit for no longer than this.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(1);

static IS_EXITING: PerProcess<watch::Sender<bool>> = PerProcess::new();

/// The exit waits until each of these has been dropped.
pub(crate) struct ExitGuard(watch::Receiver<bool>);

impl ExitGuard {
    pub fn new() -> Self {
        static HOOK: Once = Once::new();

        HOOK.call_once(install_hook);
        Self(IS_EXITING.get_or_default().subscribe())
    }

    /// Gives the guard back once the process has begun to exit.
    pub async fn exiting(mut self) -> Self {
        drop(self.0.wait_for(|is_exiting| *is_exiting).await);
        self
    }
}

fn install_hook() {
    // SAFETY: the hook takes no arguments and never unwinds. If it cannot be installed, the exit does not wait.
    #[cfg(not(target_family = "wasm"))]
    #[expect(unsafe_code, reason = "the standard library has no such hook")]
    unsafe {
        libc::atexit(wait_for_guards);
    }
}

/// This thread has lost its thread-locals by now, so it polls where it would otherwise park.
#[cfg_attr(target_family = "wasm", expect(dead_code, reason = "JavaScript runs nothing after its exit"))]
extern "C" fn wait_for_guards() {
    let Some(is_exiting) = IS_EXITING.try_get() else { return };
    is_exiting.send_replace(true);
    let started = Instant::now();
    while !is_exiting.is_closed() && started.elapsed() < LONGEST_WAIT {
        std::thread::sleep(Duration::from_micros(200));
    }
}
