//! The host's own time zone, and whether it matters to an expression that names none.
//!
//! Crontab and most schedulers read such an expression in the host's zone, but the hosts that share
//! a job need not share a zone. Neither that zone nor UTC is a safe guess if their ticks differ.

use std::sync::LazyLock;

use croner::{Cron, JobType};
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

/// Ticks are compared over 28 years from the start of 2026, after which the calendar repeats. The
/// years are fixed so that a program which starts today is not refused on some later day.
const FROM: Timestamp = Timestamp::constant(1_767_225_600, 0);
const UNTIL: Timestamp = Timestamp::constant(2_650_838_400, 0);

/// The host's zone. A runtime with a zone of its own reports that, as an IANA name or else as
/// minutes east of UTC.
pub(crate) fn zone(reported: Option<&str>) -> TimeZone {
    static SYSTEM: LazyLock<TimeZone> = LazyLock::new(|| {
        #[cfg(not(target_family = "wasm"))]
        if let Ok(zone) = TimeZone::try_system() {
            return zone;
        }
        TimeZone::UTC
    });

    let read = |text: &str| match text.parse::<i16>() {
        Ok(minutes) => Offset::from_seconds(i32::from(minutes) * 60).ok().map(TimeZone::fixed),
        Err(_) => super::zone::find(text).ok(),
    };
    reported.and_then(read).unwrap_or_else(|| SYSTEM.clone())
}

/// Refuses `cron`, which was read from `text`, if its ticks in `host` are not those in UTC.
pub(crate) fn check(text: &str, cron: &Cron, host: &TimeZone) -> Result<(), String> {
    if !ticks_differ(cron, host) {
        return Ok(());
    }
    let (name, choice) = match host.iana_name() {
        Some(name) => (name.to_owned(), name),
        None => (format!("UTC{}", host.to_offset(FROM)), "that zone's IANA name"),
    };
    Err(format!(
        "time zone is needed, since cron {text:?} has other ticks in this host's zone, {name}, than in UTC; \
         give {choice} or UTC, as an option or after CRON_TZ= at the start of the expression"
    ))
}

/// Looks at each span between two changes of the host's clocks. This runs for every call, so it
/// reasons from the fields where it can, and never searches for more than a span's first tick.
fn ticks_differ(cron: &Cron, host: &TimeZone) -> bool {
    let changes = host.following(FROM).map(|change| change.timestamp()).take_while(|time| *time < UNTIL);
    // Other jobs skip or move a tick when the clocks change, even by an offset that suits their fields.
    let follows_the_clock = cron.determine_job_type() != JobType::FixedTime;
    let mut start = FROM;
    changes.chain([UNTIL]).any(|end| {
        let start = std::mem::replace(&mut start, end);
        let offset = host.to_offset(start);
        let is_unmoved = offset.is_zero() || repeats_after(cron, offset);
        if is_unmoved && (follows_the_clock || (start, end) == (FROM, UNTIL)) {
            return false;
        }
        let first_tick = |zone: TimeZone| {
            let tick = cron.find_next_occurrence(&start.to_zoned_datetime(zone), true).ok()?;
            Some(tick.timestamp()).filter(|tick| *tick < end)
        };
        let tick = first_tick(host.clone());
        tick != first_tick(TimeZone::UTC) || (tick.is_some() && !is_unmoved)
    })
}

/// Whether moving every tick by `offset` gives the same ticks again.
fn repeats_after(cron: &Cron, offset: Offset) -> bool {
    let repeats = |values: Vec<u16>, size: i32, shift: i32| {
        let moved = |value: &u16| u16::try_from((i32::from(*value) + shift).rem_euclid(size));
        values.iter().all(|value| moved(value).is_ok_and(|value| values.binary_search(&value).is_ok()))
    };
    let (fields, seconds) = (&cron.pattern, offset.seconds());
    let (hours, minutes) = (seconds.div_euclid(3600), seconds.rem_euclid(3600) / 60);
    // A shift takes some tick across midnight, and a part of an hour takes some into the next hour.
    let days = [(&fields.days, 31), (&fields.months, 12), (&fields.days_of_week, 7)];
    days.iter().all(|(field, size)| field.values().len() == *size)
        && seconds % 60 == 0
        && repeats(fields.hours.values(), 24, hours)
        && (minutes == 0
            || repeats(fields.minutes.values(), 60, minutes) && repeats(fields.hours.values(), 24, hours + 1))
}

#[cfg(test)]
mod tests {
    use crate::cron::Timetable;

    fn is_refused(cron: &str, host: &str) -> bool {
        Timetable::on_host(cron, None, Some(host)).is_err()
    }

    #[test]
    fn the_refusal_names_both_zones() {
        let message = Timetable::on_host("0 8 * * *", None, Some("Asia/Tokyo")).unwrap_err();
        assert!(message.starts_with("time zone ") && message.contains("give Asia/Tokyo or UTC"), "{message}");
        assert!(Timetable::on_host("0 8 * * *", None, Some("-210")).unwrap_err().contains("UTC-03:30"));
        assert!(Timetable::on_host("0 8 * * *", Some("UTC"), Some("Asia/Tokyo")).is_ok());
        assert!(!is_refused("TZ=UTC 0 8 * * *", "Asia/Tokyo"));
    }

    #[test]
    fn a_difference_in_a_rare_year_counts() {
        // Summer time begins on the last Sunday of March, which is the 25th in few years.
        assert!(is_refused("0 12 25 3 *", "Europe/London"));
        assert!(!is_refused("0 12 24 3 *", "Europe/London"));
    }

    #[test]
    fn an_expression_is_refused_exactly_if_a_year_of_its_ticks_differs_from_utc() {
        let zones = "UTC Asia/Tokyo Europe/Berlin Europe/London Asia/Kolkata Asia/Kathmandu \
            America/St_Johns Australia/Lord_Howe Pacific/Fiji Atlantic/Azores";
        let crons = "0 8 * * *; 0 0,12 * * *; 0 * * * *; */30 * * * *; 10,40 * * * *; 0,20 * * * *; 0 */2 * * *; \
            0 */3 * * *; */30 */2 * * *; 30 0-23 * * *; 0 * * * mon; 0 * 1-31 * *; 0 * * * 0-6; 0 * * 6 *; \
            0 2 1 jan *; 0 2 1 jul *; 30 1 * 3 sunL; @every 24h";
        for zone in zones.split_whitespace() {
            for cron in crons.split(';') {
                let year = |zone| {
                    let timetable = Timetable::new(cron, Some(zone)).unwrap();
                    let start = super::FROM.as_millisecond();
                    std::iter::successors(timetable.next(start), move |tick| timetable.next(*tick))
                        .take_while(move |tick| *tick < start + 366 * 86_400_000)
                };
                assert_eq!(is_refused(cron, zone), year(zone).ne(year("UTC")), "{cron} in {zone}");
            }
        }
    }
}
