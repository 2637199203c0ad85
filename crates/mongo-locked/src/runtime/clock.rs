//! The local clock. The wall clock plays no part in locking.

use std::time::Duration;

use mongo_locked_core::rules::time::Moment;

/// Now, on a monotonic clock that keeps counting while the machine is suspended.
pub(crate) fn now() -> Moment {
    #[cfg(test)]
    if let Some(start) = VIRTUAL_START.get() {
        return Moment::ORIGIN + start.elapsed();
    }
    Moment::ORIGIN + uptime()
}

// `Instant` stands still during suspend on Linux and macOS, so a holder would wake up trusting a lease
// that has long expired.
#[cfg(unix)]
fn uptime() -> Duration {
    use rustix::time::{ClockId, clock_gettime};

    #[cfg(any(target_os = "linux", target_os = "android"))]
    let clock = ClockId::Boottime;
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let clock = ClockId::Monotonic;
    clock_gettime(clock).try_into().unwrap_or_default()
}

#[cfg(not(unix))]
fn uptime() -> Duration {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed()
}

#[cfg(test)]
thread_local! {
    /// Once set, this thread reads tokio's clock, which a simulation pauses and advances.
    pub(crate) static VIRTUAL_START: std::cell::Cell<Option<tokio::time::Instant>> =
        const { std::cell::Cell::new(None) };
}
