//! Histories and shared values.

use mongo_locked_core::rules::attachment::{Attachment, Attachments, HistoryEdit, Save, ValueRecord};
use mongo_locked_core::rules::history::HistoryRecord;
use mongo_locked_core::rules::run::{Remarks, RunOutcome, RunRecord};

use super::changes::run;
use super::*;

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
            history.put(first.ended(RunOutcome::Succeeded, &Remarks::default(), next));
        }
        history.keep_until(ServerTime(4_000_000_000_000));
        Save::History(Arc::new(HistoryEdit { replaces, changed: history, dropped: vec![runs] }))
    });
    let value =
        (0..4_i64, weighted(0.8, select(&["$json", "1"][..]))).prop_map(|(token, json)| Save::Value {
            value: ValueRecord { token, json: json.map(Into::into) },
            keep: Memory::For(Duration::from_hours(1)),
        });
    prop_oneof![history, value, put_run()]
}

fn put_run() -> impl Strategy<Value = Save> {
    run().prop_map(|run| Save::Run { run: Arc::new(run), revision: "$put".into() })
}

/// The server adds its own time to the revision of a run's save.
fn timeless(history: HistoryRecord) -> HistoryRecord {
    let revision = history.revision.as_ref().and_then(|revision| revision.split('@').next()).map(Into::into);
    HistoryRecord { revision, ..history }
}

#[test]
fn attachments_are_saved_as_the_rules_say() {
    check_saves(20, &vec(vec(save(), 1..4), 1..6));
}

#[test]
fn runs_that_come_in_any_order_are_kept_as_the_rules_say() {
    check_saves(5, &vec(vec(put_run(), 10..20), 3..6));
}

fn check_saves(cases: u32, batches: &impl Strategy<Value = Vec<Vec<Save>>>) {
    let (runtime, store) = connect();
    let execute = |request| runtime.block_on(store.locks.execute(&request)).unwrap();
    let result = runner(cases).run(batches, |batches| {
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
            prop_assert_eq!(timeless(history.history), timeless(model.history.clone().unwrap_or_default()));
            prop_assert_eq!(value.value, model.value.clone().map(|(value, _)| value));
        }
        Ok(())
    });
    result.unwrap();
}
