//! Functions that are jobs: their ticks, their attempts, and how long they are remembered and may hold.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, UNIX_EPOCH};

use mongo_locked::testing::TestStore;
use mongo_locked::{Error, ErrorKind, Locks, RunOutcome, mongo_locked};

use crate::scene::{Scene, kind, until};

const HOUR: Duration = Duration::from_hours(1);

fn outcomes(locks: &Locks) -> Vec<RunOutcome> {
    locks.history_blocking("job").unwrap().iter().map(|run| run.outcome).collect()
}

#[test]
fn every_runs_once_for_each_tick_whenever_it_is_called() {
    #[mongo_locked("job", locks = locks, every = "1h", lease = lease)]
    fn job(locks: &Locks) -> Result<u64, Error> {
        Ok(lease.tick().unwrap().duration_since(UNIX_EPOCH).unwrap().as_secs() / HOUR.as_secs())
    }

    let store = TestStore::starting_at(UNIX_EPOCH + HOUR * 500_000).unwrap();
    let locks = Locks::connect_blocking(store.uri()).unwrap();
    let ticks = [5, 45, 15, 50].map(|minutes| {
        store.advance_blocking(Duration::from_mins(minutes)).unwrap();
        job(&locks).map_err(|error| error.is_done())
    });
    assert_eq!(ticks, [Ok(500_000), Err(true), Ok(500_001), Err(true)]);
    assert_eq!(outcomes(&locks), [RunOutcome::Succeeded; 2]);
}

#[test]
fn a_tick_that_has_failed_for_good_is_an_error_and_never_a_skip() {
    #[mongo_locked("job", locks = locks, every = "3650 days", attempts = 2)]
    fn failing(locks: &Locks) -> anyhow::Result<()> {
        anyhow::bail!("no paper")
    }

    #[mongo_locked("job", locks = locks, cron = "@every 3650 days", attempts = 2)]
    fn silent(locks: &Locks) {}

    let Scene { locks, watcher } = &Scene::new();
    for _ in 0..2 {
        assert_eq!(failing(locks).unwrap_err().to_string(), "no paper");
    }
    let error = failing(watcher).unwrap_err().downcast::<Error>().unwrap();
    assert_eq!((error.kind(), error.is_done()), (ErrorKind::Failed, false));
    let panic = catch_unwind(AssertUnwindSafe(|| silent(watcher))).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains(&error.to_string()));
    assert_eq!(outcomes(watcher), [RunOutcome::Failed; 2]);
}

#[test]
fn a_panic_is_a_failed_attempt() {
    #[mongo_locked("job", locks = locks, every = "3650 days", lease = lease)]
    fn job(locks: &Locks) {
        assert!(lease.attempt() > 1, "no paper");
    }

    let Scene { locks, watcher } = &Scene::new();
    catch_unwind(AssertUnwindSafe(|| job(locks))).unwrap_err();
    job(locks);
    assert_eq!(outcomes(watcher), [RunOutcome::Succeeded, RunOutcome::Failed]);
}

#[tokio::test]
async fn a_job_that_close_cuts_short_is_interrupted_and_keeps_its_attempt() {
    #[mongo_locked("job", locks = locks, every = "3650 days", lease = lease)]
    async fn obedient(locks: &Locks, has_started: &Cell<bool>) -> Result<(), Error> {
        has_started.set(true);
        lease.lost().await;
        Ok(())
    }

    #[mongo_locked("job", locks = locks, every = "3650 days", on_lost = cancel)]
    async fn cancelled(locks: &Locks, has_started: &Cell<bool>) -> Result<(), Error> {
        has_started.set(true);
        std::future::pending().await
    }

    #[mongo_locked("job", locks = locks, every = "3650 days", wait = 60, lease = lease)]
    async fn successor(locks: &Locks) -> Result<u32, Error> {
        Ok(lease.attempt())
    }

    for is_cancelled in [false, true] {
        let (Scene { locks, watcher }, has_started) = (&Scene::new(), &Cell::new(false));
        let job = async {
            if is_cancelled {
                cancelled(locks, has_started).await
            } else {
                obedient(locks, has_started).await
            }
        };
        let (ending, ()) = tokio::join!(job, async {
            until(|| has_started.get()).await;
            locks.close().await;
        });
        assert_eq!(kind(ending), is_cancelled.then_some(ErrorKind::Closed));
        assert_eq!(successor(watcher).await.unwrap(), 1);
        assert_eq!(outcomes(watcher), [RunOutcome::Succeeded, RunOutcome::Interrupted]);
    }
}

#[tokio::test]
async fn a_job_that_never_asked_for_its_signal_succeeds_during_close() {
    #[mongo_locked("job", locks = locks, every = "3650 days")]
    async fn job(locks: &Locks, has_started: &Cell<bool>) -> Result<(), Error> {
        has_started.set(true);
        until(|| kind(locks.inspect_blocking("job")) == Some(ErrorKind::Closed)).await;
        Ok(())
    }

    let (Scene { locks, watcher }, has_started) = (&Scene::new(), &Cell::new(false));
    let (ending, ()) = tokio::join!(job(locks, has_started), async {
        until(|| has_started.get()).await;
        locks.close().await;
    });
    ending.unwrap();
    assert_eq!(outcomes(watcher), [RunOutcome::Succeeded]);
}

#[test]
fn only_a_plain_function_takes_the_clients_max_hold_and_forever_opts_out() {
    #[mongo_locked("plain", locks = locks)]
    fn plain(locks: &Locks, work: &dyn Fn()) -> Result<(), Error> {
        work();
        Ok(())
    }

    #[mongo_locked("unbounded", locks = locks, max_hold = forever)]
    fn unbounded(locks: &Locks, work: &dyn Fn()) -> Result<(), Error> {
        work();
        Ok(())
    }

    #[mongo_locked("ticking", locks = locks, every = "3650 days")]
    fn ticking(locks: &Locks, work: &dyn Fn()) -> Result<(), Error> {
        work();
        Ok(())
    }

    #[mongo_locked("remembered", locks = locks, remember = "1h")]
    fn remembered(locks: &Locks, work: &dyn Fn()) -> Result<(), Error> {
        work();
        Ok(())
    }

    let store = TestStore::new();
    let client = Locks::builder().uri(store.uri()).default_max_hold(Duration::from_mins(1));
    let locks = client.connect_blocking().unwrap();
    let work = || store.advance_blocking(Duration::from_mins(2)).unwrap();
    let endings = [plain, unbounded, ticking, remembered].map(|function| kind(function(&locks, &work)));
    assert_eq!(endings, [Some(ErrorKind::Lost), None, None, None]);
}

#[test]
fn remember_forever_outlasts_any_duration() {
    #[mongo_locked("word", locks = locks, remember = forever)]
    fn word(locks: &Locks) -> Result<(), Error> {
        Ok(())
    }

    #[mongo_locked("text", locks = locks, remember = "forever", max_hold = "forever")]
    fn text(locks: &Locks) -> Result<(), Error> {
        Ok(())
    }

    let store = TestStore::new();
    let locks = Locks::connect_blocking(store.uri()).unwrap();
    for job in [word, text] {
        job(&locks).unwrap();
        for _ in 0..20 {
            store.advance_blocking(HOUR * 24 * 365).unwrap();
        }
        assert!(job(&locks).unwrap_err().is_done());
    }
}
