//! Any runtime, or none.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mongo_locked::{Error, mongo_locked};

use crate::scene::{Scene, held};

#[mongo_locked(name)]
fn sync_job(name: &str) -> Result<(), Error> {
    held(name)
}

#[test]
fn a_sync_function_needs_no_runtime() {
    let scene = Scene::by_default();
    sync_job("no runtime").unwrap();
    assert!(!scene.is_held("no runtime"));
}

#[test]
fn an_async_function_runs_on_another_executor() {
    #[mongo_locked("pollster", on_lost = cancel, max_hold = 3)]
    async fn job(hang: bool) -> Result<(), Error> {
        if hang { std::future::pending().await } else { Ok(()) }
    }

    Scene::by_default();
    pollster::block_on(job(false)).unwrap();
    assert_eq!(pollster::block_on(job(true)).unwrap_err().reason(), Some(mongo_locked::LossReason::MaxHold));
}

#[tokio::test]
async fn a_sync_function_runs_in_a_task_that_has_spent_its_budget() {
    Scene::by_default();
    while tokio::task::coop::has_budget_remaining() {
        tokio::task::coop::consume_budget().await;
    }
    sync_job("current thread").unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_sync_function_runs_on_a_worker_thread() {
    Scene::by_default();
    tokio::spawn(async { sync_job("worker") }).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_lock_outlives_a_runtime_that_is_blocked_for_three_ttls() {
    #[mongo_locked("blocked", ttl = 2)]
    async fn job() -> Result<(), Error> {
        std::thread::sleep(Duration::from_secs(6));
        held("blocked")
    }

    Scene::by_default();
    job().await.unwrap();
}

#[test]
fn a_lease_is_released_by_a_drop_after_its_runtime_has_gone() {
    let scene = Scene::new();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let lease = runtime.block_on(scene.locks.lock("job").acquire()).unwrap();
    drop(runtime);
    assert!(scene.is_held("job"));
    drop(lease);
    let next = scene.watcher.lock("job").wait(Duration::from_secs(15)).acquire_blocking().unwrap();
    assert!(next.previous().is_none());
}

#[mongo_locked("twenty", wait = forever)]
async fn take_a_turn() -> Result<(), Error> {
    static OCCUPIED: AtomicBool = AtomicBool::new(false);

    assert!(!OCCUPIED.swap(true, Ordering::SeqCst));
    tokio::time::sleep(Duration::from_millis(5)).await;
    OCCUPIED.store(false, Ordering::SeqCst);
    held("twenty")
}

/// The harness runs only as many tests at once as there are cores, so this starts its own.
#[test]
fn twenty_runtimes_share_one_default() {
    #[tokio::main(flavor = "current_thread")]
    async fn test() {
        Scene::by_default();
        take_a_turn().await.unwrap();
    }

    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(test);
        }
    });
}
