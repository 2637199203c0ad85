//! What a schedule or an election reports.

use std::error::Error;
use std::fmt;
use std::ops::Deref;
use std::time::SystemTime;

use mongo_locked_core::error::Error as LockError;
use mongo_locked_core::rules::secrets::mask;

use crate::engine::Lease;
use crate::recipes::history::attempt::{Attempt, instant};

pub(crate) type AnyError = Box<dyn Error + Send + Sync>;

/// An error of a [`Schedule`](crate::Schedule) or an [`Election`](crate::Election), with the run that it belongs to. It
/// derefs to the error and displays as that, and with `{:#}` shows its causes too.
#[derive(Debug)]
#[non_exhaustive]
pub struct RunError {
    /// The name of the lock.
    pub name: String,
    /// The tick that it is about. An outage has none, nor has an election.
    pub tick: Option<SystemTime>,
    /// The attempt at that tick, unless the tick was missed.
    pub attempt: Option<u32>,
    /// The tick will not be tried again.
    pub is_final: bool,
    /// The body's error, the message of its panic, or an [`Error`](crate::Error) of this crate's.
    pub error: Box<dyn Error + Send + Sync>,
}

impl RunError {
    pub(crate) fn new(name: &str, error: AnyError) -> Self {
        Self { name: name.to_owned(), tick: None, attempt: None, is_final: false, error }
    }

    /// For a run that has ended without a success.
    pub(crate) fn of_run(lease: &Lease, error: AnyError) -> Self {
        let error = Self::new(lease.name(), error);
        let Some(attempt) = Attempt::of(lease) else { return error };
        Self {
            tick: Some(attempt.tick.at.into()),
            attempt: Some(attempt.number),
            is_final: attempt.is_final(),
            ..error
        }
    }

    /// For a program that has no `on_error`.
    pub(crate) fn in_full(&self) -> String {
        let run = self.tick.zip(self.attempt).map(|(tick, attempt)| {
            let last = if self.is_final { ", the last," } else { "" };
            format!(" in attempt {attempt}{last} at the tick {}", instant(tick))
        });
        format!("{:?} had an error{}: {}", self.name, run.unwrap_or_default(), mask(&format!("{self:#}")))
    }
}

impl Deref for RunError {
    type Target = dyn Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.error
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() { f.write_str(&with_causes(&**self)) } else { self.error.fmt(f) }
    }
}

/// The error, and then what caused it. The message of a lock error already says what its source does, so the list ends there.
pub(crate) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source().filter(|_| !error.is::<LockError>()))
}

pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    causes(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
