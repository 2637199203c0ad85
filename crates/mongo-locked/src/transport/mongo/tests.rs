//! The pipelines must do exactly what the pure rules do.

use std::collections::HashMap;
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
use mongo_locked_core::request::{Form, TicketReply, TicketRequest, Write};
use mongo_locked_core::rules::attachment::{Attachment, Attachments, HistoryEdit, Save, ValueRecord};
use mongo_locked_core::rules::change::{Change, Join, Keeper, Leave, Renew, Revoke, Swap};
use mongo_locked_core::rules::history::{HistoryRecord, RunOutcome, RunRecord};
use mongo_locked_core::rules::mark::{Memory, Tick};
use mongo_locked_core::rules::record::{LeaseId, LockRecord, Name, SHARED};
use mongo_locked_core::rules::ticket::{Front, FrontEdit, Vouch};
use mongo_locked_core::rules::time::ServerTime;
use mongo_locked_core::ticket_store::TicketStore;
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
    let mode = select(&[(1, 1), (1, 1), (2, 1), (3, 1), (3, 2), (3, 3), (200, 150), (SHARED, 1)][..]);
    let kind = (mode, weighted(0.2, Just("$owner")), prop::bool::weighted(0.2));
    let parts = (id(), kind, term(), weighted(0.8, term()), any::<bool>());
    parts.prop_map(|(id, ((limit, weight), owner, once), term, waiting_term, has_turn)| {
        let (holder, host, owner) = (format!("$holder.{id}").into(), "$host".into(), owner.map(Into::into));
        Join { id, limit, weight, holder, host, pid: u32::MAX, owner, term, waiting_term, once, has_turn }
    })
}

fn memory() -> impl Strategy<Value = Memory> {
    prop_oneof![
        term().prop_map(Memory::For),
        select(&[1, 4_000_000_000_000][..]).prop_map(|end| Memory::Until(ServerTime(end)))
    ]
}

