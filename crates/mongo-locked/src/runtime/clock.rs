//! The local clock. The wall clock plays no part in locking.

use std::sync::Arc;

use mongo_locked_core::rules::time::Moment;

use super::timers::Timers;

#[derive(Clone)]
pub(crate) enum Clock {
    /// A monotonic clock that keeps counting while the machine is suspended.
    Real,
    /// A test store's, which moves only when it is told to.
    Manual(Arc<Timers>),
}

impl Clock {
    pub fn now(&self) -> Moment {
        match self {
            Self::Real => now(),
            Self::Manual(timers) => timers.now(),
        }
    }
}

/// By the real clock. Whatever belongs to a client asks that client's [`Clock`] instead.
pub(crate) fn now() -> Moment {
    Moment::ORIGIN + super::platform::uptime()
}
