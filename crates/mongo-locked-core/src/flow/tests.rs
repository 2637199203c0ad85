use super::*;
use crate::Backoff;
use crate::call::{CallId, Operation, Release, Terms};
use crate::error::Error;
use crate::request::{Failure, Form, JoinStats, Outcome, Request, Response};
use crate::testing::*;

fn join_many(rig: &mut Rig, locks: usize) -> Vec<CallId> {
    (0..locks).map(|n| rig.acquire_on(&format!("join{n}"), trying())).collect()
}

/// How many locks each write had, of these requests.
fn sizes(requests: &[Sent]) -> Vec<usize> {
    requests.iter().map(|sent| sent.writes().len()).filter(|size| *size > 0).collect()
}

fn probes(requests: &[Sent]) -> usize {
    requests.iter().filter(|sent| sent.is_probe()).count()
}

/// A client with this many holders, and more other calls than its window has room for. Their batch has not served them,
/// so they go singly.
fn crowded(holders: usize) -> Rig {
    let mut rig = Rig::with(Config { timeout: SECOND * 60, ..config() });
    for n in 0..holders {
        rig.acquire_on(&format!("held{n}"), trying());
    }
    rig.serve();
    join_many(&mut rig, 100);
    let batch = rig.intercept();
    let outcomes = (0..100).map(|n| if n < 8 { Outcome::Missed } else { Outcome::Unclear }).collect();
    rig.reply(&batch, Ok(Response::Written(outcomes, JoinStats::default())));
    for n in 0..100 {
        rig.operate_on(&format!("swept{n}"), Operation::Sweep);
        rig.acquire_on(&format!("other{n}"), trying());
        rig.poll();
    }
    rig
}

/// A client whose one write is overdue, with a probe on its way.
fn overdue() -> (Rig, Sent) {
    let mut rig = Rig::new();
    rig.acquire(trying());
    let write = rig.intercept();
    rig.stall(SECOND * 3 / 2);
    assert_eq!(probes(&rig.in_flight), 1);
    (rig, write)
}

/// A holder whose renewal went out during a stall, and is still unanswered when the server answers a probe.
fn renewal_in_a_backlog() -> (Rig, CallId, Sent) {
    let mut rig = Rig::new();
    let claim = rig.served(trying());
    let renewal = rig.intercept();
    rig.stall(SECOND * 6);
    rig.serve();
    rig.sent.clear();
    (rig, claim, renewal)
}

#[test]
fn an_overdue_write_is_not_repeated_and_probes_go_one_at_a_time() {
    let (mut rig, _) = overdue();
    while rig.elapsed() + MILLI * 100 < TIMEOUT {
        rig.stall(MILLI * 100);
        assert_eq!((sizes(&rig.sent), probes(&rig.in_flight)), (vec![1], 1));
    }
    assert!(probes(&rig.sent) > 1);
}

#[test]
fn an_overdue_write_is_repeated_once_a_probe_is_answered() {
    let (mut rig, _) = overdue();
    rig.run(SECOND);
    assert_eq!((sizes(&rig.sent), rig.record().leases.len()), (vec![1, 1], 1));
}

#[test]
fn an_overdue_write_is_repeated_once_a_later_write_is_answered() {
    let (mut rig, _) = overdue();
    rig.acquire_on("other", trying());
    rig.poll();
    rig.deliver(&rig.sent[rig.sent.len() - 1].clone());
    rig.stall(SECOND);
    assert_eq!(sizes(&rig.sent), [1, 1, 1]);
}

#[test]
fn a_miss_in_a_lost_batch_of_leaves_does_not_make_a_release_fail() {
    let mut rig = Rig::new();
    let (claim, other) = (rig.acquire(trying()), rig.acquire_on("other", trying()));
    rig.serve();
    rig.client.release(other, &"other".into(), Release::default());
    let call = rig.release(claim);
    let batch = rig.intercept();
    rig.land(&batch);
    let repeats = [rig.intercept(), rig.intercept()];
    rig.reply(&batch, Ok(Response::Written(vec![Outcome::Missed; 2], JoinStats::default())));
    for repeat in &repeats {
        rig.deliver(repeat);
    }
    rig.serve();
    assert_eq!(rig.answer(call), "released");
}

#[test]
fn an_answered_read_or_a_failed_probe_repeats_nothing() {
    let mut rig = Rig::new();
    rig.another().served(trying());
    rig.served(waiting());
    rig.intercept();
    let writes = sizes(&rig.sent);
    for _ in 0..50 {
        rig.stall(MILLI * 100);
        for sent in rig.in_flight.clone() {
            match sent.request {
                Request::Read(_) => rig.deliver(&sent),
                Request::Probe(_) => rig.cut(&sent),
                _ => {}
            }
        }
    }
    assert_eq!(sizes(&rig.sent), writes);
    assert!((1..10).contains(&probes(&rig.sent)));
}

#[test]
fn a_write_that_follows_the_probe_out_of_a_stall_is_not_repeated() {
    let (mut rig, write) = overdue();
    rig.run(MILLI * 100);
    rig.deliver(&write);
    rig.run(SECOND * 3);
    assert_eq!(sizes(&rig.sent), [1]);
}

