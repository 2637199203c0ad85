use super::*;

fn time(text: &str) -> i64 {
    text.parse::<Timestamp>().unwrap().as_millisecond()
}

fn ticks(cron: &str, zone: &str, after: &str, count: usize) -> Vec<i64> {
    let timetable = Timetable::new(cron, Some(zone)).unwrap();
    std::iter::successors(timetable.next(time(after)), |tick| timetable.next(*tick)).take(count).collect()
}

#[test]
fn pasted_expressions_mean_what_the_clean_ones_do() {
    for (pasted, clean) in [
        (" 0\t9  * *\u{a0}mon-Fri\r\n", "0 9 * * 1-5"),
        ("0 9 * * Monday-FRIDAY", "0 9 * * 1-5"),
        ("0 9 * * tues,Thurs", "0 9 * * 2,4"),
        ("0 0 * * 7", "0 0 * * 0"),
        ("0 0 * * fri-sun", "0 0 * * 0,5,6"),
        ("0 0 * * 5-7", "0 0 * * 0,5,6"),
        ("0 0 * * 2,5-0", "0 0 * * 0,2,5,6"),
        ("0 0 * * 0-0", "0 0 * * 0"),
        ("0 9 * * mon, tue", "0 9 * * 1,2"),
        ("0 , 30 9 * * *", "0,30 9 * * *"),
        ("0 0 1 jan,May,september *", "0 0 1 1,5,9 *"),
        ("0 0 12 ? * WED", "0 12 * * 3"),
        ("0 0 12 15 * ?", "0 12 15 * *"),
        ("0 0/15 * * * *", "*/15 * * * *"),
        ("00 01 * * *", "0 1 * * *"),
        ("0 0-23/2 * * *", "0 */2 * * *"),
        ("*/60 */24 */1 * ?", "0 0 * * *"),
        ("@Daily", "0 0 * * *"),
        ("@weekends", "0 0 * * 6,0"),
        ("@EVERY  1h 30m", "@every 90min"),
    ] {
        let first = |cron| ticks(cron, "UTC", "2027-01-01T00:00Z", 30);
        assert_eq!(first(pasted), first(clean), "{pasted}");
    }
    assert_eq!(
        ticks("@daily", " europe/paris\n", "2027-01-01T00:00Z", 1),
        ticks("@daily", "Europe/Paris", "2027-01-01T00:00Z", 1)
    );
}

#[test]
fn a_range_wraps_around_the_end_of_its_field() {
    for (wrapped, plain) in [
        ("58-1 * * * * *", "58,59,0,1 * * * * *"),
        ("50-10/7 * * * *", "50,57,4 * * * *"),
        ("0 22-4 * * *", "0 22,23,0-4 * * *"),
        ("0 21-4/2,12 * * *", "0 21,23,1,3,12 * * *"),
        ("0 22-1/5 * * *", "0 22 * * *"),
        ("0 0 30-2 * *", "0 0 30,31,1,2 * *"),
        ("0 0 28-4/2 * *", "0 0 28,30,1,3 * *"),
        ("0 0 1 nov-feb *", "0 0 1 11,12,1,2 *"),
        ("0 0 1 October-4/3 *", "0 0 1 10,1,4 *"),
        ("0 0 * * fri-mon", "0 0 * * 5,6,0,1"),
        ("0 0 * * wed,6-1", "0 0 * * 3,6,0,1"),
        ("0 0 * * fri-tue/2", "0 0 * * 5,0,2"),
        ("0 0 * * 6-2/2", "0 0 * * 6,1"),
        ("0 0 * * 7-2", "0 0 * * 0,1,2"),
        ("0 0 * * 7-4/2", "0 0 * * 0,2,4"),
        ("0 0 * * sat-mon#1", "0 0 * * 6#1,0#1,1#1"),
        ("0 0 1-7 * +sat-mon", "0 0 1-7 * +6,0,1"),
    ] {
        let first = |cron| ticks(cron, "UTC", "2027-01-01T00:00Z", 30);
        assert_eq!(first(wrapped), first(plain), "{wrapped}");
    }
}

#[test]
fn a_wrapped_range_meets_a_change_of_the_clocks_as_any_range_does() {
    for (wrapped, plain) in
        [("30 22-4 * * *", "30 0-4,22-23 * * *"), ("30 22-4/2 * * *", "30 0-4/2,22 * * *")]
    {
        for start in ["2027-03-27T12:00Z", "2027-10-30T12:00Z"] {
            assert_eq!(ticks(wrapped, "Europe/Paris", start, 20), ticks(plain, "Europe/Paris", start, 20));
        }
    }
    let after_two = |cron| ticks(cron, "Europe/Paris", "2027-10-31T02:45+02", 1);
    assert_eq!(after_two("30 22-4 * * *"), [time("2027-10-31T03:30+01")]);
    assert_eq!(after_two("30 22-4/2 * * *"), [time("2027-10-31T02:30+01")]);
}

