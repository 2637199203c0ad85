//! One field of a cron expression: the forms that `croner` lacks, and those that would mislead.

use std::ops::RangeInclusive;

const MONTHS: &[&str] = &["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const WEEKDAYS: &[&str] = &["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

/// `croner` knows each of these by its first three letters only. A name comes before its abbreviations.
const LONG_NAMES: &str = "JANUARY FEBRUARY MARCH APRIL JUNE JULY AUGUST SEPTEMBER SEPT OCTOBER NOVEMBER DECEMBER \
    SUNDAY MONDAY TUESDAY TUES WEDNESDAY THURSDAY THURS FRIDAY SATURDAY";

pub(crate) struct Field {
    pub name: &'static str,
    /// What it takes, for a message.
    pub takes: &'static str,
    /// One whole turn. The day of week also takes 7, which is 0 again.
    values: RangeInclusive<usize>,
    /// The names of those values, if they have any.
    names: &'static [&'static str],
    /// About how long one value lasts, as a count of one of the units of `@every`.
    length: (usize, &'static str),
}

/// The fields of an expression with seconds.
pub(crate) const FIELDS: [Field; 6] = [
    Field { name: "second", takes: "0 to 59", values: 0..=59, names: &[], length: (1, "s") },
    Field { name: "minute", takes: "0 to 59", values: 0..=59, names: &[], length: (1, "min") },
    Field { name: "hour", takes: "0 to 23", values: 0..=23, names: &[], length: (1, "h") },
    Field {
        name: "day of month",
        takes: "1 to 31, or L for the last",
        values: 1..=31,
        names: &[],
        length: (1, "d"),
    },
    Field {
        name: "month",
        takes: "1 to 12, or JAN to DEC",
        values: 1..=12,
        names: MONTHS,
        length: (30, "d"),
    },
    Field {
        name: "day of week",
        takes: "0 to 7, where both are Sunday, or SUN to SAT",
        values: 0..=6,
        names: WEEKDAYS,
        length: (1, "d"),
    },
];

impl Field {
    /// Spells the field as `croner` takes it: with short names, and with no range that wraps.
    pub fn spell(&self, text: &str) -> String {
        let text = with_short_names(text);
        let list = text.trim_start_matches('+');
        let items = list.split(',').map(|item| self.split_range(item).unwrap_or_else(|| item.to_owned()));
        format!("{}{}", &text[..text.len() - list.len()], items.collect::<Vec<_>>().join(","))
    }

    /// Refuses a step that is longer than the field, which would fire once in each turn of it.
    pub fn check_steps(&self, text: &str) -> Result<(), String> {
        let (name, size, (count, unit)) = (self.name, self.size(), self.length);
        match text.split(',').filter_map(step).find(|step| *step > size) {
            Some(step) => Err(format!(
                "the {name} has only {size} values to step through; for a longer period, write @every {}{unit}",
                step.saturating_mul(count)
            )),
            None => Ok(()),
        }
    }

    /// Cuts a range that wraps, such as `21-4/2`, into the two that rise: `21-23/2,1-4/2`.
    ///
    /// Each half keeps the step, since `croner` decides by it what happens when the clocks change.
    fn split_range(&self, item: &str) -> Option<String> {
        let (range, suffix) = split_suffix(item);
        let (first, last) = range.split_once('-')?;
        let (first, last) = (self.value(first)?, self.value(last)?);
        if first <= last {
            return None;
        }
        let most = self.values.end();
        let mut steps = (first..=last + self.size()).step_by(step(item).unwrap_or(1).max(1));
        let before_the_end = (first <= *most).then(|| format!("{first}-{most}{suffix}"));
        let resumed = steps.find(|value| value > most).map(|value| value - self.size());
        let after_the_end = resumed.map(|value| format!("{value}-{last}{suffix}"));
        Some(before_the_end.into_iter().chain(after_the_end).collect::<Vec<_>>().join(","))
    }

    fn value(&self, text: &str) -> Option<usize> {
        let named = self.names.iter().position(|name| *name == text).map(|index| index + self.values.start());
        let is_value = |value: &usize| self.values.contains(value) || (self.names == WEEKDAYS && *value == 7);
        named.or_else(|| number(text).filter(is_value))
    }

    fn size(&self) -> usize {
        self.values.end() - self.values.start() + 1
    }
}

/// Refuses a day of week that has a number for a day. This is for an expression with `?`, which may
/// come from Quartz, where Monday is 2, or from Spring, where it is 1.
pub(crate) fn check_weekdays_are_named(text: &str) -> Result<(), String> {
    let text = with_short_names(text);
    let with_names = |sunday: usize| {
        let items = text.split(',').map(|item| {
            let (days, suffix) = split_suffix(item);
            let days = days.split('-').map(|day| {
                let digits = day.trim_matches(['+', 'L']);
                let Some(number) = number(digits) else { return Some(day.to_owned()) };
                Some(day.replace(digits, WEEKDAYS[number.checked_sub(sunday)? % WEEKDAYS.len()]))
            });
            Some(days.collect::<Option<Vec<_>>>()?.join("-") + suffix)
        });
        items.collect::<Option<Vec<_>>>().map(|items| items.join(","))
    };
    let Some(usual) = with_names(0).filter(|named| *named != text) else { return Ok(()) };
    let quartz = with_names(1).map(|quartz| format!("{quartz} if it is from Quartz, or else "));
    Err(format!(
        "beside ?, the day of week needs names, since Quartz and Spring number the days differently; write {}{usual}",
        quartz.unwrap_or_default()
    ))
}

fn with_short_names(text: &str) -> String {
    let text = text.to_ascii_uppercase();
    if !text.contains(char::is_alphabetic) {
        return text;
    }
    LONG_NAMES.split_whitespace().fold(text, |text, name| text.replace(name, &name[..3]))
}

/// Splits an item of a list before its step or its `#`.
fn split_suffix(item: &str) -> (&str, &str) {
    item.split_at(item.find(['/', '#']).unwrap_or(item.len()))
}

fn step(item: &str) -> Option<usize> {
    number(item.split_once('/')?.1.split('#').next()?)
}

/// Unlike `parse`, this takes no sign.
fn number(text: &str) -> Option<usize> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
