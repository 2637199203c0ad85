//! What each key does.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked::{Error, ErrorKind, Locks, mongo_locked};

use crate::scene::{Scene, kind, until};

#[mongo_locked("job", locks = scene.locks)]
fn plain(scene: &Scene) -> Result<(), Error> {
    Ok(())
}

#[test]
fn a_busy_lock_is_tried_once_and_names_its_holder() {
    let scene = Scene::new();
    let _lease = scene.watcher.lock("job").acquire_blocking().unwrap();
    let error = plain(&scene).unwrap_err();
    assert_eq!((error.kind(), error.lock(), error.holder()), (ErrorKind::Busy, Some("job"), Some("watcher")));
}

macro_rules! ttl_seen_by_others {
    ($scene:ident $(, $ttl:expr)?) => {{
        #[mongo_locked("job", locks = scene.locks $(, ttl = $ttl)?)]
        fn job(scene: &Scene) -> Result<Duration, Error> {
            let lease = &scene.holders("job")[0];
            Ok(lease.expires_at.duration_since(lease.renewed_at).unwrap())
        }
        job(&$scene)
    }};
}

#[test]
fn a_ttl_is_seconds_or_text_or_an_expression() {
    const TWO_MINUTES: Duration = Duration::from_mins(2);

    let scene = Scene::new();
    let seen = [
        (ttl_seen_by_others!(scene), 30_000),
        (ttl_seen_by_others!(scene, 60), 60_000),
        (ttl_seen_by_others!(scene, "90"), 90_000),
        (ttl_seen_by_others!(scene, "20.5s"), 20_500),
        (ttl_seen_by_others!(scene, "1H30m"), 5_400_000),
        (ttl_seen_by_others!(scene, "30 days"), 2_592_000_000),
        (ttl_seen_by_others!(scene, TWO_MINUTES * 2), 240_000),
    ];
    for (ttl, expected) in seen {
        // A lease that is inserted is stamped from an upper bound on the server's time.
        assert!(ttl.as_ref().unwrap().as_millis().abs_diff(expected) < 400, "{ttl:?} for {expected}");
    }
    assert_eq!(kind(ttl_seen_by_others!(scene, Duration::ZERO)), Some(ErrorKind::InvalidArgument));
}

#[tokio::test]
async fn wait_queues_until_the_lock_is_free_or_the_time_is_up() {
    #[mongo_locked("job", locks = locks, wait = "50ms")]
    async fn briefly(locks: &Locks) -> Result<(), Error> {
        Ok(())
    }

    #[mongo_locked("job", locks = locks, wait = 60)]
    async fn patiently(locks: Locks) -> Result<(), Error> {
        Ok(())
    }

    #[mongo_locked("job", locks = locks, wait = "forever")]
    async fn endlessly(locks: Arc<Locks>) -> Result<(), Error> {
        Ok(())
    }

    let scene = Scene::new();
    let lease = scene.watcher.lock("job").acquire().await.unwrap();
    assert_eq!(kind(briefly(&scene.locks).await), Some(ErrorKind::Busy));
    let first = tokio::spawn(patiently(scene.locks.clone()));
    let second = tokio::spawn(endlessly(Arc::new(scene.locks.clone())));
    until(|| scene.waiters("job") == 2).await;
    lease.release().await.unwrap();
    first.await.unwrap().unwrap();
    second.await.unwrap().unwrap();
}

#[test]
fn shared_joins_readers_and_limit_counts_holders() {
    #[mongo_locked("read", locks = scene.locks, shared)]
    fn read(scene: &Scene) -> Result<usize, Error> {
        Ok(scene.holders("read").len())
    }

    #[mongo_locked("slot", locks = scene.locks, limit = 2)]
    fn export(scene: &Scene) -> Result<usize, Error> {
        Ok(scene.holders("slot").len())
    }

    let scene = Scene::new();
    let _reader = scene.watcher.lock("read").shared().acquire_blocking().unwrap();
    assert_eq!(read(&scene).unwrap(), 2);
    let slot = || scene.watcher.lock("slot").limit(2).acquire_blocking().unwrap();
    let _first = slot();
    assert_eq!(export(&scene).unwrap(), 2);
    let _second = slot();
    assert_eq!(kind(export(&scene)), Some(ErrorKind::Busy));
}

