use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::SystemTime;

use futures_util::future::join_all;
use futures_util::{FutureExt, TryStreamExt};
use mongo_locked::{Error, ErrorKind, JobInfo, JobState, Locks, Once, Pause};
use tokio::sync::{mpsc, oneshot};

use super::place::{AGES, HOUR, Place, SECOND, kind, token};

async fn jobs(locks: &Locks, prefix: &str) -> Vec<JobInfo> {
    locks.jobs(prefix).try_collect().await.unwrap()
}

async fn until_listed(locks: &Locks, count: usize) {
    while jobs(locks, "").await.len() < count {
        tokio::time::sleep(SECOND / 20).await;
    }
}

pub async fn jobs_are_listed_by_prefix_with_their_states(place: Place) {
    let job = |name: &str| place.a.lock(name).every(AGES);
    _ = job("j:ok").once(token).await.unwrap();
    let fail = |_| async { Err::<(), _>(anyhow::anyhow!("$no paper")) };
    place.a.lock("j:failing").cron("CRON_TZ=asia/tokyo 0 0 1 1 *").once(fail).await.unwrap_err();
    join_all((0..600).map(|number| job(&format!("k{number:03}")).once(token))).await;
    place.a.lock("j:no job").history().run(token).await.unwrap();
    _ = job("j:value").share(token).await.unwrap();

    let found = job("j:running").once(|_| jobs(&place.b, "j:").map(Ok::<_, Error>)).await.unwrap();
    let Once::Ran(found) = found else { panic!("{found:?}") };
    let [failing, ok, running] = &found[..] else { panic!("{found:?}") };
    assert_eq!(
        [failing, ok, running].map(|job| job.state),
        [JobState::Failing, JobState::Ok, JobState::Running]
    );
    assert_eq!(
        (failing.cron.as_deref(), failing.time_zone.as_deref()),
        (Some("0 0 1 1 *"), Some("Asia/Tokyo"))
    );
    assert_eq!(failing.last_failure.as_ref().unwrap().error.as_deref(), Some("$no paper"));
    assert_eq!(
        (ok.cron.as_deref(), &ok.last_failure, &ok.last_run),
        (Some("@every 3650 days"), &None, &ok.last_success)
    );
    assert_eq!(ok.next_tick, ok.last_run.as_ref().unwrap().tick.map(|tick| tick + AGES));

    let names: Vec<String> = jobs(&place.b, "").await.into_iter().map(|job| job.name).collect();
    assert!(names.len() == 603 && names.is_sorted(), "{names:?}");
    assert!(place.b.retire("j:ok").await.unwrap());
    assert_eq!(jobs(&place.b, "j:o").await, []);
    assert_eq!(job("j:ok").once(token).await.unwrap(), Once::Done);
}

pub async fn a_pause_holds_for_every_client_but_not_for_a_forced_run(place: Place) {
    assert!(!place.b.pause("x", Pause::new()).await.unwrap());
    assert!(!place.b.unpause("x").await.unwrap() && !place.b.trigger("x").await.unwrap());
    let job = || place.a.lock("x").every(AGES);
    let pause_and_fail = async |_| {
        assert!(place.b.pause("x", Pause::new().note("$why").lasting(HOUR)).await?);
        Err::<(), _>(Error::invalid("no paper"))
    };
    job().once(pause_and_fail).await.unwrap_err();
    assert_eq!(job().once(token).await.unwrap(), Once::Paused);
    assert!(matches!(job().force().once(token).await.unwrap(), Once::Ran(_)));
    let paused = jobs(&place.c, "").await.remove(0).paused.unwrap();
    assert_eq!((&*paused.by, paused.note.as_deref(), paused.until.is_some()), ("b", Some("$why"), true));

    let past = Pause::new().until(SystemTime::now() - HOUR);
    assert_eq!(kind(place.b.pause("x", past).await), Some(ErrorKind::InvalidArgument));
    assert!(place.c.unpause("x").await.unwrap());
    assert!(matches!(job().once(token).await.unwrap(), Once::Ran(_)));
}

pub async fn one_schedule_takes_a_trigger_and_a_drain_waits_for_its_run(place: Place) {
    let (started, mut starts) = mpsc::unbounded_channel();
    let schedules = [&place.a, &place.b].map(|locks| {
        let started = started.clone();
        locks.lock("x").every(AGES).schedule().unwrap().run(move |_| {
            let (finish, finished) = oneshot::channel::<()>();
            started.send(finish).unwrap();
            finished
        })
    });
    let operate = async {
        until_listed(&place.c, 1).await;
        place.c.pause("x", Pause::new()).await.unwrap();
        assert!(place.c.trigger("x").await.unwrap());
        let finish = starts.recv().await.unwrap();
        let mut drained = Box::pin(join_all([place.a.drain(), place.b.drain()]));
        for locks in [&place.a, &place.b] {
            locks.lock("y").run(token).await.unwrap();
        }
        assert!((&mut drained).now_or_never().is_none());
        finish.send(()).unwrap();
        drained.await;
        assert!(place.is_free("x").await);
    };
    tokio::join!(join_all(schedules), operate);
    assert!(starts.try_recv().is_err());
    assert!(jobs(&place.c, "").await[0].last_success.is_some());
}

pub async fn a_client_runs_no_more_than_its_max_jobs(place: Place) {
    assert_eq!(kind(place.builder().max_jobs(0).connect().await), Some(ErrorKind::InvalidArgument));
    let locks = place.builder().max_jobs(2).connect().await.unwrap();
    let [running, most, ended] = [0; 3].map(AtomicU32::new);
    let body = async |_| {
        most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        while most.load(SeqCst) < 2 {
            tokio::time::sleep(SECOND / 50).await;
        }
        place.a.ping().await?;
        running.fetch_sub(1, SeqCst);
        if ended.fetch_add(1, SeqCst) == 7 {
            locks.drain().await;
        }
        Ok::<_, Error>(())
    };
    let names: Vec<String> = (0..8).map(|number| number.to_string()).collect();
    let schedules = names.iter().map(|name| locks.lock(name).every(AGES).schedule().unwrap().run(body));
    let trigger_all = async {
        until_listed(&place.a, 8).await;
        join_all(names.iter().map(|name| place.a.trigger(name))).await;
    };
    tokio::join!(join_all(schedules), trigger_all);
    assert_eq!([most, ended].map(AtomicU32::into_inner), [2, 8]);
}
