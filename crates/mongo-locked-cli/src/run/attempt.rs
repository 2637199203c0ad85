//! How messages speak of an attempt at a tick.

use mongo_locked::Lease;

use crate::show::instant;

/// The subject of a sentence about the command that has this lease.
pub fn subject(lease: &Lease) -> String {
    let run = match lease.tick() {
        Some(tick) => format!("attempt {} at the tick {}", lease.attempt(), instant(tick)),
        None => "the command".to_owned(),
    };
    format!("lock {:?}: {run}", lease.name())
}

/// What becomes of the tick, once an attempt has ended without success.
pub fn prospect(is_final: bool) -> &'static str {
    if is_final { "the tick will not be tried again" } else { "the tick has attempts left" }
}
