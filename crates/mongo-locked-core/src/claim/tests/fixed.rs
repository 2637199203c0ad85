use super::*;

fn fixed() -> Terms {
    Terms { kind: LeaseKind::Fixed { owner: "owner".into(), has_end_date: false }, ..trying() }
}

fn release() -> Operation {
    Operation::Release { owner: "owner".into() }
}

fn extend(ttl: Duration) -> Operation {
    Operation::Extend { owner: "owner".into(), ttl }
}

/// Takes a fixed lease for `TTL`.
fn take(rig: &mut Rig) -> CallId {
    let claim = rig.served(fixed());
    assert_eq!(rig.answer(claim), "true");
    claim
}

fn owner() -> (Rig, CallId) {
    let mut rig = Rig::new();
    let claim = take(&mut rig);
    (rig, claim)
}

#[test]
fn a_fixed_lease_stands_without_renewal_and_outlasts_its_client() {
    let (mut rig, claim) = owner();
    let taken = rig.record();
    rig.run(TTL / 2);
    rig.close();
    rig.run(TTL);
    assert_eq!((&*rig.path(claim), rig.record()), ("queued joining waiting standing", taken));
    assert!(rig.client.has_closed());
}

#[test]
fn a_fixed_lease_whose_join_was_repeated_has_its_whole_duration_and_keeps_its_date() {
    for has_end_date in [false, true] {
        let mut rig = Rig::new();
        let claim =
            rig.acquire(Terms { kind: LeaseKind::Fixed { owner: "owner".into(), has_end_date }, ..trying() });
        let join = rig.intercept();
        rig.land(&join);
        rig.cut(&join);
        rig.pause(SECOND * 8);
        rig.serve();
        let record = rig.record();
        let time_left = if has_end_date { SECOND * 22 } else { TTL };
        assert_eq!(
            (&*rig.answer(claim), record.leases[0].expires_at - record.written_at),
            ("true", time_left)
        );
    }
}

#[test]
fn the_client_that_took_a_fixed_lease_releases_it_in_one_write() {
    let (mut rig, _) = owner();
    let call = rig.operate(release());
    rig.serve();
    assert_eq!((&*rig.answer(call), &*rig.path(call), rig.sent.len()), ("true", "standing leaving ended", 2));
    assert!(rig.record().is_idle());
}

#[test]
fn another_client_releases_a_fixed_lease_only_for_its_owner() {
    let mut other = owner().0.another();
    assert_eq!(perform(&mut other, Operation::Release { owner: "stranger".into() }), "false");
    let call = other.operate(release());
    other.serve();
    assert_eq!((&*other.answer(call), &*other.path(call)), ("true", "finding leaving ended"));
    assert_eq!(other.record().leases, []);
}

#[test]
fn of_two_releases_only_the_first_is_true() {
    for mut rig in [owner().0, owner().0.another()] {
        let calls = [(); 2].map(|()| rig.operate(release()));
        rig.serve();
        assert_eq!(calls.map(|call| rig.answer(call)), ["true", "false"]);
    }
}

#[test]
fn a_caller_that_overran_cannot_touch_its_owners_next_lease_for_twenty_minutes() {
    let (mut rig, claim) = owner();
    rig.run(TTL);
    rig.another().served(Terms { ttl: Duration::from_hours(1), ..fixed() });
    for operation in [extend(TTL), release(), release()] {
        assert_eq!(perform(&mut rig, operation), "false");
    }
    rig.run(Duration::from_mins(20));
    assert_eq!(rig.path(claim), "queued joining waiting standing overrun ended");
    assert_eq!(perform(&mut rig, release()), "true");
}

#[test]
fn a_release_that_lands_after_the_expiry_is_an_overrun() {
    let (mut rig, _) = owner();
    rig.run(SECOND * 24);
    let call = rig.operate(release());
    rig.stall(SECOND * 6);
    take(&mut rig.another());
    rig.serve();
    assert_eq!((&*rig.answer(call), &*rig.path(call)), ("false", "standing leaving overrun"));
    assert_eq!((&*perform(&mut rig, release()), rig.record().leases.len()), ("false", 1));
}

#[test]
fn an_owner_that_overran_and_takes_the_lock_again_releases_its_new_lease() {
    for has_noticed in [false, true] {
        let (mut rig, _) = owner();
        rig.run(TTL);
        if has_noticed {
            assert_eq!(perform(&mut rig, release()), "false");
        }
        take(&mut rig);
        assert_eq!(perform(&mut rig, extend(TTL)), "true");
        assert_eq!((&*perform(&mut rig, release()), rig.record().leases.len()), ("true", 0));
    }
}

#[test]
fn a_lease_that_another_client_released_is_no_overrun() {
    // Before and after the read that looks for the lease just ahead of its expiry.
    for held in [SECOND, SECOND * 29] {
        let (mut rig, claim) = owner();
        rig.run(held);
        assert_eq!(perform(&mut rig.another(), release()), "true");
        rig.run(TTL);
        take(&mut rig.another());
        assert_eq!(perform(&mut rig, release()), "true");
        assert_eq!(rig.path(claim), "queued joining waiting standing ended");
    }
}

#[test]
fn a_deposed_primary_that_never_had_the_lease_is_no_evidence_of_a_release() {
    let (mut rig, _) = owner();
    rig.stall(SECOND * 25);
    let check = rig.in_flight[0].clone();
    rig.reply(&check, Ok(crate::request::Response::Read(Vec::new())));
    rig.run(TTL);
    take(&mut rig.another());
    assert_eq!((&*perform(&mut rig, release()), rig.record().leases.len()), ("false", 1));
}

