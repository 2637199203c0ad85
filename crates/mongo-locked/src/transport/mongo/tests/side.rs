//! Side documents.

use mongo_locked_core::rules::history::{HistoryEdit, HistoryRecord};
use mongo_locked_core::rules::job::{PauseRecord, TriggerRecord};
use mongo_locked_core::rules::run::{Remarks, RunOutcome, RunRecord};
use mongo_locked_core::rules::side::{SideChange, SideDocument, SideKind, ValueRecord};
use mongo_locked_core::side_store::SideStore;
use mongo_locked_spec::cron::Timetable;

use super::changes::run;
use super::*;

fn change() -> impl Strategy<Value = SideChange> {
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
            history.put(first.ended(RunOutcome::Succeeded, &Remarks::default(), next));
        }
        if is_forced {
            let pause =
                PauseRecord { at, until: next, by: "$by".into(), note: (runs > 0).then(|| "$note".into()) };
            history.describe(&Timetable::every(Duration::from_hours(1)), runs > 0);
            history.begin_pause(pause, None);
            history.trigger = Some(TriggerRecord { id: "$id".into(), at, is_taken: runs > 0 });
        }
        history.keep_until(ServerTime(4_000_000_000_000));
        SideChange::History(Arc::new(HistoryEdit { replaces, changed: history, dropped: vec![runs] }))
    });
    let value = (0..4_i64, weighted(0.8, select(&["$json", "1"][..])), any::<bool>()).prop_map(
        |(token, json, is_contested)| SideChange::Value {
            value: ValueRecord { token, json: json.map(Into::into) },
            keep: Memory::For(Duration::from_hours(1)),
            is_contested,
        },
    );
    prop_oneof![history, value, put_run(), revision().prop_map(SideChange::Notify)]
}

fn put_run() -> impl Strategy<Value = SideChange> {
    run().prop_map(|run| SideChange::Run { run: Arc::new(run), revision: "$put".into() })
}

/// The server adds its own time to the revision of a run's change.
fn timeless(mut side: Option<SideDocument>) -> Option<SideDocument> {
    if let Some(SideDocument::History(HistoryRecord { revision, .. })) = &mut side {
        *revision = revision.as_ref().and_then(|revision| revision.split('@').next()).map(Into::into);
    }
    side
}

#[test]
fn side_documents_are_changed_as_the_rules_say() {
    check_changes(20, &vec(vec(change(), 1..4), 1..6));
}

#[test]
fn runs_that_come_in_any_order_are_kept_as_the_rules_say() {
    check_changes(5, &vec(vec(put_run(), 10..20), 3..6));
}

fn check_changes(cases: u32, batches: &impl Strategy<Value = Vec<Vec<SideChange>>>) {
    let (runtime, store) = connect();
    let execute = |request| runtime.block_on(store.locks.execute(&request)).unwrap();
    let result = runner(cases).run(batches, |batches| {
        let (name, mut model) = (new_name(), SideStore::default());
        for batch in batches {
            let expected: Vec<bool> =
                batch.iter().map(|change| model.change(&name, change, ServerTime(0))).collect();
            let Response::SideChanged(landed) = execute(Request::ChangeSide(
                batch.into_iter().map(|change| (name.clone(), change)).collect(),
            )) else {
                panic!()
            };
            prop_assert_eq!(landed.into_iter().map(Result::unwrap).collect::<Vec<_>>(), expected);
            for kind in [SideKind::History, SideKind::Value, SideKind::Notification] {
                let Response::Snapshots(mut found) = execute(Request::GetSide(kind, vec![name.clone()]))
                else {
                    panic!()
                };
                prop_assert_eq!(
                    timeless(found.remove(0).side),
                    timeless(model.get(kind, &name, ServerTime(0)))
                );
            }
        }
        Ok(())
    });
    result.unwrap();
}
