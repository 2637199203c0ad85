//! What a program is told of an error that it has no way to return. The subscriber and the default
//! client are global, so each test runs in a process of its own.

#![cfg(test)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::time::Duration;

use mongo_locked::testing::TestStore;
use mongo_locked::{Locks, mongo_locked};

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
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
}

fn assert_lines(lines: &[String], expected: &[&[&str]]) {
    let matches = |(line, parts): (&String, &&[&str])| parts.iter().all(|part| line.contains(part));
    assert!(lines.len() == expected.len() && lines.iter().zip(expected).all(matches), "{lines:#?}");
}

#[test]
fn a_function_that_returns_nothing_is_skipped_with_an_event_while_the_lock_is_busy() {
    let lines = stderr_of(|| {
        subscribe();
        let locks = Locks::connect_blocking(TestStore::new().uri()).unwrap();
        let _lease = locks.lock("job").acquire_blocking().unwrap();
        locks.scope_blocking(|| job(|| panic!("the lock is busy")));
    });
    assert_lines(&lines, &[&["INFO", "skipped", "held by"]]);
}

#[test]
fn a_function_that_returns_nothing_panics_on_any_other_error_before_its_body() {
    let store = TestStore::new();
    let locks = Locks::connect_blocking(store.uri()).unwrap();
    let panic_of = |call: fn()| {
        let panic = catch_unwind(AssertUnwindSafe(|| locks.scope_blocking(call))).unwrap_err();
        *panic.downcast::<String>().unwrap()
    };
    assert!(panic_of(|| job(|| job(|| ()))).contains("inside a body"));
    store.outage(true);
    assert!(panic_of(|| job(|| ())).contains("lock \"job\": MongoDB is unavailable"));
    store.outage(false);
    locks.close_blocking();
    assert!(panic_of(|| job(|| ())).contains("closed"));
}

fn lose_in_mid_run() {
    let store = TestStore::new();
    Locks::connect_blocking(store.uri()).unwrap().scope_blocking(|| job(|| store.lose("job")));
}

#[test]
fn a_loss_under_a_function_that_returns_nothing_is_one_line_on_stderr() {
    assert_lines(&stderr_of(lose_in_mid_run), &[&["mongo-locked: ", "may have overlapped", "revoked"]]);
}

#[test]
fn that_loss_is_an_error_event_if_something_subscribes() {
    let mut lines = stderr_of(|| {
        subscribe();
        lose_in_mid_run();
    });
    lines.retain(|line| !line.contains("WARN"));
    assert_lines(&lines, &[&["ERROR", "may have overlapped", "revoked"]]);
}

#[test]
fn a_schedule_s_failure_is_one_line_on_stderr_with_its_causes() {
    let lines = stderr_of(|| {
        let store = TestStore::starting_at(std::time::UNIX_EPOCH + Duration::from_hours(1)).unwrap();
        let locks = Locks::connect_blocking(store.uri()).unwrap();
        let schedule = locks.lock("report").every(Duration::from_hours(24)).attempts(1).schedule().unwrap();
        std::thread::scope(|threads| {
            threads.spawn(|| {
                schedule.run_blocking(|_| Err(anyhow::anyhow!("disk full").context("cannot save")));
            });
            store.advance_blocking(Duration::from_hours(24)).unwrap();
            schedule.stop_blocking();
        });
        assert_eq!(
            locks.history_blocking("report").unwrap()[0].error.as_deref(),
            Some("cannot save: disk full")
        );
    });
    assert_lines(&lines, &[&["mongo-locked: ", "report", "attempt 1, the last", "cannot save: disk full"]]);
}
