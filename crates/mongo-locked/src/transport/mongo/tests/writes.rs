//! Each form of write to a lock.

use std::collections::HashMap;

use super::changes::{aim, change, first_join, id, join, renewals, routine_change, some_join};
use super::*;

#[test]
fn the_general_write_agrees_with_the_rules() {
    check_histories(change());
}

#[test]
fn a_routine_write_agrees_with_the_rules_or_leaves_the_record_to_the_general_one() {
    check_histories(prop_oneof![6 => routine_change(), 1 => change()]);
}

fn check_histories(change: impl Strategy<Value = Change>) {
    let (runtime, store) = connect();
    // Time also goes backwards, as it does for a stalled write or after a failover.
    let step = select(&[0, 0, 1, 1, 1000, 4000, -3000, 30_000, 1_200_000][..]);
    let result = runner(60).run(&vec((step, change), 1..40), |history| {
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

#[test]
fn a_routine_write_to_a_damaged_document_fails_and_takes_out_no_lease() {
    let (runtime, store) = connect();
    let join_as = |id: &str, is_familiar| {
        let (term, limit) = (Duration::from_hours(1), SHARED);
        Change { is_familiar, ..first_join(Join { id: id.into(), term, limit, ..some_join() }) }
    };
    let damages = [
        (doc! { "$unset": { "leases.0.expiresAt": 1 } }, true),
        (doc! { "$set": { "leases.0.pid": "x" } }, true),
        (doc! { "$set": { "v": 2 } }, false),
        (doc! { "$unset": { "token": 1 } }, false),
        (doc! { "$rename": { "leases": "elsewhere" } }, false),
    ];
    for (damage, is_written) in damages {
        runtime.block_on(async {
            let (name, database) = (new_name(), &store.locks.database);
            let find = doc! { "findAndModify": "locks", "query": { "_id": &*name }, "update": { "$unset": { "x": 1 } } };
            let read = async || store.run_in(database, find.clone()).await.unwrap().remove("value").unwrap();
            write(&store, Form::Single, std::slice::from_ref(&name), &join_as("holder", false)).await;
            let update = doc! { "update": "locks", "updates": [{ "q": { "_id": &*name }, "u": &damage }] };
            store.run_in(database, update).await.unwrap();
            let before = read().await;

            let writes = vec![Write { name: name.clone(), change: join_as("second", true) }];
            let failure = store.locks.execute(&Request::Write(Form::General, writes)).await.unwrap_err();
            assert_eq!(failure.error.kind(), crate::ErrorKind::Incompatible, "{damage}");
            let after = read().await;
            assert_eq!(after != before, is_written, "{damage}");
            let first = |found: &mongo_locked_core::bson::Bson| found.as_document()?.get_array("leases").ok()?.first().cloned();
            assert_eq!(first(&after), first(&before), "{damage}");
        });
    }
}

/// Whatever the client has guessed of a lock, a write of any form does what the rules do, or misses and does nothing.
#[test]
fn every_form_of_write_agrees_with_the_rules() {
    check_every_form(NameMix::Mixed);
}

#[test]
fn every_form_of_write_agrees_with_the_rules_where_old_names_are_expected() {
    check_every_form(NameMix::Old);
}

fn check_every_form(mix: NameMix) {
    let (runtime, store) = connect();
    let last_leave =
        |id| Change { leaves: vec![Leave { id, started: true, ..Leave::default() }], ..Change::default() };
    let change = prop_oneof![
        3 => join().prop_map(move |join| (Form::Join(mix), first_join(join))),
        3 => id().prop_map(move |id| (Form::Leave, last_leave(id))),
        1 => renewals().prop_map(|renewals| (Form::Renewal, Change { renewals, ..Change::default() })),
        3 => change().prop_map(|change| (Form::General, change)),
    ];
    // Each step applies one change to a run of five locks, so that batches meet records in different states.
    let result = runner(40).run(&vec((change, 0..5_usize, 1..5_usize), 1..16), |history| {
        let (names, mut models) = ([(); 5].map(|()| new_name()), [const { None::<LockRecord> }; 5]);
        for (seq, ((form, change), first, count)) in (1..).zip(history) {
            let batch = first..(first + count).min(5);
            let mut change = Change { seq, ..aim(change, &models[first].clone().unwrap_or_default()) };
            // The shortcut for a leave is only for a lease that has not expired.
            change.joins.iter_mut().for_each(|join| join.term = Duration::from_hours(1));
            change.joins.iter_mut().for_each(|join| join.waiting_term = join.waiting_term.map(|_| join.term));
            change.swaps.iter_mut().for_each(|swap| swap.term = Duration::from_hours(1));
            let outcomes = runtime.block_on(write(&store, form, &names[batch.clone()], &change));
            for (index, outcome) in batch.zip(outcomes) {
                let (model, stored) = (&mut models[index], runtime.block_on(stored(&store, &names[index])));
                let meets_expectations = change
                    .expected_leases()
                    .all(|id| model.as_ref().is_some_and(|model| model.lease(id).is_some()));
                // A lease that left in the last write cannot be told from one that leaves in this.
                let is_moot = form == Form::Leave && stored == *model;
                match (&outcome, &stored) {
                    (Outcome::Written(written) | Outcome::Applied(written), Some(stored)) => {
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
                        prop_assert!(matches!(form, Form::Join(_) | Form::Leave) || !meets_expectations);
                    }
                    (Outcome::Unclear, _) if is_moot => {}
                    (
                        Outcome::Unclear
                        | Outcome::Written(Written::Missing)
                        | Outcome::Applied(Written::Missing),
                        None,
                    ) => {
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
fn in_one_statement_each_old_name_gets_its_own_join_and_every_other_is_missed() {
    let (runtime, store) = connect();
    let join = some_join();
    let write_of = |(n, name): (u64, &str)| {
        let (id, holder) = (format!("$id{n}").into(), format!("$holder{n}").into());
        let (term, owner) = (Duration::from_secs(60 + n), (n == 0).then(|| "$owner".into()));
        let change = first_join(Join { id, holder, term, owner, ..join.clone() });
        Write { name: name.into(), change: Change { seq: 7, ..change } }
    };
    let names = ["$z", "held", "a", "new", "barred", "queued", "damaged", "m"];
    let writes: Vec<Write> = (0..).zip(names).map(write_of).collect();
    runtime.block_on(async {
        let old: Vec<Name> = names.into_iter().filter(|name| *name != "new").map(Name::from).collect();
        let bar = |id: &str| Change { bars: vec![id.into()], ..Change::default() };
        write(&store, Form::General, &old, &bar("old")).await;
        write(&store, Form::Single, &["barred".into()], &bar("$id4")).await;
        write(&store, Form::Single, &["held".into()], &write_of((99, "")).change).await;
        let cover = TicketRequest::Edit(FrontEdit::Cover { number: 1, keep_alive: KeepAlive::default() });
        serve(&store, &"queued".into(), &cover).await;
        let damage = doc! { "q": { "_id": "damaged" }, "u": { "$set": { "last": 5 } } };
        store.run_in(&store.locks.database, doc! { "update": "locks", "updates": [damage] }).await.unwrap();
        let mut idle = HashMap::new();
        for name in ["$z", "a", "m"] {
            idle.insert(name, stored(&store, &name.into()).await.unwrap());
        }

        let reply = store.locks.execute(&Request::Write(Form::Join(NameMix::Old), writes.clone())).await;
        let Ok(Response::Written(outcomes, _)) = reply else { panic!("{reply:?}") };
        for (Write { name, change }, outcome) in writes.iter().zip(outcomes) {
            match (&**name, outcome) {
                (name, Outcome::Written(Written::ReadBack(record))) => {
                    let mut model = idle.remove(name).unwrap();
                    change.apply(&mut model, record.written_at);
                    assert_eq!(record, model);
                }
                ("held" | "new" | "barred" | "queued" | "damaged", Outcome::Missed) => {}
                other => panic!("{other:?}"),
            }
        }
    });
}

/// If busy names counted as old ones, the next batch would miss a new name. That would put it in the queue for general
/// writes, behind all the busy ones.
#[test]
fn a_new_name_that_follows_many_busy_ones_is_not_missed() {
    let (runtime, store) = connect();
    let join_as = |id: &str| first_join(Join { id: id.into(), term: Duration::from_hours(1), ..some_join() });
    let busy: Vec<Name> = (0..40).map(|n| format!("busy{n}").into()).collect();
    runtime.block_on(async {
        write(&store, Form::General, &busy, &join_as("holder")).await;
        let form = Form::Join(NameMix::Mixed);
        let writes = busy.iter().map(|name| Write { name: name.clone(), change: join_as("first") }).collect();
        let reply = store.locks.execute(&Request::Write(form, writes)).await;
        assert!(matches!(reply, Ok(Response::Written(_, joins)) if joins == JoinStats::default()));
        write(&store, form, &[busy[0].clone(), "new".into()], &join_as("second")).await;
        assert!(stored(&store, &"new".into()).await.is_some_and(|record| record.leases.len() == 1));
    });
}

#[test]
fn an_insert_stores_what_the_rules_say_and_never_an_early_time() {
    let (runtime, store) = connect();
    let change = first_join(some_join());
    let inserts = || async {
        let top = store.run_in("admin", doc! { "top": 1 }).await.unwrap();
        let totals =
            top.get_document("totals").unwrap().get_document(format!("{}.locks", store.locks.database));
        document::as_integer(totals.unwrap().get_document("insert").unwrap().get("count").unwrap()).unwrap()
    };
    runtime.block_on(async {
        // Inserts begin once the machine is calm enough for a tight clock sample.
        for _ in 0..2000 {
            let (name, before) = (new_name(), store.locks.server_time().await.unwrap());
            write(&store, Form::Join(NameMix::New), std::slice::from_ref(&name), &change).await;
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
