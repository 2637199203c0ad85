//! The engine's thread and runtime, one for the process, started on first use.
//!
//! A driver client dies with the runtime that made it, so it cannot live on the application's, which may
//! be blocked, short-lived or absent.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use mongo_locked_core::error::{Error, ErrorKind, Result};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Notify, oneshot};

use super::process::PerProcess;

static IDLE: Notify = Notify::const_new();

thread_local! {
    static IS_ENGINE_THREAD: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone)]
pub(crate) struct Executor(Handle);

impl Executor {
    pub fn shared() -> Result<Self> {
        static RUNNING: PerProcess<Handle> = PerProcess::new();

        RUNNING.get_or_try_init(start).map(Self).map_err(|error| {
            Error::new(ErrorKind::Unavailable, format!("cannot start the engine's thread: {error}"))
                .caused_by(error)
        })
    }

    /// The one that runs the calling task. A simulation brings its own.
    pub fn current() -> Self {
        Self(Handle::current())
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task);
    }

    pub fn sleep(&self, duration: Duration) -> tokio::time::Sleep {
        let _entered = self.0.enter();
        tokio::time::sleep(duration)
    }
}

fn start() -> std::io::Result<Handle> {
    let (started, handle) = std::sync::mpsc::sync_channel(1);
    std::thread::Builder::new().name("mongo-locked".to_owned()).spawn(move || {
        IS_ENGINE_THREAD.set(true);
        match Builder::new_current_thread().enable_all().on_thread_park(|| IDLE.notify_waiters()).build() {
            Ok(runtime) => {
                drop(started.send(Ok(runtime.handle().clone())));
                runtime.block_on(std::future::pending::<()>());
            }
            Err(error) => drop(started.send(Err(error))),
        }
    })?;
    handle.recv().map_err(std::io::Error::other)?
}

pub(crate) fn is_among_engine_tasks() -> bool {
    IS_ENGINE_THREAD.get()
}

/// Ends when no other of the engine's tasks is ready to run.
pub(crate) async fn idle() {
    IDLE.notified().await;
}

/// Runs `work` among the engine's tasks, and blocks until it ends.
#[expect(clippy::missing_errors_doc, reason = "for the Node addon only")]
pub fn wait_for<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T> {
    let (sender, result) = oneshot::channel();
    Executor::shared()?.spawn(async { drop(sender.send(work.await)) });
    crate::sync::block_on(result)
        .map_err(|_| Error::new(ErrorKind::Unavailable, "the engine failed, which is a bug"))
}

pub(crate) fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into()
}

pub(crate) fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) fn uptime() -> Duration {
    #[cfg(test)]
    if let Some(start) = VIRTUAL_START.get() {
        return start.elapsed();
    }
    counting_suspend()
}

// `Instant` stands still during suspend on Linux and macOS, so a holder would wake up trusting a lease
// that has long expired.
#[cfg(unix)]
fn counting_suspend() -> Duration {
    use rustix::time::{ClockId, clock_gettime};

    #[cfg(any(target_os = "linux", target_os = "android"))]
    let clock = ClockId::Boottime;
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let clock = ClockId::Monotonic;
    clock_gettime(clock).try_into().unwrap_or_default()
}

#[cfg(not(unix))]
fn counting_suspend() -> Duration {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed()
}

#[cfg(test)]
thread_local! {
    /// Once set, this thread reads tokio's clock, which a simulation pauses and advances.
    pub(crate) static VIRTUAL_START: Cell<Option<tokio::time::Instant>> =
        const { Cell::new(None) };
}
