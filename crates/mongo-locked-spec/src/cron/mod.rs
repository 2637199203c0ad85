//! Reading a schedule, and the instants at which it fires.

mod expression;
mod field;
mod host;
#[cfg(test)]
mod tests;
mod zone;

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use self::expression::Expression;
use crate::duration;

/// The instants at which a job is due, in milliseconds since 1970.
#[derive(Debug, Clone)]
pub struct Timetable {
    text: String,
    expression: Expression,
    zone: TimeZone,
}

/// However the two are spelt.
impl PartialEq for Timetable {
    fn eq(&self, other: &Self) -> bool {
        (&self.expression, &self.zone) == (&other.expression, &other.zone)
    }
}

impl Timetable {
    /// Reads a cron expression, to be taken in `zone`, or in that of its `CRON_TZ=`, or else in UTC.
    ///
    /// # Errors
    ///
    /// A message that starts with `cron` or `time zone`, and names the field that is wrong.
    pub fn new(cron: &str, zone: Option<&str>) -> Result<Self, String> {
        let (cron, zone) = zone::split(cron, zone)?;
        Ok(Self {
            text: cron.trim().to_owned(),
            expression: cron.parse()?,
            zone: zone.unwrap_or(TimeZone::UTC),
        })
    }

    /// As [`new`](Self::new), for the host that is to run the job. Its zone is the system's, unless
    /// `host_zone` gives an IANA name or a number of minutes east of UTC.
    ///
    /// # Errors
    ///
    /// As for `new`. Also if no zone is named, and the host's would give other ticks than UTC.
    pub fn on_host(cron: &str, zone: Option<&str>, host_zone: Option<&str>) -> Result<Self, String> {
        let (cron, zone) = zone::split(cron, zone)?;
        let expression = cron.parse()?;
        if let (Expression::Fields(fields), None) = (&expression, &zone) {
            host::check(cron, fields, &host::zone(host_zone))?;
        }
        Ok(Self { text: cron.trim().to_owned(), expression, zone: zone.unwrap_or(TimeZone::UTC) })
    }

    /// The same as `@every` with this period, which the caller has checked.
    #[must_use]
    pub fn every(period: Duration) -> Self {
        let text = format!("@every {}", duration::in_words(period));
        let period = period.as_millis().try_into().unwrap_or(i64::MAX);
        Self { text, expression: Expression::Every(period), zone: TimeZone::UTC }
    }

    /// The expression, without any zone before it.
    #[must_use]
    pub fn cron(&self) -> &str {
        &self.text
    }

    /// The IANA name of the zone.
    #[must_use]
    pub fn zone(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// That of `@every`.
    #[must_use]
    pub fn period(&self) -> Option<Duration> {
        let Expression::Every(period) = self.expression else { return None };
        Some(Duration::from_millis(period.unsigned_abs()))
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
    Timetable::new(cron, None).map(drop)
}

/// Checks the name of a zone.
///
/// # Errors
///
/// A message that starts with `time zone`.
pub fn check_zone(name: &str) -> Result<(), String> {
    zone::find(name).map(drop)
}
