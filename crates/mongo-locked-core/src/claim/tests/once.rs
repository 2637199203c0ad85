use super::*;
use crate::error::LossReason;
use crate::rules::mark::{Memory, Yield};

fn once() -> Terms {
    Terms { yields_to: Some(Yield::Any), ..waiting() }
}

fn success(remember: Duration) -> Release {
    Release { remember: Some(Memory::For(remember)), ..Release::default() }
}

#[test]
fn a_mark_answers_callers_for_as_long_as_it_is_remembered() {
    let mut rig = Rig::new();
    let first = rig.served(once());
    rig.release_with(first, success(SECOND * 60));
    rig.run(SECOND * 59);
    let early = rig.served(once());
    assert_eq!((&*rig.answer(early), rig.record().leases.len()), ("marked", 0));
    rig.run(SECOND);
    let late = rig.served(once());
    assert_eq!(rig.answer(late), "granted");
}

#[test]
fn a_success_answers_all_who_waited_while_it_ran_and_yield_to_it() {
    let mut rig = Rig::new();
    let mut other = rig.another();
    let first = rig.served(once());
    let (theirs, ours) = (other.served(once()), [(); 6].map(|()| rig.served(once())));
    let plain = rig.served(waiting());
    rig.run(SECOND);
    rig.release_with(first, success(Duration::ZERO));
    rig.serve();
    other.run(SECOND);
    rig.run(SECOND);
    assert_eq!(ours.map(|claim| rig.answer(claim)), ["marked"; 6]);
    assert_eq!((&*other.answer(theirs), &*rig.answer(plain)), ("marked", "granted"));
}

#[test]
fn a_job_that_failed_or_lost_its_lease_leaves_no_mark() {
    for release in [Release::default(), Release { loss: Some(LossReason::Expired), ..success(TTL) }] {
        let mut rig = Rig::new();
        let (first, second) = (rig.served(once()), rig.served(once()));
        rig.release_with(first, release);
        rig.serve();
        assert_eq!((&*rig.answer(second), rig.record().last), ("granted", None));
    }
}

#[test]
fn a_mark_stands_again_if_the_servers_clock_goes_back_before_its_end() {
    let mut rig = Rig::new();
    let first = rig.served(once());
    rig.release_with(first, success(SECOND));
    rig.run(SECOND * 2);
    let _holder = rival(&rig);
    rig.set_server_back(SECOND * 2);
    let second = rig.served(once());
    assert_eq!(rig.answer(second), "marked");
}
