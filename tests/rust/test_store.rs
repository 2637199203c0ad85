//! `TestStore` and `scope`, as an application's unit tests would use them.

#![cfg(test)]

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use mongo_locked::testing::TestStore;
use mongo_locked::{
    Close, Error, ErrorKind, JobState, Lease, Locks, LossReason, Pause, Schedule, mongo_locked,
};
use tokio::time::{Instant, timeout};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

#[mongo_locked("order:{id}", lease = lease)]
async fn capture(id: u8) -> Result<i64, Error> {
    Ok(lease.token())
}

async fn connected() -> (TestStore, Locks) {
    let store = TestStore::starting_at(SystemTime::UNIX_EPOCH + DAY * 20_000).unwrap();
    let locks = Locks::connect(store.uri()).await.unwrap();
    (store, locks)
}

/// A paused runtime that had to wait for another thread would jump to the timeout.
async fn at_once<T>(future: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let output = timeout(SECOND, future).await.expect("the paused clock has moved");
    assert_eq!(started.elapsed(), Duration::ZERO);
    output
}

#[tokio::test(start_paused = true)]
async fn no_call_lets_a_paused_clock_move() -> anyhow::Result<()> {
    let done = |_| async { Ok::<_, Error>(1) };
    for _ in 0..100 {
        let (_, locks) = at_once(connected()).await;
        at_once(locks.scope(capture(1))).await?;
        _ = at_once(locks.lock("cron").cron("@daily").once(done)).await?;
        at_once(locks.lock("history").history().run(done)).await?;
        _ = at_once(locks.lock("value").remember(HOUR).share(done)).await?;
        at_once(locks.inspect("cron")).await?;

        let lease = at_once(locks.lock("queue").acquire()).await?;
        let waiter = tokio::spawn(locks.lock("queue").acquire());
        tokio::task::yield_now().await;
        drop(lease);
        let lease = at_once(waiter).await??;

        let election = locks.lock("leader").elect()?;
        let lead = |lease: Lease| lease.lost().map(|_| Ok::<_, Error>(()));
        at_once(async { tokio::join!(biased; election.run(lead), async { election.stop().await }) }).await;

        let closed = locks.close_with(Close::new().grace(HOUR));
        drop(lease);
        at_once(closed).await;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn only_advance_moves_the_clock() -> anyhow::Result<()> {
    let (store, locks) = connected().await;
    assert!(locks.acquire_lock("deploy", SECOND * 60, "ann").await?);
    let hurried = tokio::spawn(locks.lock("deploy").wait(SECOND * 30).acquire());
    let patient = tokio::spawn(locks.lock("deploy").max_hold(HOUR).acquire());
    tokio::time::sleep(DAY).await;
    store.advance(SECOND * 29).await?;
    assert!(!hurried.is_finished());

    store.advance(SECOND * 2).await?;
    assert_eq!(at_once(hurried).await?.unwrap_err().kind(), ErrorKind::Busy);
    assert!(!patient.is_finished());
    store.advance(HOUR).await?;
    let lease = at_once(patient).await??;
    assert!(lease.is_held());
    store.advance(SECOND * 60).await?;
    assert_eq!(at_once(lease.lost()).await, LossReason::MaxHold);
    Ok(())
}

#[tokio::test]
async fn a_long_queue_is_served_before_the_clock_moves_on() -> anyhow::Result<()> {
    let (store, locks) = connected().await;
    assert!(locks.acquire_lock("queue", SECOND * 5, "ann").await?);
    let wait = || locks.lock("queue").wait(SECOND * 8).run(|_| async { Ok::<_, Error>(()) });
    let waiters: Vec<_> = (0..300).map(|_| tokio::spawn(wait())).collect();
    store.advance(HOUR).await?;
    for waiter in waiters {
        waiter.await??;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_outage_fails_new_calls_and_ends_leases() -> anyhow::Result<()> {
    let (store, locks) = connected().await;
    let lease = locks.lock("held").acquire().await?;
    store.outage(true);
    assert_eq!(at_once(locks.scope(capture(1))).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(at_once(Locks::connect(store.uri())).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(lease.is_held());
    store.advance(SECOND * 30).await?;
    assert_eq!(at_once(lease.lost()).await, LossReason::Expired);

    store.outage(false);
    at_once(locks.scope(capture(1))).await?;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_job_ends_although_an_outage_keeps_it_from_its_history() {
    #[mongo_locked("job", cron = "@daily")]
    async fn job(store: &TestStore) -> Result<(), Error> {
        store.outage(true);
        Ok(())
    }

    let (store, locks) = connected().await;
    at_once(locks.scope(job(&store))).await.unwrap();
}

#[tokio::test]
async fn advance_blocking_works_inside_a_runtime() -> anyhow::Result<()> {
    let (store, locks) = connected().await;
    let lease = locks.lock("job").max_hold(SECOND).acquire().await?;
    store.advance_blocking(SECOND)?;
    assert!(!lease.is_held());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn lose_cancels_a_body() {
    #[mongo_locked("job", on_lost = cancel)]
    async fn job(store: &TestStore) -> Result<(), Error> {
        store.lose("job");
        std::future::pending().await
    }

    let (store, locks) = connected().await;
    assert_eq!(at_once(locks.scope(job(&store))).await.unwrap_err().reason(), Some(LossReason::Revoked));
}

type Ticks = Arc<Mutex<Vec<SystemTime>>>;

fn nightly(locks: &Locks) -> (Schedule, Ticks, impl Fn(Lease) -> Result<(), Error> + use<>) {
    let ticks = Ticks::default();
    let seen = ticks.clone();
    let body = move |lease: Lease| {
        seen.lock().unwrap().extend(lease.tick());
        Ok(())
    };
    (locks.lock("report").cron("0 2 * * *").schedule().unwrap(), ticks, body)
}

fn assert_a_month_of(ticks: &Ticks) {
    let expected: Vec<_> =
        (0..30).map(|day| SystemTime::UNIX_EPOCH + DAY * (20_000 + day) + HOUR * 2).collect();
    assert_eq!(*ticks.lock().unwrap(), expected);
}

async fn a_spawned_schedule_runs_every_tick() {
    let (store, locks) = connected().await;
    let (schedule, ticks, body) = nightly(&locks);
    tokio::spawn(async move { schedule.run(|lease| std::future::ready(body(lease))).await });
    store.advance(DAY * 30).await.unwrap();
    assert_a_month_of(&ticks);
}

#[tokio::test(start_paused = true)]
async fn a_schedule_keeps_up_on_a_paused_runtime() {
    a_spawned_schedule_runs_every_tick().await;
}

#[tokio::test(start_paused = true)]
async fn a_job_can_be_paused_triggered_and_drained() {
    let (store, locks) = connected().await;
    let (schedule, ticks, body) = nightly(&locks);
    tokio::spawn(async move { schedule.run(|lease| std::future::ready(body(lease))).await });
    let state = async || locks.jobs("").next().await.unwrap().unwrap().state;
    store.advance(HOUR).await.unwrap();
    assert!(locks.pause("report", Pause::new().lasting(DAY * 2)).await.unwrap());
    store.advance(DAY).await.unwrap();
    assert!(locks.trigger("report").await.unwrap());
    store.advance(SECOND * 5).await.unwrap();
    assert_eq!(state().await, JobState::Paused);
    store.advance(DAY + HOUR * 2).await.unwrap();
    assert_eq!(state().await, JobState::Ok);
    locks.drain().await;
    store.advance(DAY).await.unwrap();
    assert_eq!(state().await, JobState::Overdue);
    let night = |day: u32| SystemTime::UNIX_EPOCH + DAY * (20_000 + day) + HOUR * 2;
    assert_eq!(*ticks.lock().unwrap(), [night(0), night(2)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schedule_keeps_up_on_another_worker() {
    a_spawned_schedule_runs_every_tick().await;
}

#[test]
fn a_schedule_keeps_up_on_a_thread_with_no_runtime() {
    let (store, locks) = pollster::block_on(connected());
    let (schedule, ticks, body) = nightly(&locks);
    std::thread::scope(|threads| {
        threads.spawn(|| schedule.run_blocking(body));
        store.advance_blocking(DAY * 30).unwrap();
        schedule.stop_blocking();
    });
    assert_a_month_of(&ticks);
}

#[tokio::test]
async fn a_schedule_that_nobody_runs_does_not_stop_the_clock() -> anyhow::Result<()> {
    let (store, locks) = connected().await;
    let _unused = nightly(&locks);
    let lease = locks.lock("job").max_hold(HOUR).acquire().await?;
    store.advance(HOUR).await?;
    assert!(!lease.is_held());
    Ok(())
}

#[tokio::test]
async fn times_out_of_range_are_refused() {
    let errors = [
        TestStore::starting_at(SystemTime::UNIX_EPOCH - SECOND).unwrap_err(),
        TestStore::starting_at(SystemTime::UNIX_EPOCH + DAY * 365 * 300).unwrap_err(),
        TestStore::new().advance(Duration::MAX).await.unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.kind()), [ErrorKind::InvalidArgument; 3]);
}

#[tokio::test]
async fn a_key_wins_over_a_scope_and_a_scope_over_the_default() -> anyhow::Result<()> {
    #[mongo_locked("order:1", locks = locks)]
    fn with(locks: &Locks) -> Result<(), Error> {
        Ok(())
    }

    let [(_, free), (_, busy)] = [connected().await, connected().await];
    let _lease = busy.lock("order:1").acquire().await?;
    busy.set_default();

    let (in_free, in_default) = tokio::join!(free.scope(capture(1)), capture(1));
    assert!(in_free.is_ok() && in_default.is_err());
    assert!(busy.scope(free.scope(capture(1))).await.is_ok());
    assert!(free.scope_blocking(|| pollster::block_on(capture(1))).is_ok());
    assert!(free.scope_blocking(|| with(&busy)).is_err());
    assert!(free.scope(async { tokio::spawn(capture(1)).await }).await?.is_err());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_rate_and_a_spread_go_by_the_store_s_clock() -> anyhow::Result<()> {
    let (store, locks) = connected().await;
    let call = || tokio::spawn(locks.lock("api").rate("1/h").throttle());
    let calls = [call(), call(), call()];
    store.advance(HOUR + SECOND).await?;
    assert_eq!(calls.each_ref().map(tokio::task::JoinHandle::is_finished), [true, true, false]);

    let spreads =
        [locks.lock("outbox").spread(5)?, Locks::connect(store.uri()).await?.lock("outbox").spread(5)?];
    let body = |lease: Lease, _| lease.lost().map(|_| Ok::<_, Error>(()));
    let [first, _] = spreads.each_ref().map(|spread| tokio::spawn(spread.run(body)));
    store.advance(SECOND * 3).await?;
    assert!(spreads.iter().all(|spread| (2..=3).contains(&spread.owned().len())));
    // Its locks stay taken for one margin.
    first.abort();
    store.advance(SECOND * 8).await?;
    assert_eq!(spreads.each_ref().map(|spread| spread.owned().len()), [0, 5]);
    Ok(())
}
