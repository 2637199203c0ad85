//! Every way out releases, and what happens when the lease is lost.

use std::cell::Cell;
use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use mongo_locked::{Error, ErrorKind, LossReason, mongo_locked};

use crate::scene::{Scene, kind, until};

#[derive(Clone, Copy, Debug)]
enum Exit {
    End,
    Return,
    Question,
    Panic,
}

const EXITS: [(Exit, &str); 4] =
    [(Exit::End, "end"), (Exit::Return, "return"), (Exit::Question, "error"), (Exit::Panic, "panic")];

macro_rules! leave {
    ($scene:ident, $exit:ident) => {{
        assert_eq!($scene.holders("job")[0].holder, "function");
        match $exit {
            Exit::End => {}
            Exit::Return => return Ok("return"),
            Exit::Question => drop("x".parse::<u8>()?),
            Exit::Panic => std::panic::resume_unwind(Box::new(())),
        }
        Ok("end")
    }};
}

fn outcome(ending: std::thread::Result<anyhow::Result<&str>>) -> &str {
    ending.map_or("panic", |result| result.unwrap_or("error"))
}

#[test]
fn a_sync_function_has_released_when_its_caller_resumes() {
    #[mongo_locked("job", locks = scene.locks)]
    fn job(scene: &Scene, exit: Exit) -> anyhow::Result<&'static str> {
        leave!(scene, exit)
    }

    let scene = Scene::new();
    for (exit, expected) in EXITS {
        assert_eq!(outcome(catch_unwind(AssertUnwindSafe(|| job(&scene, exit)))), expected);
        assert_released(&scene, exit);
    }
}

#[tokio::test]
async fn an_async_function_has_released_when_its_caller_resumes() {
    #[mongo_locked("job", locks = scene.locks)]
    async fn job(scene: &Scene, exit: Exit) -> anyhow::Result<&'static str> {
        tokio::task::yield_now().await;
        leave!(scene, exit)
    }

    let scene = Scene::new();
    for (exit, expected) in EXITS {
        assert_eq!(outcome(AssertUnwindSafe(job(&scene, exit)).catch_unwind().await), expected);
        assert_released(&scene, exit);
    }
}

/// After a failure the caller waits only a second for the release, which a loaded machine can exceed.
fn assert_released(scene: &Scene, exit: Exit) {
    if matches!(exit, Exit::Question | Exit::Panic) {
        scene.watcher.lock("job").wait(Duration::from_secs(15)).run_blocking(|_| Ok::<_, Error>(())).unwrap();
    }
    assert!(!scene.is_held("job"), "{exit:?}");
}