#[tokio::test]
async fn taking_the_lock_again_fails_unless_it_is_reentrant() {
    #[mongo_locked("job", locks = scene.locks, reentrant, lease = lease)]
    fn inner(scene: &Scene) -> Result<i64, Error> {
        Ok(lease.token())
    }

    #[mongo_locked("job", locks = scene.locks, reentrant, lease = lease)]
    async fn outer(scene: &Scene, depth: u8) -> Result<i64, Error> {
        assert_eq!(kind(plain(scene)), Some(ErrorKind::Reentered));
        assert_eq!(inner(scene)?, lease.token());
        assert_eq!(scene.holders("job")[0].token, lease.token());
        if depth > 0 {
            assert_eq!(Box::pin(outer(scene, depth - 1)).await?, lease.token());
        }
        Ok(lease.token())
    }

    let scene = Scene::new();
    outer(&scene, 2).await.unwrap();
    assert!(!scene.is_held("job"));
}

#[test]
fn reentrant_wait_queues_like_a_stranger() {
    #[mongo_locked("job", locks = scene.locks, reentrant = wait, every = "3650 days")]
    fn stranger(scene: &Scene) -> Result<(), Error> {
        Ok(())
    }

    let scene = Scene::new();
    let inside = scene.locks.lock("job").run_blocking(|_| stranger(&scene));
    assert_eq!(kind(inside), Some(ErrorKind::Busy));
    stranger(&scene).unwrap();
}

#[tokio::test]
async fn every_skips_the_tick_after_a_success_and_not_after_an_error() {
    type Outcome = anyhow::Result<()>;

    #[mongo_locked("async", locks = locks, every = "3650 days")]
    async fn tick(locks: &Locks, outcome: Outcome) -> Outcome {
        outcome
    }

    #[mongo_locked("sync", locks = locks, every = "3650 days", or_else = |error| Err(error.into()))]
    fn tock(locks: &Locks, outcome: Outcome) -> Outcome {
        outcome
    }

    let Scene { locks, watcher } = &Scene::new();
    let failure = || Err(anyhow::anyhow!("failed"));
    for failed in [tick(locks, failure()).await, tock(locks, failure())] {
        assert_eq!(failed.unwrap_err().to_string(), "failed");
    }
    tick(locks, Ok(())).await.unwrap();
    tock(locks, Ok(())).unwrap();
    for skipped in [tick(watcher, Ok(())).await, tock(watcher, Ok(()))] {
        assert_eq!(skipped.unwrap_err().downcast::<Error>().unwrap().kind(), ErrorKind::Busy);
    }
}

#[test]
fn every_remembers_a_run_that_a_destructor_makes_during_a_panic() {
    struct Cleanup<'a>(&'a Locks);

    #[mongo_locked("job", locks = locks, every = "3650 days")]
    fn job(locks: &Locks) -> Result<(), Error> {
        Ok(())
    }

    impl Drop for Cleanup<'_> {
        fn drop(&mut self) {
            drop(job(self.0));
        }
    }

    let scene = Scene::new();
    let unwind = || {
        let _cleanup = Cleanup(&scene.locks);
        std::panic::resume_unwind(Box::new(()))
    };
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(unwind)).unwrap_err();
    assert!(scene.watcher.inspect_blocking("job").unwrap().last.is_some());
}

#[tokio::test]
async fn or_else_gives_the_value_for_any_return_type() {
    #[mongo_locked("job", locks = scene.locks, or_else = |error| format!("{id} {}", error.kind().code()))]
    async fn text(scene: &Scene, id: u8) -> String {
        format!("{id} ran")
    }

    #[mongo_locked("job", locks = scene.locks, or_else = drop)]
    fn nothing(scene: &Scene, runs: &mut u8) {
        *runs += 1;
    }

    #[mongo_locked("job", locks = scene.locks, or_else = |_| std::panic::resume_unwind(Box::new("refused")))]
    fn never(scene: &Scene) -> ! {
        std::panic::resume_unwind(Box::new("ran"))
    }

    let (scene, mut runs) = (Scene::new(), 0);
    nothing(&scene, &mut runs);
    assert_eq!((&*text(&scene, 1).await, runs), ("1 ran", 1));
    let _lease = scene.watcher.lock("job").acquire().await.unwrap();
    nothing(&scene, &mut runs);
    assert_eq!((&*text(&scene, 2).await, runs), ("2 BUSY", 1));
    let ending = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| never(&scene)));
    assert_eq!(ending.unwrap_err().downcast_ref(), Some(&"refused"));
}

