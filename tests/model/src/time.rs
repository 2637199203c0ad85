//! The model's time, which moves in whole seconds. A client's timer fires at the next whole second, as a late one may.

use std::time::Duration;

use mongo_locked_core::rules::time::{Moment, ServerTime};

/// Seconds since the start.
pub type Second = u32;

/// The seconds by which a server's clock is off.
pub type Skew = i64;

/// The shortest whose margin is a whole second. It is also a waiter's term when the TTL is longer.
pub const TTL: Second = 5;
pub const MARGIN: Second = 1;

/// Short enough for calls to give up on the server within a run.
pub const TIMEOUT: Second = 3;

pub fn duration(seconds: Second) -> Duration {
    Duration::from_secs(seconds.into())
}

pub fn moment(now: Second) -> Moment {
    Moment::ORIGIN + duration(now)
}

pub fn server_time(now: Second, skew: Skew) -> ServerTime {
    ServerTime((1_800_000_000 + skew) * 1000) + duration(now)
}

/// The first second that is not before `moment`.
pub fn second_of(moment: Moment) -> Second {
    (moment - Moment::ORIGIN).as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(Second::MAX)
}
