//! Durations as text.

use std::ops::RangeInclusive;
use std::time::Duration;

use humantime::format_duration;

pub(crate) const DAY: Duration = Duration::from_hours(24);

/// Far more than any duration needs, and little enough to quote in a message.
const MAX_TEXT_BYTES: usize = 200;
const FORMS: &str = "write it like 500ms, 1.5s, 5 min, 1h30m or 2 days";

/// Reads a duration with units, in any letter case.
///
/// # Errors
///
/// A message that gives the valid forms, or both readings of a text that has two.
pub fn parse(text: &str) -> Result<Duration, String> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(format!(
            "a duration must be at most {MAX_TEXT_BYTES} bytes long, not {}; {FORMS}",
            text.len()
        ));
    }
    let lower = text.trim().to_lowercase().replace("milliseconds", "ms").replace("millisecond", "ms");
    // The parser skips spaces inside a number, and would read "1 30s" as 130 seconds.
    let words: Vec<&str> = lower.split_whitespace().collect();
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let split_number =
        words.windows(2).any(|pair| pair[0].ends_with(numeric) && pair[1].starts_with(numeric));
    // It also panics when fractions add up to just past the largest duration, which takes a huge number.
    let huge_number = lower.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 11);
    let parsed = if split_number || huge_number { None } else { humantime::parse_duration(&lower).ok() };
    let duration = parsed.ok_or_else(|| format!("{text:?} is not a duration; {FORMS}"))?;
    match months_or_minutes(text) {
        Some(count) => Err(format!(
            "{text:?} could mean minutes or months; write \"{count} min\" or \"{} days\"",
            count * 30.0
        )),
        None => Ok(duration),
    }
}

/// As [`parse`], where a number without a unit counts seconds.
///
/// # Errors
///
/// As [`parse`], and for a number that looks like milliseconds.
pub fn parse_or_seconds(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<u64>() {
        Ok(number) if looks_like_milliseconds(number) => Err(format!(
            "a number counts seconds, but {number} looks like milliseconds; write \"{number}s\" or \"{number}ms\""
        )),
        Ok(seconds) => Ok(Duration::from_secs(seconds)),
        Err(_) => parse(text),
    }
}

/// Whether `text` is the word that stands for no limit, which is `Duration::MAX`.
pub fn is_forever(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case("forever")
}

/// A round number, unless it makes whole days as seconds and no whole minutes as milliseconds, as 2592000 does.
fn looks_like_milliseconds(number: u64) -> bool {
    let is_days = number.is_multiple_of(DAY.as_secs()) && !number.is_multiple_of(60_000);
    number >= 1000 && number.is_multiple_of(500) && !is_days
}

/// The number before a capital `M`, which elsewhere often means months. Beside hours or seconds it is plainly minutes.
fn months_or_minutes(text: &str) -> Option<f64> {
    let units = || text.split(|c: char| !c.is_alphabetic());
    if !units().any(|unit| unit == "M") || units().any(|unit| unit.starts_with(['h', 'H', 's', 'S'])) {
        return None;
    }
    text.split('M').next()?.rsplit(char::is_alphabetic).next()?.trim().parse().ok()
}

/// Checks that `value` is in `range`.
///
/// # Errors
///
/// A message that names `argument` and the bound that it passed.
pub fn check(argument: &str, value: Duration, range: RangeInclusive<Duration>) -> Result<(), String> {
    let (bound, limit) = match value {
        _ if value < *range.start() => ("least", *range.start()),
        _ if value > *range.end() => ("most", *range.end()),
        _ => return Ok(()),
    };
    Err(format!("{argument} must be at {bound} {}, not {}", in_words(limit), in_words(value)))
}

/// With days as the largest unit. `humantime` has months of 30.44 days, in which nobody recognizes what they typed.
pub fn in_words(duration: Duration) -> String {
    let days = duration.as_secs() / DAY.as_secs();
    let rest = Duration::new(duration.as_secs() % DAY.as_secs(), duration.subsec_nanos());
    match days {
        0 | 1 => format_duration(duration).to_string(),
        _ if rest.is_zero() => format!("{days} days"),
        _ => format!("{days} days {}", format_duration(rest)),
    }
}
