//! How `mongo-locked` reads schedules, and when they fire. Nothing here is stable.
//!
//! This is a crate so that the macro can refuse at compile time exactly what the library refuses at run time.

mod expression;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use self::expression::Expression;

/// The bounds of `attempts`.
pub const ATTEMPTS: RangeInclusive<u32> = 1..=1000;

/// Far more than any zone's name needs, and little enough to quote in a message.
const MAX_ZONE_BYTES: usize = 100;

/// The instants at which a job is due, in milliseconds since 1970.
#[derive(Debug, Clone, PartialEq)]
pub struct Timetable {
    expression: Expression,
    zone: TimeZone,
}

impl Timetable {
    /// Reads a cron expression, to be taken in `zone` or else in UTC.
    ///
    /// # Errors
    ///
    /// A message that starts with `cron` or `time zone`, and names the field that is wrong.
    pub fn new(cron: &str, zone: Option<&str>) -> Result<Self, String> {
        Ok(Self { expression: cron.parse()?, zone: zone.map_or(Ok(TimeZone::UTC), find_zone)? })
    }

    /// The same as `@every` with this period, which the caller has checked.
    #[must_use]
    pub fn every(period: std::time::Duration) -> Self {
        let period = period.as_millis().try_into().unwrap_or(i64::MAX);
        Self { expression: Expression::Every(period), zone: TimeZone::UTC }
    }

    /// The last instant that is not after `time`. There is none only thousands of years from now.
    #[must_use]
    pub fn latest(&self, time: i64) -> Option<i64> {
        match &self.expression {
            Expression::Every(period) => time.checked_sub(time.rem_euclid(*period)),
            Expression::Fields(cron) => {
                let found = cron.find_previous_occurrence(&self.whole_second(time)?, true).ok()?;
                Some(found.timestamp().as_millisecond())
            }
        }
    }

    /// The first instant after `time`.
    #[must_use]
    pub fn next(&self, time: i64) -> Option<i64> {
        match &self.expression {
            Expression::Every(period) => self.latest(time)?.checked_add(*period),
            Expression::Fields(cron) => {
                let found = cron.find_next_occurrence(&self.whole_second(time)?, false).ok()?;
                Some(found.timestamp().as_millisecond())
            }
        }
    }

    fn whole_second(&self, time: i64) -> Option<jiff::ZonedDateTime> {
        Some(Timestamp::from_second(time.div_euclid(1000)).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

/// Checks a cron expression.
///
/// # Errors
///
/// A message that starts with `cron`.
pub fn check_cron(cron: &str) -> Result<(), String> {
    cron.parse::<Expression>().map(drop)
}

/// Checks the name of a zone.
///
/// # Errors
///
/// A message that starts with `time zone`.
pub fn check_zone(name: &str) -> Result<(), String> {
    find_zone(name).map(drop)
}

fn find_zone(name: &str) -> Result<TimeZone, String> {
    // Never the system's files: an image may have none, and two hosts' may differ.
    static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

    if name.len() > MAX_ZONE_BYTES {
        return Err(format!("time zone must be at most {MAX_ZONE_BYTES} bytes long, not {}", name.len()));
    }
    let zone = ZONES.get(name.trim()).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| {
        format!("time zone {name:?} is unknown; give an IANA name, such as Europe/Paris or UTC")
    })
}
