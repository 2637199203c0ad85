use super::*;

const HOUR: Duration = Duration::from_hours(1);

/// Leaves a detached lease in the record, and gives its token.
fn detached(rig: &Rig) -> i64 {
    let mut sender = rig.another();
    let claim = sender.served(trying());
    let call = sender.detach(claim, HOUR);
    sender.serve();
    assert_eq!((&*sender.answer(call), &*sender.path(call)), ("true", "holding detaching ended"));
    rig.record().leases[0].token
}

fn resume(rig: &mut Rig, token: i64) -> String {
    let call = rig.resume(token);
    rig.serve();
    rig.answer(call)
}

fn time_left(rig: &Rig) -> Duration {
    rig.record().leases[0].expires_at - rig.record().written_at
}

/// Serves the write that finds the lease, and keeps the swap from the server.
fn swap_of_resumption(rig: &mut Rig) -> Sent {
    let look = rig.intercept();
    rig.deliver(&look);
    rig.intercept()
}

#[test]
fn a_resumed_lease_keeps_its_token_and_place_and_renews() {
    let mut rig = Rig::new();
    let token = detached(&rig);
    rig.another().served(waiting());
    let call = rig.resume(token);
    rig.serve();
    assert_eq!((&*rig.answer(call), &*rig.path(call)), ("granted", "resuming holding"));
    assert_eq!((rig.record().leases.len(), rig.record().leases[0].token, time_left(&rig)), (2, token, TTL));
    rig.run(TTL * 3);
    assert_eq!((rig.loss(call), &*let_go(&mut rig, call)), (None, "released"));
    assert_eq!(resume(&mut rig, token), "LOST");
}

#[test]
fn of_two_that_have_both_found_the_lease_one_wins() {
    let (mut first, token) = {
        let rig = Rig::new();
        (rig.another(), detached(&rig))
    };
    let mut second = first.another();
    let calls = [first.resume(token), second.resume(token), second.resume(token)];
    let swaps = [swap_of_resumption(&mut first), swap_of_resumption(&mut second)];
    second.deliver(&swaps[1]);
    first.deliver(&swaps[0]);
    assert_eq!(
        [first.answer(calls[0]), second.answer(calls[1]), second.answer(calls[2])],
        ["BUSY", "granted", "BUSY"]
    );
}

#[test]
fn a_resumption_whose_reply_is_lost_is_repeated() {
    let mut rig = Rig::new();
    let call = rig.resume(detached(&rig));
    let swap = swap_of_resumption(&mut rig);
    rig.land(&swap);
    rig.cut(&swap);
    rig.run(SECOND);
    assert_eq!(rig.answer(call), "granted");
}

#[test]
fn a_resumption_that_is_given_up_leaves_the_lease_detached_whenever_its_swap_lands() {
    for lands_first in [true, false] {
        let mut rig = Rig::new();
        let token = detached(&rig);
        let call = rig.resume(token);
        let swap = swap_of_resumption(&mut rig);
        lands_first.then(|| rig.land(&swap));
        rig.release_with(call, Release { is_unaccepted: true, ..Release::default() });
        rig.cut(&swap);
        rig.run(SECOND);
        rig.land(&swap);
        assert!(rig.record().leases[0].is_detached() && time_left(&rig) > HOUR / 2);
        assert_eq!(resume(&mut rig.another(), token), "granted");
    }
}

#[test]
fn a_grant_that_its_resumer_never_heard_of_is_detached_again() {
    let mut rig = Rig::new();
    let call = rig.resume(detached(&rig));
    rig.serve();
    rig.release_with(call, Release { is_unaccepted: true, ..Release::default() });
    rig.serve();
    assert!(rig.record().leases[0].is_detached() && time_left(&rig) > HOUR / 2);
}

#[test]
fn late_writes_of_an_earlier_keeper_touch_nothing() {
    let mut rig = Rig::new();
    let token = detached(&rig);
    let claim = rig.resume(token);
    rig.run(TTL / 2);
    rig.detach(claim, SECOND * 2);
    rig.serve();
    let before = rig.record().leases;
    for sent in &rig.sent {
        rig.land(sent);
    }
    assert_eq!(rig.record().leases, before);
    assert_eq!(time_left(&rig), SECOND * 2);
}

#[test]
fn a_lease_that_has_expired_or_was_revoked_does_not_travel() {
    let mut rig = Rig::new();
    let token = detached(&rig);
    rig.pause(HOUR);
    let (mut successor, claim) = rival(&rig);
    assert_eq!(resume(&mut rig, token), "LOST");

    revoke(&rig, 0, false);
    let call = successor.detach(claim, HOUR);
    successor.serve();
    assert_eq!((&*successor.answer(call), rig.record().leases.len()), ("LOST", 0));

    let token = detached(&rig);
    revoke(&rig, 0, false);
    assert_eq!(resume(&mut rig, token), "LOST");
}

#[test]
fn a_detachment_that_times_out_frees_the_lock_whether_or_not_it_landed() {
    for has_landed in [true, false] {
        let mut rig = Rig::new();
        let claim = rig.served(trying());
        let call = rig.detach(claim, HOUR);
        let swap = rig.intercept();
        has_landed.then(|| rig.land(&swap));
        rig.stall(TIMEOUT);
        assert_eq!(rig.answer(call), "UNAVAILABLE");
        rig.run(SECOND * 5);
        assert_eq!(rig.record().leases, []);
    }
}
