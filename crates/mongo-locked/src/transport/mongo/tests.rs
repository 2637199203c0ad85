//! The pipelines must do exactly what the pure rules do.

use std::time::Duration;

use mongo_locked_rig::Topology as Server;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tokio::runtime::Runtime;

use super::shortcuts::Shortcut;
use super::*;
use crate::transport::Write;
use mongo_locked_core::rules::change::{Change, Join, Leave, Renew, Revoke};
use mongo_locked_core::rules::record::{LeaseId, SHARED};

/// Few ids, so that repeats and late copies are common, and one that looks like a field path.
fn id() -> impl Strategy<Value = LeaseId> {
    select(&["a", "b", "c", "d", "$e"][..]).prop_map(LeaseId::from)
}

fn term() -> impl Strategy<Value = Duration> {
    select(&[1, 4000, 30_000, 3_600_000][..]).prop_map(Duration::from_millis)
}

fn join() -> impl Strategy<Value = Join> {
    let kind = (select(&[1, 1, 2, 3, SHARED][..]), weighted(0.2, Just("$owner")), prop::bool::weighted(0.2));
    (id(), kind, term(), weighted(0.8, term())).prop_map(|(id, (limit, owner, once), term, waiting_term)| {
        let (holder, host, owner) = (format!("$holder.{id}").into(), "$host".into(), owner.map(Into::into));
        Join { id, limit, holder, host, pid: u32::MAX, owner, term, waiting_term, once }
    })
}

fn leave() -> impl Strategy<Value = Leave> {
    (id(), prop::bool::weighted(0.05), weighted(0.5, 0..8_i64), weighted(0.3, term()))
        .prop_map(|(id, bar, told_of, remember)| Leave { id, bar, told_of, remember })
}

fn renewals() -> impl Strategy<Value = Vec<Renew>> {
    proptest::collection::btree_map(id(), (term(), any::<bool>()), 0..3).prop_map(|by_id| {
        by_id.into_iter().map(|(id, (term, holding))| Renew { id, term, holding }).collect()
    })
}

/// The tokens in it are small numbers, which `aim` turns into real ones.
fn change() -> impl Strategy<Value = Change> {
    let revoke = (0..8_i64, any::<bool>(), weighted(0.5, Just("$note")))
        .prop_map(|(token, now, note)| Revoke { token, now, by: "$by".into(), note: note.map(Into::into) });
    (0..50_i64, weighted(0.15, revoke), vec(leave(), 0..2), renewals(), vec(join(), 0..3))
        .prop_map(|(seq, revoke, leaves, renewals, joins)| Change { seq, revoke, leaves, renewals, joins })
}

fn aim(mut change: Change, model: &LockRecord) -> Change {
    let leases = model.leases.iter().map(|lease| lease.token);
    let others =
        model.previous.iter().map(|previous| previous.token).chain(model.last.iter().map(|m| m.token));
    let tokens: Vec<i64> = others.chain(leases).chain([0]).collect();
    let aimed = change.revoke.iter_mut().map(|revoke| &mut revoke.token);
    for token in aimed.chain(change.leaves.iter_mut().filter_map(|leave| leave.told_of.as_mut())) {
        *token = tokens[usize::try_from(*token).unwrap() % tokens.len()];
    }
    change
}

fn connect() -> (Runtime, Mongo) {
    let runtime = Runtime::new().unwrap();
    let store = runtime.block_on(async {
        let options = uri::parse(&Server::Standalone.fresh_uri()).await.unwrap();
        let (database, collection) = (options.default_database.clone().unwrap(), "locks".to_owned());
        let timeout = Duration::from_mins(1);
        let (create_indexes, only_looks, tls_implied_by) = (false, false, None);
        let settings =
            Settings { options, database, collection, timeout, create_indexes, only_looks, tls_implied_by };
        Mongo::connect(settings).await
    });
    (runtime, store.unwrap())
}

fn runner(cases: u32) -> TestRunner {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let rng_seed = RngSeed::Fixed(seed);
    TestRunner::new(Config {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    })
}

fn new_name() -> Name {
    format!("${}", uuid::Uuid::new_v4()).into()
}

#[test]
fn the_general_write_agrees_with_the_rules() {
    let (runtime, store) = connect();
    // Time also goes backwards, as it does for a stalled write or after a failover.
    let step = select(&[0, 0, 1, 1, 1000, 4000, -3000, 30_000, 1_200_000][..]);
    let result = runner(60).run(&vec((step, change()), 1..40), |history| {
        let (name, mut model, mut now) = (new_name(), None::<LockRecord>, ServerTime(1_800_000_000_000));
        for (step, change) in history {
            now.0 += step;
            let change = aim(change, &model.clone().unwrap_or_default());
            if change.creates() || model.is_some() {
                change.apply(model.get_or_insert_default(), now);
            }
            let write = Write { name: name.clone(), change, uncontended: false };
            let stored = runtime.block_on(store.modify(&write, document::date(now).into())).unwrap();
            prop_assert_eq!(&stored.map(|document| document::parse(&document).unwrap()), &model);
        }
        Ok(())
    });
    result.unwrap();
}

