use futures_util::future::join_all;
use mongo_locked::{Error, Once, Revoke};

use super::place::{AGES, HOUR, Place, SECOND, token};

pub async fn a_success_is_remembered_and_a_failure_is_not(place: Place) {
    let failed =
        place.a.lock("x").remember(HOUR).once(|_| async { Err::<(), _>(anyhow::anyhow!("no")) }).await;
    assert!(failed.is_err());
    let Ok(Once::Ran(ran)) = place.b.lock("x").remember(HOUR).wait_forever().once(token).await else {
        panic!("skipped")
    };
    assert_eq!(place.a.lock("x").remember(HOUR).once(token).await.unwrap(), Once::Done);
    assert!(place.is_free("x").await);

    let last = place.c.inspect("x").await.unwrap().last.unwrap();
    assert_eq!((&*last.holder, last.token, last.until), ("b", ran, last.started_at + HOUR));
    assert!(place.c.revoke("x", Revoke::token(ran)).await.unwrap());
    assert!(matches!(place.a.lock("x").remember(HOUR).once(token).await, Ok(Once::Ran(_))));
}

pub async fn a_job_runs_again_when_it_is_no_longer_remembered(place: Place) {
    _ = place.a.lock("x").remember(SECOND / 4).once(token).await.unwrap();
    place.until("x", |lock| lock.last.as_ref().is_some_and(|last| lock.now > last.until + SECOND / 2)).await;
    assert!(matches!(place.b.lock("x").remember(SECOND).once(token).await, Ok(Once::Ran(_))));
}

pub async fn those_who_wait_for_a_job_are_done_with_it(place: Place) {
    let place = &place;
    // The job outlasts its `remember`, and still counts for those who waited for it.
    let job = |locks: &mongo_locked::Locks| locks.lock("x").remember(SECOND / 100);
    let filler = job(&place.a).once(|_| async move {
        assert_eq!(job(&place.b).once(token).await?, Once::Busy);
        let clients = [&place.b, &place.c].into_iter().cycle().take(100);
        let waiters: Vec<_> =
            clients.map(|locks| tokio::spawn(job(locks).wait_forever().once(token))).collect();
        let queued = place.until("x", |lock| lock.waiters.len() == 8).await;
        place.until("x", |lock| lock.now > queued.now + SECOND / 2).await;
        Ok::<_, Error>(waiters)
    });
    let Once::Ran(waiters) = filler.await.unwrap() else { panic!("skipped") };
    for outcome in join_all(waiters).await {
        assert_eq!(outcome.unwrap().unwrap(), Once::Done);
    }
}

pub async fn a_body_that_releases_its_lease_is_still_marked(place: Place) {
    let job = place.a.lock("x").remember(HOUR).once(|lease| async {
        lease.release().await?;
        place.b.lock("x").remember(HOUR).once(token).await
    });
    assert_eq!(job.await.unwrap(), Once::Ran(Once::Busy));
    assert_eq!(place.b.lock("x").remember(HOUR).once(token).await.unwrap(), Once::Done);
}

pub async fn a_job_can_be_remembered_for_ever_and_is_not_listed(place: Place) {
    let migration = |locks: &mongo_locked::Locks| locks.lock("x").remember_forever().once(token);
    assert!(matches!(migration(&place.a).await, Ok(Once::Ran(_))));
    assert_eq!(migration(&place.b).await.unwrap(), Once::Done);
    let lock = place.c.inspect("x").await.unwrap();
    assert!(lock.last.unwrap().until > lock.now + HOUR * 24 * 365 * 7000);
    assert!(place.c.list("").next().await.is_none());

    assert!(place.c.forget("x").await.unwrap());
    assert!(matches!(migration(&place.b).await, Ok(Once::Ran(_))));
}

pub async fn a_run_that_is_forgotten_on_its_way_leaves_the_job_due(place: Place) {
    let place = &place;
    let forgets = |_| async { place.c.forget("x").await };
    assert_eq!(place.a.lock("x").remember(HOUR).once(forgets).await.unwrap(), Once::Ran(true));
    assert!(matches!(place.b.lock("x").remember(HOUR).once(token).await, Ok(Once::Ran(_))));

    let forgets = |_| async { place.c.forget("y").await };
    assert_eq!(place.a.lock("y").every(AGES).once(forgets).await.unwrap(), Once::Ran(true));
    assert!(matches!(place.b.lock("y").every(AGES).once(token).await, Ok(Once::Ran(_))));
    assert_eq!(place.a.lock("y").every(AGES).once(token).await.unwrap(), Once::Done);
}