#[test]
fn a_released_lease_is_no_overrun_after_its_document_has_been_purged() {
    let (mut rig, _) = owner();
    perform(&mut rig.another(), release());
    rig.delete_record();
    rig.run(TTL * 2);
    take(&mut rig.another());
    assert_eq!(perform(&mut rig, release()), "true");
}

#[test]
fn a_release_that_finds_its_lease_released_goes_on_to_the_owners_next() {
    let (mut rig, _) = owner();
    perform(&mut rig.another(), release());
    take(&mut rig.another());
    let call = rig.operate(release());
    rig.serve();
    assert_eq!(rig.path(call), "standing leaving finding leaving ended");
    assert_eq!((&*rig.answer(call), rig.record().leases.len()), ("true", 0));
}

#[test]
fn a_repeated_release_goes_on_to_the_owners_next_lease_only_if_another_client_released_the_first() {
    for is_released_elsewhere in [true, false] {
        let (mut rig, _) = owner();
        let call = rig.operate(release());
        let first_copy = rig.intercept();
        if is_released_elsewhere {
            perform(&mut rig.another(), release());
        } else {
            rig.land(&first_copy);
        }
        take(&mut rig.another());
        rig.cut(&first_copy);
        rig.run(SECOND);
        assert_eq!((&*rig.answer(call), rig.record().leases.is_empty()), ("true", is_released_elsewhere));
    }
}

#[test]
fn a_release_does_not_take_the_lease_of_a_later_call() {
    let mut rig = Rig::new();
    let calls = [rig.operate(release()), rig.acquire(fixed())];
    rig.serve();
    assert_eq!(calls.map(|call| rig.answer(call)), ["false", "true"]);
    assert_eq!(rig.record().leases.len(), 1);
}

#[test]
fn a_release_that_is_tried_again_after_an_outage_is_true() {
    let (mut rig, _) = owner();
    let first = rig.operate(release());
    rig.stall(TIMEOUT);
    let second = rig.operate(release());
    rig.run(SECOND * 2);
    assert_eq!([first, second].map(|call| rig.answer(call)), ["UNAVAILABLE", "true"]);
}

#[test]
fn a_lease_that_any_client_extended_can_be_released_after_its_first_term() {
    for is_own in [true, false] {
        let (mut rig, _) = owner();
        let mut other = rig.another();
        assert_eq!(perform(if is_own { &mut rig } else { &mut other }, extend(TTL * 3)), "true");
        rig.run(TTL * 2);
        assert_eq!((&*perform(&mut rig, release()), rig.record().leases.len()), ("true", 0));
    }
}

#[test]
fn a_revoked_lease_is_neither_extended_nor_released_in_good_order() {
    let (mut rig, _) = owner();
    revoke(&rig, 0, false);
    assert_eq!([extend(TTL), release()].map(|operation| perform(&mut rig, operation)), ["false"; 2]);
}

#[test]
fn a_release_that_is_refused_leaves_the_lease_to_be_released_again() {
    let (mut rig, _) = owner();
    let call = rig.operate(release());
    refuse(&mut rig, unauthorized());
    assert_eq!((&*rig.answer(call), &*rig.path(call)), ("UNAUTHORIZED", "standing leaving standing"));
    rig.run(SECOND);
    assert_eq!(perform(&mut rig, release()), "true");
}

#[test]
fn a_fixed_lease_is_undone_if_its_caller_has_gone() {
    let (mut rig, claim) = owner();
    let_go(&mut rig, claim);
    assert_eq!(rig.path(claim), "queued joining waiting standing leaving ended");
    assert!(rig.record().is_idle());
}

#[test]
fn a_late_copy_of_its_join_does_not_bring_back_a_fixed_lease_that_expired() {
    let mut rig = Rig::new();
    let claim = rig.acquire(fixed());
    let stray = rig.intercept();
    rig.run(TTL * 2);
    rig.land(&stray);
    assert_eq!((&*rig.answer(claim), rig.record().leases.len()), ("true", 0));
}

#[test]
fn an_old_refusal_is_not_blamed_for_a_new_outage() {
    let (mut rig, _) = owner();
    rig.operate(release());
    refuse(&mut rig, unauthorized());
    rig.run(Duration::from_hours(1));
    let claim = rig.acquire(trying());
    rig.stall(TIMEOUT);
    assert_eq!(rig.answer(claim), "UNAVAILABLE");
}

#[test]
fn a_fixed_lease_that_has_waited_has_its_whole_term_before_its_caller_hears() {
    for (has_end_date, term) in [(false, TTL), (true, SECOND * 20)] {
        let mut rig = Rig::new();
        let (mut rival, claim) = rival(&rig);
        let call =
            rig.served(Terms { kind: LeaseKind::Fixed { owner: "owner".into(), has_end_date }, ..waiting() });
        rig.run(SECOND * 10);
        assert_eq!(perform(&mut rig.another(), Operation::Release { owner: "owner".into() }), "false");
        let_go(&mut rival, claim);
        while rig.answer(call) == "pending" {
            rig.run(MILLI);
        }
        let lease = &rig.record().leases[0];
        assert!((lease.expires_at - lease.locked_at.unwrap()).abs_diff(term) < SECOND / 2, "{lease:?}");
        assert_eq!(rig.path(call), "queued joining waiting standing");
    }
}
