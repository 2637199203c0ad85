use super::*;

#[test]
fn a_sweep_is_answered_only_by_a_write_that_was_sent_after_it() {
    let mut rig = Rig::new();
    rig.another().served(Terms { ttl: SECOND, ..trying() });
    rig.operate(Operation::Sweep);
    let older = rig.intercept();
    let reply = rig.land(&older);
    rig.pause(SECOND);
    let call = rig.operate(Operation::Sweep);
    rig.reply(&older, Ok(reply));
    rig.serve();
    assert_eq!((&*rig.answer(call), &*rig.path(call)), ("swept: 0 left", "finding ended"));
}

#[test]
fn two_revocations_at_once_both_land() {
    let mut rig = Rig::new();
    rival(&rig);
    rig.another().served(waiting());
    let calls = [0, 1].map(|place| rig.operate(revocation(&rig, place, false)));
    rig.serve();
    assert_eq!(calls.map(|call| rig.answer(call)), ["true"; 2]);
    assert_eq!(calls.map(|call| rig.path(call)), ["finding amending ended"; 2]);
    assert!(matches!(&rig.record().leases[..], [a, b] if a.revoked.is_some() && b.revoked.is_some()));
}

#[test]
fn the_revocation_of_a_lease_that_is_gone_is_false_and_spares_the_successor() {
    let mut rig = Rig::new();
    let claim = rig.served(trying());
    let late = revocation(&rig, 0, true);
    let_go(&mut rig, claim);
    rival(&rig);
    assert_eq!(perform(&mut rig, late), "false");
    assert_eq!(rig.record().leases[0].revoked, None);
}

#[test]
fn an_operation_fails_at_its_timeout_or_on_an_error_that_will_last() {
    let lasting = Error::unavailable("bad certificate").lasting();
    let endings =
        [(None, "UNAVAILABLE"), (Some(lasting), "UNAVAILABLE"), (Some(unauthorized()), "UNAUTHORIZED")];
    for (error, code) in endings {
        for (writes, path) in [(0, "finding ended"), (1, "finding amending ended")] {
            let mut rig = Rig::new();
            rival(&rig);
            let call = rig.operate(revocation(&rig, 0, false));
            for _ in 0..writes {
                let write = rig.intercept();
                rig.deliver(&write);
            }
            match &error {
                Some(error) => refuse(&mut rig, error.clone()),
                None => rig.stall(TIMEOUT),
            }
            assert_eq!((&*rig.answer(call), &*rig.path(call)), (code, path));
        }
    }
}