#[test]
fn a_renewal_in_a_backlog_is_not_repeated_and_joins_wait_for_it() {
    let (mut rig, _, renewal) = renewal_in_a_backlog();
    let calls = join_many(&mut rig, 3);
    rig.run(SECOND * 3 / 2);
    assert_eq!(sizes(&rig.sent), [0; 0]);
    rig.deliver(&renewal);
    rig.serve();
    assert!(calls.iter().all(|call| rig.answer(*call) == "granted"));
}

#[test]
fn a_renewal_that_a_stall_has_dropped_is_repeated_in_time_and_joins_go_on() {
    let (mut rig, claim, _) = renewal_in_a_backlog();
    let call = rig.acquire_on("other", trying());
    rig.run(SECOND * 3);
    assert_eq!(rig.answer(call), "granted");
    rig.run(TTL);
    assert_eq!(rig.loss(claim), None);
}

#[test]
fn general_writes_give_way_while_joins_pile_up() {
    let general_items_beside = |joins| {
        let mut rig = Rig::new();
        join_many(&mut rig, joins);
        rig.poll();
        rig.sent.clear();
        for n in 0..200 {
            rig.acquire_on(
                &format!("once{n}"),
                Terms { yields_to: Some(crate::rules::mark::Yield::Any), ..trying() },
            );
        }
        rig.poll();
        sizes(&rig.sent).iter().sum::<usize>()
    };
    assert_eq!([JOIN_BATCH, JOIN_BATCH + 1].map(general_items_beside), [200, GENERAL_BATCH]);
}

#[test]
fn a_request_is_cancelled_at_its_deadline() {
    let (mut rig, write) = overdue();
    let is_in_flight = |rig: &Rig| rig.in_flight.iter().any(|sent| sent.seq == write.seq);
    rig.stall(Config::request_deadline(TIMEOUT).saturating_sub(rig.elapsed() + MILLI));
    assert!(is_in_flight(&rig));
    rig.stall(MILLI);
    assert!(!is_in_flight(&rig));
}

#[test]
fn overdue_requests_fill_the_ordinary_window_and_a_renewal_still_has_room() {
    let mut rig = crowded(1);
    rig.stall(SECOND * 5);
    assert_eq!((sizes(&rig.in_flight).len(), probes(&rig.in_flight)), (ORDINARY_WINDOW, 1));
    rig.stall(SECOND * 5);
    assert_eq!(sizes(&rig.in_flight).len(), ORDINARY_WINDOW + 1);
    assert!(rig.in_flight.iter().any(|sent| matches!(sent.request, Request::Write(Form::Renewal, _))));
}

#[test]
fn lost_requests_make_way_when_they_fill_the_window() {
    let mut rig = crowded(0);
    for _ in 0..ORDINARY_WINDOW {
        rig.intercept();
    }
    rig.run(SECOND * 3);
    assert!((1..=200).all(|call| rig.answer(CallId(call)) != "pending"));
}

#[test]
fn a_stall_of_any_length_has_at_most_the_window_and_a_probe_in_flight() {
    let mut rig = crowded(100);
    rig.stall(SECOND * 10);
    let renewals = rig.in_flight.iter().find(|sent| sent.writes().len() == 100).unwrap().clone();
    rig.reply(&renewals, Ok(Response::Written(vec![Outcome::Unclear; 100], JoinStats::default())));
    let mut most = 0;
    for n in 0..3000 {
        rig.acquire_on(&format!("late{}", n % 200), trying());
        rig.stall(MILLI * 100);
        most = most.max(rig.in_flight.len());
    }
    assert_eq!(most, WINDOW + 1);
}

#[test]
fn in_a_crowd_a_second_batch_waits_until_it_is_large() {
    let mut rig = Rig::new();
    for n in 0..100 {
        rig.acquire_on(&format!("join{n}"), trying());
        if n >= 19 {
            rig.poll();
        }
    }
    assert_eq!(sizes(&rig.sent), [20, 64]);
}

#[test]
fn a_failed_batch_is_retried_as_one_batch() {
    for failure in [Failure::certain, Failure::doubtful] {
        let mut rig = Rig::new();
        let calls = join_many(&mut rig, 50);
        for _ in 0..3 {
            let batch = rig.intercept();
            rig.reply(&batch, Err(failure(Error::unavailable("no primary"))));
        }
        rig.run(SECOND);
        assert_eq!(sizes(&rig.sent), [50; 4]);
        assert!(calls.iter().all(|call| rig.answer(*call) == "granted"));
    }
}

