use super::*;
use crate::rules::record::SHARED;

const TERM: Duration = Duration::from_secs(30);
const WAITING_TERM: Duration = Duration::from_secs(5);

fn at(seconds: i64) -> ServerTime {
    ServerTime(1_800_000_000_000 + seconds * 1000)
}

fn join(id: &str, limit: u32) -> Change {
    let join = Join {
        id: id.into(),
        limit,
        weight: 1,
        holder: id.into(),
        host: "host".into(),
        pid: 1,
        owner: None,
        term: TERM,
        waiting_term: Some(WAITING_TERM),
        once: false,
        has_turn: false,
    };
    Change { joins: vec![join], ..Change::default() }
}

fn in_turn(id: &str, limit: u32) -> Change {
    let mut change = join(id, limit);
    change.joins[0].has_turn = true;
    change
}

fn renew(id: &str) -> Change {
    Change { renewals: vec![Renew { id: id.into(), term: TERM, holding: true }], ..Change::default() }
}

fn leave(id: &str, bar: bool) -> Change {
    let bars = bar.then(|| id.into()).into_iter().collect();
    Change { leaves: vec![Leave { id: id.into(), ..Leave::default() }], bars, ..Change::default() }
}

fn after(history: impl IntoIterator<Item = (i64, Change)>) -> LockRecord {
    let mut lock = LockRecord::default();
    history.into_iter().for_each(|(seconds, change)| change.apply(&mut lock, at(seconds)));
    lock
}

fn ids(leases: &[LeaseRecord]) -> Vec<&str> {
    leases.iter().map(|lease| &*lease.id).collect()
}

#[test]
fn a_reader_does_not_overtake_a_waiting_writer() {
    let lock =
        after([("r1", SHARED), ("r2", SHARED), ("w", 1), ("r3", SHARED)].map(|(id, n)| (0, join(id, n))));
    assert_eq!(ids(lock.holders()), ["r1", "r2"]);
    assert_eq!(ids(lock.waiters()), ["w", "r3"]);
}

#[test]
fn the_thirteenth_client_to_wait_is_refused_and_then_only_a_turn_or_a_try_gets_in() {
    let mut lock = after((0..14).map(|n| (0, join(&format!("c{n}-1"), 1))));
    assert!(lock.waiters().len() == 12 && lock.tickets.is_some());
    in_turn("c13-2", 1).apply(&mut lock, at(0));
    assert_eq!(lock.waiters().len(), 12);

    join("late-1", 1).apply(&mut lock, at(60));
    assert_eq!(lock.leases, []);
    let mut attempt = join("try-1", 1);
    attempt.joins[0].waiting_term = None;
    attempt.apply(&mut lock, at(60));
    in_turn("c13-3", 1).apply(&mut lock, at(60));
    assert_eq!(ids(&lock.leases), ["try-1", "c13-3"]);
}

#[test]
fn readers_need_tickets_only_when_they_come_in_a_rush() {
    let readers = |a_second: i64| after((0..100).map(|n| (n / a_second, join(&format!("c{n}-1"), SHARED))));
    assert_eq!((readers(20).leases.len(), readers(20).tickets), (100, None));
    assert!(readers(100).leases.len() == 32 && readers(100).tickets.is_some());
}

#[test]
fn readers_leave_the_last_place_to_a_writer() {
    let readers = (0..300).map(|n| (0, join(&format!("r-{n}"), SHARED)));
    let lock = after(readers.chain([(0, in_turn("w1", 1)), (0, in_turn("w2", 1))]));
    assert_eq!(lock.holders().len(), 255);
    assert_eq!(ids(lock.waiters()), ["w1"]);
}

#[test]
fn a_leave_wakes_the_next_in_line() {
    let lock = after([(0, join("a", 1)), (0, join("b", 1)), (0, join("c", 1)), (1, leave("a", false))]);
    assert_eq!(lock.wake, "b ");
}

#[test]
fn a_waiter_whose_predecessor_died_is_told_to_read() {
    let lock = after([(0, join("a", 1)), (29, join("b", 1)), (30, Change::default())]);
    assert_eq!(lock.wake, "b? ");
}

