//! Cron expressions as people write them, and messages that say which field is wrong.

use std::str::FromStr;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};

use super::field::{FIELDS, Field, check_weekdays_are_named};
use crate::{duration, limits};

/// Enough to list every second and minute.
const MAX_BYTES: usize = 512;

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
    FIELDS.iter().zip(&fields).try_for_each(|(field, text)| field.check_steps(text))?;
    check_days(fields[3], fields[5])?;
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
    let period = duration::parse(period.trim())?;
    duration::check("the period", period, limits::PERIOD)?;
    Ok(Expression::Every(period.as_millis().try_into().unwrap_or(i64::MAX)))
}

/// Refuses the pairs of day fields that mean different things to different schedulers.
fn check_days(of_month: &str, of_week: &str) -> Result<(), String> {
    if of_month == "?" {
        return check_weekdays_are_named(of_week);
    }
    let days = [of_month, of_week];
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
    let fields: Vec<String> = FIELDS.iter().zip(fields).map(|(field, text)| field.spell(text)).collect();
    // As in crontab, a list of hours is as fixed as one hour, and runs once when the clocks change.
    let parser = CronParser::builder().sloppy_ranges(true).fixed_time_rule(FixedTimeRule::NoWildcard).build();
    parser.parse(&fields.join(" ")).ok()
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
    let Field { name, takes, .. } = FIELDS[index];
    format!("the {name} cannot be {:?}; it takes {takes}, and *, lists, ranges and steps", fields[index])
}
