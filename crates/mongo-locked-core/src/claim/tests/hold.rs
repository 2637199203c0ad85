use super::*;
use crate::error::LossReason;
use crate::rules::time::Moment;

/// How long a holder trusts a term of `TTL`.
const TRUSTED: Duration = Duration::from_secs(25);

fn holder() -> (Rig, CallId) {
    let mut rig = Rig::new();
    let claim = rig.served(trying());
    (rig, claim)
}

/// Stalls, and checks that the holder is told to stop exactly so long after the start.
fn assert_lost_at(rig: &mut Rig, claim: CallId, at: Duration, reason: &str) {
    rig.stall(at.saturating_sub(rig.elapsed() + MILLI));
    assert_eq!(rig.loss(claim), None);
    rig.stall(MILLI);
    assert_eq!(rig.loss(claim), Some(reason));
}

#[test]
fn a_holder_renews_until_it_releases() {
    let (mut rig, claim) = holder();
    rig.run(TTL * 10);
    assert_eq!(let_go(&mut rig, claim), "released");
    assert_eq!(rig.path(claim), "queued joining waiting holding leaving ended");
    assert!(rig.record().is_idle() && rig.client.is_quiet());
}

#[test]
fn a_holder_that_waited_gets_its_full_term_at_once() {
    let mut rig = Rig::new();
    let (first, second) = (rig.served(waiting()), rig.served(waiting()));
    rig.release(first);
    rig.run(MILLI * 20);
    let lease = &rig.record().leases[0];
    assert_eq!((&*rig.answer(second), lease.expires_at - lease.renewed_at), ("granted", TTL));
}

#[test]
fn a_holder_that_is_cut_off_is_told_one_margin_before_its_lease_expires() {
    let (mut rig, claim) = holder();
    assert_lost_at(&mut rig, claim, TRUSTED, "expired");
    assert_eq!(let_go(&mut rig, claim), "lost: expired");
    assert_eq!(rig.path(claim), "queued joining waiting holding lost leaving ended");
}

#[test]
fn a_term_counts_from_the_sending_of_its_renewal() {
    let (mut rig, claim) = holder();
    let renewal = rig.intercept();
    rig.pause(SECOND * 5);
    rig.deliver(&renewal);
    assert_lost_at(&mut rig, claim, renewal.at + TRUSTED, "expired");
}

#[test]
fn a_renewal_that_is_confirmed_after_the_deadline_revives_nothing() {
    let (mut rig, claim) = holder();
    let renewal = rig.intercept();
    let reply = rig.land(&renewal);
    rig.pause(TRUSTED.saturating_sub(renewal.at));
    rig.reply(&renewal, Ok(reply));
    rig.run(TTL);
    assert_eq!((rig.loss(claim), rig.sent.len()), (Some("expired"), 2));
    assert!(!rig.events.iter().any(|event| matches!(event, Event::Renewed(..))));
}

#[test]
fn the_late_reply_to_an_older_renewal_does_not_shorten_the_term() {
    let (mut rig, claim) = holder();
    let older = rig.intercept();
    let reply = rig.land(&older);
    let newer = rig.intercept();
    rig.deliver(&newer);
    rig.reply(&older, Ok(reply));
    assert_lost_at(&mut rig, claim, newer.at + TRUSTED, "expired");
}

#[test]
fn a_record_from_before_the_join_does_not_prove_the_lease_gone() {
    let mut rig = Rig::new();
    rig.operate(Operation::Sweep);
    let older = rig.intercept();
    let reply = rig.land(&older);
    let claim = rig.acquire(trying());
    rig.run(SECOND * 3);
    rig.reply(&older, Ok(reply));
    assert_eq!(rig.path(claim), "queued joining waiting holding");
}

#[test]
fn a_revoked_holder_is_told_by_its_next_renewal_and_keeps_the_lock_until_it_lets_go() {
    let (mut rig, claim) = holder();
    revoke(&rig, 0, false);
    rig.run(TTL / 3);
    assert_eq!((rig.loss(claim), rig.record().leases.len()), (Some("revoked"), 1));
    assert_eq!((&*let_go(&mut rig, claim), rig.record().leases.len()), ("lost: revoked", 0));
}

#[test]
fn a_holder_whose_record_was_deleted_is_told_by_its_next_renewal() {
    let (mut rig, claim) = holder();
    rig.delete_record();
    rig.run(TTL / 3);
    assert_eq!(rig.loss(claim), Some("removed"));
}

