use super::*;

fn at(seconds: i64) -> ServerTime {
    ServerTime(1_800_000_000_000 + seconds * 1000)
}

fn is_live(keep_alive: KeepAlive, renewed: i64, now: i64) -> bool {
    let is_live = at(renewed) > keep_alive.cutoff_at(at(now));
    assert_eq!(is_live, keep_alive.end_of(at(renewed), at(now)) > at(now));
    is_live
}

/// As it is renewed every second from 0 to `last`.
fn kept_up_until(last: i64) -> KeepAlive {
    (0..=last).fold(KeepAlive::default(), |keep_alive, second| keep_alive.renewed(at(second)))
}

fn edited(first: i64, edit: FrontEdit) -> Option<i64> {
    let mut front = Some(Front { first, keep_alive: KeepAlive::default() });
    edit.apply(&mut front);
    front.map(|front| front.first)
}

#[test]
fn a_ticket_lives_five_seconds_from_its_renewal_or_the_last_keep_alive() {
    assert!(is_live(KeepAlive::default(), 0, 4) && !is_live(KeepAlive::default(), 0, 5));
    assert!(is_live(kept_up_until(30), 0, 34) && !is_live(kept_up_until(30), 0, 35));
}

#[test]
fn no_keep_alive_keeps_a_ticket_for_more_than_a_minute() {
    assert!(is_live(kept_up_until(59), 0, 59) && !is_live(kept_up_until(59), 0, 60));
}

#[test]
fn a_keep_alive_after_a_stall_does_not_bring_back_those_that_dropped_out() {
    let keep_alive = kept_up_until(10).renewed(at(16)).renewed(at(20));
    assert!(!is_live(keep_alive, 0, 20) && is_live(keep_alive, 12, 20));
}

#[test]
fn a_time_in_the_future_keeps_no_ticket_alive() {
    assert!(!is_live(KeepAlive { at: at(3600), cutoff: at(-3600) }, 0, 10));
    let ticket = TicketRecord { number: 1, renewed_at: at(3600), host: "host".into(), pid: 1 };
    assert!(!Front::default().live_tickets(1, at(0), 1).includes(&ticket));
}

#[test]
fn a_late_advance_undoes_neither_a_newer_one_nor_a_cover() {
    let keep_alive = KeepAlive::default();
    assert_eq!(edited(10, FrontEdit::Advance { from: 10, to: Some(15), keep_alive }), Some(15));
    assert_eq!(edited(20, FrontEdit::Advance { from: 10, to: Some(15), keep_alive }), Some(20));
    assert_eq!(edited(10, FrontEdit::Advance { from: 10, to: None, keep_alive }), None);
    assert_eq!(edited(10, FrontEdit::Cover { number: 5, keep_alive }), Some(5));
    assert_eq!(edited(5, FrontEdit::Advance { from: 10, to: None, keep_alive }), Some(5));
}
