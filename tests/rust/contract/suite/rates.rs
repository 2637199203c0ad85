use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use mongo_locked::{Error, ErrorKind, Locks};

use super::place::{HOUR, Place, SECOND, kind, token};

/// How long a caller of `x` would have to wait, in whole minutes. One that need not has gone.
async fn minutes_to_wait(locks: &Locks, rate: &str, weight: u32) -> Option<u64> {
    let request = locks.lock("x").rate(rate).burst(2).weight(weight).wait(Duration::ZERO);
    let error = request.throttle().await.err()?;
    assert_eq!((error.kind(), error.lock()), (ErrorKind::Busy, Some("x")));
    Some((error.retry_after().unwrap() + SECOND * 30).as_secs() / 60)
}

pub async fn clients_share_one_rate_and_its_callers_go_in_order(place: Place) {
    let starts = &Mutex::new(Vec::new());
    let call = async |(client, locks): (usize, &Locks), index: usize| {
        locks.lock("x").rate("4/s").throttle().await.unwrap();
        starts.lock().unwrap().push((Instant::now(), client, index));
    };
    let clients = [&place.a, &place.b, &place.c].into_iter().enumerate();
    join_all(clients.flat_map(|client| (0..4).map(move |index| call(client, index)))).await;

    let starts = starts.lock().unwrap();
    assert!(starts.windows(6).all(|six| six[5].0 - six[0].0 >= SECOND), "{starts:?}");
    let order: Vec<_> = starts.iter().filter(|(_, client, _)| *client == 0).map(|it| it.2).collect();
    assert_eq!(order, [0, 1, 2, 3]);
}

pub async fn a_wait_that_cannot_be_met_uses_up_nothing(place: Place) {
    // A rate is apart from the lock of its name.
    let _lease = place.c.lock("x").acquire().await.unwrap();
    assert_eq!(minutes_to_wait(&place.a, "6/h", 1).await, None);
    assert_eq!(minutes_to_wait(&place.b, "6/h", 3).await, None);
    for _ in 0..3 {
        assert_eq!(minutes_to_wait(&place.a, "6/h", 1).await, Some(30));
    }
    // It would overfill the hour in which the others have gone.
    assert_eq!(minutes_to_wait(&place.b, "6/h", 6).await, Some(70));
    // A rate that has been raised need not wait out the old one.
    place.b.lock("x").rate("100/s").wait(SECOND * 30).throttle().await.unwrap();

    for bad in [place.a.lock("x"), place.a.lock("x").rate("0/s"), place.a.lock("x").rate("6/h").weight(7)] {
        assert_eq!(kind(bad.throttle().await), Some(ErrorKind::InvalidArgument));
    }
}

pub async fn a_back_off_holds_for_every_client(place: Place) {
    place.a.back_off("x", HOUR).await.unwrap();
    place.b.back_off("x", SECOND).await.unwrap();
    assert_eq!(minutes_to_wait(&place.c, "1000/s", 1).await, Some(60));

    let asked = Instant::now();
    place.a.back_off("y", SECOND).await.unwrap();
    place.b.lock("y").rate("10/s").throttle().await.unwrap();
    assert!(asked.elapsed() >= SECOND * 9 / 10);
    assert_eq!(kind(place.a.back_off("x", HOUR * 24 * 31).await), Some(ErrorKind::InvalidArgument));
}

pub async fn a_lock_with_a_rate_waits_for_both(place: Place) {
    let request = |locks: &Locks| locks.lock("x").limit(5).weight(2).rate("1/h").wait(SECOND * 30);
    request(&place.a).run(token).await.unwrap();
    let error = request(&place.b).history().run(token).await.unwrap_err();
    assert!(error.retry_after().unwrap() > HOUR / 2 && error.retry_after().unwrap() <= HOUR + SECOND);
    assert!(request(&place.b).try_acquire().await.unwrap().is_none());
    assert!(place.is_free("x").await && place.a.history("x").await.unwrap().is_empty());

    // Nor does it queue for a lock, if the rate would refuse it in the end.
    let _lease = place.c.lock("x").acquire().await.unwrap();
    assert!(request(&place.b).run(token).await.unwrap_err().retry_after().is_some());

    // The time that it waits for the rate is no part of its hold.
    place.a.back_off("y", SECOND * 3).await.unwrap();
    let held =
        place.b.lock("y").rate("1/s").max_hold(SECOND * 2).run(async |lease| Ok::<_, Error>(lease.is_held()));
    assert!(held.await.unwrap());
}

pub async fn a_closing_refuses_those_who_wait_for_a_rate(place: Place) {
    place.a.back_off("x", HOUR).await.unwrap();
    let request = place.b.lock("x").rate("1/s");
    let (alone, locked, ()) = tokio::join!(request.clone().throttle(), request.clone().run(token), async {
        place.until("x", |lock| lock.holders.len() == 1).await;
        place.b.close().await;
    });
    assert_eq!([kind(alone), kind(locked), kind(request.throttle().await)], [Some(ErrorKind::Closed); 3]);
    assert!(place.is_free("x").await);
}
