//! Reading an option whose value is a duration.

use std::time::{Duration, UNIX_EPOCH};

use mongo_locked::Pause;
use mongo_locked_spec::duration::{is_forever, parse_or_seconds};

pub fn duration(text: &str) -> Result<Duration, String> {
    parse_or_seconds(text)
}

pub fn duration_or_forever(text: &str) -> Result<Duration, String> {
    if is_forever(text) {
        return Ok(Duration::MAX);
    }
    duration(text).map_err(|forms| format!("{forms}, or forever"))
}

/// A pause that ends at a time, or after a duration.
pub fn pause_until(text: &str) -> Result<Pause, String> {
    if let Ok(time) = text.trim().parse::<jiff::Timestamp>() {
        return Ok(Pause::new()
            .until(UNIX_EPOCH + Duration::from_millis(time.as_millisecond().try_into().unwrap_or(0))));
    }
    duration_or_forever(text).map(|time| Pause::new().lasting(time)).map_err(|complaint| {
        format!("give a time with its zone, such as 2030-01-31T12:00:00Z or '2030-01-31 13:00+01:00', or a duration: {complaint}")
    })
}
