//! What `tracing` is told of a likely mistake. One test, since the subscriber and the default client are global.

#![allow(clippy::unwrap_used, reason = "a test may fail this way")]

use std::process::Command;

use mongo_locked::{Error, Locks, mongo_locked, parse_duration};

const URI: &str = "memory://environment";

#[mongo_locked("job")]
fn job() -> Result<(), Error> {
    Ok(())
}

fn make_mistakes() {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(std::io::stderr).init();
    job().unwrap();
    Locks::builder().database("app").connect_blocking().unwrap().set_default();
    assert_eq!(parse_duration("1M").unwrap().as_secs(), 60);
    parse_duration("1H30M").unwrap();
}

#[test]
fn a_late_default_and_a_capital_m_are_warned_of() {
    // A process cannot safely set its own environment, so the test runs itself again.
    if std::env::var("MONGO_LOCKED_URI").is_ok_and(|uri| uri == URI) {
        return make_mistakes();
    }
    let output =
        Command::new(std::env::current_exe().unwrap()).env("MONGO_LOCKED_URI", URI).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let warnings: Vec<&str> = stderr.lines().collect();
    assert!(output.status.success() && warnings.len() == 2, "{stderr}");
    for place in ["mongo_locked.locks on memory://environment", "app.locks on memory://environment"] {
        assert!(warnings[0].contains(place), "{stderr}");
    }
    assert!(warnings[1].contains("minutes, not months"), "{stderr}");
}