#[test]
fn a_step_that_is_longer_than_its_field_is_refused() {
    for (cron, field, fix) in [
        ("*/61 * * * * *", "second", "@every 61s"),
        ("*/90,5 * * * *", "minute", "@every 90min"),
        ("*/5,0-59/90 * * * *", "minute", "@every 90min"),
        ("0 22-4/25 * * *", "hour", "@every 25h"),
        ("0 4 */45 * *", "day of month", "@every 45d"),
        ("0 4 1-31/32 * *", "day of month", "@every 32d"),
        ("0 4 1 */18 *", "month", "@every 540d"),
        ("0 4 1 jan/13 *", "month", "@every 390d"),
        ("0 4 * * */14", "day of week", "@every 14d"),
        ("0 4 * * mon-fri/8#1", "day of week", "@every 8d"),
    ] {
        let message = Timetable::new(cron, None).unwrap_err();
        assert!(message.contains(&format!("the {field} has only")) && message.contains(fix), "{message}");
        check_cron(fix).unwrap();
    }
    for cron in ["*/60 */60 */24 */31 */12 *", "0 4 * * */7"] {
        check_cron(cron).unwrap();
    }
}

#[test]
fn beside_a_question_mark_a_weekday_needs_its_name() {
    for (days, quartz, spring) in [
        ("2-6", "MON-FRI", "TUE-SAT"),
        ("1,7", "SUN,SAT", "MON,SUN"),
        ("5L", "THUL", "FRIL"),
        ("6#2", "FRI#2", "SAT#2"),
        ("2/3", "MON/3", "TUE/3"),
        ("mon-6", "MON-FRI", "MON-SAT"),
    ] {
        let message = Timetable::new(&format!("0 30 6 ? * {days}"), None).unwrap_err();
        let fix = format!("{quartz} if it is from Quartz, or else {spring}");
        assert!(message.ends_with(&fix), "{message}");
        let first = |days: &str| ticks(&format!("0 30 6 {days}"), "UTC", "2027-01-01T00:00Z", 30);
        assert_eq!(first(&format!("? * {spring}")), first(&format!("* * {days}")));
        check_cron(&format!("0 30 6 ? * {quartz}")).unwrap();
    }
    // Quartz has no day 0.
    assert!(Timetable::new("30 6 ? * 0-4", None).unwrap_err().ends_with("write SUN-THU"));
    for cron in ["0 30 6 ? * *", "0 30 6 ? * */2", "0 30 6 ? * mon-fri/2", "0 30 6 1 * ?"] {
        check_cron(cron).unwrap();
    }
}

#[test]
fn a_zone_may_come_before_the_expression() {
    for (cron, zone) in [
        ("CRON_TZ=Asia/Kolkata 0 0 * * *", None),
        (" TZ=asia/kolkata\t@daily", None),
        ("cron_tz=\"Asia/Kolkata\" 0 0 0 * * *", None),
        ("CRON_TZ=Asia/Kolkata @daily", Some("asia/kolkata")),
        ("CRON_TZ=Asia/Kolkata @daily", Some("Asia/Calcutta")),
    ] {
        let next = Timetable::new(cron, zone).unwrap().next(time("2027-01-01T00:00Z"));
        assert_eq!(next, Some(time("2027-01-01T18:30Z")), "{cron}");
    }
    Timetable::new("TZ=Etc/UTC @daily", Some("UTC")).unwrap();
    for (prefix, option) in [("Europe/Paris", "Europe/Berlin"), ("UTC", "Etc/GMT+5")] {
        let message = Timetable::new(&format!("CRON_TZ={prefix} @daily"), Some(option)).unwrap_err();
        assert!(message.contains(prefix) && message.contains(option), "{message}");
    }
}

#[test]
fn the_day_fields_take_quartz_forms_and_a_plus() {
    for (cron, first) in [
        ("0 0 L 2 *", "2027-02-28"),
        ("0 0 * * fri#2", "2027-01-08"),
        ("0 0 * * 5L", "2027-01-29"),
        ("0 0 16W * *", "2027-01-15"),
        ("0 0 1 * mon", "2027-01-04"),
        ("0 0 1 * +mon", "2027-02-01"),
    ] {
        assert_eq!(ticks(cron, "UTC", "2027-01-01T00:00Z", 1), [time(&format!("{first}T00:00Z"))], "{cron}");
    }
}

