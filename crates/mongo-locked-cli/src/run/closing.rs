//! Closing the client of a command that takes a lock.

use std::time::Duration;

use mongo_locked::Close;
use mongo_locked::internal::Engine;
use tokio::time::timeout;

use crate::exit::{Exit, Outcome};

/// How long leaving the queue may delay the exit. A waiter that fails to leave expires in seconds.
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);

pub async fn close_after(engine: &Engine, command: impl Future<Output = Outcome>) -> Outcome {
    let code = command.await.unwrap_or_else(Exit::report);
    timeout(CLOSE_PATIENCE, engine.close(Close::new())).await.unwrap_or_default();
    Ok(code)
}
