//! Durations as text.

use std::time::Duration;

use mongo_locked_core::error::{Error, Result};

/// Reads a duration as every part of mongo-locked does: `500ms`, `1.5s`, `5 min`, `1h30m`, `2 days`, in
/// any letter case. Only `1M` is refused, since it could be a minute or a month.
///
/// ```
/// assert_eq!(mongo_locked::parse_duration("1h30m")?.as_secs(), 5400);
/// # Ok::<(), mongo_locked::Error>(())
/// ```
///
/// # Errors
///
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for anything else, such as a number with no unit.
pub fn parse_duration(text: &str) -> Result<Duration> {
    mongo_locked_spec::duration::parse(text).map_err(Error::invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_documented_forms_in_any_case() {
        for (text, ms) in [
            ("500ms", 500),
            ("1.5s", 1500),
            (" 5 min ", 300_000),
            ("5M 0S", 300_000),
            ("1H30m", 5_400_000),
            ("1h 30m", 5_400_000),
            ("2 Days", 172_800_000),
            ("250 milliseconds", 250),
        ] {
            assert_eq!(parse_duration(text).unwrap().as_millis(), ms, "{text}");
        }
    }

    #[test]
    fn refuses_what_it_would_have_to_guess() {
        for text in
            ["", "60", "1M", "1y 6M", "-1s", "1,5s", "1 30s", "soon", "1:30", "18446744073709551615s 1000ms"]
        {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
