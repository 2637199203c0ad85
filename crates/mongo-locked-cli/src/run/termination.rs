//! How the command ends, on any system.

use std::fmt;
use std::time::Duration;

/// How long killed processes get to disappear.
pub const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// How often to look whether they have.
pub const POLL: Duration = Duration::from_millis(10);

pub struct Termination {
    pub code: u8,
    /// The name of the signal that killed it. Whatever it leaves running was then not meant to stay.
    pub signal: Option<&'static str>,
}

/// The watchdog has killed the command, since it heard of no renewal in time.
pub struct Overdue;

/// What becomes of the descendants of a command that ends by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leftovers {
    Stay,
    End,
}

impl Termination {
    pub fn exited(code: u8) -> Self {
        Self { code, signal: None }
    }
}

impl fmt::Display for Termination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {}", self.code)?;
        self.signal.map_or(Ok(()), |signal| write!(f, " ({signal})"))
    }
}
