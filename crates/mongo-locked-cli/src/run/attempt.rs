//! How messages speak of an attempt at a tick.

use mongo_locked::internal::{Attempt, Lease};

use crate::show::instant;

/// The subject of a sentence about the command that has this lease.
pub fn subject(lease: &Lease) -> String {
    let run = match Attempt::of(lease) {
        Some(attempt) if attempt.is_triggered => "the triggered run".to_owned(),
        Some(attempt) => {
            format!("attempt {} at the tick {}", attempt.number, instant(attempt.tick.at.into()))
        }
        None => "the command".to_owned(),
    };
    format!("lock {:?}: {run}", lease.name())
}

/// What becomes of the tick, once an attempt has ended without success.
pub fn prospect(lease: &Lease) -> &'static str {
    match Attempt::of(lease) {
        Some(attempt) if attempt.is_triggered => "it will not be tried again",
        Some(attempt) if attempt.is_final() => "the tick will not be tried again",
        _ => "the tick has attempts left",
    }
}
