//! Time and tasks: the engine's thread and runtime, one for the process, started on first use.
//!
//! A driver client dies with the runtime that made it, so it cannot live on the application's, which may
//! be blocked, short-lived or absent.

pub(crate) mod clock;
pub(crate) mod process;

use mongo_locked_core::error::{Error, ErrorKind, Result};
use tokio::runtime::{Builder, Handle};

use self::process::PerProcess;

pub(crate) fn handle() -> Result<Handle> {
    static RUNNING: PerProcess<Handle> = PerProcess::new();

    RUNNING.get_or_try_init(start).map_err(|error| {
        Error::new(ErrorKind::Unavailable, format!("cannot start the engine's thread: {error}"))
    })
}

fn start() -> std::io::Result<Handle> {
    let (started, handle) = std::sync::mpsc::sync_channel(1);
    std::thread::Builder::new().name("mongo-locked".to_owned()).spawn(move || {
        match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                drop(started.send(Ok(runtime.handle().clone())));
                runtime.block_on(std::future::pending::<()>());
            }
            Err(error) => drop(started.send(Err(error))),
        }
    })?;
    handle.recv().map_err(std::io::Error::other)?
}

/// Runs `work` on the engine's runtime. A caller that stops waiting does not interrupt it.
pub(crate) async fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let failed = |error| Err(Error::new(ErrorKind::Unavailable, format!("the engine failed: {error}")));
    handle()?.spawn(work).await.unwrap_or_else(failed)
}
