//! What one line of a crontab says.

use mongo_locked_spec::cron::check_cron;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Line<'a> {
    Blank,
    /// The comment `# name: report`.
    Name(&'a str),
    /// A comment that would be a job without its `#`.
    DisabledJob,
    Variable(&'a str, &'a str),
    Job {
        cron: String,
        command: &'a str,
    },
}

impl<'a> Line<'a> {
    pub fn read(line: &'a str) -> Result<Self, String> {
        let line = line.trim();
        if let Some(comment) = line.strip_prefix('#') {
            return Ok(comment_line(comment.trim_start_matches('#').trim()));
        }
        if line.contains([char::REPLACEMENT_CHARACTER, '\0']) {
            return Err("it is not UTF-8 text; save the file as UTF-8".to_owned());
        }
        let is_identifier = |name: &str| {
            name.starts_with(|c: char| c.is_alphabetic() || c == '_') && !name.contains(char::is_whitespace)
        };
        match line.split_once('=').filter(|(name, _)| is_identifier(name.trim_end())) {
            _ if line.is_empty() => Ok(Self::Blank),
            Some((name, value)) => variable_line(name.trim_end(), value.trim_start()),
            None if line.starts_with("export ") => {
                Err("a crontab has no `export`; write NAME=value".to_owned())
            }
            None => job_line(line),
        }
    }
}

fn comment_line(comment: &str) -> Line<'_> {
    match comment.split_once(':').filter(|(key, _)| key.trim_end().eq_ignore_ascii_case("name")) {
        Some((_, name)) => Line::Name(unquoted(name.trim_start())),
        None if is_job(comment) => Line::DisabledJob,
        None => Line::Blank,
    }
}

fn is_job(text: &str) -> bool {
    matches!(job_line(text), Ok(Line::Job { cron, .. }) if check_cron(&cron).is_ok())
}

fn variable_line<'a>(name: &'a str, value: &'a str) -> Result<Line<'a>, String> {
    let is_bare = unquoted(value) == value;
    if is_bare && value.split_once(char::is_whitespace).is_some_and(|(_, rest)| is_job(rest.trim_start())) {
        return Err(format!(
            "the job on this line would be part of the value of {name}; give each a line of its own"
        ));
    }
    Ok(Line::Variable(name, unquoted(value)))
}

fn job_line(line: &str) -> Result<Line<'_>, String> {
    let words: Vec<&str> = line.split_whitespace().take(6).collect();
    // No program has such a name. To take it for one would run whatever file the shell finds for `*`.
    let is_field = |word: &str| {
        !word.contains(|c: char| !c.is_ascii_digit() && !"*?/,-".contains(c))
            || (word.contains([',', '-', '#']) && check_cron(&format!("* * * * {word}")).is_ok())
    };
    let count = match words.first().map(|first| first.to_ascii_lowercase()).as_deref() {
        Some("@reboot") => {
            return Err(
                "@reboot has no tick that the hosts could share; start it from the system's own cron"
                    .to_owned(),
            );
        }
        // A period may have spaces in it, as `5 min` has.
        Some("@every") => {
            (3..=words.len()).rfind(|count| check_cron(&words[..*count].join(" ")).is_ok()).unwrap_or(2)
        }
        Some(first) if first.starts_with('@') => 1,
        _ if words.get(5).is_some_and(|word| is_field(word)) => 6,
        _ => 5,
    };
    let command = words.iter().take(count).fold(line, |rest, word| rest[word.len()..].trim_start());
    if command.is_empty() || command.starts_with('#') {
        return Err("a job needs five fields and then a command, and a variable is NAME=value".to_owned());
    }
    Ok(Line::Job { cron: words[..count].join(" "), command })
}

fn unquoted(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

/// Gives what the shell runs, and its input. As in cron, the first `%` ends the command, each later one ends a line of input,
/// and `\%` is a `%`.
pub(super) fn split_input(command: &str) -> (String, String) {
    let (mut text, mut characters) = (String::new(), command.chars());
    while let Some(c) = characters.next() {
        match c {
            '%' => text.push('\n'),
            '\\' => match characters.next() {
                Some('%') => text.push('%'),
                escaped => text.extend([c].into_iter().chain(escaped)),
            },
            _ => text.push(c),
        }
    }
    let (script, input) = text.split_once('\n').unwrap_or((&text, ""));
    let end = if input.is_empty() || input.ends_with('\n') { "" } else { "\n" };
    (script.to_owned(), [input, end].concat())
}