fn leave() -> impl Strategy<Value = Leave> {
    (id(), any::<bool>(), weighted(0.5, 0..8_i64), weighted(0.3, memory()), any::<bool>()).prop_map(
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

fn swap() -> impl Strategy<Value = Swap> {
    let keepers = [
        Keeper::Handle { owner: "$handle".into() },
        Keeper::Process { holder: "$heir".into(), host: "$other".into(), pid: 2 },
    ];
    (id(), 0..8_i64, id(), term(), select(keepers.to_vec()))
        .prop_map(|(from, token, to, term, keeper)| Swap { from, token, to, term, keeper })
}

/// The tokens in it are small numbers, which `aim` turns into real ones.
fn change() -> impl Strategy<Value = Change> {
    let revoke = (0..8_i64, any::<bool>(), weighted(0.5, Just("$note")))
        .prop_map(|(token, now, note)| Revoke { token, now, by: "$by".into(), note: note.map(Into::into) });
    let bar = weighted(0.1, id()).prop_map(Vec::from_iter);
    (
        0..50_i64,
        weighted(0.15, revoke),
        vec(leave(), 0..2),
        bar,
        vec(swap(), 0..3),
        renewals(),
        vec(join(), 0..3),
    )
        .prop_map(|(seq, revoke, leaves, bars, swaps, renewals, joins)| Change {
            seq,
            revoke,
            leaves,
            bars,
            swaps,
            renewals,
            joins,
        })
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
    // Most swaps get the token of their lease. None makes an id that is in use, which no client would.
    for swap in change.swaps.iter_mut().filter(|swap| swap.token > 0) {
        swap.token = model.lease(&swap.from).map_or(0, |lease| lease.token);
    }
    let mut ids: std::collections::BTreeSet<_> = model.leases.iter().map(|lease| lease.id.clone()).collect();
    change.swaps.retain(|swap| ids.insert(swap.to.clone()));
    change
}

fn connect() -> (Runtime, Mongo) {
    let runtime = Runtime::new().unwrap();
    let store = runtime.block_on(async {
        let options = rust_driver::Options::parse(&Server::Standalone.fresh_uri()).await.unwrap();
        let (database, collection) = (options.0.default_database.clone().unwrap(), "locks".to_owned());
        let timeout = Duration::from_mins(1);
        let (create_indexes, only_looks, route) = (false, false, Route::Rust(Box::new(options)));
        let settings = Settings {
            route,
            database,
            collection,
            timeout,
            create_indexes,
            only_looks,
            tls_implied_by: None,
        };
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
    check_every_form(false);
}

#[test]
fn every_form_of_write_agrees_with_the_rules_where_old_names_are_expected() {
    check_every_form(true);
}

/// Has the store meet so many old names that its next batch of joins is one statement.
async fn expect_old_names(store: &Mongo) {
    let names = [(); 40].map(|()| new_name());
    let join = join().new_tree(&mut runner(1)).unwrap().current();
    let change = Change { joins: vec![Join { once: false, weight: 1, ..join }], ..Change::default() };
    write(store, Form::General, &names, &Change { bars: vec!["old".into()], ..Change::default() }).await;
    write(store, Form::Join, &names, &change).await;
}

fn check_every_form(expects_old_names: bool) {
    let (runtime, store) = connect();
    let first_join =
        |join| Change { joins: vec![Join { once: false, weight: 1, ..join }], ..Change::default() };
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
        for (seq, ((form, change), first, count)) in (1..).zip(history) {
            let batch = first..(first + count).min(5);
            let mut change = Change { seq, ..aim(change, &models[first].clone().unwrap_or_default()) };
            if expects_old_names && form == Form::Join {
                runtime.block_on(expect_old_names(&store));
            }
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
fn in_one_statement_each_old_name_gets_its_own_join_and_every_other_is_missed() {
    let (runtime, store) = connect();
    let join = join().new_tree(&mut runner(1)).unwrap().current();
    let write_of = |(n, name): (u64, &str)| {
        let (id, holder) = (format!("$id{n}").into(), format!("$holder{n}").into());
        let (term, owner) = (Duration::from_secs(60 + n), (n == 0).then(|| "$owner".into()));
        let join = Join { id, holder, term, owner, once: false, weight: 1, ..join.clone() };
        Write { name: name.into(), change: Change { seq: 7, joins: vec![join], ..Change::default() } }
    };
    let names = ["$z", "held", "a", "new", "barred", "queued", "damaged", "m"];
    let writes: Vec<Write> = (0..).zip(names).map(write_of).collect();
    runtime.block_on(async {
        let old: Vec<Name> = names.into_iter().filter(|name| *name != "new").map(Name::from).collect();
        let bar = |id: &str| Change { bars: vec![id.into()], ..Change::default() };
        write(&store, Form::General, &old, &bar("old")).await;
        write(&store, Form::Single, &["barred".into()], &bar("$id4")).await;
        write(&store, Form::Single, &["held".into()], &write_of((99, "")).change).await;
        let cover = TicketRequest::Edit(FrontEdit::Cover { number: 1, vouch: Vouch::default() });
        serve(&store, &"queued".into(), &cover).await;
        let damage = doc! { "q": { "_id": "damaged" }, "u": { "$set": { "last": 5 } } };
        store.run_in(&store.locks.database, doc! { "update": "locks", "updates": [damage] }).await.unwrap();
        let mut idle = HashMap::new();
        for name in ["$z", "a", "m"] {
            idle.insert(name, stored(&store, &name.into()).await.unwrap());
        }
        expect_old_names(&store).await;

        let reply = store.locks.execute(&Request::Write(Form::Join, writes.clone())).await;
        let Ok(Response::Written(outcomes)) = reply else { panic!("{reply:?}") };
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

/// A miss would put the new name in the queue for general writes, behind all the busy ones.
#[test]
fn a_new_name_that_follows_many_busy_ones_is_not_missed() {
    let (runtime, store) = connect();
    let join = join().new_tree(&mut runner(1)).unwrap().current();
    let join_as = |id: &str| {
        let join =
            Join { id: id.into(), term: Duration::from_hours(1), once: false, weight: 1, ..join.clone() };
        Change { joins: vec![join], ..Change::default() }
    };
    let busy: Vec<Name> = (0..40).map(|n| format!("busy{n}").into()).collect();
    runtime.block_on(async {
        write(&store, Form::General, &busy, &join_as("holder")).await;
        write(&store, Form::Join, &busy, &join_as("first")).await;
        write(&store, Form::Join, &[busy[0].clone(), "new".into()], &join_as("second")).await;
        assert!(stored(&store, &"new".into()).await.is_some_and(|record| record.leases.len() == 1));
    });
}

#[test]
fn an_insert_stores_what_the_rules_say_and_never_an_early_time() {
    let (runtime, store) = connect();
    let join = join().new_tree(&mut runner(1)).unwrap().current();
    let change = Change { joins: vec![Join { once: false, weight: 1, ..join }], ..Change::default() };
    let inserts = || async {
        let top = store.run_in("admin", doc! { "top": 1 }).await.unwrap();
        let totals =
            top.get_document("totals").unwrap().get_document(format!("{}.locks", store.locks.database));
        document::as_integer(totals.unwrap().get_document("insert").unwrap().get("count").unwrap()).unwrap()
    };
    runtime.block_on(async {
        // Inserts begin after a run of fresh names, once the machine is calm enough for a tight clock sample.
        for _ in 0..2000 {
            let (name, before) = (new_name(), store.locks.server_time().await.unwrap());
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

/// The joins of one write are one client's. A write from a crowd also has its client's first lease leave, now and then.
fn write_of_a_crowd(limit: Option<u32>) -> impl Strategy<Value = Change> {
    (0..80_u8, vec(join(), 1..3), prop::bool::weighted(0.2)).prop_map(move |(client, mut joins, leaves)| {
        let own = |id: &str| LeaseId::from(format!("$client{client}-{id}"));
        for join in &mut joins {
            (join.id, join.term, join.limit) =
                (own(&join.id), Duration::from_hours(1), limit.unwrap_or(join.limit));
        }
        let leaves = leaves.then(|| Leave { id: own("a"), ..Leave::default() }).into_iter().collect();
        Change { joins, leaves, ..Change::default() }
    })
}

fn front_edit() -> impl Strategy<Value = FrontEdit> {
    let vouch = || {
        (0..5_i64, 0..5_i64).prop_map(|(at, cutoff)| Vouch { at: ServerTime(at), cutoff: ServerTime(cutoff) })
    };
    prop_oneof![
        (1..6_i64, vouch()).prop_map(|(number, vouch)| FrontEdit::Cover { number, vouch }),
        (0..6_i64, weighted(0.5, 1..6_i64), vouch()).prop_map(|(from, to, vouch)| FrontEdit::Advance {
            from,
            to,
            vouch
        }),
    ]
}

async fn serve(store: &Mongo, name: &Name, request: &TicketRequest) -> TicketReply {
    match store.locks.execute(&Request::Ticket(name.clone(), request.clone())).await {
        Ok(Response::Ticket(reply)) => reply,
        other => panic!("{other:?}"),
    }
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
            let front = Front { first: number + 28, vouch: Vouch { at: now, cutoff: ServerTime(0) } };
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
    let join = join().new_tree(&mut runner(1)).unwrap().current();
    let join = Join { once: false, has_turn: false, waiting_term: Some(join.term), ..join };
    let (names, change) = ([new_name(), new_name()], Change { joins: vec![join], ..Change::default() });
    runtime.block_on(async {
        write(&store, Form::Single, &names[..1], &Change { bars: vec!["old".into()], ..Change::default() })
            .await;
        serve(
            &store,
            &names[0],
            &TicketRequest::Edit(FrontEdit::Cover { number: 1, vouch: Vouch::default() }),
        )
        .await;
        let before = stored(&store, &names[0]).await;
        assert!(matches!(write(&store, Form::Join, &names[..1], &change).await[..], [Outcome::KeptOut]));
        assert!(matches!(
            write(&store, Form::Join, &names, &change).await[..],
            [Outcome::Missed, Outcome::Written(_)]
        ));
        assert_eq!(stored(&store, &names[0]).await, before);
    });
}

fn save() -> impl Strategy<Value = Save> {
    let revision = || select(&["a", "b", "$c"][..]).prop_map(Arc::<str>::from);
    let history = (revision(), weighted(0.7, revision()), 0..3_i64, any::<bool>());
    let history = history.prop_map(|(revision, replaces, runs, is_forced)| {
        let mut history = HistoryRecord { revision: Some(revision), ..HistoryRecord::default() };
        let [previous, at, next, after_next] = [0, 1, 2, 3].map(ServerTime);
        for token in 0..runs {
            let run = RunRecord { is_forced, ..RunRecord::new("$holder".into(), token, at) };
            history.begin(run, Tick { previous, at, next, after_next });
        }
        if let Some(first) = history.run(0).cloned() {
            history.put(first.ended(RunOutcome::Succeeded, Some("$error"), next));
        }
        history.keep_until(ServerTime(4_000_000_000_000));
        Save::History(Arc::new(HistoryEdit { replaces, changed: history, dropped: vec![runs] }))
    });
    let value =
        (0..4_i64, weighted(0.8, select(&["$json", "1"][..]))).prop_map(|(token, json)| Save::Value {
            value: ValueRecord { token, json: json.map(Into::into) },
            keep: Duration::from_hours(1),
        });
    prop_oneof![history, value]
}

#[test]
fn attachments_are_saved_as_the_rules_say() {
    let (runtime, store) = connect();
    let execute = |request| runtime.block_on(store.locks.execute(&request)).unwrap();
    let result = runner(20).run(&vec(vec(save(), 1..4), 1..6), |batches| {
        let (name, mut model) = (new_name(), Attachments::default());
        for batch in batches {
            let expected: Vec<bool> =
                batch.iter().map(|save| save.apply(&mut model, ServerTime(0))).collect();
            let Response::Saved(landed) =
                execute(Request::Save(batch.into_iter().map(|save| (name.clone(), save)).collect()))
            else {
                panic!()
            };
            prop_assert_eq!(landed.into_iter().map(Result::unwrap).collect::<Vec<_>>(), expected);
            let [history, value] = [Attachment::History, Attachment::Value].map(|attachment| {
                let Response::Snapshots(mut found) =
                    execute(Request::InspectWith(attachment, vec![name.clone()]))
                else {
                    panic!()
                };
                found.remove(0)
            });
            prop_assert_eq!(history.history, model.history.clone().unwrap_or_default());
            prop_assert_eq!(value.value, model.value.clone().map(|(value, _)| value));
        }
        Ok(())
    });
    result.unwrap();
}
