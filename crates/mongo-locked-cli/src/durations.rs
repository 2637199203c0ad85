//! Reading an option whose value is a duration.

use std::time::Duration;

pub fn duration(text: &str) -> Result<Duration, String> {
    mongo_locked::__private::parse_or_seconds(text)
}

pub fn duration_or_forever(text: &str) -> Result<Duration, String> {
    if text.trim().eq_ignore_ascii_case("forever") {
        return Ok(Duration::MAX);
    }
    duration(text).map_err(|forms| format!("{forms}, or forever"))
}
