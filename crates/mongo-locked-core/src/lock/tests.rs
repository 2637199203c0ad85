//! A lock's queue and its ticket, as its callers and the server see it.

use std::time::Duration;

use crate::call::{CallId, Terms};
use crate::error::{Error, ErrorKind};
use crate::request::{Failure, Request, TicketRequest};
use crate::rules::ticket::PLACES;
use crate::testing::*;

/// Fills the record with a holder and a waiter from each of `PLACES` clients, who are all paused from then on.
fn fill(rig: &Rig) -> Vec<(Rig, CallId)> {
    let join = |_| {
        let mut other = rig.another();
        let claim = other.served(waiting());
        (other, claim)
    };
    (0..=PLACES).map(join).collect()
}

fn leave(others: impl IntoIterator<Item = (Rig, CallId)>) {
    for (mut other, claim) in others {
        other.release(claim);
        other.serve();
    }
}

fn count(rig: &Rig, is_wanted: impl Fn(&TicketRequest) -> bool) -> usize {
    rig.sent
        .iter()
        .filter(|sent| matches!(&sent.request, Request::Ticket(_, request) if is_wanted(request)))
        .count()
}

fn draws(rig: &Rig) -> usize {
    count(rig, |request| matches!(request, TicketRequest::Draw))
}

/// Serves all but the requests for tickets, which fail.
fn refuse_tickets(rig: &mut Rig, error: &Error) {
    rig.poll();
    while let Some(sent) = rig.in_flight.first().cloned() {
        match sent.request {
            Request::Ticket(..) => rig.reply(&sent, Err(Failure::certain(error.clone()))),
            _ => rig.deliver(&sent),
        }
    }
}

#[test]
fn a_dozen_clients_wait_without_tickets_however_many_callers_they_have() {
    let rig = Rig::new();
    for _ in 0..PLACES {
        let mut client = rig.another();
        for _ in 0..20 {
            client.served(waiting());
        }
        assert_eq!(count(&client, |_| true), 0);
    }
    assert_eq!((rig.record().waiters().len(), rig.record().tickets), (PLACES * 4, None));
}

#[test]
fn a_waiter_that_a_read_shows_to_have_moved_up_polls_sooner() {
    let mut rig = Rig::new();
    let mut others = fill(&rig);
    leave(others.pop());
    let call = rig.served(waiting());
    rig.run(SECOND / 2);

    let last = others.pop();
    leave(others);
    let before = rig.sent.len();
    while rig.sent.len() == before {
        rig.run(MILLI);
    }
    assert!(matches!(rig.sent[before].request, Request::Read(_)));
    leave(last);
    rig.run(MILLI * 5);
    assert_eq!(rig.answer(call), "granted");
}

#[test]
fn a_client_s_callers_share_one_ticket_and_enter_when_there_is_room() {
    let mut rig = Rig::new();
    let others = fill(&rig);
    let calls = [(); 3].map(|()| rig.served(waiting()));
    rig.run(SECOND);
    assert_eq!((draws(&rig), rig.record().leases.len()), (1, PLACES + 1));
    assert_eq!(rig.sent.iter().filter(|sent| !sent.writes().is_empty()).count(), 1);

    leave(others);
    rig.run(SECOND);
    assert_eq!(calls.map(|call| rig.answer(call)), ["granted", "pending", "pending"]);
    assert_eq!((rig.record().leases.len(), rig.record().tickets), (3, None));
}

#[test]
fn a_newcomer_leaves_the_last_place_to_a_ticket_and_a_try_takes_only_a_free_lock() {
    let mut rig = Rig::new();
    let mut others = fill(&rig);
    rig.served(waiting());
    leave(others.pop());
    let mut newcomer = rig.another();
    let call = newcomer.served(waiting());
    assert_eq!((draws(&newcomer), rig.record().leases.len()), (1, PLACES));
    newcomer.release(call);

    let mut trier = rig.another();
    let refused = trier.served(trying());
    leave(others);
    let granted = trier.served(trying());
    assert_eq!([refused, granted].map(|call| trier.answer(call)), ["BUSY", "granted"]);
}

#[test]
fn a_wait_that_runs_out_is_busy_and_returns_its_ticket() {
    let mut rig = Rig::new();
    let _others = fill(&rig);
    let call = rig.served(Terms { wait: SECOND, ..waiting() });
    rig.run(SECOND);
    assert_eq!(rig.answer(call), "BUSY");
    assert_eq!(count(&rig, |request| matches!(request, TicketRequest::Return(_))), 1);
    assert!(rig.client.is_quiet() && rig.record().tickets.is_none());
}