#[tokio::test]
async fn cron_runs_a_tick_once_and_keeps_the_error_s_message() {
    struct Mute;

    impl From<Error> for Mute {
        fn from(_: Error) -> Self {
            Self
        }
    }

    const RARELY: &str = "@every 3650 days";

    #[mongo_locked("job", locks = locks, cron = "@every 3650 days", time_zone = "Asia/Tokyo", lease = lease)]
    async fn report(locks: &Locks) -> anyhow::Result<u32> {
        anyhow::ensure!(lease.attempt() > 2, "no paper");
        Ok(lease.attempt())
    }

    #[mongo_locked("job", locks = locks, cron = RARELY, attempts = 2)]
    fn mute(locks: &Locks) -> Result<(), Mute> {
        Err(Mute)
    }

    let Scene { locks, watcher } = Scene::new();
    assert!(report(&locks).await.is_err() && mute(&locks).is_err() && mute(&locks).is_err());
    assert_eq!(report(&locks).await.unwrap(), 3);
    assert_eq!(report(&locks).await.unwrap_err().downcast::<Error>().unwrap().kind(), ErrorKind::Busy);
    let errors: Vec<_> = watcher.history("job").await.unwrap().into_iter().map(|run| run.error).collect();
    assert_eq!(errors, [None, None, Some("no paper".to_owned())]);
}

#[test]
fn remember_skips_and_history_keeps_the_run() {
    #[mongo_locked("job", locks = scene.locks, remember = "1h", history)]
    fn job(scene: &Scene) -> Result<(), Error> {
        Ok(())
    }

    let scene = Scene::new();
    assert_eq!([kind(job(&scene)), kind(job(&scene))], [None, Some(ErrorKind::Busy)]);
    assert_eq!(scene.watcher.history_blocking("job").unwrap().len(), 1);
}

#[tokio::test]
async fn reentrant_functions_wait_for_their_turn_without_a_wait() {
    #[mongo_locked("count", locks = scene.locks, reentrant)]
    async fn increment(scene: &Scene, count: &std::cell::Cell<u8>) {
        let read = count.get();
        tokio::task::yield_now().await;
        count.set(read + 1);
    }

    #[mongo_locked("count", locks = scene.locks)]
    async fn ten_times(scene: &Scene, count: &std::cell::Cell<u8>) {
        futures_util::future::join_all((0..10).map(|_| increment(scene, count))).await;
    }

    let count = 0.into();
    ten_times(&Scene::new(), &count).await;
    assert_eq!(count.get(), 10);
}

#[test]
fn a_function_with_a_rate_waits_for_it_unless_it_has_a_wait() {
    #[mongo_locked("often", locks = scene.locks, limit = 2, rate = "10/s")]
    fn often(scene: &Scene, calls: &mut u32) {
        *calls += 1;
    }
    #[mongo_locked("seldom", locks = scene.locks, rate = rate, burst = 2, wait = 0)]
    fn seldom(scene: &Scene, rate: &str) -> Result<(), Error> {
        Ok(())
    }

    let (scene, began, mut calls) = (Scene::new(), std::time::Instant::now(), 0);
    (0..4).for_each(|_| often(&scene, &mut calls));
    assert!(calls == 4 && began.elapsed() >= Duration::from_millis(290));
    let waits = [(); 3]
        .map(|()| seldom(&scene, "1/h").err().map(|error| error.retry_after().unwrap().as_secs() / 600));
    assert!(matches!(waits, [None, None, Some(5 | 6)]), "{waits:?}");
    assert_eq!(seldom(&scene, "soon").unwrap_err().kind(), ErrorKind::InvalidArgument);
}
