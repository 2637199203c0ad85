use super::*;
use crate::request::{JoinStats, Notice, Outcome, Response};
use crate::rules::timeline::JOIN_WINDOW;

#[test]
fn a_free_lock_is_granted_on_one_reply() {
    let mut rig = Rig::new();
    let claim = rig.served(trying());
    assert_eq!(rig.path(claim), "queued joining waiting holding");
    assert_eq!((&*rig.answer(claim), rig.sent.len()), ("granted", 1));
}

#[test]
fn a_try_on_a_held_lock_is_busy_and_leaves_nothing_behind() {
    let mut rig = Rig::new();
    rival(&rig);
    let claim = rig.served(trying());
    assert_eq!(rig.path(claim), "queued joining queued ended");
    assert_eq!(rig.answer(claim), "BUSY");
    assert_eq!((rig.record().leases.len(), rig.sent.len()), (1, 1));
}

#[test]
fn a_try_behind_its_own_clients_holder_is_busy_only_once_the_server_has_said_so() {
    let mut rig = Rig::new();
    rig.served(trying());
    rig.pause(MILLI);
    let claim = rig.acquire(trying());
    let renewal = rig.intercept();
    assert_eq!(rig.answer(claim), "pending");
    rig.deliver(&renewal);
    assert_eq!((&*rig.answer(claim), &*rig.path(claim)), ("BUSY", "queued ended"));
}

#[test]
fn callers_beyond_the_places_in_the_record_are_served_in_order_of_arrival() {
    let mut rig = Rig::new();
    let claims = [(); 24].map(|()| rig.served(waiting()));
    assert_eq!(rig.record().waiters().len(), 4);
    for (turn, claim) in claims.into_iter().enumerate() {
        assert_eq!(claims.iter().rposition(|claim| rig.answer(*claim) == "granted"), Some(turn));
        assert_eq!(let_go(&mut rig, claim), "released");
    }
}

#[test]
fn a_client_takes_more_places_only_while_its_turns_are_short() {
    let mut rig = Rig::new();
    let mut claims = [(); 80].map(|()| rig.served(waiting())).into_iter();
    let mut waiters_after = |turns, length| {
        for claim in claims.by_ref().take(turns) {
            rig.run(length);
            assert_eq!(let_go(&mut rig, claim), "released");
        }
        rig.record().waiters().len()
    };
    assert_eq!(waiters_after(12, Duration::from_millis(60)), 4);
    assert_eq!(waiters_after(7, Duration::from_millis(40)), 4);
    assert_eq!(waiters_after(1, Duration::from_millis(40)), 16);
    // The run is not topped up, since other clients' joins would then split it.
    assert_eq!(waiters_after(12, Duration::from_millis(40)), 4);
    assert_eq!(waiters_after(1, Duration::from_millis(40)), 16);
    assert_eq!(waiters_after(20, Duration::from_millis(60)), 4);
}

#[test]
fn a_notice_starts_a_waiter_without_a_read() {
    let mut rig = Rig::new();
    let (mut rival, held) = rival(&rig);
    let claim = rig.served(waiting());
    let_go(&mut rival, held);
    rig.client.handle_notice(Notice::Wake(LOCK.into(), rig.record().wake));
    rig.poll();
    assert_eq!((&*rig.answer(claim), rig.sent.len()), ("granted", 1));
}

#[test]
fn a_release_starts_its_clients_next_waiter_early_only_if_the_server_has_just_answered() {
    for (silence, answer) in [(MILLI, "granted"), (MILLI * 200, "pending")] {
        let mut rig = Rig::new();
        let (first, second) = (rig.served(waiting()), rig.served(waiting()));
        rig.stall(silence);
        rig.release(first);
        rig.poll();
        assert_eq!(rig.answer(second), answer);
    }
}

#[test]
fn a_waiter_enters_when_a_dead_holder_expires_and_no_sooner() {
    let mut rig = Rig::new();
    rig.another().served(trying());
    let claim = rig.served(waiting());
    rig.run(MILLI * 29_999);
    assert_eq!(rig.answer(claim), "pending");
    rig.run(MILLI * 2);
    assert_eq!(rig.answer(claim), "granted");
}

#[test]
fn a_join_that_missed_goes_back_to_the_queue_and_needs_no_bar() {
    let mut rig = Rig::new();
    let claim = rig.acquire(trying());
    let join = rig.intercept();
    rig.reply(&join, Ok(Response::Written(vec![Outcome::Missed], JoinStats::default())));
    rig.serve();
    assert_eq!(rig.path(claim), "queued joining queued joining waiting holding");
    let_go(&mut rig, claim);
    assert!(rig.record().is_idle());
}

