//! What schedules and elections do with a body that panics or hangs, on a test store's clock.

#![cfg(test)]

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, SystemTime};

use mongo_locked::testing::TestStore;
use mongo_locked::{Error, ErrorKind, Lease, Locks, Once, RunError, RunOutcome};

const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);

/// Half an hour before the first tick of an hourly job.
fn store() -> TestStore {
    TestStore::starting_at(hour(0) + MINUTE * 30).unwrap()
}

fn hour(number: u32) -> SystemTime {
    SystemTime::UNIX_EPOCH + HOUR * (500_000 + number)
}

fn listener() -> (Arc<Mutex<Vec<RunError>>>, impl Fn(RunError) + Send + Sync + 'static) {
    let told = Arc::<Mutex<Vec<RunError>>>::default();
    (told.clone(), move |error| told.lock().unwrap().push(error))
}

#[tokio::test]
async fn a_panic_is_a_failed_attempt_and_the_schedule_goes_on() {
    let (store, (told, on_error)) = (store(), listener());
    let locks = Locks::connect(store.uri()).await.unwrap();
    let schedule = locks.lock("x").every(HOUR).attempts(2).schedule().unwrap().on_error(move |error| {
        on_error(error);
        panic!("so does the handler");
    });
    let body = |lease: Lease| async move {
        assert!(lease.tick() != Some(hour(1)), "no paper");
        Ok::<_, Error>(())
    };
    tokio::spawn(async move { schedule.run(body).await });
    for _ in 0..18 {
        store.advance(MINUTE * 10).await.unwrap();
    }

    let runs = locks.history("x").await.unwrap();
    let outcomes: Vec<_> = runs.iter().rev().map(|run| (run.outcome, run.error.as_deref())).collect();
    let (failure, success) =
        ((RunOutcome::Failed, Some("it panicked: no paper")), (RunOutcome::Succeeded, None));
    assert_eq!(outcomes, [failure, failure, success, success]);
    let told = told.lock().unwrap();
    let told: Vec<_> =
        told.iter().map(|error| (&*error.name, error.tick, error.attempt, error.is_final)).collect();
    assert_eq!(told, [("x", Some(hour(1)), Some(1), false), ("x", Some(hour(1)), Some(2), true)]);
}

#[test]
fn a_leader_that_panics_stands_again() {
    let ((told, on_error), terms) = (listener(), AtomicU32::new(0));
    let election =
        Locks::connect_blocking("memory://").unwrap().lock("x").elect().unwrap().on_error(on_error);
    election.run_blocking(|_| {
        assert!(terms.fetch_add(1, Ordering::Relaxed) > 0, "no quorum");
        drop(election.stop());
        Ok::<_, Error>(())
    });
    let told: Vec<_> = told.lock().unwrap().iter().map(RunError::to_string).collect();
    assert_eq!((terms.into_inner(), told), (2, vec!["it panicked: no quorum".to_owned()]));
}

#[track_caller]
fn assert_overrun(error: &RunError) {
    assert_eq!(error.downcast_ref::<Error>().map(Error::kind), Some(ErrorKind::Failed));
    assert!(error.to_string().contains("outlasted the next tick"), "{error}");
    assert_eq!((error.tick, error.attempt, error.is_final), (Some(hour(1)), Some(1), true));
}

#[tokio::test]
async fn a_run_that_hangs_past_the_next_tick_is_reported_once() {
    let (store, (told, on_error)) = (store(), listener());
    let locks = Locks::connect(store.uri()).await.unwrap();
    let schedule = locks.lock("x").every(HOUR).schedule().unwrap().on_error(on_error);
    tokio::spawn(async move { schedule.run(|_| std::future::pending::<Result<(), Error>>()).await });
    store.advance(MINUTE * 89).await.unwrap();
    assert!(told.lock().unwrap().is_empty());
    store.advance(HOUR * 2).await.unwrap();
    let told = told.lock().unwrap();
    assert_eq!(told.len(), 1);
    assert_overrun(&told[0]);
}

#[test]
fn so_is_one_that_blocks_its_thread() {
    let (locks, (tell, told)) = (Locks::connect_blocking("memory://").unwrap(), mpsc::channel());
    let schedule = locks.lock("x").every(Duration::from_millis(200)).schedule().unwrap();
    let schedule = schedule.on_error(move |error| tell.send(error).unwrap());
    let mut heard = None;
    schedule.run_blocking(|_| {
        drop(schedule.stop());
        let mut reports = std::iter::from_fn(|| told.recv_timeout(MINUTE).ok());
        heard = reports.find(|error| error.attempt.is_some());
        Ok::<_, Error>(())
    });
    assert!(heard.unwrap().to_string().contains("outlasted the next tick"));
    assert_eq!(told.try_iter().count(), 0);
}

#[test]
fn a_name_has_one_timetable_in_a_client() {
    let locks = Locks::connect_blocking("memory://").unwrap();
    let schedule = |cron| locks.lock("x").cron(cron).time_zone("UTC").schedule();
    let (first, same) = (schedule("@daily").unwrap(), schedule("0 0 * * *").unwrap());
    first.stop_blocking();
    assert_eq!(schedule("@hourly").unwrap_err().kind(), ErrorKind::InvalidArgument);
    drop(same);
    drop(schedule("@hourly").unwrap());
}

#[tokio::test]
async fn jobs_do_not_take_the_default_max_hold() {
    let store = store();
    let locks = Locks::builder().uri(store.uri()).default_max_hold(MINUTE).connect().await.unwrap();
    let long = |_| store.advance(MINUTE * 5);
    assert_eq!(locks.lock("x").every(HOUR).once(long).await.unwrap(), Once::Ran(()));
    locks.lock("y").max_hold_forever().run(long).await.unwrap();
    assert_eq!(locks.lock("z").run(long).await.unwrap_err().kind(), ErrorKind::Lost);
}

#[tokio::test]
async fn a_run_that_was_lost_stays_so_when_it_is_dropped() {
    let store = store();
    let locks = Locks::connect(store.uri()).await.unwrap();
    let schedule = locks.lock("x").every(HOUR).max_hold(MINUTE).schedule().unwrap();
    let hung =
        tokio::spawn(async move { schedule.run(|_| std::future::pending::<Result<(), Error>>()).await });
    store.advance(MINUTE * 40).await.unwrap();
    hung.abort();
    assert!(hung.await.unwrap_err().is_cancelled());
    assert_eq!(locks.history("x").await.unwrap()[0].outcome, RunOutcome::Lost);
}
