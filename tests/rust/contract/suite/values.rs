use futures_util::future::join_all;
use mongo_locked::{Error, ErrorKind, Lease, Locks, Once, Shared};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::place::{AGES, HOUR, Place, SECOND, kind, token};

async fn share<T: Serialize + DeserializeOwned>(locks: &Locks, value: T) -> Result<Shared<T>, Error> {
    locks.lock("x").remember(HOUR).share(|_| async { Ok(value) }).await
}

pub async fn every_caller_gets_the_one_value_until_it_is_forgotten(place: Place) {
    let clients = [&place.a, &place.b, &place.c].into_iter().cycle().take(60).enumerate();
    let results = join_all(clients.map(|(caller, locks)| share(locks, format!("$caller.{caller}\0")))).await;
    let results: Vec<_> = results.into_iter().map(Result::unwrap).collect();
    assert_eq!(results.iter().filter(|result| matches!(result, Shared::Ran(_))).count(), 1);
    assert!(results.iter().all(|result| result.clone().value() == results[0].clone().value()));
    assert_eq!(kind(share(&place.a, 7).await), Some(ErrorKind::Incompatible));

    let forced = place.a.lock("x").remember(HOUR).force().share(|_| async { Ok::<_, Error>(0) });
    assert_eq!(forced.await.unwrap(), Shared::Ran(0));
    assert_eq!(share(&place.b, 1).await.unwrap(), Shared::Done(0));

    assert!(place.c.forget("x").await.unwrap());
    assert!(!place.c.forget("x").await.unwrap());
    assert_eq!(share(&place.a, 0.1 + 0.2).await.unwrap(), Shared::Ran(0.1 + 0.2));
    assert_eq!(share(&place.b, 0.0).await.unwrap(), Shared::Done(0.1 + 0.2));
}

pub async fn nobody_gets_the_value_of_another_run(place: Place) {
    let brief = place.a.lock("x").remember(SECOND / 100).share(|_| async { Ok::<_, Error>(1) });
    assert_eq!(brief.await.unwrap(), Shared::Ran(1));
    place
        .until("x", |lock| lock.last.as_ref().is_some_and(|last| lock.now > last.finished_at + SECOND))
        .await;
    assert!(matches!(place.b.lock("x").remember(HOUR).once(token).await, Ok(Once::Ran(_))));
    assert_eq!(share(&place.c, 2).await.unwrap(), Shared::Ran(2));
    assert_eq!(share(&place.a, 3).await.unwrap(), Shared::Done(2));
}

pub async fn a_value_that_cannot_be_stored_marks_nothing(place: Place) {
    let largest = "x".repeat((1 << 20) - 2);
    assert_eq!(kind(share(&place.a, format!("{largest}x")).await), Some(ErrorKind::InvalidArgument));
    assert_eq!(kind(share(&place.a, f64::NAN).await), Some(ErrorKind::InvalidArgument));
    assert!(matches!(share(&place.a, largest.clone()).await, Ok(Shared::Ran(_))));
    assert!(share(&place.b, String::new()).await.unwrap() == Shared::Done(largest));
}

pub async fn nobody_who_comes_after_forget_gets_the_value_that_was_on_its_way(place: Place) {
    let place = &place;
    let ask = |locks: &Locks, value: u8| {
        let locks = locks.clone();
        tokio::spawn(async move { share(&locks, value).await.unwrap() })
    };
    let callers = std::sync::Mutex::new(Vec::new());
    let fill = place.a.lock("x").remember(HOUR).share(|_| async {
        callers.lock().unwrap().push(ask(&place.b, 2));
        let queued = place.until("x", |lock| lock.waiters.len() == 1).await;
        place.until("x", |lock| lock.now > queued.now + SECOND / 2).await;
        assert!(place.c.forget("x").await?);
        callers.lock().unwrap().extend([ask(&place.a, 3), ask(&place.c, 3)]);
        place.until("x", |lock| lock.waiters.len() == 3).await;
        Ok::<_, Error>(1)
    });
    assert_eq!(fill.await.unwrap(), Shared::Ran(1));
    let answers = join_all(callers.into_inner().unwrap()).await.into_iter().map(Result::unwrap);
    let answers: Vec<_> = answers.collect();
    // The caller that was waiting may have the old value, unless a new one has replaced that.
    assert!(matches!(answers[0], Shared::Done(1 | 3)), "{answers:?}");
    assert!(answers[1..].contains(&Shared::Ran(3)) && answers[1..].contains(&Shared::Done(3)), "{answers:?}");
}

pub async fn many_who_forget_one_token_cause_one_new_run(place: Place) {
    let get = async |locks: &Locks| {
        locks.lock("x").remember_forever().share_with_token(token).await.unwrap().value().unwrap()
    };
    let (value, stale) = get(&place.a).await;
    assert_eq!((value, get(&place.b).await), (stale, (stale, stale)));
    let refresh = async |locks: &Locks| {
        locks.forget_token("x", stale).await.unwrap();
        get(locks).await
    };
    let fresh = join_all([&place.a, &place.b, &place.c].into_iter().cycle().take(30).map(refresh)).await;
    assert!(fresh[0].1 > stale && fresh.iter().all(|other| *other == fresh[0]), "{fresh:?}");
    assert!(!place.c.forget_token("x", stale).await.unwrap());
    assert_eq!(get(&place.c).await, fresh[0]);
}

pub async fn a_value_can_say_how_long_it_lasts_or_follow_ticks(place: Place) {
    let expiring = |lease: Lease| async move {
        lease.remember(HOUR * 5);
        Ok::<_, Error>(1)
    };
    _ = place.a.lock("x").remember(SECOND).share(expiring).await.unwrap();
    let mark = place.c.inspect("x").await.unwrap().last.unwrap();
    assert_eq!(mark.until, mark.started_at + HOUR * 5);

    let of_tick = |locks: &Locks| locks.lock("y").every(AGES);
    for _ in 0..4 {
        of_tick(&place.a).share(|_| async { Err::<(), _>(anyhow::anyhow!("no")) }).await.unwrap_err();
    }
    let tick = |lease: Lease| async move { Ok::<_, Error>(lease.tick().unwrap()) };
    let Ok(Shared::Ran(at)) = of_tick(&place.a).share(tick).await else { panic!("skipped") };
    assert_eq!(of_tick(&place.b).share(tick).await.unwrap(), Shared::Done(at));
    assert_eq!(place.c.inspect("y").await.unwrap().last.unwrap().until, at + AGES);
}

pub async fn everyone_gets_the_json_form_and_nobody_a_partial_value(place: Place) {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Rates {
        #[serde(skip)]
        local: u8,
    }

    let partial = place.a.lock("x").remember(HOUR).share(|lease| async {
        drop(place.a.close());
        lease.lost().await;
        drop(lease);
        Ok::<_, Error>(4)
    });
    assert_eq!(partial.await.unwrap(), Shared::Ran(4));
    assert_eq!(share(&place.b, Rates { local: 1 }).await.unwrap(), Shared::Ran(Rates { local: 0 }));
}
