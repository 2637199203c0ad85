//! Two clocks that must never be mixed up, and the samples that relate them.

use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

/// A reading of this machine's monotonic clock. Arithmetic saturates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    pub const ORIGIN: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub fn earlier_by(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

/// One client's grid for timers. Those that are due at about the same time fire together and can share a command.
/// Each client's grid has another offset, so that the clients on one machine do not fire together.
#[derive(Debug, Clone, Copy)]
pub struct Grid {
    pub offset: u64,
}

impl Grid {
    /// The last point of the grid that is not after `moment`, where the points are `step` apart.
    pub fn align(self, moment: Moment, step: Duration) -> Moment {
        let step = nanos(step).max(1);
        Moment(moment.0.saturating_sub(moment.0.saturating_add(self.offset % step) % step))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A reading of the database server's clock, in milliseconds since 1970. Arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServerTime(pub i64);

impl ServerTime {
    /// The end of the year 9999, which every client can store and print.
    pub const NEVER: Self = Self(253_402_300_799_000);

    pub fn earlier_by(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

impl Add<Duration> for ServerTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub for ServerTime {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl From<ServerTime> for SystemTime {
    fn from(time: ServerTime) -> Self {
        Self::UNIX_EPOCH + (time.min(ServerTime::NEVER) - ServerTime(0))
    }
}

/// The server's clock showed `server` at some moment between `sent` and `received`.
#[derive(Debug, Clone, Copy)]
pub struct ClockSample {
    pub server: ServerTime,
    pub sent: Moment,
    pub received: Moment,
}

impl ClockSample {
    /// The most that the server's clock can have shown at `moment`.
    pub fn latest_at(self, moment: Moment) -> ServerTime {
        ServerTime((self.server + (moment - self.sent)).0.saturating_sub(millis(self.sent - moment)))
    }

    /// The least that the server's clock can have shown at `moment`.
    pub fn earliest_at(self, moment: Moment) -> ServerTime {
        (self.server + (moment - self.received)).earlier_by(self.received - moment)
    }

    /// Narrows this sample by an `earlier` one, so that a slow reply does not set the estimate back. The result stays
    /// within this sample's own bounds, even if the server's clock has stepped.
    pub fn refined_by(self, earlier: Self) -> Self {
        /// Two clocks may drift apart by one part in this many.
        const DRIFT: u32 = 5000;

        let age = self.received - earlier.received;
        let reached = earlier.earliest_at(self.received).earlier_by(age / DRIFT);
        Self { server: reached.clamp(self.server, self.server + (self.received - self.sent)), ..self }
    }

    /// A moment by which the server's clock will have reached `time`.
    pub fn surely_past(self, time: ServerTime) -> Moment {
        self.received + (time - self.server)
    }
}

/// Whole milliseconds, the unit in which MongoDB counts time.
pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
