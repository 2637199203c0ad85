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

use mongo_locked_core::bson::{DateTime, doc};
use mongo_locked_core::request::{Form, Write};
use mongo_locked_core::rules::change::{Change, Join, Leave, Renew, Revoke};
use mongo_locked_core::rules::record::{LeaseId, LockRecord, Name, SHARED};
use mongo_locked_core::rules::time::ServerTime;
use mongo_locked_core::wire::document;

use super::*;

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
        Join { id, limit, holder, host, pid: u32::MAX, owner, term, waiting_term, once, has_turn: false }
    })
}

fn leave() -> impl Strategy<Value = Leave> {
    (id(), any::<bool>(), weighted(0.5, 0..8_i64), weighted(0.3, term()), any::<bool>()).prop_map(
        |(id, started, told_of, remember, expects_lease)| Leave {
            id,
            started,
            told_of,
            remember,
            expects_lease,
        },
    )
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
    let bar = weighted(0.1, id()).prop_map(Vec::from_iter);
    (0..50_i64, weighted(0.15, revoke), vec(leave(), 0..2), bar, renewals(), vec(join(), 0..3)).prop_map(
        |(seq, revoke, leaves, bars, renewals, joins)| Change { seq, revoke, leaves, bars, renewals, joins },
    )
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
            let write = Write { name: name.clone(), change };
            let written =
                runtime.block_on(store.locks.write_at(&write, DateTime::from_millis(now.0))).unwrap();
            prop_assert_eq!(written.record(), model.as_ref());
        }
        Ok(())
    });
    result.unwrap();
}

async fn write(store: &Mongo, form: Form, names: &[Name], change: &Change) -> Vec<Outcome> {
    let writes = names.iter().map(|name| Write { name: name.clone(), change: change.clone() }).collect();
    match store.locks.execute(&Request::Write(form, writes)).await {
        Ok(Response::Written(outcomes)) => outcomes,
        other => panic!("{other:?}"),
    }
}

async fn stored(store: &Mongo, name: &Name) -> Option<LockRecord> {
    let found = store.query(doc! { "find": "locks", "filter": { "_id": &**name } }).await.unwrap();
    found.first().map(|found| document::parse(found).unwrap())
}

/// Whatever the client has guessed of a lock, a write of any form does what the rules do, or misses and does nothing.
#[test]
fn every_form_of_write_agrees_with_the_rules() {
    let (runtime, store) = connect();
    let first_join = |join| Change { joins: vec![Join { once: false, ..join }], ..Change::default() };
    let last_leave =
        |id| Change { leaves: vec![Leave { id, started: true, ..Leave::default() }], ..Change::default() };
    let change = prop_oneof![
        3 => join().prop_map(move |join| (Form::Join, first_join(join))),
        3 => id().prop_map(move |id| (Form::Leave, last_leave(id))),
        1 => renewals().prop_map(|renewals| (Form::Renewal, Change { renewals, ..Change::default() })),
        3 => change().prop_map(|change| (Form::General, change)),
    ];
    // Each step applies one change to a run of five locks, so that batches meet records in different states.
    let result = runner(40).run(&vec((change, 0..5_usize, 1..5_usize), 1..16), |history| {
        let (names, mut models) = ([(); 5].map(|()| new_name()), [const { None::<LockRecord> }; 5]);
        for ((form, change), first, count) in history {
            let batch = first..(first + count).min(5);
            let mut change = aim(change, &models[first].clone().unwrap_or_default());
            // The shortcut for a leave is only for a lease that has not expired.
            change.joins.iter_mut().for_each(|join| join.term = Duration::from_hours(1));
            change.joins.iter_mut().for_each(|join| join.waiting_term = join.waiting_term.map(|_| join.term));
            let outcomes = runtime.block_on(write(&store, form, &names[batch.clone()], &change));
            for (index, outcome) in batch.zip(outcomes) {
                let (model, stored) = (&mut models[index], runtime.block_on(stored(&store, &names[index])));
                let meets_expectations = change
                    .expected_leases()
                    .all(|id| model.as_ref().is_some_and(|model| model.lease(id).is_some()));
                // A lease that left in the last write cannot be told from one that leaves in this.
                let is_moot = form == Form::Leave && stored == *model;
                match (&outcome, &stored) {
                    (Outcome::Written(written), Some(stored)) => {
                        prop_assert!(written.record().is_none_or(|record| record == stored));
                        prop_assert!(
                            change
                                .leaves
                                .iter()
                                .all(|leave| form != Form::Leave || stored.lease(&leave.id).is_none())
                        );
                        prop_assert!(meets_expectations || !matches!(written, Written::ReadBack(_)));
                        if !is_moot {
                            change.apply(model.get_or_insert_default(), stored.written_at);
                        }
                    }
                    // An upsert that has found no document, and so none of the leases that it expected.
                    (Outcome::Missed | Outcome::Unclear, Some(stored))
                        if model.is_none() && !meets_expectations =>
                    {
                        change.apply(model.insert(LockRecord::default()), stored.written_at);
                    }
                    (Outcome::Missed, _) => {
                        prop_assert!(matches!(form, Form::Join | Form::Leave) || !meets_expectations);
                    }
                    (Outcome::Unclear, _) if is_moot => {}
                    (Outcome::Unclear | Outcome::Written(Written::Missing), None) => {
                        prop_assert!(!change.creates());
                    }
                    _ => prop_assert!(false, "{outcome:?}"),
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
        let top = store.run_in("admin", doc! { "top": 1 }).await.unwrap();
        let totals =
            top.get_document("totals").unwrap().get_document(format!("{}.locks", store.locks.database));
        document::as_integer(totals.unwrap().get_document("insert").unwrap().get("count").unwrap()).unwrap()
    };
    runtime.block_on(async {
        // Inserts begin after a run of fresh names, once the machine is calm enough for a tight clock sample.
        for _ in 0..2000 {
            let (name, before) = (new_name(), store.server_time().await.unwrap());
            write(&store, Form::Join, std::slice::from_ref(&name), &change).await;
            let (record, mut model) = (stored(&store, &name).await.unwrap(), LockRecord::default());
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
