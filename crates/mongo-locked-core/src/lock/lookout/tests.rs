//! Callers whose client has lately been refused.

use std::time::Duration;

use crate::call::{CallId, Terms};
use crate::error::{Error, ErrorKind};
use crate::request::Failure;
use crate::testing::*;

const BRIEF: Duration = Duration::from_millis(100);

fn briefly() -> Terms {
    Terms { wait: BRIEF, ..waiting() }
}

/// A client that has been refused, and another whose holder and two waiters are ahead of it. Their turns take a second.
fn refused() -> (Rig, Rig, [CallId; 3]) {
    let mut rig = Rig::new();
    let mut other = rig.another();
    let [first, calls @ ..] = [(); 4].map(|()| other.served(waiting()));
    other.run(SECOND);
    other.release(first);
    other.run(BRIEF);
    let call = rig.served(briefly());
    rig.run(BRIEF * 2);
    assert_eq!(rig.answer(call), "BUSY");
    rig.sent.clear();
    (rig, other, calls)
}

fn writes(rig: &Rig) -> usize {
    rig.sent.iter().filter(|sent| !sent.writes().is_empty()).count()
}

#[test]
fn hopeless_callers_are_refused_by_reads_alone() {
    let (mut rig, ..) = refused();
    let calls = [briefly(), trying()].map(|terms| rig.served(terms));
    rig.run(BRIEF + MILLI * 25);
    assert_eq!((calls.map(|call| rig.answer(call)), writes(&rig)), (["BUSY", "BUSY"].map(String::from), 0));
}

#[test]
fn a_wary_caller_takes_a_lock_that_comes_free_at_the_last_moment() {
    let (mut rig, mut other, calls) = refused();
    let call = rig.served(briefly());
    rig.run(BRIEF.saturating_sub(MILLI));
    _ = calls.map(|call| other.release(call));
    other.serve();
    rig.run(BRIEF);
    assert_eq!(rig.answer(call), "granted");
}

#[test]
fn a_caller_with_a_longer_wait_queues_at_once() {
    let (mut rig, ..) = refused();
    rig.served(Terms { wait: BRIEF * 2, ..waiting() });
    assert_eq!(rig.record().leases.len(), 4);
}

#[test]
fn a_refusal_is_forgotten() {
    let (mut rig, mut other, _) = refused();
    other.run(SECOND * 10);
    rig.served(briefly());
    assert_eq!(rig.record().leases.len(), 4);
}

#[test]
fn a_record_that_nobody_has_lately_written_proves_nothing() {
    let (mut rig, ..) = refused();
    rig.pause(SECOND * 2);
    let call = rig.served(trying());
    assert_eq!((&*rig.answer(call), writes(&rig)), ("BUSY", 1));
}

#[test]
fn an_outage_is_not_reported_as_busy() {
    let (mut rig, ..) = refused();
    let call = rig.served(briefly());
    rig.stall(TIMEOUT);
    assert_eq!(rig.answer(call), "UNAVAILABLE");
}

#[test]
fn a_wary_caller_is_told_when_it_is_no_longer_authorized() {
    let (mut rig, ..) = refused();
    let call = rig.acquire(briefly());
    rig.poll();
    while let Some(sent) = rig.in_flight.first().cloned() {
        rig.reply(&sent, Err(Failure::certain(Error::new(ErrorKind::Unauthorized, "not authorized"))));
    }
    assert_eq!(rig.answer(call), "UNAUTHORIZED");
}
