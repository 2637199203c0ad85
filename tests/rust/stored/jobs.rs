//! Histories and shared values as they are stored.

use std::time::Duration;

use mongo_locked::{Error, Once, RunOutcome, Shared};
use mongodb::bson::{DateTime, Document, doc};

use crate::{Stored, assert_incompatible};

const HOUR: Duration = Duration::from_hours(1);

async fn with_fixtures() -> Stored {
    let stored = Stored::new().await;
    let json: Vec<Document> = serde_json::from_str(include_str!("../../fixtures/jobs.json")).unwrap();
    stored.documents.insert_many(json).await.unwrap();
    stored
}

async fn nothing(_: mongo_locked::Lease) -> Result<(), Error> {
    std::future::ready(Ok(())).await
}

#[tokio::test]
async fn histories_and_values_keep_their_meaning_and_a_later_release_s_fields() {
    let stored = with_fixtures().await;
    let locks = stored.connect().await;
    let rates = locks.lock("rates").remember(HOUR).share(|_| async { Ok::<_, Error>(vec![]) });
    assert_eq!(rates.await.unwrap(), Shared::Done(vec![1.08, 0.86]));

    let runs = locks.history("report").await.unwrap();
    let told: Vec<_> = runs.iter().map(|run| (run.outcome, run.error.as_deref())).collect();
    assert_eq!(
        told,
        [(RunOutcome::Succeeded, None), (RunOutcome::Failed, Some("exit code 3")), (RunOutcome::Died, None)]
    );
    assert_eq!(locks.lock("report").cron("@daily").once(nothing).await.unwrap(), Once::Done);

    let history = doc! { "_id": { "history": "report" } };
    stored.documents.update_one(history, doc! { "$set": { "later": 1 } }).await.unwrap();
    locks.lock("report").history().run(nothing).await.unwrap();
    let kept =
        doc! { "later": 1, "runs.4102444800000000.forced": true, "runs.1700000000000000.outcome": "died" };
    assert_eq!(stored.documents.count_documents(kept).await.unwrap(), 1);
}

#[tokio::test]
async fn damage_stops_only_what_rests_on_it() {
    let stored = with_fixtures().await;
    let locks = stored.connect().await;
    let damage = doc! { "$set": { "runs": 1, "json": 1 } };
    stored.documents.update_many(doc! { "_id": { "$type": "object" } }, damage).await.unwrap();

    assert_incompatible(locks.history("report").await, "its history is damaged: `runs`");
    assert_incompatible(locks.lock("report").cron("@daily").once(nothing).await, "its history is damaged");
    assert_eq!(locks.lock("report").every(HOUR).history().once(nothing).await.unwrap(), Once::Ran(()));
    assert_eq!(locks.lock("rates").remember(HOUR).share(nothing).await.unwrap(), Shared::Ran(()));
    assert_eq!(locks.lock("rates").remember(HOUR).share(nothing).await.unwrap(), Shared::Done(()));
}

#[tokio::test]
async fn a_history_is_kept_for_ninety_days_or_two_ticks() {
    let stored = Stored::new().await;
    let locks = stored.connect().await;
    for (cron, days) in [("@hourly", 89..91), ("@yearly", 364..733)] {
        locks.lock(cron).cron(cron).once(nothing).await.unwrap();
        let history = stored.documents.find_one(doc! { "_id": { "history": cron } }).await.unwrap().unwrap();
        let kept =
            history.get_datetime("purgeAt").unwrap().timestamp_millis() - DateTime::now().timestamp_millis();
        assert!(days.contains(&(kept / 86_400_000)), "{cron}: {kept}");
    }
}
