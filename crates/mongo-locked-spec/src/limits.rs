//! The bounds on what callers may ask for.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::duration::{self, DAY};
use crate::invalid::{Invalid, Result};

pub const DEFAULT_TTL: Duration = Duration::from_secs(30);
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub const TTL: RangeInclusive<Duration> = Duration::from_millis(100)..=DAY.saturating_mul(30);
pub const TIMEOUT: RangeInclusive<Duration> = Duration::from_millis(1)..=*TTL.end();
pub const MAX_HOLD: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::MAX;
/// The bounds of `remember`, unless it is for ever.
pub const MARK: RangeInclusive<Duration> = Duration::from_millis(2)..=DAY.saturating_mul(3660);
/// The bounds of `every`, and of the period in the schedule `@every`.
pub const PERIOD: RangeInclusive<Duration> = Duration::from_millis(100)..=*MARK.end();

pub const MAX_TEXT_BYTES: usize = 512;
pub const MAX_LIMIT: u32 = 200;
/// For the JSON of a shared value.
pub const MAX_VALUE_BYTES: usize = 1 << 20;
pub const MAX_NAMES: usize = 1000;
pub const MAX_PARTITIONS: usize = 4096;
pub const BACK_OFF: RangeInclusive<Duration> = Duration::ZERO..=*TTL.end();
const MAX_JOBS: u32 = 1_000_000;

/// Checks a name, a holder or a note.
pub fn check_text(argument: &str, text: &str) -> Result<()> {
    if (1..=MAX_TEXT_BYTES).contains(&text.len()) {
        return Ok(());
    }
    Err(Invalid::new(format!("{argument} must be 1 to {MAX_TEXT_BYTES} bytes long, not {}", text.len())))
}

/// A prefix leaves room for a name. Like another database, a mistyped one would exclude nobody.
pub fn check_prefix(prefix: &str) -> Result<()> {
    if prefix.len() >= MAX_TEXT_BYTES {
        let bytes = prefix.len();
        return Err(Invalid::new(format!("prefix must be under {MAX_TEXT_BYTES} bytes long, not {bytes}")));
    }
    check_typing("prefix", prefix)?;
    // An accent may be a character of its own, after its letter. Nothing else that is left is escaped by number.
    let is_combining = |c: &char| c.escape_debug().len() > 2;
    if !prefix.chars().rfind(|c| !is_combining(c)).is_some_and(char::is_alphanumeric) {
        return Ok(());
    }
    Err(Invalid::new(format!(
        "prefix {} must not end in a letter or a digit, or its client would reach the locks of every longer prefix. \
         End it with a separator, as in {}. To keep locks that are in use, give no prefix and start each name with it",
        quoted(prefix),
        quoted(&format!("{prefix}:"))
    )))
}

pub fn check_duration(argument: &str, value: Duration, range: RangeInclusive<Duration>) -> Result<()> {
    duration::check(argument, value, range).map_err(Invalid::new)
}

pub fn check_ttl(ttl: Duration) -> Result<()> {
    check_duration("ttl", ttl, TTL)
}

pub fn check_max_jobs(most: u32) -> Result<()> {
    if (1..=MAX_JOBS).contains(&most) {
        return Ok(());
    }
    Err(Invalid::new(format!("max jobs must be 1 to {MAX_JOBS}, not {most}; leave it out for no limit")))
}

/// Checks how many names one call has.
pub fn check_count(names: usize) -> Result<()> {
    match names {
        0 => Err(Invalid::new("names must not be empty")),
        1..=MAX_NAMES => Ok(()),
        _ => Err(Invalid::new(format!("one call takes at most {MAX_NAMES} names, not {names}"))),
    }
}

pub fn check_database(name: &str) -> Result<()> {
    check_typing("database", name)?;
    if (1..64).contains(&name.len()) && !name.contains(['/', '\\', '.', ' ', '"', '$']) {
        return Ok(());
    }
    Err(Invalid::new(format!(
        "database must be 1 to 63 bytes without spaces or any of / \\ . \" $, not {}",
        quoted(name)
    )))
}

pub fn check_collection(name: &str) -> Result<()> {
    check_typing("collection", name)?;
    if (1..=120).contains(&name.len()) && !name.contains('$') && !name.starts_with("system.") {
        return Ok(());
    }
    Err(Invalid::new(format!(
        "collection must be 1 to 120 bytes without $ or the prefix system., not {}",
        quoted(name)
    )))
}

/// Refuses what an env file or a paste leaves in a name. MongoDB would take it for another place, where the
/// process would exclude nobody.
fn check_typing(argument: &str, name: &str) -> Result<()> {
    let is_quote = |c: &char| ['"', '\''].contains(c);
    let is_stray_at_an_end = |c: &char| is_quote(c) || [' ', '`', '‘', '’', '“', '”'].contains(c);
    // A combining mark is escaped only at the start of a string, hence the letter before it.
    let is_invisible = |c: &char| !is_quote(c) && *c != '\\' && format!("a{c}").escape_debug().count() > 2;
    let mut ends = name.chars().take(1).chain(name.chars().next_back());
    match name.chars().take(MAX_TEXT_BYTES).find(is_invisible).or_else(|| ends.find(is_stray_at_an_end)) {
        Some(stray) => Err(Invalid::new(format!(
            "{argument} {} has the stray character {stray:?}; remove it",
            quoted(name)
        ))),
        None => Ok(()),
    }
}

/// A user's text for a message: in quotes, with what is invisible spelt out, and cut short if it is long.
pub fn quoted(text: &str) -> String {
    const MAX_CHARACTERS: usize = 200;

    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
