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

#[test]
fn a_shared_value_and_a_list_of_names() {
    let locks = Locks::connect_blocking("memory://").unwrap();
    let endless = locks.lock("x").remember_forever().share_blocking(|_| Ok(Endless));
    assert_short_refusal(&endless.map(drop).unwrap_err());
    let names = (0..1_000_000).map(|number| number.to_string());
    assert_short_refusal(&locks.lock_all(names).run_blocking(|_| Ok(())).unwrap_err());
}

#[derive(serde::Deserialize)]
struct Endless;

impl serde::Serialize for Endless {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(std::iter::repeat(0))
    }
}
