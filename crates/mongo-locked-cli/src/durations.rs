//! Reading an option whose value is a duration.

use std::time::Duration;

use crate::show::say;

const DURATIONS: &str = "write whole seconds, or text like 500ms, 1.5s, '5 min', 1h30m or '2 days'";

pub fn duration(text: &str) -> Result<Duration, String> {
    if let Some(doubt) = mongo_locked::__private::doubt_about_duration(text) {
        say(format_args!("warning: {doubt}"));
    }
    let seconds = text.trim().parse().map(Duration::from_secs);
    seconds.or_else(|_| mongo_locked::parse_duration(text)).map_err(|_| DURATIONS.to_owned())
}

pub fn wait(text: &str) -> Result<Duration, String> {
    if text.trim().eq_ignore_ascii_case("forever") {
        return Ok(Duration::MAX);
    }
    duration(text).map_err(|forms| format!("{forms}, or forever"))
}