#[test]
fn a_release_tells_of_a_loss_that_the_holder_did_not_know_and_spares_the_successor() {
    let (mut rig, claim) = holder();
    revoke(&rig, 0, true);
    rival(&rig);
    assert_eq!((&*let_go(&mut rig, claim), rig.record().leases.len()), ("lost: revoked", 1));
}

#[test]
fn max_hold_tells_the_holder_and_frees_the_lock_one_margin_later() {
    let mut rig = Rig::new();
    let claim = rig.served(Terms { max_hold: SECOND * 60, ..trying() });
    let locked_at = rig.record().written_at;
    rig.run(SECOND * 59);
    assert_lost_at(&mut rig, claim, SECOND * 60, "maxHold");
    assert_eq!((rig.record().leases[0].expires_at + MILLI - locked_at).as_secs(), 65);
}

#[test]
fn a_deferred_max_hold_ends_when_the_caller_says() {
    let mut rig = Rig::new();
    let claim = rig.served(Terms { max_hold: SECOND, defers_max_hold: true, ..trying() });
    rig.run(SECOND * 20);
    rig.client.end_hold_at(claim, &LOCK.into(), Moment::ORIGIN + SECOND * 21);
    assert_lost_at(&mut rig, claim, SECOND * 21, "maxHold");
}

#[test]
fn an_abandoned_lease_is_neither_renewed_nor_released() {
    for (is_lost, end) in [(false, "holding ended"), (true, "holding lost ended")] {
        let (mut rig, claim) = holder();
        if is_lost {
            rig.client.lose(claim, &LOCK.into(), LossReason::Expired);
        }
        rig.client.abandon(claim, &LOCK.into());
        rig.run(TTL);
        assert_eq!((rig.path(claim), rig.sent.len()), (format!("queued joining waiting {end}"), 1));
    }
}

#[test]
fn a_repeated_leave_does_not_take_its_own_first_copy_for_a_loss() {
    let (mut rig, claim) = holder();
    let call = rig.release(claim);
    let leave = rig.intercept();
    rig.land(&leave);
    rig.cut(&leave);
    rig.run(SECOND);
    assert_eq!(rig.answer(call), "released");
}

#[test]
fn a_release_that_times_out_still_frees_the_lock_when_the_server_is_back() {
    let (mut rig, claim) = holder();
    let call = rig.release(claim);
    rig.stall(TIMEOUT);
    assert_eq!(rig.answer(call), "UNAVAILABLE");
    rig.run(SECOND);
    assert!(rig.record().is_idle());
}

#[test]
fn a_leave_that_never_lands_is_given_up_once_the_lease_has_expired() {
    let (mut rig, claim) = holder();
    rig.release(claim);
    rig.stall(TTL);
    assert!(rig.path(claim).ends_with("leaving"));
    rig.stall(TTL * 2);
    assert!(rig.path(claim).ends_with("leaving ended") && rig.client.is_quiet());
}

#[test]
fn a_final_error_ends_a_release_but_not_a_hold() {
    let (mut rig, claim) = holder();
    refuse(&mut rig, unauthorized());
    rig.run(TTL);
    let call = rig.release(claim);
    refuse(&mut rig, unauthorized());
    assert_eq!(rig.path(claim), "queued joining waiting holding leaving ended");
    assert_eq!(rig.answer(call), "UNAUTHORIZED");
}

#[test]
fn closing_signals_a_body_and_renews_its_lease_until_it_has_released() {
    let (mut rig, claim) = holder();
    rig.close();
    rig.run(TTL * 2);
    assert!(rig.events.iter().any(|event| matches!(event, Event::Closing(call) if *call == claim)));
    assert!(!rig.client.has_closed());
    assert_eq!(let_go(&mut rig, claim), "released");
    assert!(rig.client.has_closed());
}

#[test]
fn closing_stops_renewing_a_bare_lease_and_leaves_it_to_expire() {
    let mut rig = Rig::new();
    let claim = rig.served(Terms { kind: LeaseKind::Bare, ..trying() });
    rig.close();
    assert!(rig.client.has_closed());
    rig.run(TTL);
    assert_eq!((rig.loss(claim), rig.sent.len()), (Some("closed"), 1));
}
