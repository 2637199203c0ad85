//! Cron expressions as people write them, and messages that say which field is wrong.

use std::str::FromStr;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};

/// Enough to list every second and minute.
const MAX_BYTES: usize = 512;

/// The fields of an expression with seconds, and what each takes.
const FIELDS: [(&str, &str); 6] = [
    ("second", "0 to 59"),
    ("minute", "0 to 59"),
    ("hour", "0 to 23"),
    ("day of month", "1 to 31, or L for the last"),
    ("month", "1 to 12, or JAN to DEC"),
    ("day of week", "0 to 7, where both are Sunday, or SUN to SAT"),
];

/// Those of crontab, and then those that `@nestjs/schedule` adds.
const NICKNAMES: [(&str, &str); 11] = [
    ("@YEARLY", "0 0 1 1 *"),
    ("@ANNUALLY", "0 0 1 1 *"),
    ("@MONTHLY", "0 0 1 * *"),
    ("@WEEKLY", "0 0 * * 0"),
    ("@DAILY", "0 0 * * *"),
    ("@MIDNIGHT", "0 0 * * *"),
    ("@HOURLY", "0 * * * *"),
    ("@MINUTELY", "* * * * *"),
    ("@SECONDLY", "* * * * * *"),
    ("@WEEKDAYS", "0 0 * * 1-5"),
    ("@WEEKENDS", "0 0 * * 0,6"),
];

/// `croner` knows each of these by its first three letters only. A name comes before its abbreviations.
const LONG_NAMES: &str = "JANUARY FEBRUARY MARCH APRIL JUNE JULY AUGUST SEPTEMBER SEPT OCTOBER NOVEMBER DECEMBER \
    SUNDAY MONDAY TUESDAY TUES WEDNESDAY THURSDAY THURS FRIDAY SATURDAY";

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Expression {
    Fields(Box<Cron>),
    /// Every so many milliseconds since 1970.
    Every(i64),
}

impl FromStr for Expression {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("cron must be at most {MAX_BYTES} bytes long, not {}", text.len()));
        }
        read(text.trim()).map_err(|complaint| format!("cron {text:?}: {complaint}"))
    }
}

fn read(text: &str) -> Result<Expression, String> {
    let upper = text.to_ascii_uppercase();
    if upper.starts_with("@EVERY") {
        return every(&text["@EVERY".len()..]);
    }
    if let Some((_, fields)) = NICKNAMES.iter().find(|(nickname, _)| *nickname == upper) {
        return read(fields);
    }
    if upper.starts_with('@') {
        let nicknames = NICKNAMES.map(|(nickname, _)| nickname.to_lowercase()).join(", ");
        return Err(format!("no such schedule; there are {nicknames}, and @every with a duration"));
    }
    if upper.starts_with("CRON_TZ=") || upper.starts_with("TZ=") {
        return Err("give the time zone as an option of its own".to_owned());
    }
    // A space in a list would shift the fields after it.
    let text = text.split(',').map(str::trim).collect::<Vec<_>>().join(",");
    let mut fields: Vec<&str> = text.split_whitespace().collect();
    match fields.len() {
        5 => fields.insert(0, "0"),
        6 => {}
        count => {
            return Err(format!(
                "it needs 5 fields (minute, hour, day of month, month, day of week), or 6 with the second first, \
                 and has {count}"
            ));
        }
    }
    let cron = parse(&fields).ok_or_else(|| blame(&fields))?;
    check_steps(&fields)?;
    // Only the days can rule each other out, and the calendar repeats, so any start will do.
    match cron.find_next_occurrence(&jiff::civil::date(2000, 1, 1).at(0, 0, 0, 0), true) {
        Ok(_) => Ok(Expression::Fields(Box::new(cron))),
        Err(_) => Err("it never fires, since no date has that day of month in that month".to_owned()),
    }
}

fn every(period: &str) -> Result<Expression, String> {
    if ["month", "year"].iter().any(|unit| period.to_lowercase().contains(unit)) {
        return Err("months and years differ in length; write @monthly, @yearly or five fields".to_owned());
    }
    let period = mongo_locked_duration::parse(period.trim())?;
    mongo_locked_duration::check("the period", period, mongo_locked_duration::PERIOD)?;
    Ok(Expression::Every(period.as_millis().try_into().unwrap_or(i64::MAX)))
}

/// Refuses the steps that would not do what they seem to say.
fn check_steps(fields: &[&str]) -> Result<(), String> {
    let step =
        |field: &str| field.split_once('/').and_then(|(_, step)| step.parse::<u32>().ok()).unwrap_or(1);
    for ((field, (name, _)), size) in fields.iter().zip(FIELDS).zip([60, 60, 24]) {
        if step(field) > size {
            return Err(format!(
                "the {name} has only {size} values to step through; for a longer period, write @every"
            ));
        }
    }
    let days = [fields[3], fields[5]];
    let is_restricted = |field: &&str| !["*", "?"].contains(field);
    if days.iter().all(is_restricted) && days.iter().any(|field| field.starts_with("*/")) {
        return Err(
            "schedulers disagree on whether a day of month and a day of week must both match if one starts \
            with */; write its days as a range or a list, and either one will do"
                .to_owned(),
        );
    }
    Ok(())
}

fn parse(fields: &[&str]) -> Option<Cron> {
    let shorten = |text: String, name: &str| text.replace(name, &name[..3]);
    let (weekdays, others) = fields.split_last()?;
    let weekdays: Vec<String> = weekdays.split(',').map(ending_on_seven).collect();
    let text = format!("{} {}", others.join(" "), weekdays.join(",")).to_ascii_uppercase();
    let text = LONG_NAMES.split_whitespace().fold(text, shorten);
    // As in crontab, a list of hours is as fixed as one hour, and runs once when the clocks change.
    let parser = CronParser::builder().sloppy_ranges(true).fixed_time_rule(FixedTimeRule::NoWildcard).build();
    parser.parse(&text).ok()
}

/// `croner` takes a range of days that ends on Sunday by name or as 7, but not as 0.
fn ending_on_seven(days: &str) -> String {
    match days.strip_suffix("-0") {
        Some(first @ ("1" | "2" | "3" | "4" | "5" | "6")) => format!("{first}-7"),
        _ => days.to_owned(),
    }
}

/// `croner` does not say which field it refuses, so each is tried alone.
fn blame(fields: &[&str]) -> String {
    let is_wrong = |index: &usize| {
        let mut alone = ["*"; FIELDS.len()];
        alone[*index] = fields[*index];
        parse(&alone).is_none()
    };
    let Some(index) = (0..FIELDS.len()).find(is_wrong) else {
        return "its fields do not go together".to_owned();
    };
    let (name, values) = FIELDS[index];
    format!(
        "the {name} cannot be {:?}; it takes {values}, and *, lists, rising ranges and steps",
        fields[index]
    )
}
