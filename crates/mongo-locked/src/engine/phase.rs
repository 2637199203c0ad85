//! The phases that a client goes through as it closes.

/// A client only moves down this list.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    #[default]
    Open,
    /// The calls that are under way have their grace. The core knows nothing of this phase, since it cannot tell a new
    /// call from the next step of an old one.
    Draining,
    /// The core refuses callers, and has signalled the bodies. A body that can be cancelled is.
    Closed,
    /// A timeout has passed, so no call of `close` waits any longer.
    Overdue,
}