#[test]
fn a_try_whose_reply_was_lost_is_granted_the_lease_that_it_made() {
    let mut rig = Rig::new();
    let claim = rig.acquire(trying());
    let join = rig.intercept();
    rig.land(&join);
    let token = rig.record().token;
    rig.run(SECOND * 3);
    assert_eq!((&*rig.answer(claim), rig.record().token), ("granted", token));
}

#[test]
fn a_try_is_not_busy_against_a_join_that_its_client_has_withdrawn() {
    let mut rig = Rig::new();
    let first = rig.acquire(trying());
    let join = rig.intercept();
    rig.release(first);
    let second = rig.acquire(trying());
    rig.deliver(&join);
    rig.serve();
    assert_eq!(rig.path(first), "queued joining leaving ended");
    assert_eq!((&*rig.answer(first), &*rig.answer(second)), ("pending", "granted"));
}

#[test]
fn a_join_that_is_confirmed_too_late_is_undone_and_made_again() {
    let mut rig = Rig::with(Config { timeout: SECOND * 60, ..config() });
    let claim = rig.acquire(Terms { ttl: SECOND * 600, ..trying() });
    let join = rig.intercept();
    let (reply, token) = (rig.land(&join), rig.record().token);
    rig.pause(JOIN_WINDOW);
    rig.reply(&join, Ok(reply));
    rig.serve();
    assert_eq!(rig.path(claim), "queued joining queued joining waiting holding");
    assert!(matches!(&rig.record().leases[..], [lease] if lease.token > token));
}

#[test]
fn a_grant_that_comes_late_in_its_term_waits_for_a_renewal() {
    let mut rig = Rig::new();
    let claim = rig.acquire(Terms { ttl: SECOND, ..trying() });
    let join = rig.intercept();
    let reply = rig.land(&join);
    rig.pause(MILLI * 750);
    rig.reply(&join, Ok(reply));
    assert_eq!(rig.path(claim), "queued joining waiting");
    rig.serve();
    assert_eq!(rig.answer(claim), "granted");
}

#[test]
fn the_reply_to_an_overtaken_join_waits_for_the_reply_to_its_successor() {
    let mut rig = Rig::new();
    let claim = rig.acquire(trying());
    let (first, second) = (rig.intercept(), rig.intercept());
    let reply = rig.land(&second);
    rig.deliver(&first);
    assert_eq!(rig.path(claim), "queued joining");
    rig.reply(&second, Ok(reply));
    assert_eq!((&*rig.answer(claim), rig.record().leases.len()), ("granted", 1));
}

#[test]
fn a_release_bars_a_copy_of_the_join_that_had_no_answer() {
    let mut rig = Rig::new();
    let claim = rig.acquire(trying());
    let stray = rig.intercept();
    rig.run(SECOND * 3);
    assert_eq!(let_go(&mut rig, claim), "released");
    rig.land(&stray);
    assert_eq!(rig.record().leases, []);
}

#[test]
fn a_caller_that_never_reaches_the_server_gives_up_at_the_timeout_and_bars_its_join() {
    let mut rig = Rig::new();
    let claim = rig.acquire(waiting());
    let stray = rig.intercept();
    rig.stall(TIMEOUT);
    assert_eq!(rig.answer(claim), "UNAVAILABLE");
    rig.run(SECOND);
    rig.land(&stray);
    assert_eq!((&*rig.path(claim), rig.record().leases.len()), ("queued joining leaving ended", 0));
}

#[test]
fn a_wait_that_runs_out_is_busy_and_gives_up_its_place() {
    let mut rig = Rig::new();
    rival(&rig);
    let claim = rig.served(Terms { wait: SECOND * 3, ..trying() });
    rig.run(MILLI * 2999);
    assert_eq!(rig.answer(claim), "pending");
    rig.run(MILLI);
    assert_eq!((&*rig.answer(claim), &*rig.path(claim)), ("BUSY", "queued joining waiting leaving ended"));
    assert_eq!(rig.record().waiters(), []);
}

#[test]
fn a_wait_that_runs_out_in_an_outage_is_unavailable_and_not_busy() {
    let mut rig = Rig::new();
    rival(&rig);
    // The last two wait in the client's memory.
    let claims = [(); 6].map(|()| rig.served(Terms { wait: SECOND * 3, ..trying() }));
    rig.stall(SECOND * 3 + TIMEOUT);
    assert_eq!(claims.map(|claim| rig.answer(claim)), ["UNAVAILABLE"; 6]);
}

