//! Histories and shared values as they are stored.

use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use mongo_locked::{Error, JobState, Lease, Once, Pause, RunOutcome, Shared};
use mongodb::bson::{DateTime, doc};

use super::{Stored, assert_incompatible};

const HOUR: Duration = Duration::from_hours(1);

/// A schedule whose tick will not change during a test.
const RARELY: &str = "@every 3650 days";

async fn nothing(_: Lease) -> Result<(), Error> {
    std::future::ready(Ok(())).await
}

#[tokio::test]
async fn histories_and_values_keep_their_meaning_and_a_later_release_s_fields() {
    let stored = Stored::with("jobs.json").await;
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
    let kept = doc! { "later": 1, "runs.4102444800000000.forced": true, "runs.1700000000000000.attempt": 1 };
    assert_eq!(stored.documents.count_documents(kept).await.unwrap(), 1);
}

#[tokio::test]
async fn a_forgotten_value_is_computed_again() {
    let locks = Stored::with("jobs.json").await.connect().await;
    assert_eq!(locks.lock("forgotten").remember(HOUR).share(nothing).await.unwrap(), Shared::Ran(()));
}

#[tokio::test]
async fn attempts_without_a_success_keep_their_outcomes_and_their_count() {
    let stored = Stored::with("jobs.json").await;
    let locks = stored.connect().await;
    let runs = locks.history("unfinished").await.unwrap();
    let told: Vec<_> = runs.iter().map(|run| (run.attempt, run.outcome, &*run.holder)).collect();
    assert_eq!(told, [(2, RunOutcome::Lost, "web-2"), (1, RunOutcome::Died, "web-1")]);
    let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    assert_eq!(
        (runs[0].token, runs[0].tick, runs[0].started_at, runs[0].finished_at),
        (1_700_000_060_000_000, Some(at(1_699_920_000)), at(1_700_000_060), Some(at(1_700_000_070)))
    );

    // Attempts count only for the current tick, which no sample can name.
    _ = locks.lock("other").cron(RARELY).once(nothing).await.unwrap();
    let tick = DateTime::from(locks.history("other").await.unwrap()[0].tick.unwrap());
    let current = doc! { "$set": { "progress.tick": tick } };
    stored.documents.update_one(doc! { "_id": { "history": "unfinished" } }, current).await.unwrap();
    let attempt = |lease: Lease| async move { Ok::<_, Error>(lease.attempt()) };
    let job = |attempts| locks.lock("unfinished").cron(RARELY).attempts(attempts).once(attempt);
    assert_eq!(job(2).await.unwrap(), Once::Failed);
    assert_eq!(job(3).await.unwrap(), Once::Ran(3));
}

#[tokio::test]
async fn interrupted_runs_keep_their_outcome_wherever_it_is_stored() {
    let stored = Stored::with("runs.json").await;
    let locks = stored.connect().await;
    let runs = locks.history("deployed").await.unwrap();
    let told: Vec<_> = runs.iter().map(|run| (run.outcome, run.exit_code, run.output.as_deref())).collect();
    let interrupted = (RunOutcome::Interrupted, None, None);
    assert_eq!(told, [interrupted, interrupted, (RunOutcome::Failed, Some(3), Some("no paper\n"))]);
    assert_eq!(locks.lock("invalidated").remember(HOUR).once(nothing).await.unwrap(), Once::Ran(()));
}

#[tokio::test]
async fn a_schedule_catches_up_once_a_tick_has_been_expected() {
    let locks = Stored::with("jobs.json").await.connect().await;
    assert_eq!(locks.history("expected").await.unwrap(), []);

    let schedule = locks.lock("expected").cron(RARELY).schedule().unwrap();
    let run_once = schedule.run(|lease| {
        drop(schedule.stop());
        nothing(lease)
    });
    tokio::time::timeout(Duration::from_mins(1), run_once).await.unwrap();
    assert_eq!(locks.history("expected").await.unwrap()[0].outcome, RunOutcome::Succeeded);
}

#[tokio::test]
async fn jobs_that_were_stored_without_a_description_are_listed_and_can_be_paused() {
    let locks = Stored::with("jobs.json").await.connect().await;
    let jobs: Vec<_> = locks.jobs("").try_collect().await.unwrap();
    let told: Vec<_> = jobs.iter().map(|job| (&*job.name, job.state, job.cron.as_deref())).collect();
    assert_eq!(
        told,
        [
            ("expected", JobState::Overdue, None),
            ("report", JobState::Ok, None),
            ("unfinished", JobState::Overdue, None)
        ]
    );
    assert_eq!(jobs[1].last_failure.as_ref().unwrap().error.as_deref(), Some("exit code 3"));
    assert!(locks.pause("unfinished", Pause::new()).await.unwrap());
    assert_eq!(locks.lock("unfinished").cron("@daily").once(nothing).await.unwrap(), Once::Paused);
}

#[tokio::test]
async fn a_stored_pause_holds() {
    let locks = Stored::with("operating.json").await.connect().await;
    let job = locks.jobs("").next().await.unwrap().unwrap();
    assert_eq!((job.cron.as_deref(), job.time_zone.as_deref()), (Some("0 2 * * *"), Some("Europe/Paris")));
    let pause = job.paused.unwrap();
    assert_eq!(
        (&*pause.by, pause.note.as_deref(), pause.until),
        ("ann@ops-1", Some("the mail server is down"), None)
    );
    assert_eq!(locks.lock("paused").cron("@daily").once(nothing).await.unwrap(), Once::Paused);
}

#[tokio::test]
async fn damage_stops_only_what_rests_on_it() {
    let stored = Stored::with("jobs.json").await;
    let locks = stored.connect().await;
    let damage = doc! { "$set": { "runs": 1, "json": 1 } };
    stored.documents.update_many(doc! { "_id": { "$type": "object" } }, damage).await.unwrap();

    assert_incompatible(
        locks.jobs("report").next().await.unwrap(),
        "lock \"report\": its history is damaged",
    );
    assert_incompatible(locks.history("report").await, "its history is damaged: `runs`");
    assert_incompatible(locks.lock("report").cron("@daily").once(nothing).await, "its history is damaged");
    assert_eq!(locks.lock("report").remember(HOUR).history().once(nothing).await.unwrap(), Once::Ran(()));
    assert_eq!(locks.lock("rates").remember(HOUR).share(nothing).await.unwrap(), Shared::Ran(()));
    assert_eq!(locks.lock("rates").remember(HOUR).share(nothing).await.unwrap(), Shared::Done(()));
}

#[tokio::test]
async fn a_history_is_kept_for_ninety_days_or_two_ticks() {
    let stored = Stored::new().await;
    let locks = stored.connect().await;
    for (cron, days) in [("@hourly", 89..91), ("@yearly", 364..733)] {
        _ = locks.lock(cron).cron(cron).once(nothing).await.unwrap();
        let history = stored.documents.find_one(doc! { "_id": { "history": cron } }).await.unwrap().unwrap();
        let kept =
            history.get_datetime("purgeAt").unwrap().timestamp_millis() - DateTime::now().timestamp_millis();
        assert!(days.contains(&(kept / 86_400_000)), "{cron}: {kept}");
    }
}
