//! A claim's transitions, as its caller and the server see them.

mod acquire;
mod fixed;
mod hold;
mod once;
mod operation;
mod travel;

use std::time::Duration;

use crate::Config;
use crate::call::{CallId, Event, LeaseKind, Operation, Release, Terms};
use crate::error::{Error, ErrorKind};
use crate::request::Failure;
use crate::rules::change::Revoke;
use crate::testing::*;

/// Another client, which holds the lock for an hour without renewing.
fn rival(rig: &Rig) -> (Rig, CallId) {
    let mut rival = rig.another();
    let claim = rival.served(Terms { ttl: Duration::from_hours(1), ..trying() });
    assert_eq!(rival.answer(claim), "granted");
    (rival, claim)
}

/// Releases, serves all that follows from it, and gives the answer.
fn let_go(rig: &mut Rig, claim: CallId) -> String {
    let call = rig.release(claim);
    rig.serve();
    rig.answer(call)
}

/// Operates, serves all that follows from it, and gives the answer.
fn perform(rig: &mut Rig, operation: Operation) -> String {
    let call = rig.operate(operation);
    rig.serve();
    rig.answer(call)
}

/// The revocation of the lease at this place in the record.
fn revocation(rig: &Rig, place: usize, now: bool) -> Operation {
    let token = rig.record().leases[place].token;
    Operation::Revoke(Revoke { token, now, by: "operator".into(), note: None })
}

fn revoke(rig: &Rig, place: usize, now: bool) {
    assert_eq!(perform(&mut rig.another(), revocation(rig, place, now)), "true");
}

/// Fails the next write without applying it.
fn refuse(rig: &mut Rig, error: Error) {
    let write = rig.intercept();
    rig.reply(&write, Err(Failure::certain(error)));
}

fn unauthorized() -> Error {
    Error::new(ErrorKind::Unauthorized, "not authorized")
}
