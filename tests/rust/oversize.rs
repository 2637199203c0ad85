//! Text that is far too long is refused before it is sent, in a message that is short.

#![allow(clippy::unwrap_used, reason = "a test may fail this way")]

use mongo_locked::{Error, ErrorKind, Locks, parse_duration};

fn huge() -> String {
    "x".repeat(10_000_000)
}

#[track_caller]
fn assert_short_refusal(error: &Error) {
    let said = format!("{error:?}");
    assert!(error.kind() == ErrorKind::InvalidArgument && said.len() < 1000, "{said:.300}");
}

#[test]
fn a_prefix() {
    let locks = Locks::connect_blocking("memory://").unwrap();
    let mut list = locks.list_blocking(&huge());
    assert_short_refusal(&list.next().unwrap().unwrap_err());
    assert!(list.next().is_none());
}

#[test]
fn a_duration() {
    assert_short_refusal(&parse_duration(&huge()).unwrap_err());
}

#[test]
fn an_option_of_the_uri() {
    for option in [format!("{}=1", huge()), format!("tls={}", huge())] {
        assert_short_refusal(&Locks::connect_blocking(format!("mongodb://127.0.0.1/?{option}")).unwrap_err());
    }
}
