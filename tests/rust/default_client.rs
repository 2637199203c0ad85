//! Where locked functions go when they name no client. The default is global, so each test runs in a process of its own.

#![cfg(test)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use mongo_locked::{Error, Locks, mongo_locked};

const URI: &str = "memory://environment";

/// Whether the function's lock keeps `rival` out.
#[mongo_locked("job")]
fn excludes(rival: &Locks) -> Result<bool, Error> {
    Ok(rival.lock("job").try_acquire_blocking()?.is_none())
}

/// Runs the calling test again with `MONGO_LOCKED_URI` set, in which this runs `program`.
fn alone(program: impl FnOnce()) {
    if std::env::var("MONGO_LOCKED_URI").is_ok_and(|uri| uri == URI) {
        return program();
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env("MONGO_LOCKED_URI", URI);
    let output = again.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

fn connect(uri: &str) -> Locks {
    Locks::connect_blocking(uri).unwrap()
}

fn refusal_of(locks: &Locks) -> String {
    *catch_unwind(AssertUnwindSafe(|| locks.set_default())).unwrap_err().downcast().unwrap()
}

#[test]
fn the_default_cannot_leave_the_place_in_the_environment_once_that_is_used() {
    alone(|| {
        let rival = connect(URI);
        assert!(excludes(&rival).unwrap());
        let refusal = refusal_of(&Locks::builder().database("app").connect_blocking().unwrap());
        for place in ["mongo_locked.locks on memory://environment", "app.locks on memory://environment"] {
            assert!(refusal.contains(place), "{refusal}");
        }
        assert!(excludes(&rival).unwrap());

        connect(URI).set_default();
        assert!(refusal_of(&connect("memory://other")).contains("memory://other"));
    });
}

#[test]
fn the_default_moves_only_before_it_is_used_or_after_it_has_closed() {
    alone(|| {
        let [first, second] = ["memory://first", "memory://second"].map(connect);
        second.set_default();
        first.set_default();
        assert!(excludes(&connect("memory://first")).unwrap());
        assert!(refusal_of(&second).contains("memory://first"));

        first.close_blocking();
        second.set_default();
        assert!(excludes(&connect("memory://second")).unwrap());
    });
}

#[test]
fn a_scope_does_not_use_the_default() {
    alone(|| {
        assert!(!connect("memory://scoped").scope_blocking(|| excludes(&connect(URI))).unwrap());
        connect("memory://first").set_default();
        assert!(excludes(&connect("memory://first")).unwrap());
    });
}

#[test]
fn each_store_without_a_name_is_a_place_of_its_own() {
    alone(|| {
        let first = connect("memory://");
        first.set_default();
        assert!(!excludes(&connect("memory://")).unwrap());
        first.set_default();
        assert!(refusal_of(&connect("memory://")).contains("set_default"));
    });
}