#[test]
fn a_lost_batch_is_quartered_until_the_blocked_lock_is_alone() {
    let mut rig = Rig::with(Config { timeout: SECOND * 60, ..config() });
    let calls = join_many(&mut rig, 64);
    let is_blocked = |sent: &Sent| sent.writes().iter().any(|write| &*write.name == "join0");
    while rig.elapsed() < SECOND * 20 {
        rig.stall(MILLI * 10);
        for sent in rig.in_flight.clone().iter().filter(|sent| !is_blocked(sent)) {
            rig.deliver(sent);
        }
    }
    let blocked: Vec<Sent> = rig.sent.iter().filter(|sent| is_blocked(sent)).cloned().collect();
    let sizes = sizes(&blocked);
    assert!(sizes[0] == 64 && sizes.windows(2).all(|pair| pair[1] <= pair[0].div_ceil(4)), "{sizes:?}");
    assert_eq!(sizes.last(), Some(&1));
    assert_eq!(calls.iter().filter(|call| rig.answer(**call) == "granted").count(), 63);
}

#[test]
fn after_a_stall_joins_start_small_and_double_with_each_answer() {
    let (mut rig, write) = overdue();
    rig.deliver(&write);
    rig.sent.clear();
    let calls = join_many(&mut rig, 300);
    while calls.iter().any(|call| rig.answer(*call) == "pending") {
        rig.poll();
        for sent in rig.in_flight.clone() {
            rig.deliver(&sent);
        }
    }
    assert_eq!(sizes(&rig.sent), [8, 16, 32, 64, 128, 52]);
}

#[test]
fn a_short_lease_that_makes_its_request_overdue_early_does_not_slow_the_others() {
    let mut rig = Rig::new();
    rig.acquire(Terms { ttl: SECOND, ..trying() });
    rig.stall(MILLI * 200);
    assert_eq!(probes(&rig.in_flight), 1);
    join_many(&mut rig, 100);
    rig.poll();
    assert_eq!(sizes(&rig.sent), [1, 100]);
}

#[test]
fn back_off_doubles_up_to_a_cap_and_jitter_cuts_it_by_up_to_half() {
    let backoff = Backoff::for_requests(MILLI * 100);
    let delays = |jitter| [0, 1, 2, 3, 4, u32::MAX].map(|n| backoff.delay(n, jitter).as_millis());
    assert_eq!(delays(0.0), [100, 200, 400, 800, 1000, 1000]);
    assert_eq!(delays(1.0), [50, 100, 200, 400, 500, 500]);
}

#[test]
fn clients_that_fail_together_back_off_and_come_back_apart() {
    let delays = [1, 2].map(|seed| {
        let mut rig = Rig::with(Config { seed, ..config() });
        rig.acquire(trying());
        for _ in 0..10 {
            let write = rig.intercept();
            rig.cut(&write);
        }
        rig.sent.windows(2).map(|pair| pair[1].at.saturating_sub(pair[0].at)).collect::<Vec<_>>()
    });
    for (delay, whole) in delays[0].iter().zip([10, 20, 40, 80, 160, 320, 640, 1000, 1000]) {
        assert!((MILLI * whole / 2..=MILLI * whole).contains(delay), "{delay:?} for {whole} ms");
    }
    assert!(delays[0].iter().zip(&delays[1]).all(|(one, other)| one != other));
}

#[test]
fn back_off_leaves_a_holder_several_attempts_before_its_deadline() {
    let mut rig = Rig::with(Config { round_trip: MILLI * 100, ..config() });
    let claim = rig.served(Terms { ttl: SECOND, ..trying() });
    for _ in 0..5 {
        let renewal = rig.intercept();
        rig.cut(&renewal);
    }
    rig.run(SECOND);
    assert_eq!(rig.loss(claim), None);
}

#[test]
fn timeouts_follow_the_round_trip() {
    let mut estimate = RoundTrip::new(MILLI);
    for (round_trip, least, most) in [(SECOND * 3, SECOND * 6, SECOND * 7), (MILLI, SECOND, SECOND * 2)] {
        (0..100).for_each(|_| estimate.add_sample(round_trip));
        assert!((least..most).contains(&estimate.timeout(1, 0, Duration::MAX)), "{estimate:?}");
    }
}

#[test]
fn a_timeout_grows_with_size_and_failures_and_shrinks_with_the_time_left() {
    let timeout = |locks, failures, left| RoundTrip::new(MILLI).timeout(locks, failures, left).as_millis();
    assert_eq!([0, 1, 2, 9].map(|failures| timeout(0, failures, Duration::MAX)), [1000, 2000, 4000, 4000]);
    assert_eq!(timeout(1000, 0, Duration::MAX), 3000);
    assert_eq!([SECOND, Duration::ZERO].map(|left| timeout(0, 0, left)), [250, 50]);
}

#[test]
fn a_client_stops_probing_a_link_that_is_only_slow() {
    let mut rig = Rig::new();
    let probes_by_call = [(); 10].map(|()| {
        let before = rig.sent.len();
        rig.operate(Operation::Sweep);
        let write = rig.intercept();
        rig.stall(SECOND * 2);
        rig.deliver(&write);
        probes(&rig.sent[before..])
    });
    assert_eq!((probes_by_call[0], &probes_by_call[5..]), (1, &[0; 5][..]));
}

#[test]
fn probes_do_not_speed_up_as_a_stall_goes_on() {
    let mut rig = Rig::new();
    rig.acquire(trying());
    rig.stall(TIMEOUT);
    assert!(probes(&rig.sent) <= 8, "{}", probes(&rig.sent));
}