#[test]
fn a_waiter_whose_lease_expired_in_an_outage_joins_again() {
    let mut rig = Rig::new();
    let (mut rival, held) = rival(&rig);
    let claim = rig.served(waiting());
    rig.stall(TIMEOUT * 2);
    rig.run(SECOND * 2);
    let_go(&mut rival, held);
    rig.run(SECOND);
    assert_eq!(rig.path(claim), "queued joining waiting queued joining waiting holding");
}

#[test]
fn a_revoked_waiter_is_busy_and_never_starts() {
    let mut rig = Rig::new();
    let (mut rival, held) = rival(&rig);
    let claim = rig.served(waiting());
    revoke(&rig, 1, false);
    let_go(&mut rival, held);
    rig.run(SECOND);
    assert_eq!((&*rig.answer(claim), rig.record().leases.len()), ("BUSY", 0));
}

#[test]
fn a_caller_that_withdraws_before_its_join_is_sent_costs_no_request() {
    let mut rig = Rig::new();
    let claim = rig.acquire(waiting());
    let_go(&mut rig, claim);
    assert_eq!((&*rig.path(claim), rig.sent.len()), ("queued ended", 0));
}

#[test]
fn a_final_error_ends_every_caller_at_once() {
    let mut rig = Rig::new();
    let claims = [(); 6].map(|()| rig.acquire(waiting()));
    refuse(&mut rig, unauthorized());
    assert_eq!(claims.map(|claim| rig.answer(claim)), ["UNAUTHORIZED"; 6]);
    assert!(rig.client.is_quiet());
}

#[test]
fn closing_refuses_waiters_and_new_calls_and_takes_out_their_leases() {
    let mut rig = Rig::new();
    rival(&rig);
    let claims = [(); 6].map(|()| rig.served(waiting()));
    rig.close();
    assert!(!rig.client.has_closed());
    let late = rig.served(trying());
    assert_eq!(claims.map(|claim| rig.answer(claim)), ["CLOSED"; 6]);
    assert_eq!((&*rig.answer(late), rig.record().waiters().len()), ("CLOSED", 0));
    assert!(rig.client.has_closed());
}

#[test]
fn a_notice_that_names_only_some_slots_of_a_weighted_lease_is_no_grant() {
    let mut rig = Rig::new();
    let permit = |weight| Terms { limit: 3, weight, ..waiting() };
    let mut rival = rig.another();
    let claims = [(); 3].map(|()| rival.served(permit(1)));
    let call = rig.served(permit(2));
    for (claim, answer) in claims.into_iter().zip(["pending", "granted"]) {
        let_go(&mut rival, claim);
        rig.client.handle_notice(crate::request::Notice::Wake(LOCK.into(), rig.record().wake));
        rig.poll();
        assert_eq!(rig.answer(call), answer);
    }
}

#[test]
fn a_waiter_writes_no_more_often_after_the_servers_clock_has_gone_back() {
    let writes_in_ten_seconds = |lag| {
        let mut holder = Rig::new();
        holder.served(trying());
        holder.set_server_back(lag);
        let mut waiter = holder.another();
        waiter.acquire(waiting());
        waiter.run(SECOND * 10);
        waiter.sent.iter().filter(|sent| !sent.writes().is_empty()).count()
    };
    // The holder's stamp is then past the end of the waiter's term, or only just before it.
    for lag in [SECOND * 60, MILLI * 4999] {
        assert_eq!(writes_in_ten_seconds(lag), writes_in_ten_seconds(Duration::ZERO));
    }
}

#[test]
fn a_wait_ends_its_call_within_a_second_although_the_server_is_silent() {
    let mut rig = Rig::new();
    let claim = rig.acquire(Terms { wait: MILLI * 500, ..trying() });
    rig.stall(MILLI * 1500);
    assert_eq!(rig.answer(claim), "UNAVAILABLE");
}

#[test]
fn a_last_try_gets_four_round_trips_on_a_slow_link() {
    let mut rig = Rig::with(Config { round_trip: SECOND, ..config() });
    let claim = rig.acquire(Terms { wait: MILLI * 500, ..trying() });
    rig.stall(MILLI * 4499);
    assert_eq!(rig.answer(claim), "pending");
    rig.stall(MILLI);
    assert_eq!(rig.answer(claim), "UNAVAILABLE");
}

/// As with processes that are restored from one memory snapshot.
#[test]
fn copies_of_one_client_never_confirm_the_same_grant() {
    let mut first = Rig::with(Config { random: || fastrand::u64(..), ..config() });
    let mut second = first.another();
    second.client = first.client.clone();
    let claims = (first.served(trying()), second.served(trying()));
    assert_eq!([first.answer(claims.0), second.answer(claims.1)], ["granted", "BUSY"]);
}
