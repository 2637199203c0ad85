//! Checks the guarantees in every state that two or three clients can reach on one lock.
//!
//! The clients are the real core, and a write does to the document what the real `Change::apply` says. The rest is a
//! model: the callers (`caller`), the network and the time (`world`), and MongoDB's journal (`server`). `moves`
//! lists what may happen in a state, `step` carries a move out, and `stateright` tries them all against `guarantees`.
//! `docs/evidence.md` has the bounds and the results.

#![cfg(test)]

mod caller;
mod check;
mod guarantees;
mod mistake;
mod moves;
mod server;
mod setup;
mod shared;
mod step;
mod time;
mod world;

use crate::check::{assert_caught, assert_sound};
use crate::mistake::Mistake;
use crate::setup::Setup;

#[test]
fn the_guarantees_hold_through_any_one_fault() {
    assert_sound(setup::all());
}

/// A holder's deadline matters only if one fault delays its last reply and another stops its renewals.
#[test]
fn the_smallest_setup_holds_through_any_two_faults() {
    assert_sound([Setup { faults: 2, ..setup::named("tries") }]);
}

#[test]
#[ignore = "takes minutes"]
fn the_guarantees_hold_whenever_the_callers_act() {
    assert_sound(
        setup::all().into_iter().map(|setup| Setup { moments: (0..setup.horizon).collect(), ..setup }),
    );
}

#[test]
#[ignore = "takes minutes"]
fn the_guarantees_hold_through_any_two_faults() {
    assert_sound(setup::all().into_iter().map(|setup| Setup { faults: 2, ..setup }));
}

#[test]
fn each_planted_mistake_lets_two_holders_in() {
    let plantings = [
        (Mistake::PrimaryAlone, "mutex", 1),
        (Mistake::Unjournaled, "mutex-batched", 1),
        (Mistake::DeadlineFromReply, "tries", 2),
        (Mistake::ClientClock, "mutex", 0),
        (Mistake::ReleaseByName, "neighbours", 1),
        (Mistake::Weightless, "weights", 0),
        (Mistake::ResumeByToken, "resume", 1),
        (Mistake::ClocksBeyondMargin, "tries", 2),
    ];
    for (mistake, name, faults) in plantings {
        assert_caught(Setup { mistake: Some(mistake), faults, ..setup::named(name) });
    }
}
