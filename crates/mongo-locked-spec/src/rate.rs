//! Rates as text.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::duration::{self, DAY};
use crate::limits::quoted;

const PERIOD: RangeInclusive<Duration> = Duration::from_millis(1)..=DAY.saturating_mul(366);
pub(crate) const MAX_COUNT: u32 = 1_000_000_000;

/// Far more than any rate needs.
const MAX_TEXT_BYTES: usize = 200;
const FORMS: &str = "write it like 100/min, 10 per second, 5/2s or 1000/day";

/// So many starts in each period.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rate {
    pub count: u32,
    pub period: Duration,
}

impl Rate {
    /// Reads a count, perhaps a word for what is counted, then `/`, `per`, `every` or `a`, and a period.
    pub fn parse(text: &str) -> Result<Self, String> {
        let refusal = |cause: &str| format!("rate {} {cause}", quoted(text));
        let unreadable = || refusal(&format!("cannot be read; {FORMS}"));
        let spaced =
            (text.len() <= MAX_TEXT_BYTES).then(|| text.replace('/', " / ")).ok_or_else(unreadable)?;
        let words: Vec<&str> = spaced.split_whitespace().collect();
        let is_link = |word: &&str| ["/", "per", "every", "a", "an"].contains(&word.to_lowercase().as_str());
        let (count, period) = match words.split_at(words.iter().position(is_link).unwrap_or(0)) {
            ([count], [_, period @ ..]) => (count, period.join(" ")),
            ([count, noun], [_, period @ ..]) if is_noun(noun) => (count, period.join(" ")),
            _ => return Err(unreadable()),
        };
        let count = match whole_number(count) {
            Some(count @ 1..=MAX_COUNT) => count,
            _ if count.starts_with(|c: char| c.is_ascii_digit()) => {
                return Err(refusal(&format!(
                    "must count a whole number from 1 to {MAX_COUNT}; for a fraction, lengthen the period, as in 1/2s"
                )));
            }
            _ => return Err(unreadable()),
        };
        let one = if period.starts_with(char::is_alphabetic) { "1 " } else { "" };
        if period.contains('/') || (!one.is_empty() && period.contains(|c: char| c.is_ascii_digit())) {
            return Err(refusal("must be one count and one period; for two limits, wait for two names"));
        }
        let period = duration::parse(&format!("{one}{period}"))
            .and_then(|period| duration::check("it", period, PERIOD).map(|()| period))
            .map_err(|cause| refusal(&format!("has a bad period: {cause}")))?;
        Ok(Self { count, period })
    }
}

/// Digits, which may be in groups of three. A point is no separator, since `1.000` is one to some and a thousand to others.
fn whole_number(text: &str) -> Option<u32> {
    let groups: Vec<&str> = text.split([',', '_']).collect();
    let is_grouped = !text.starts_with('0') && groups[1..].iter().all(|group| group.len() == 3);
    groups.concat().parse().ok().filter(|_| is_grouped || groups.len() == 1)
}

/// Such as `requests`. A word that multiplies the count must not be passed over.
fn is_noun(word: &str) -> bool {
    let multiplies = ["k", "m", "dozen", "hundred", "thousand", "million", "billion"];
    word.chars().all(char::is_alphabetic) && !multiplies.contains(&word.to_lowercase().as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_read_as_people_write_it() {
        let rates = [
            ("100/min", 100, 60_000),
            ("10 per second", 10, 1000),
            ("5/2s", 5, 2000),
            ("1000/day", 1000, 86_400_000),
            (" 100 / Minute\r\n", 100, 60_000),
            ("100\u{a0}PER\u{a0}HOUR", 100, 3_600_000),
            ("10,000 requests per 10 minutes", 10_000, 600_000),
            ("1_000_000 tokens/m", 1_000_000, 60_000),
            ("3 req/sec", 3, 1000),
            ("1 every 1.5 s", 1, 1500),
            ("20 an hour", 20, 3_600_000),
            ("7 a week", 7, 604_800_000),
            ("2/500ms", 2, 500),
        ];
        for (text, count, millis) in rates {
            assert_eq!(
                Rate::parse(text),
                Ok(Rate { count, period: Duration::from_millis(millis) }),
                "{text}"
            );
        }
    }

    #[test]
    fn a_refusal_names_its_cause() {
        let refusals = [
            (
                "cannot be read",
                &["", "100", "fast", "/min", "-1/s", "10 k/s", "1 000/day", "2 million a day"][..],
            ),
            (
                "a whole number from 1",
                &["0/s", "0.5/s", "1,5/s", "0,100/s", "1.000/day", "10k/day", "1000000001/s"],
            ),
            ("is not a duration", &["100/", "100/60", "100/fortnight"]),
            ("one count and one period", &["100/min/user", "10/s, 100/min", "10/s 100min"]),
            ("at least 1ms", &["5/0s"]),
            ("at most 366 days", &["5/2 years"]),
            ("minutes or months", &["100/M"]),
        ];
        for (cause, texts) in refusals {
            for text in texts {
                let message = Rate::parse(text).unwrap_err();
                assert!(message.starts_with("rate ") && message.contains(cause), "{message}");
            }
        }
    }
}
