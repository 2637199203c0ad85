//! Durations as text.

use std::time::Duration;

use crate::error::{Error, Result};

/// Reads a duration as every part of mongo-locked does: `500ms`, `1.5s`, `5 min`, `1h30m`, `2 days`, in
/// any letter case.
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
    let lower = text.trim().to_lowercase().replace("milliseconds", "ms").replace("millisecond", "ms");
    // The parser skips spaces inside a number, and would read "1 30s" as 130 seconds.
    let words: Vec<&str> = lower.split_whitespace().collect();
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let split_number =
        words.windows(2).any(|pair| pair[0].ends_with(numeric) && pair[1].starts_with(numeric));
    // It also panics when fractions add up to just past the largest duration, which takes a huge number.
    let huge_number = lower.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 11);
    let parsed = if split_number || huge_number { None } else { humantime::parse_duration(&lower).ok() };
    parsed.ok_or_else(|| {
        Error::invalid(format!(
            "{text:?} is not a duration; write it like 500ms, 1.5s, 5 min, 1h30m or 2 days"
        ))
    })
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
            ("5M", 300_000),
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
        for text in ["", "60", "-1s", "1,5s", "1 30s", "soon", "1:30", "18446744073709551615s 1000ms"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