#[test]
fn a_stalled_renewal_never_shortens_a_lease() {
    let lock = after([(0, join("a", 1)), (20, renew("a")), (10, renew("a"))]);
    assert_eq!(lock.leases[0].expires_at, at(50));
}

#[test]
fn a_late_renewal_never_revives_a_lease() {
    let lock = after([(0, join("a", 1)), (30, renew("a"))]);
    assert_eq!(lock.leases, []);
    assert_eq!(lock.fate_of(lock.token), Some(LossReason::Expired));
}

#[test]
fn a_late_leave_does_not_touch_a_successor() {
    let lock = after([(0, join("a", 1)), (31, join("b", 1)), (32, leave("a", false))]);
    assert_eq!(ids(lock.holders()), ["b"]);
    assert_eq!(lock.left, []);
}

#[test]
fn a_join_lands_once_and_not_after_it_is_undone() {
    assert_eq!(ids(&after([(0, join("a", 1)), (1, join("a", 1))]).leases), ["a"]);
    assert_eq!(after([(0, leave("a", true)), (600, join("a", 1))]).leases, []);
}

#[test]
fn a_waiter_that_dies_is_reported_only_if_it_may_have_started() {
    let after_waiting = |then: Vec<(i64, Change)>| {
        let lock = after([(0, join("a", 1)), (0, join("b", 1))].into_iter().chain(then));
        lock.previous.map(|previous| previous.holder)
    };
    assert_eq!(after_waiting(vec![(5, leave("a", false))]), None);
    assert_eq!(after_waiting(vec![(1, leave("a", false)), (5, join("c", 1))]), Some("b".into()));
    // It does not hide the holder that died before it.
    let both_die = [(0, join("a", 1)), (28, join("b", 1)), (31, Change::default()), (34, join("c", 1))];
    assert_eq!(after(both_die).previous.map(|previous| previous.holder), Some("a".into()));
    assert_eq!(after_waiting(vec![(1, leave("a", false)), (5, leave("b", false))]), None);
}

#[test]
fn a_cancelled_lease_lasts_for_its_margin_whatever_lands_late() {
    let cancel =
        || Change { cancels: vec![Cancel { id: "a".into(), margin: WAITING_TERM }], ..Change::default() };
    let mut lock =
        after([(0, join("a", 1)), (1, cancel()), (2, renew("a")), (3, cancel()), (5, join("b", 1))]);
    assert_eq!((ids(lock.holders()), lock.leases[0].expires_at), (vec!["a"], at(6)));
    Change::default().apply(&mut lock, at(6));
    assert_eq!(ids(lock.holders()), ["b"]);
    assert_eq!(lock.previous.map(|previous| previous.reason), Some(LossReason::Cancelled));
}

#[test]
fn a_revoked_waiter_is_reported_only_if_it_had_started() {
    let after_revoking = |then: Vec<Change>| {
        let token = at(0).0 * TOKENS_PER_MILLI + 1;
        let revoke = Some(Revoke { token, now: false, by: "ops".into(), note: None });
        let first = [join("a", 1), join("b", 1), Change { revoke, ..Change::default() }, leave("a", false)];
        after(first.into_iter().chain(then).map(|change| (0, change))).fate_of(token)
    };
    let leaves = vec![Leave { id: "b".into(), started: true, ..Leave::default() }];
    assert_eq!(after_revoking(vec![leave("b", false)]), None);
    assert_eq!(after_revoking(vec![Change { leaves, ..Change::default() }]), Some(LossReason::Revoked));
    assert_eq!(after_revoking(vec![renew("b"), leave("b", false)]), Some(LossReason::Revoked));
}

#[test]
fn tokens_rise_when_the_clock_steps_back_and_after_a_purge() {
    let lock =
        after([(100, join("a", 2)), (90, join("b", 2)), (91, leave("a", false)), (91, leave("b", false))]);
    assert_eq!(lock.token, at(100).0 * TOKENS_PER_MILLI + 1);
    assert_eq!(lock.purge_at, at(160));
    assert!(after([(160, join("c", 1))]).token > lock.token);
}
