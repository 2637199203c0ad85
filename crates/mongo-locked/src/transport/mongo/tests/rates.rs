//! Rates.

use std::collections::VecDeque;

use mongo_locked_core::rules::rate::{Pace, Party, RateChange, RateRecord};
use mongo_locked_core::rules::side::{SideChange, SideDocument};
use mongo_locked_spec::Rate;

use super::*;

fn change(count: u32, period: Duration) -> impl Strategy<Value = RateChange> {
    let waits = select(vec![Duration::ZERO, period / 3, period * 2, Duration::MAX]);
    let weights = prop_oneof![Just(1), 1..=count];
    let party = (1..4_u32, weights, 1..9_u32, waits, select(&[1, 1, 1, 2][..])).prop_map(
        move |(burst, weight, callers, wait, slower)| Party {
            pace: Pace {
                rate: Rate { count, period: period * slower },
                burst,
                weight,
                patience: Duration::ZERO,
            },
            callers: if weight == 1 { callers } else { 1 },
            wait,
            padding: Duration::from_millis(u64::from(callers % 3) * 70),
        },
    );
    let book = (vec(party, 1..17), 0..3_u64)
        .prop_map(|(parties, lead)| RateChange::Book { parties, lead: Duration::from_millis(lead * 20) });
    prop_oneof![
        6 => book,
        1 => (0..4_u32).prop_map(move |periods| RateChange::BackOff(period * periods)),
        1 => (0..5000_i64).prop_map(RateChange::Probe),
    ]
}

#[test]
fn a_rate_is_changed_as_the_rules_say() {
    let (runtime, store) = connect();
    let rates = (select(&[1, 7, 1000, 1_000_000_000][..]), select(&[1, 1000, 86_400_000][..]));
    let changes =
        rates.prop_flat_map(|(count, period)| vec(change(count, Duration::from_millis(period)), 1..12));
    let result = runner(40).run(&changes, |changes| {
        let (name, mut model, mut purge_at) = (new_name(), RateRecord::default(), ServerTime(0));
        let mut changes = VecDeque::from(changes);
        while let Some(change) = changes.pop_front() {
            let request = Request::ChangeSide(vec![(name.clone(), SideChange::Rate(change.clone()))]);
            let Ok(Response::Snapshots(mut found)) = runtime.block_on(store.locks.execute(&request)) else {
                panic!()
            };
            let found = found.remove(0);
            let kept_until;
            (model, kept_until) = change.apply(model, found.now);
            prop_assert_eq!(found.side, Some(SideDocument::Rate(model.clone())), "{:?}", found.record);

            // Some refunds come at once, and some too late.
            if let RateChange::Book { parties, .. } = &change {
                let slots = model.slots(&parties.iter().map(|party| party.pace).collect::<Vec<_>>());
                for (index, some) in slots.chunks(parties.len()).rev().take(3).enumerate() {
                    changes.insert(
                        changes.len().min((parties.len() + index) % 3),
                        RateChange::refund(some.to_vec()),
                    );
                }
            }
            if !matches!(change, RateChange::Probe(_)) {
                purge_at = purge_at.max(kept_until);
            }
            let find = doc! { "find": "locks", "filter": { "_id": { "rate": &*name } } };
            let stored = runtime.block_on(store.query(find)).unwrap();
            prop_assert_eq!(document::time(&stored[0], "purgeAt"), Some(purge_at));
        }
        Ok(())
    });
    result.unwrap();
}
