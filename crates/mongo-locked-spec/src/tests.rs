//! What a `Spec` accepts and refuses.

use std::time::Duration;

use crate::Method::{
    self, Acquire, AcquireLock, Elect, Once, Resume, Run, RunResumed, Schedule, Spread, Throttle, TryAcquire,
    TryRun,
};
use crate::duration::{DAY, parse};
use crate::{Reentry, Rule, Spec, Value};

/// Reads options such as `"shared limit=2 ttl=5s"`.
fn spec(options: &str) -> Spec {
    let mut spec = Spec { host_zone: Some("UTC".to_owned()), ..Spec::default() };
    for option in options.split_whitespace() {
        let (name, text) = option.split_once('=').unwrap_or((option, ""));
        let rule = Spec::rule(name).unwrap();
        let value = match (&rule, text) {
            (_, "" | "?") => rule.stand_in(),
            (Rule::Reentry, _) => Value::Reentry(Reentry::Wait),
            (Rule::Count(_), _) => Value::Count(text.parse().unwrap()),
            (Rule::Text | Rule::Label | Rule::Rate, _) => Value::Text(text.to_owned()),
            (_, "forever") => Value::Duration(Duration::MAX),
            _ => Value::Duration(parse(text).unwrap()),
        };
        spec.set(name, value).unwrap();
    }
    spec
}

#[test]
fn each_conflict_is_refused_and_names_an_option() {
    let conflicts: &[(Method, &str, &str, &str)] = &[
        (Resume, "shared", "shared", "a resumed lease"),
        (RunResumed, "reentrant", "shared", "a resumed lease"),
        (Once, "every=1h remember=1h", "remember", "every and remember"),
        (Once, "cron=@daily every=1h", "cron", "cron cannot be used with"),
        (Once, "cron=@daily remember=1h", "cron", "cron cannot be used with"),
        (Schedule, "remember=1h", "remember", "remember is only for once"),
        (Run, "cron=@daily", "cron", "cron is only for"),
        (Elect, "every=1h", "every", "every is only for"),
        (Once, "", "every", "once needs"),
        (Schedule, "", "cron", "schedule needs"),
        (Schedule, "every=1h force", "force", "force is only for once"),
        (Once, "every=1h time_zone=UTC", "time_zone", "time zone needs cron"),
        (Once, "remember=1h attempts=2", "attempts", "attempts needs"),
        (Once, "every=1h share attempts=2", "attempts", "a shared value"),
        (Once, "every=1h retry_delay=1s", "retry_delay", "retry delay is only"),
        (Once, "every=1h catch_up=1s", "catch_up", "catch up is only"),
        (Acquire, "history", "history", "history is only"),
        (Run, "shared limit=2", "limit", "shared and limit"),
        (Once, "every=1h shared", "shared", "once runs alone"),
        (Schedule, "every=1h limit=2", "limit", "once runs alone"),
        (Run, "shared weight=1", "weight", "shared and weight"),
        (Once, "every=1h reentrant", "reentrant", "once cannot be reentrant"),
        (Elect, "wait=1s", "wait", "elect waits"),
        (Elect, "shared", "shared", "elect cannot be shared"),
        (Elect, "reentrant", "reentrant", "elect cannot be reentrant"),
        (AcquireLock, "limit=2", "shared", "a fixed lease"),
        (AcquireLock, "max_hold=1s", "shared", "a fixed lease"),
        (Throttle, "", "rate", "throttle needs rate"),
        (Throttle, "rate=1/s ttl=1s", "rate", "throttle takes no lock"),
        (Throttle, "rate=0/s", "rate", "rate \"0/s\" must count"),
        (Throttle, "rate=10/s weight=11", "weight", "weight must be from 1 to what the rate allows"),
        (Throttle, "rate=10/s weight=0", "weight", "weight must be from 1 to what the rate allows"),
        (Run, "burst=2", "burst", "burst needs rate"),
        (Once, "every=1h rate=1/s", "rate", "rate is not for a job"),
        (Elect, "rate=1/s", "rate", "rate is not for a job"),
        (Spread, "limit=2", "wait", "each partition has one owner"),
        (Run, "weight=2", "weight", "weight must be from 1 to the limit, which is 1, not 2; give a limit"),
        (Run, "limit=3 weight=4", "weight", "weight must be from 1 to the limit, which is 3, not 4"),
        (Run, "limit=3 weight=0", "weight", "weight must be from 1 to the limit, which is 3, not 0"),
    ];
    for &(method, options, option, message) in conflicts {
        let invalid = spec(options).validate(method).unwrap_err();
        assert_eq!(invalid.option, Some(option), "{method:?} {options}");
        assert!(invalid.message.starts_with(message), "{method:?} {options}: {}", invalid.message);
    }
}

