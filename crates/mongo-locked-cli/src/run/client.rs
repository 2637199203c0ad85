//! The client of a command that takes a lock, from connecting to closing.

use std::time::Duration;

use mongo_locked::Locks;
use tokio::time::timeout;

use super::os::Signals;
use crate::exit::{Exit, Outcome};
use crate::place::Place;
use crate::show;

/// How long leaving the queue may delay the exit. A waiter that fails to leave expires in seconds.
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);

pub async fn connect(place: &Place) -> Outcome<Locks> {
    Ok(place.contender()?.observer(show::warnings()).connect().await?)
}

pub async fn with_client(
    place: &Place,
    command: impl AsyncFnOnce(&Locks, &mut Signals) -> Outcome,
) -> Outcome {
    let mut signals = Signals::catch()?;
    let locks = tokio::select! {
        locks = connect(place) => locks?,
        code = signals.interruption() => return Ok(code),
    };
    close_after(&locks, command(&locks, &mut signals)).await
}

pub async fn close_after(locks: &Locks, command: impl Future<Output = Outcome>) -> Outcome {
    let code = command.await.unwrap_or_else(Exit::report);
    timeout(CLOSE_PATIENCE, locks.close()).await.unwrap_or_default();
    Ok(code)
}