/// Notes its label when it is dropped, and whether the lock was held then.
struct Witness(&'static str, Arc<Scene>, Log);

type Log = Arc<Mutex<Vec<(&'static str, bool)>>>;

impl Drop for Witness {
    fn drop(&mut self) {
        self.2.lock().unwrap().push((self.0, self.1.is_held("job")));
    }
}

#[mongo_locked("job", locks = witness.1.locks, wait = forever)]
async fn hang(witness: Witness) -> Result<(), Error> {
    witness.2.lock().unwrap().push(("started", true));
    pending().await
}

#[tokio::test]
async fn an_aborted_task_drops_its_body_and_then_releases() {
    let (scene, log) = (Arc::new(Scene::new()), Log::default());
    let task = tokio::spawn(hang(Witness("dropped", scene.clone(), log.clone())));
    until(|| !log.lock().unwrap().is_empty()).await;
    task.abort();
    until(|| scene.holders("job").iter().all(|lease| lease.expired)).await;
    assert_eq!(*log.lock().unwrap(), [("started", true), ("dropped", true)]);
}

#[tokio::test]
async fn a_timeout_ends_the_lease_as_cancelled() {
    let (scene, log) = (Arc::new(Scene::new()), Log::default());
    let mut job = Box::pin(hang(Witness("dropped", scene.clone(), log.clone())));
    tokio::select! {
        _ = &mut job => unreachable!(),
        () = until(|| !log.lock().unwrap().is_empty()) => assert!(scene.is_held("job")),
    }
    tokio::time::timeout(Duration::from_millis(1), job).await.unwrap_err();
    let next = scene.watcher.lock("job").wait(Duration::from_secs(20)).acquire().await.unwrap();
    assert_eq!(next.previous().unwrap().reason.code(), "cancelled");
}

#[tokio::test]
async fn an_aborted_waiter_leaves_the_queue() {
    let (scene, log) = (Arc::new(Scene::new()), Log::default());
    let _lease = scene.watcher.lock("job").acquire().await.unwrap();
    let task = tokio::spawn(hang(Witness("dropped", scene.clone(), log.clone())));
    until(|| scene.waiters("job") == 1).await;
    task.abort();
    until(|| scene.waiters("job") == 0).await;
    assert_eq!(*log.lock().unwrap(), [("dropped", true)]);
}

type Pair = (Witness, Witness);

impl Witness {
    #[mongo_locked("job", locks = self.1.locks)]
    fn sync(self, _unused: Witness, _: Witness, (a, b): Pair, (c, _): Pair) -> Result<(), Error> {
        let _local = Witness("local", a.1.clone(), b.2.clone());
        Ok(())
    }

    #[mongo_locked("job", locks = self.1.locks)]
    async fn later(self, _unused: Witness, _: Witness, (a, b): Pair, (c, _): Pair) -> Result<(), Error> {
        let _local = Witness("local", a.1.clone(), b.2.clone());
        Ok(())
    }
}

#[tokio::test]
async fn parameters_drop_last_to_first_and_before_the_release() {
    let (scene, log) = (Arc::new(Scene::new()), Log::default());
    let new = |label| Witness(label, scene.clone(), log.clone());
    let expected = ["local", "c", "d", "b", "a", "wild", "unused", "self"].map(|label| (label, true));
    new("self").sync(new("unused"), new("wild"), (new("a"), new("b")), (new("c"), new("d"))).unwrap();
    assert_eq!(std::mem::take(&mut *log.lock().unwrap()), expected);
    new("self").later(new("unused"), new("wild"), (new("a"), new("b")), (new("c"), new("d"))).await.unwrap();
    assert_eq!(*log.lock().unwrap(), expected);
}

#[tokio::test]
async fn by_default_a_body_that_lost_its_lease_finishes_and_the_call_fails() {
    #[mongo_locked("job", locks = scene.locks, ttl = 3, lease = lease)]
    async fn job(scene: &Scene, finished: &mut bool) -> Result<(), Error> {
        scene.revoke("job");
        lease.lost().await;
        tokio::task::yield_now().await;
        *finished = true;
        Ok(())
    }

    let mut finished = false;
    assert_eq!(kind(job(&Scene::new(), &mut finished).await), Some(ErrorKind::Lost));
    assert!(finished);
}

#[tokio::test]
async fn cancel_drops_the_body_at_its_await() {
    #[mongo_locked("job", locks = witness.1.locks, ttl = 3, on_lost = cancel)]
    async fn job(witness: Witness) -> Result<(), Error> {
        witness.1.revoke("job");
        pending().await
    }

    let log = Log::default();
    let job = job(Witness("dropped", Arc::new(Scene::new()), log.clone()));
    let ending = tokio::time::timeout(Duration::from_secs(30), job).await.unwrap();
    assert_eq!(kind(ending), Some(ErrorKind::Lost));
    assert_eq!(*log.lock().unwrap(), [("dropped", false)]);
}

#[tokio::test]
async fn closing_can_cancel_a_body() {
    #[mongo_locked("job", locks = scene.locks, limit = 3, weight = 2, on_lost = cancel)]
    async fn job(scene: &Scene, has_started: &Cell<bool>) -> Result<(), Error> {
        has_started.set(true);
        pending().await
    }

    let (scene, has_started) = (Scene::new(), Cell::new(false));
    let (ending, ()) = tokio::join!(job(&scene, &has_started), async {
        until(|| has_started.get()).await;
        assert_eq!(scene.holders("job")[0].weight, 2);
        scene.locks.close().await;
        assert!(scene.holders("job")[0].revoked.is_some(), "it stays for a margin");
    });
    assert_eq!(kind(ending), Some(ErrorKind::Closed));
}

#[tokio::test]
async fn cancel_does_not_resume_a_body_that_could_go_on() {
    #[mongo_locked("job", locks = scene.locks, max_hold = 1, on_lost = cancel, lease = lease)]
    async fn job(scene: &Scene) -> Result<(), Error> {
        lease.lost().await;
        panic!("resumed without the lock");
    }

    assert_eq!(job(&Scene::new()).await.unwrap_err().reason(), Some(LossReason::MaxHold));
}

#[tokio::test]
async fn cancel_spares_a_body_that_released_early() {
    #[mongo_locked("job", locks = scene.locks, on_lost = cancel, lease = lease)]
    async fn job(scene: &Scene) -> Result<bool, Error> {
        lease.release().await?;
        tokio::task::yield_now().await;
        Ok(scene.is_held("job"))
    }

    assert!(!job(&Scene::new()).await.unwrap());
}

#[test]
fn a_loss_is_noticed_at_the_release_unless_the_body_has_its_own_error() {
    #[mongo_locked("job", locks = scene.locks, on_lost = finish, or_else = |error| Err(error.kind().code()))]
    fn job(scene: &Scene, result: Result<(), &'static str>) -> Result<(), &'static str> {
        scene.revoke("job");
        result
    }

    assert_eq!(job(&Scene::new(), Ok(())), Err("LOST"));
    assert_eq!(job(&Scene::new(), Err("mine")), Err("mine"));
}
