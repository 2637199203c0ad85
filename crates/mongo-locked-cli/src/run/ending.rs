//! How the command ends, on any system.

use std::time::Duration;

/// How long killed processes get to disappear.
pub const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// How often to look whether they have.
pub const POLL: Duration = Duration::from_millis(10);

pub struct Ending {
    pub code: u8,
    /// A signal ended it or asked it to end, so whatever it leaves running was not meant to stay.
    pub interrupted: bool,
}

/// The watchdog has killed the command, since it heard of no renewal in time.
pub struct Overdue;

/// What becomes of the descendants of a command that ends by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leftovers {
    Stay,
    End,
}
