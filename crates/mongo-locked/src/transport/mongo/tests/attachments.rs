//! Histories and shared values.

use mongo_locked_core::rules::attachment::{Attachment, Attachments, HistoryEdit, Save, ValueRecord};
use mongo_locked_core::rules::history::{HistoryRecord, RunOutcome, RunRecord};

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
