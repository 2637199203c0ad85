//! The form that a request gets from the client's earlier replies.

use crate::call::Release;
use crate::error::Error;
use crate::request::{Failure, Form, JoinStats, NameMix, Outcome, Request, Response};
use crate::testing::*;

/// Joins this many locks in one request, whose reply has these statistics. Returns what the names were thought to be.
fn join(rig: &mut Rig, locks: usize, stats: JoinStats) -> NameMix {
    for n in 0..locks {
        rig.acquire_on(&format!("{}-{n}", rig.sent.len()), trying());
    }
    let sent = rig.intercept();
    let (Request::Write(Form::Join(names), _), Response::Written(outcomes, _)) =
        (&sent.request, rig.land(&sent))
    else {
        panic!("{sent:?} is not a join");
    };
    rig.reply(&sent, Ok(Response::Written(outcomes, stats)));
    *names
}

fn new(new_names: usize) -> JoinStats {
    JoinStats { new_names, ..JoinStats::default() }
}

fn old(old_names: usize) -> JoinStats {
    JoinStats { old_names, ..JoinStats::default() }
}

#[test]
fn joins_expect_one_kind_of_name_after_a_long_streak_and_until_two_others() {
    for (stats, expected) in [(new as fn(_) -> _, NameMix::New), (old, NameMix::Old)] {
        let mut rig = Rig::new();
        let batches = [(31, 31), (1, 1), (8, 8), (1, 0), (1, 0), (1, 0)];
        let guesses = batches.map(|(locks, hits)| join(&mut rig, locks, stats(hits)));
        assert_eq!(guesses, [NameMix::Mixed, NameMix::Mixed, expected, expected, expected, NameMix::Mixed]);
    }
}

#[test]
fn busy_names_are_neither_new_nor_old() {
    let mut rig = Rig::new();
    join(&mut rig, 40, JoinStats::default());
    assert_eq!(join(&mut rig, 2, new(2)), NameMix::Mixed);
}

#[test]
fn a_vague_clock_puts_off_inserts_for_another_streak() {
    let mut rig = Rig::new();
    let replies =
        [(40, new(40)), (1, JoinStats { could_not_insert: true, ..new(1) }), (31, new(31)), (1, new(1))];
    let guesses = replies.map(|(locks, stats)| join(&mut rig, locks, stats));
    assert_eq!(guesses, [NameMix::Mixed, NameMix::New, NameMix::Mixed, NameMix::New]);
}

#[test]
fn after_a_leave_has_met_a_waiter_only_a_batch_takes_the_shortcut_until_one_meets_none() {
    let mut rig = Rig::new();
    let mut release = |names: &[&str], misses: bool| {
        let claims: Vec<_> = names.iter().map(|name| rig.acquire_on(name, trying())).collect();
        rig.serve();
        for (claim, name) in claims.into_iter().zip(names) {
            rig.client.release(claim, &(*name).into(), Release::default());
        }
        let sent = rig.intercept();
        let missed = Response::Written(vec![Outcome::Missed], JoinStats::default());
        rig.reply(&sent, Ok(if misses { missed } else { rig.land(&sent) }));
        rig.serve();
        let Request::Write(form, _) = sent.request else { panic!("{sent:?} is not a write") };
        form
    };
    assert_eq!(release(&["a"], true), Form::Leave);
    assert_eq!(release(&["a", "b"], false), Form::Leave);
    assert_eq!(release(&["a"], false), Form::General);
    assert_eq!(release(&["a"], false), Form::Leave);
}

#[test]
fn a_record_is_familiar_for_a_while_after_others_were_met_in_it_unless_a_write_fails() {
    let mut rig = Rig::new();
    let mut other = rig.another();
    let was_familiar = |rig: &mut Rig| {
        let claim = rig.served(trying());
        rig.release(claim);
        rig.serve();
        rig.sent.iter().flat_map(Sent::writes).last().unwrap().change.is_familiar
    };
    assert!(!was_familiar(&mut rig));

    let meet = |rig: &mut Rig, other: &mut Rig| {
        let held = other.served(trying());
        rig.served(trying());
        other.release(held);
        other.serve();
    };
    meet(&mut rig, &mut other);
    assert!(was_familiar(&mut rig));
    rig.run(SECOND * 11);
    assert!(!was_familiar(&mut rig));

    meet(&mut rig, &mut other);
    rig.acquire(waiting());
    let sent = rig.intercept();
    assert!(sent.writes()[0].change.is_familiar);
    rig.reply(&sent, Err(Failure::doubtful(Error::incompatible("its document is damaged"))));
    rig.run(SECOND);
    assert!(!was_familiar(&mut rig));
}

#[test]
fn a_write_that_is_to_take_out_an_expired_lease_is_a_general_one() {
    let mut rig = Rig::new();
    rig.another().served(trying());
    let call = rig.served(waiting());
    let was_familiar = |rig: &Rig| rig.sent.iter().flat_map(Sent::writes).last().unwrap().change.is_familiar;
    rig.run(SECOND * 2);
    assert!(was_familiar(&rig));
    while rig.record().leases.len() > 1 {
        rig.run(MILLI);
    }
    assert!(!was_familiar(&rig));
    assert_eq!(rig.answer(call), "granted");
}