#[test]
fn the_shortcuts_agree_with_the_rules() {
    let (runtime, store) = connect();
    let plain_leave = |id| Leave { id, bar: false, told_of: None, remember: None };
    let change = prop_oneof![
        3 => join().prop_map(|join| Change { joins: vec![join], ..Change::default() }),
        3 => id().prop_map(move |id| Change { leaves: vec![plain_leave(id)], ..Change::default() }),
        1 => renewals().prop_map(|renewals| Change { renewals, ..Change::default() }),
        1 => change(),
    ];
    // Each step applies one change to a run of five locks, so that batches meet records in different states.
    let result = runner(40).run(&vec((change, 0..5_usize, 1..5_usize), 1..12), |history| {
        let mut locks: Vec<(Name, Option<LockRecord>)> = (0..5).map(|_| (new_name(), None)).collect();
        for (mut change, first, count) in history {
            // A shortcut is only for a lease that has not expired, and a renewal that misses is written twice.
            change.renewals.truncate(1);
            change.joins.iter_mut().for_each(|join| join.term = Duration::from_hours(1));
            change.joins.iter_mut().for_each(|join| join.waiting_term = join.waiting_term.map(|_| join.term));
            let batch = &mut locks[first..(first + count).min(5)];
            let write = |(name, _): &(Name, _)| Write {
                name: name.clone(),
                change: change.clone(),
                uncontended: true,
            };
            let outcomes = runtime.block_on(store.write(&batch.iter().map(write).collect::<Vec<_>>()));
            for ((name, model), outcome) in batch.iter_mut().zip(outcomes) {
                let stored =
                    runtime.block_on(store.read(std::slice::from_ref(name))).unwrap().pop().map(|(_, r)| r);
                if let Some(record) = outcome.unwrap().record() {
                    prop_assert_eq!(Some(&record.leases), stored.as_ref().map(|stored| &stored.leases));
                }
                if change.creates() || model.is_some() {
                    let (model, stored) = (model.get_or_insert_default(), stored.as_ref().unwrap());
                    change.apply(model, stored.written_at);
                    // After a batch in which only some leaves matched, all are written again.
                    if count > 1 && stored.left.is_empty() {
                        model.left.clear();
                    }
                }
                prop_assert_eq!(&stored, &*model);
            }
        }
        Ok(())
    });
    result.unwrap();
}

#[test]
fn an_insert_stores_what_the_rules_say_and_never_an_early_time() {
    let (runtime, store) = connect();
    let join = join().new_tree(&mut runner(1)).unwrap().current();
    let change = Change { joins: vec![Join { once: false, ..join }], ..Change::default() };
    let inserts = || async {
        let top = store
            .connection
            .database()
            .unwrap()
            .client()
            .database("admin")
            .run_command(doc! { "top": 1 })
            .await;
        let namespace = format!("{}.locks", store.connection.database().unwrap().name());
        let totals = top.unwrap().get_document("totals").unwrap().get_document(namespace).unwrap().clone();
        document::as_integer(totals.get_document("insert").unwrap().get("count").unwrap()).unwrap()
    };
    runtime.block_on(async {
        // Inserts begin after a run of fresh names, once the machine is calm enough for a tight clock sample.
        for _ in 0..2000 {
            let (name, before) = (new_name(), store.now().await.unwrap());
            let write = Write { name: name.clone(), change: change.clone(), uncontended: true };
            store.write(&[write]).await.remove(0).unwrap();
            let stored = store.find(doc! { "_id": &*name }).await.unwrap().remove(0);
            let (record, mut model) = (document::parse(&stored).unwrap(), LockRecord::default());
            change.apply(&mut model, record.written_at);
            assert_eq!(record, model);
            assert!(record.written_at >= before);
            if inserts().await >= 20 {
                return;
            }
        }
        panic!("no join was an insert");
    });
}

/// A read also shows writes that are not yet on disk, and only the batch itself is known to be.
#[test]
fn a_later_copy_of_a_join_does_not_confirm_a_batch() {
    let (runtime, store) = connect();
    let (names, change) = ([new_name(), new_name()], mongo_locked_core::rules::change::tests::join("a", 1));
    let write = |name: &Name, seq| Write {
        name: name.clone(),
        change: Change { seq, ..change.clone() },
        uncontended: true,
    };
    runtime.block_on(async {
        store.write(&[write(&names[0], 2)]).await.remove(0).unwrap();
        let shortcuts = store.shortcut(&names.map(|name| write(&name, 1))).await.unwrap();
        assert!(matches!(shortcuts[..], [Shortcut::Missed, Shortcut::Taken(Ok(_))]));
    });
}
