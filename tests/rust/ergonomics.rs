//! Code that a Rust programmer expects to work.

use std::time::Duration;

use mongo_locked::testing::TestStore;
use mongo_locked::{Error, LockInfo, Locks, Once, Revoke, Run, Shared};

const HOUR: Duration = Duration::from_hours(1);

#[tokio::test]
async fn options_go_in_any_order() {
    let locks = Locks::connect("memory://").await.unwrap();
    let fail = |_| async { Err::<(), _>(anyhow::anyhow!("no paper")) };
    locks.lock("a").history().every(HOUR).once(fail).await.unwrap_err();
    locks.lock("b").history().remember(HOUR).force().once(fail).await.unwrap_err();
    locks
        .lock("c")
        .time_zone("UTC")
        .history()
        .attempts(2)
        .cron("@daily")
        .history()
        .once(fail)
        .await
        .unwrap_err();
    for name in ["a", "b", "c"] {
        assert_eq!(locks.history(name).await.unwrap()[0].error.as_deref(), Some("no paper"), "{name}");
    }
    let shared = locks.lock("d").cron("@yearly").share_with_token(|_| async { Ok::<_, Error>(7) }).await;
    assert!(matches!(shared, Ok(Shared::Ran((7, _)))));
}

#[tokio::test]
async fn an_error_type_needs_no_display_without_a_history() {
    struct Opaque;
    impl From<Error> for Opaque {
        fn from(_: Error) -> Self {
            Self
        }
    }
    let locks = Locks::connect("memory://").await.unwrap();
    let job = locks.lock("x").every(HOUR).once(|_| async { Ok::<_, Opaque>(1) });
    assert!(matches!(job.await, Ok(Once::Ran(1))));
}

#[tokio::test]
async fn a_schedule_is_spawned_with_an_async_closure_that_has_state() {
    let (store, (counts, counted)) = (TestStore::new(), std::sync::mpsc::channel());
    let schedule = Locks::connect(store.uri()).await.unwrap().lock("x").every(HOUR).schedule().unwrap();
    let mut ticks = Vec::new();
    let task = tokio::spawn(schedule.run_stateful(async move |lease| {
        ticks.push(lease.tick());
        counts.send(ticks.len())
    }));
    store.advance(HOUR * 3).await.unwrap();
    schedule.stop().await;
    task.await.unwrap();
    assert_eq!(counted.try_iter().collect::<Vec<_>>(), [1, 2, 3]);
}

#[tokio::test]
async fn an_election_takes_an_async_closure_that_borrows_its_state() {
    let election = Locks::connect("memory://").await.unwrap().lock("x").elect().unwrap();
    let mut tokens = Vec::new();
    let lead = async |lease: mongo_locked::Lease| {
        tokens.push(lease.token());
        if tokens.len() == 2 {
            election.stop().await;
        }
        Ok::<_, Error>(())
    };
    election.run_stateful(lead).await;
    assert!(matches!(tokens[..], [first, second] if first < second));
}

#[tokio::test]
async fn what_serializes_also_deserializes() {
    let locks = Locks::connect("memory://").await.unwrap();
    let job = || locks.lock("x").every(HOUR).history().force();
    job().once(|_| async { Err::<(), _>(anyhow::anyhow!("no paper")) }).await.unwrap_err();
    assert_eq!(
        locks.lock("x").remember(HOUR).once(|_| async { Ok::<_, Error>(()) }).await.unwrap(),
        Once::Ran(())
    );
    let evicted = locks.lock("x").acquire().await.unwrap();
    assert!(locks.revoke("x", Revoke::token(evicted.token()).now().note("hung")).await.unwrap());
    assert!(locks.acquire_lock("x", HOUR, "next").await.unwrap());
    let token = locks.inspect("x").await.unwrap().holders[0].token;
    assert!(locks.revoke("x", Revoke::token(token)).await.unwrap());

    let (lock, runs) = (locks.inspect("x").await.unwrap(), locks.history("x").await.unwrap());
    assert!(
        lock.previous.is_some()
            && lock.last.is_some()
            && lock.holders[0].revoked.is_some()
            && runs[0].tick.is_some()
    );
    let json = serde_json::to_string(&(&lock, &runs)).unwrap();
    assert_eq!(serde_json::from_str::<(LockInfo, Vec<Run>)>(&json).unwrap(), (lock, runs));
}

#[tokio::test]
async fn on_error_may_be_given_after_the_schedule_has_started() {
    let (store, (told, reports)) = (TestStore::new(), std::sync::mpsc::channel());
    let locks = Locks::connect(store.uri()).await.unwrap();
    let schedule = locks.lock("x").every(HOUR).attempts(1).schedule().unwrap();
    tokio::spawn(schedule.run(|_| async { Err("no paper") }));
    let _schedule = schedule.on_error(move |error| told.send(error.error.to_string()).unwrap());
    store.advance(HOUR).await.unwrap();
    assert_eq!(reports.try_iter().collect::<Vec<_>>(), ["no paper"]);
}
