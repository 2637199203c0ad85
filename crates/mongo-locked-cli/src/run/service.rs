//! What `schedule` and `elect` have in common: they refuse mistakes at once, outlast an outage, and end on a signal.

use std::ffi::OsString;
use std::pin::pin;
use std::time::Duration;

use mongo_locked::Locks;

use super::client::{close_after, connect};
use super::os::Signals;
use super::program;
use crate::exit::{self, Outcome};
use crate::place::Place;
use crate::show::say;

const RECONNECT_DELAY: Duration = Duration::from_secs(1);

/// Makes a schedule or an election, and `drive`s it.
pub async fn serve<Runner>(
    place: &Place,
    command: &[OsString],
    mut signals: Signals,
    make: impl Fn(&Locks) -> mongo_locked::Result<Runner>,
    drive: impl AsyncFnOnce(Runner, &mut Signals) -> Outcome,
) -> Outcome {
    // Mistakes are refused before the wait for MongoDB, which may be endless.
    drop(make(&Locks::connect("memory://").await?)?);
    program::check(program::split(command)?.0)?;
    let locks = tokio::select! {
        locks = connect_at_last(place) => locks?,
        () = signals.request_to_end() => return Ok(exit::OK),
    };
    close_after(&locks, async { drive(make(&locks)?, &mut signals).await }).await
}

/// Awaits a runner's next `step`, and calls `stop` if this process is asked to end. The step then has to end by itself,
/// since it may be counting an attempt or leaving the queue.
pub async fn next<Step, Stopping>(
    step: impl Future<Output = Step>,
    stop: impl FnOnce() -> Stopping,
    signals: &mut Signals,
) -> Step {
    let mut step = pin!(step);
    tokio::select! {
        biased;
        () = signals.request_to_end() => drop(stop()),
        step = &mut step => return step,
    }
    step.await
}

async fn connect_at_last(place: &Place) -> Outcome<Locks> {
    let mut has_warned = false;
    loop {
        match connect(place).await {
            Err(exit) if exit.code() == exit::UNAVAILABLE => {
                if !std::mem::replace(&mut has_warned, true) {
                    say(format_args!("warning: {exit}; trying again until it answers"));
                }
                tokio::time::sleep(RECONNECT_DELAY).await;
            }
            other => return other,
        }
    }
}