#[test]
fn options_that_go_together_are_accepted_and_only_ticks_give_a_timetable() {
    let accepted = [
        (Acquire, "ttl=1s wait=forever max_hold=1h limit=3 weight=3 reentrant"),
        (TryAcquire, "shared"),
        (AcquireLock, "ttl=1s wait=1s max_hold=forever"),
        (Resume, "ttl=1s"),
        (TryRun, "weight=1 history"),
        (Once, "remember=forever force share limit=1 reentrant=wait"),
        (Once, "every=1h attempts=1"),
        (Schedule, "cron=@daily time_zone=Asia/Tokyo attempts=5 retry_delay=1s catch_up=forever"),
        (Elect, "limit=2"),
        (Spread, "ttl=1s max_hold=1h history"),
        (Throttle, "rate=10/s burst=5 weight=14 wait=1s"),
        (TryRun, "rate=1/s burst=2 limit=3 weight=3"),
    ];
    for (method, options) in accepted {
        let spec = spec(options);
        assert_eq!(spec.validate(method).unwrap().is_some(), spec.has_ticks(), "{method:?} {options}");
    }
}

#[test]
fn a_value_may_reach_its_bounds_and_not_pass_them() {
    let (millis, tiny) = (Duration::from_millis, Duration::from_nanos(1));
    let times = |least: Duration, most: Duration| {
        [least, most, least.saturating_sub(tiny), most + tiny].map(Value::Duration)
    };
    let bounds = [
        ("ttl", times(millis(100), 30 * DAY)),
        ("every", times(millis(100), 3660 * DAY)),
        ("remember", times(millis(2), 3660 * DAY)),
        ("max_hold", [millis(100), Duration::MAX, millis(99), Duration::ZERO].map(Value::Duration)),
        ("limit", [1, 200, 0, 201].map(Value::Count)),
        ("attempts", [1, 1000, 0, 1001].map(Value::Count)),
        ("holder", [1, 512, 0, 513].map(|bytes| Value::Text("a".repeat(bytes)))),
    ];
    for (option, values) in bounds {
        let refused = values.map(|value| {
            let mut spec = Spec::default();
            spec.set(option, value).unwrap();
            spec.check_values().err().and_then(|invalid| invalid.option)
        });
        assert_eq!(refused, [None, None, Some(option), Some(option)]);
    }
}

#[test]
fn validate_checks_the_values_and_the_schedule() {
    let message = |options| spec(options).validate(Once).unwrap_err().message;
    assert_eq!(message("every=1h max_hold=50ms"), "max hold must be at least 100ms, not 50ms");
    assert!(message("every=forever").starts_with("every must be at most 3660 days"));
    assert!(message("cron=never").starts_with("cron"));
    assert!(message("cron=@daily time_zone=Paris").starts_with("time zone \"Paris\""));
    assert!(message("cron=@daily host_zone=Asia/Tokyo").starts_with("time zone is needed"));
}

#[test]
fn an_option_is_set_by_its_name_and_only_to_a_value_of_its_type() {
    let mut spec = Spec::default();
    assert!(Spec::rule("maxHold").is_none());
    assert_eq!(spec.set("maxHold", Value::Duration(DAY)), None);
    assert_eq!(spec.set("max_hold", Value::Count(1)), None);
    assert_eq!(spec, Spec::default());

    assert!(matches!(Spec::rule("max_hold"), Some(Rule::DurationOrForever(_))));
    assert_eq!(spec.set("max_hold", Value::Duration(DAY)), Some(()));
    assert_eq!(spec, Spec { max_hold: Some(DAY), ..Spec::default() });
}

#[test]
fn a_stand_in_is_refused_only_where_giving_the_option_is_a_mistake() {
    let refused = |method, options: &str| {
        let is_known = |name: &str| !options.contains(&format!("{name}=?"));
        spec(options).check_with_stand_ins(method, is_known).err().and_then(|invalid| invalid.option)
    };
    for options in ["limit=? weight=?", "limit=1 weight=?", "limit=? weight=200", "ttl=? wait=? max_hold=?"] {
        assert_eq!(refused(TryRun, options), None, "{options}");
    }
    assert_eq!(refused(TryRun, "weight=?"), Some("weight"));
    assert_eq!(refused(TryRun, "limit=? weight=201"), Some("weight"));
    assert_eq!(refused(TryRun, "shared limit=? weight=?"), Some("limit"));
    assert_eq!(refused(Once, "every=? limit=?"), Some("limit"));
}
