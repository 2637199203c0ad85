//! Reading an option whose value is a duration.

use std::time::Duration;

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