#[test]
fn a_refusal_names_the_field() {
    for (cron, cause) in [
        ("", "needs 5 fields"),
        ("0 2 * *", "and has 4"),
        ("0 0 2 * * * 2030", "and has 7"),
        ("60 * * * * *", "the second cannot be \"60\""),
        ("60 * * * *", "the minute cannot be \"60\""),
        ("*/0 * * * *", "the minute cannot be"),
        ("\u{feff}0 2 * * *", "the minute cannot be \"\\u{feff}0\""),
        ("0 24 * * *", "the hour cannot be"),
        ("0 25-2 * * *", "the hour cannot be \"25-2\""),
        ("0 22-2/0 * * *", "the hour cannot be"),
        ("0 0 28-0 * *", "the day of month cannot be"),
        ("0 fri-mon * * *", "the hour cannot be"),
        ("0 0 0 * *", "the day of month cannot be"),
        ("0 0 1 0 *", "the month cannot be"),
        ("0 0 * * 8", "the day of week cannot be"),
        ("0 2 * * * ./report.sh", "the day of week cannot be \"./report.sh\""),
        ("0 0 30 2 *", "never fires"),
        ("0 0 31 4,6 *", "never fires"),
        ("*/90 * * * *", "the minute has only 60 values"),
        ("0 */36 * * *", "the hour has only 24 values"),
        ("0 0 */2 * mon", "schedulers disagree"),
        ("0 0 1 * */2", "schedulers disagree"),
        ("@every 1M", "minutes or months"),
        ("@every 1 Month", "@monthly"),
        ("@reboot", "no such schedule"),
        ("CRON_TZ=Paris 0 2 * * *", "time zone \"Paris\" is unknown"),
        ("CRON_TZ= 0 2 * * *", "time zone \"\" is unknown"),
        ("CRON_TZ=Europe/Paris", "needs 5 fields"),
        ("@every 60", "not a duration"),
        ("@every 0s", "at least 100ms"),
        (&"1,".repeat(1000), "at most 512 bytes"),
    ] {
        let message = Timetable::new(cron, None).unwrap_err();
        assert!(message.starts_with("cron ") && message.contains(cause), "{message}");
    }
    for zone in ["", "Paris", "+02:00", "Etc/Unknown", "../../etc/passwd", &"x".repeat(1000)] {
        let message = Timetable::new("@daily", Some(zone)).unwrap_err();
        assert!(message.starts_with("time zone ") && message.len() < 200, "{message}");
    }
}

#[test]
fn a_fixed_time_comes_once_on_both_days_when_the_clocks_change() {
    let paris = |cron, after, expected: &[&str]| {
        let expected: Vec<i64> = expected.iter().map(|text| time(text)).collect();
        assert_eq!(ticks(cron, "Europe/Paris", after, expected.len()), expected, "{cron} after {after}");
    };
    paris("30 2 * * *", "2027-03-27T12:00Z", &["2027-03-28T03:00+02", "2027-03-29T02:30+02"]);
    paris("30 2 * * *", "2027-10-30T12:00Z", &["2027-10-31T02:30+02", "2027-11-01T02:30+01"]);
    paris("30 2,14 * * *", "2027-03-27T20:00Z", &["2027-03-28T03:00+02", "2027-03-28T14:30+02"]);
    paris("30 2,14 * * *", "2027-10-30T20:00Z", &["2027-10-31T02:30+02", "2027-10-31T14:30+01"]);
    paris("30 * * * *", "2027-10-31T00:00Z", &["2027-10-31T02:30+02", "2027-10-31T02:30+01"]);
}

#[test]
fn a_period_is_counted_from_1970() {
    let timetable = Timetable::new("@every 90s", Some("Asia/Kolkata")).unwrap();
    assert_eq!((timetable.latest(179_999), timetable.next(179_999)), (Some(90_000), Some(180_000)));
    assert_eq!((timetable.latest(180_000), timetable.next(180_000)), (Some(180_000), Some(270_000)));
}

/// Processes ask at different moments, and must all find the same ticks.
#[test]
fn every_moment_between_two_ticks_gives_those_two() {
    let changes = [
        ("Europe/Paris", "2027-03-27T00:00Z"),
        ("Europe/Paris", "2027-10-30T00:00Z"),
        ("America/Santiago", "2027-04-03T00:00Z"),
        ("America/Santiago", "2027-09-04T00:00Z"),
        ("Australia/Lord_Howe", "2027-04-02T12:00Z"),
        ("Australia/Lord_Howe", "2027-10-01T12:00Z"),
    ];
    let crons =
        ["30 2 * * *", "0 0 * * *", "45 1,23 * * *", "15,45 0-3 * * *", "*/20 * * * *", "0 */2 * * *"];
    for ((zone, start), cron) in changes.iter().flat_map(|change| crons.map(|cron| (change, cron))) {
        let (timetable, ticks) = (Timetable::new(cron, Some(zone)).unwrap(), ticks(cron, zone, start, 150));
        for pair in ticks.windows(2).take_while(|pair| pair[0] < time(start) + 2 * 86_400_000) {
            for moment in (pair[0]..pair[1]).step_by(599_500).chain([pair[0] + 999, pair[1] - 1]) {
                let found = [timetable.latest(moment).unwrap(), timetable.next(moment).unwrap()];
                assert_eq!(
                    found,
                    pair,
                    "{cron} in {zone} at {}",
                    Timestamp::from_millisecond(moment).unwrap()
                );
            }
        }
    }
}
