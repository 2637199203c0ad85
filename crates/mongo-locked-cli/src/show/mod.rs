//! Writing for a terminal or a pipe. Names, labels and notes come from other people, so they pass through
//! [`printable`].

pub mod lease;
pub mod table;

use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use mongo_locked::internal::{Observer, Report};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

pub const PROGRAM: &str = "mongo-locked";

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Drops the styles unless it is a terminal and `NO_COLOR` is unset. Flush it, to learn of errors.
pub fn stdout() -> Box<dyn Write> {
    if AutoStream::choice(&io::stdout()) != ColorChoice::Never {
        return Box::new(BufWriter::new(anstream::stdout()));
    }
    // The buffer comes after the stripping, which would cut it up into a system call a line.
    Box::new(AutoStream::never(Box::new(BufWriter::new(io::stdout())) as Box<dyn Write>))
}

/// Passes a client's warnings on.
pub fn warnings() -> Observer {
    Arc::new(|report| {
        if let Report::Warning { message } = report {
            say(format_args!("warning: {message}"));
        }
    })
}

/// A line on stderr. Unlike `eprintln!`, it does not panic if nobody listens.
pub fn say(message: impl Display) {
    let line = format!("{PROGRAM}: {}\n", printable(&without_credentials(&message.to_string())));
    drop(io::stderr().write_all(line.as_bytes()));
}

/// Such as `1 job` and `2 jobs`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// An error quotes a misplaced argument, which may be a URI.
pub fn without_credentials(text: &str) -> String {
    let hide = |word: &str| {
        let (scheme, rest) = word.split_once("://").filter(|(scheme, _)| scheme.contains("mongodb"))?;
        Some(format!("{scheme}://***@{}", rest.rsplit_once('@')?.1))
    };
    text.split_inclusive(char::is_whitespace)
        .map(|word| hide(word).unwrap_or_else(|| word.to_owned()))
        .collect()
}

/// An argument for a message, cut short if it is long. The credentials go first, since the cut may take the
/// `@` by which they are found.
pub fn shortened(argument: &str) -> String {
    const MAX_CHARACTERS: usize = 200;

    let argument = without_credentials(argument);
    match argument.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}...", &argument[..end]),
        None => argument,
    }
}

pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    // JSON allows the controls above U+001F in a string as they are.
    writeln!(out, "{}", escape(&json, |text, c| write!(text, "\\u{:04x}", u32::from(c))))
}

/// Spells out the characters that would move the cursor, reorder the line or not show at all.
pub fn printable(text: &str) -> String {
    escape(text, |text, c| write!(text, "{}", c.escape_default()))
}

/// The same for a line that a command has printed, which keeps its tabs.
pub fn printable_line(line: &str) -> String {
    line.split('\t').map(printable).collect::<Vec<_>>().join("\t")
}

/// As much of a printable text as takes no more than so many columns.
pub fn fitting(text: &str, columns: usize) -> &str {
    let too_wide = text.char_indices().find(|(start, c)| text[..start + c.len_utf8()].width() > columns);
    too_wide.map_or(text, |(end, _)| &text[..end])
}

fn escape(text: &str, spell: impl Fn(&mut String, char) -> std::fmt::Result) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        let invisible = matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}');
        if c.is_control() || invisible {
            spell(&mut escaped, c).unwrap_or_default();
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// The command that revokes a lease, to be pasted into a shell.
pub fn revoke_command(name: &str, token: i64) -> String {
    format!("mongo-locked revoke {} --token {token}", shell_word(name))
}

/// Quotes `word` so that it can be pasted into a POSIX shell.
pub fn shell_word(word: &str) -> String {
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@+,".contains(c)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

pub fn timestamp(time: SystemTime) -> impl Display {
    humantime::format_rfc3339_seconds(time)
}

/// A tick, which has a fraction of a second only under some periods of `@every`.
pub fn instant(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string().replace(".000Z", "Z")
}

/// The time from `start` to `end`, in its two largest units.
pub fn between(start: SystemTime, end: SystemTime) -> String {
    span(end.duration_since(start).unwrap_or_default())
}

pub fn span(span: Duration) -> String {
    match span.as_secs() {
        s @ 0..10 => format!("{s}.{}s", span.subsec_millis() / 100),
        s @ 10..60 => format!("{s}s"),
        s @ 60..3600 => format!("{}m{:02}s", s / 60, s % 60),
        s @ 3600..86_400 => format!("{}h{:02}m", s / 3600, s / 60 % 60),
        s => format!("{}d{:02}h", s / 86_400, s / 3600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_shows_its_two_largest_units() {
        let spans = [0, 9_990, 59_999, 61_000, 3_600_000, 86_399_000, 200_000_000];
        let shown = spans.map(|ms| span(Duration::from_millis(ms)));
        assert_eq!(shown, ["0.0s", "9.9s", "59s", "1m01s", "1h00m", "23h59m", "2d07h"]);
    }
}
