//! Tickets, and the front that a crowded lock keeps of them.

use mongo_locked_core::ticket_store::TicketStore;

use super::changes::{join, some_join};
use super::*;

/// The joins of one write are one client's. A write from a crowd also has its client's first lease leave, now and then.
fn write_of_a_crowd(limit: Option<u32>) -> impl Strategy<Value = Change> {
    (0..80_u8, vec(join(), 1..3), prop::bool::weighted(0.2)).prop_map(move |(client, mut joins, leaves)| {
        let own = |id: &str| LeaseId::from(format!("$client{client}-{id}"));
        for join in &mut joins {
            (join.id, join.term, join.limit) =
                (own(&join.id), Duration::from_hours(1), limit.unwrap_or(join.limit));
        }
        let leaves = leaves.then(|| Leave { id: own("a"), ..Leave::default() }).into_iter().collect();
        Change { joins, leaves, is_familiar: client % 2 == 0, ..Change::default() }
    })
}

fn front_edit() -> impl Strategy<Value = FrontEdit> {
    let keep_alive = || {
        (0..5_i64, 0..5_i64)
            .prop_map(|(at, cutoff)| KeepAlive { at: ServerTime(at), cutoff: ServerTime(cutoff) })
    };
    prop_oneof![
        (1..6_i64, keep_alive()).prop_map(|(number, keep_alive)| FrontEdit::Cover { number, keep_alive }),
        (0..6_i64, weighted(0.5, 1..6_i64), keep_alive())
            .prop_map(|(from, to, keep_alive)| FrontEdit::Advance { from, to, keep_alive }),
    ]
}

#[test]
fn a_crowd_s_writes_and_the_edits_of_its_front_agree_with_the_rules() {
    let (runtime, store) = connect();
    let (now, refusals) = (ServerTime(1_800_000_000_000), std::cell::Cell::new(0));
    let history = |limit| vec((write_of_a_crowd(limit), weighted(0.2, front_edit())), 90);
    let result = runner(12).run(&prop_oneof![history(None), history(Some(SHARED))], |history| {
        let (name, mut model) = (new_name(), LockRecord::default());
        for (change, edit) in history {
            let had_front = model.tickets.is_some();
            change.apply(&mut model, now);
            refusals.set(refusals.get() + u32::from(!had_front && model.tickets.is_some()));
            let write = Write { name: name.clone(), change };
            let written =
                runtime.block_on(store.locks.write_at(&write, DateTime::from_millis(now.0))).unwrap();
            prop_assert_eq!(written.record(), Some(&model));
            if let Some(edit) = edit {
                edit.apply(&mut model.tickets);
                let reply = runtime.block_on(serve(&store, &name, &TicketRequest::Edit(edit)));
                prop_assert_eq!(reply, TicketReply::Front(model.tickets));
            }
        }
        Ok(())
    });
    result.unwrap();
    assert!(refusals.get() > 0);
}

#[test]
fn tickets_are_kept_as_the_memory_store_keeps_them() {
    let (runtime, store) = connect();
    let result = runner(20).run(&vec((0..2_usize, 0..3_u8, 30..40_i64, 1..6_u32), 1..30), |history| {
        let (names, mut model, mut now) = ([new_name(), new_name()], TicketStore::default(), ServerTime(0));
        for (lock, kind, number, limit) in history {
            let front =
                Front { first: number + 28, keep_alive: KeepAlive { at: now, cutoff: ServerTime(0) } };
            let request = match kind {
                0 => TicketRequest::Renew { number, host: "$host".into(), pid: u32::MAX, purge_at: now },
                1 => TicketRequest::Return(number),
                _ => TicketRequest::List(front.live_tickets(number + 4, now, limit)),
            };
            let reply = runtime.block_on(serve(&store, &names[lock], &request));
            if let TicketReply::Renewed(at) = reply {
                now = at;
            }
            prop_assert_eq!(reply, model.serve(&names[lock], &request, None, now));
        }
        Ok(())
    });
    result.unwrap();
}

#[test]
fn a_join_that_tickets_keep_out_writes_nothing_alone_or_in_a_batch() {
    let (runtime, store) = connect();
    let join = some_join();
    let join = Join { once: false, has_turn: false, waiting_term: Some(join.term), ..join };
    let (names, change) = ([new_name(), new_name()], Change { joins: vec![join], ..Change::default() });
    runtime.block_on(async {
        write(&store, Form::Single, &names[..1], &Change { bars: vec!["old".into()], ..Change::default() })
            .await;
        serve(
            &store,
            &names[0],
            &TicketRequest::Edit(FrontEdit::Cover { number: 1, keep_alive: KeepAlive::default() }),
        )
        .await;
        let before = stored(&store, &names[0]).await;
        assert!(matches!(
            write(&store, Form::Join(NameMix::Mixed), &names[..1], &change).await[..],
            [Outcome::KeptOut]
        ));
        assert!(matches!(
            write(&store, Form::Join(NameMix::Mixed), &names, &change).await[..],
            [Outcome::Missed, Outcome::Written(_)]
        ));
        assert_eq!(stored(&store, &names[0]).await, before);
    });
}
