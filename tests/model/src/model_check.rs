//! The tests. `npm test` knows them by this module's name, and gives them the processor only while other tests wait.

use crate::check::{assert_caught, assert_sound};
use crate::guarantees::{EXCLUSION, RELEASED};
use crate::mistake::Mistake;
use crate::setup::{self, Setup};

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
        assert_caught(Setup { mistake: Some(mistake), faults, ..setup::named(name) }, EXCLUSION);
    }
}

#[test]
fn a_release_that_is_rolled_back_and_not_repeated_is_caught() {
    assert_caught(Setup { mistake: Some(Mistake::ReleaseNotRepeated), ..setup::named("tries") }, RELEASED);
}
