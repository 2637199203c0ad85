//! What a program is told of a likely mistake, and of an error that it has no way to return. The subscriber and the default
//! client are global, so each test runs in a process of its own.

#![cfg(test)]

use std::process::Command;

use mongo_locked::testing::TestStore;
use mongo_locked::{Locks, mongo_locked, parse_duration};

const URI: &str = "memory://environment";

#[mongo_locked("job")]
fn job(body: impl FnOnce()) {
    body();
}

/// Runs the calling test again, in which this runs `program` and exits. Gives the lines of that process's stderr.
fn stderr_of(program: impl FnOnce()) -> Vec<String> {
    if std::env::var("MONGO_LOCKED_URI").is_ok_and(|uri| uri == URI) {
        program();
        std::process::exit(0);
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env("MONGO_LOCKED_URI", URI);
    let output = again.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap().lines().map(str::to_owned).collect()
}

fn subscribe() {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(std::io::stderr).init();
}

fn assert_lines(lines: &[String], expected: &[&[&str]]) {
    let matches = |(line, parts): (&String, &&[&str])| parts.iter().all(|part| line.contains(part));
    assert!(lines.len() == expected.len() && lines.iter().zip(expected).all(matches), "{lines:#?}");
}

#[test]
fn a_capital_m_is_warned_of() {
    let lines = stderr_of(|| {
        subscribe();
        assert_eq!(parse_duration("1M").unwrap().as_secs(), 60);
        parse_duration("1H30M").unwrap();
    });
    assert_lines(&lines, &[&["minutes, not months"]]);
}

#[test]
fn a_constant_that_looks_like_a_template_is_warned_of_once() {
    const ORDER: &str = "order:{id}";
    const JSON: &str = "{\"order\":{}}";

    #[mongo_locked([ORDER, JSON], lease = leases)]
    fn capture(id: u8) {
        assert_eq!((leases[0].name(), id), (ORDER, 1));
    }

    #[mongo_locked("{ORDER}")]
    fn on_purpose(id: u8) {}

    let lines = stderr_of(|| {
        capture(1);
        capture(1);
        on_purpose(1);
    });
    assert_lines(&lines, &[&["\"order:{id}\"", "is not filled in"]]);
}

fn skip_for_busy_and_for_an_outage() {
    let store = TestStore::new();
    let locks = Locks::connect_blocking(store.uri()).unwrap();
    let _lease = locks.lock("job").acquire_blocking().unwrap();
    locks.scope_blocking(|| {
        job(|| panic!("the lock is busy"));
        store.outage(true);
        job(|| panic!("there is an outage"));
    });
}

#[test]
fn a_skipped_function_is_one_line_on_stderr_unless_it_was_busy() {
    let lines = stderr_of(skip_for_busy_and_for_an_outage);
    assert_lines(&lines, &[&["mongo-locked: a locked function was skipped: lock \"job\"", "unavailable"]]);
}

#[test]
fn a_skipped_function_is_an_error_event_if_something_subscribes() {
    let lines = stderr_of(|| {
        subscribe();
        skip_for_busy_and_for_an_outage();
    });
    assert_lines(&lines, &[&["ERROR", "was skipped", "unavailable"]]);
}

#[test]
fn a_loss_under_a_function_that_returns_nothing_is_told() {
    let lines = stderr_of(|| {
        let store = TestStore::new();
        Locks::connect_blocking(store.uri()).unwrap().scope_blocking(|| job(|| store.lose("job")));
    });
    assert_lines(&lines, &[&["may have overlapped", "revoked"]]);
}
