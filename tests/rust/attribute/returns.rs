//! How a lock error comes back, for each kind of return type.

use std::cell::Cell;
use std::io;

use mongo_locked::{Error, ErrorKind, Locks, mongo_locked};

use crate::scene::Scene;

#[tokio::test]
async fn a_function_that_returns_nothing_is_skipped_while_the_lock_is_busy() {
    #[mongo_locked("job", ttl = 60)]
    fn sync(runs: &Cell<u8>) {
        runs.set(runs.get() + 1);
    }

    #[mongo_locked("job", ttl = 60)]
    async fn not_sync(runs: &Cell<u8>) {
        mongo_locked::outside_blocking(|| sync(runs)); // The lock is busy, so it is skipped.
        runs.set(runs.get() + 1);
    }

    #[mongo_locked("job")]
    fn future(runs: &Cell<u8>) -> impl Future<Output = ()> {
        async { runs.set(runs.get() + 1) }
    }

    let (scene, runs) = (Scene::new(), &Cell::new(0));
    let all = async || {
        sync(runs);
        not_sync(runs).await;
        future(runs).await;
    };
    scene.locks.scope(all()).await;
    assert_eq!(runs.get(), 3);
    let _lease = scene.watcher.lock("job").try_acquire().await.unwrap().unwrap();
    scene.locks.scope(all()).await;
    assert_eq!(runs.get(), 3);
}

#[tokio::test]
async fn the_errors_of_io_and_of_the_driver_carry_a_lock_error() {
    #[mongo_locked("job", locks = locks)]
    fn write(locks: &Locks) -> io::Result<u8> {
        Ok(1)
    }

    #[mongo_locked("job", locks = locks)]
    async fn insert(locks: &Locks) -> mongodb::error::Result<u8> {
        Ok(2)
    }

    let Scene { locks, watcher } = &Scene::new();
    assert_eq!((write(locks).unwrap(), insert(locks).await.unwrap()), (1, 2));

    let _lease = watcher.lock("job").acquire().await.unwrap();
    let of_driver = insert(locks).await.unwrap_err();
    assert!(of_driver.to_string().contains("held by"), "{of_driver}");
    let mongodb::error::ErrorKind::Io(inner) = &*of_driver.kind else { panic!("{of_driver}") };
    for error in [&write(locks).unwrap_err(), inner] {
        assert_eq!(error.kind(), io::ErrorKind::ResourceBusy);
        assert_eq!(error.get_ref().unwrap().downcast_ref::<Error>().unwrap().holder(), Some("watcher"));
    }
}

#[test]
fn a_job_that_is_done_can_be_told_from_one_that_runs_elsewhere() {
    #[mongo_locked("every", every = "3650 days", locks = locks)]
    fn every(locks: &Locks) -> Result<(), Error> {
        Ok(())
    }

    #[mongo_locked("cron", cron = "@yearly", locks = locks)]
    fn cron(locks: &Locks) -> Result<(), Error> {
        Ok(())
    }

    let Scene { locks, watcher } = &Scene::new();
    for (name, job) in [("every", every as fn(&Locks) -> _), ("cron", cron)] {
        let refusal = || job(locks).map_err(|error| (error.kind(), error.is_done())).err();
        let lease = watcher.lock(name).acquire_blocking().unwrap();
        assert_eq!(refusal(), Some((ErrorKind::Busy, false)));
        lease.release_blocking().unwrap();
        assert_eq!([refusal(), refusal()], [None, Some((ErrorKind::Busy, true))]);
    }
}

#[test]
fn only_an_err_keeps_a_job_from_being_done() {
    #[mongo_locked("job", every = "3650 days", locks = locks, or_else = |error| Some(error.is_done()))]
    fn job(locks: &Locks) -> Option<bool> {
        None
    }

    let scene = Scene::new();
    assert_eq!([job(&scene.locks), job(&scene.locks)], [None, Some(true)]);
}