#[test]
fn closing_waits_for_the_return_of_a_ticket_but_not_for_ever() {
    let mut rig = Rig::new();
    let _others = fill(&rig);
    let call = rig.served(waiting());
    rig.close();
    rig.stall(SECOND);
    assert_eq!((&*rig.answer(call), rig.client.has_closed()), ("CLOSED", false));
    rig.stall(SECOND * 4);
    assert!(rig.client.has_closed());
}

#[test]
fn a_ticket_rides_out_an_outage_with_one_request_at_a_time_and_no_probe() {
    let mut rig = Rig::new();
    let _others = fill(&rig);
    let call = rig.served(waiting());
    let before = rig.sent.len();
    rig.stall(Duration::from_mins(2));
    assert!(rig.in_flight.len() <= 1 && rig.sent.len() - before <= 12);
    rig.run(SECOND * 5);
    assert_eq!((&*rig.answer(call), draws(&rig)), ("granted", 1));
}

#[test]
fn a_waiter_whose_lease_has_expired_goes_back_in_ahead_of_the_tickets() {
    let mut rig = Rig::new();
    let mut others = fill(&rig);
    rig.served(waiting());
    rig.pause(SECOND * 6);
    let (waiter, _) = &mut others[1];
    waiter.serve();
    assert_eq!((draws(waiter), rig.record().waiters().len()), (0, 1));
}

#[test]
fn a_ticket_outlives_the_lock_s_record() {
    let mut rig = Rig::new();
    let _others = fill(&rig);
    let call = rig.served(waiting());
    rig.delete_record();
    rig.run(SECOND);
    assert_eq!(rig.answer(call), "granted");
}

#[test]
fn a_server_that_will_not_keep_tickets_costs_only_the_order() {
    let mut rig = Rig::new();
    let (others, error) = (fill(&rig), Error::incompatible("a validator has refused it"));
    let call = rig.acquire(waiting());
    refuse_tickets(&mut rig, &error);
    assert_eq!(rig.answer(call), "pending");
    leave(others);
    rig.pause(SECOND);
    refuse_tickets(&mut rig, &error);
    assert_eq!(rig.answer(call), "granted");
}

#[test]
fn a_caller_with_a_ticket_is_told_when_it_is_no_longer_authorized() {
    let mut rig = Rig::new();
    let _others = fill(&rig);
    let call = rig.served(waiting());
    rig.pause(SECOND);
    refuse_tickets(&mut rig, &Error::new(ErrorKind::Unauthorized, "not authorized"));
    assert_eq!(rig.answer(call), "UNAUTHORIZED");
}

#[test]
fn a_client_whose_write_was_overtaken_leaves_a_gap_before_its_next_join() {
    let mut rig = Rig::new();
    rig.acquire(trying());
    let sent = rig.intercept();
    rig.pause(MILLI * 300);
    rig.another().served(trying());
    // A write's time is that of its start.
    rig.set_server_back(MILLI * 300);
    rig.deliver(&sent);

    rig.served(waiting());
    assert_eq!(rig.record().leases.len(), 1);
    rig.run(MILLI * 300);
    assert_eq!(rig.record().leases.len(), 2);
}

#[test]
fn a_first_join_is_given_seconds_before_the_server_is_probed() {
    let mut rig = Rig::new();
    rig.acquire(waiting());
    rig.stall(SECOND * 3);
    assert_eq!(rig.sent.len(), 1);
    rig.stall(SECOND);
    assert!(rig.sent[1].is_probe());
}

#[test]
fn a_waiter_that_is_cut_off_tries_more_often_as_its_place_runs_out() {
    let mut rig = Rig::new();
    let mut holder = rig.another();
    holder.served(waiting());
    rig.served(waiting());
    let renewal = rig.intercept();
    rig.cut(&renewal);
    let mut writes_until = |end| {
        rig.sent.clear();
        while rig.elapsed() < end {
            rig.stall(MILLI * 10);
            rig.in_flight.clone().iter().for_each(|sent| rig.cut(sent));
        }
        rig.sent.iter().filter(|sent| !sent.writes().is_empty()).count()
    };
    writes_until(SECOND * 4);
    assert!(writes_until(SECOND * 5) >= 5);
}

#[test]
fn a_grant_that_came_too_late_to_use_is_renewed_without_polls() {
    let mut rig = Rig::new();
    let call = rig.acquire(Terms { ttl: SECOND * 3, ..waiting() });
    let join = rig.intercept();
    let reply = rig.land(&join);
    rig.pause(SECOND * 2);
    rig.reply(&join, Ok(reply));
    rig.stall(SECOND / 4);
    assert_eq!(rig.answer(call), "pending");
    assert!(!rig.sent.iter().any(|sent| matches!(sent.request, Request::Read(_))));
    rig.serve();
    assert_eq!(rig.answer(call), "granted");
}
