use std::time::Duration;

use futures_util::future::join_all;
use mongo_locked::{Error, ErrorKind, LossReason};

use super::place::{HOUR, Place, SECOND, SHORT_TTL, kind, token};

pub async fn leases_outlive_a_runtime_blocked_for_three_ttls(place: Place) {
    let leases = join_all(["x", "y", "z"].map(|name| place.a.lock(name).ttl(SHORT_TTL).acquire())).await;
    std::thread::sleep(SHORT_TTL * 3);
    for lease in leases.into_iter().map(Result::unwrap) {
        assert!(lease.is_held());
        assert!(!place.is_free(lease.name()).await);
        lease.release().await.unwrap();
    }
}

pub async fn a_dead_holder_is_replaced_and_reported_once(place: Place) {
    let dead = place.a.lock("x").ttl(SHORT_TTL).acquire().await.unwrap();
    let dead_token = dead.token();
    assert!(mongo_locked::internal::lease_of(&dead).abandon());
    let successor = place.b.lock("x").acquire().await.unwrap();
    let previous = successor.previous().unwrap();
    assert_eq!((&*previous.holder, previous.token, previous.reason), ("a", dead_token, LossReason::Expired));
    assert!(successor.token() > dead_token);
    successor.release().await.unwrap();
    assert_eq!(place.c.lock("x").acquire().await.unwrap().previous(), None);
}

pub async fn a_dead_holder_is_reported_to_the_first_caller_that_starts(place: Place) {
    let dead = place.a.lock("x").ttl(SHORT_TTL).acquire().await.unwrap();
    assert!(mongo_locked::internal::lease_of(&dead).abandon());
    let _obstacle = place.a.lock("y").acquire().await.unwrap();
    let both = || place.b.lock_all(["x", "y"]);
    let unreached = async |_| Ok::<_, Error>(());

    tokio::select! {
        _ = both().run(unreached) => unreachable!("y is held"),
        _ = place.until("y", |lock| !lock.waiters.is_empty()) => {}
    }
    place.until("x", |lock| lock.holders.is_empty()).await;
    assert_eq!(kind(both().wait(Duration::ZERO).run(unreached).await), Some(ErrorKind::Busy));

    let told =
        || place.c.lock("x").run(async |lease| Ok::<_, Error>(lease.previous().map(|dead| dead.holder)));
    assert_eq!(told().await.unwrap().as_deref(), Some("a"));
    assert_eq!(told().await.unwrap(), None);
}

pub async fn max_hold_ends_a_hung_holder_before_the_next_enters(place: Place) {
    let hung = place.a.lock("x").ttl(SHORT_TTL).max_hold(SECOND).acquire().await.unwrap();
    let _next = place.b.lock("x").acquire().await.unwrap();
    assert!(!hung.is_held());
    assert_eq!(hung.lost().await, LossReason::MaxHold);
    assert_eq!(hung.release().await.unwrap_err().reason(), Some(LossReason::MaxHold));
    assert!(!place.is_free("x").await);
}

pub async fn cancelled_acquires_leave_nothing_behind(place: Place) {
    let cancel = async |n: u64| {
        let acquire = place.a.lock(format!("x{}", n % 50)).ttl(HOUR).acquire();
        drop(tokio::time::timeout(Duration::from_micros(n * 10), acquire).await);
    };
    join_all((0..500).map(cancel)).await;
    // Closing waits for the clean-up.
    place.a.close().await;
    assert_eq!(place.c.list_blocking("").map(Result::unwrap).collect::<Vec<_>>(), []);
}

pub async fn closing_lets_a_body_finish_and_refuses_the_rest(place: Place) {
    let bare = place.a.lock("bare").acquire().await.unwrap();
    assert!(place.a.acquire_lock("fixed", HOUR, "job").await.unwrap());
    let (finish, finished) = tokio::sync::oneshot::channel();
    let body = tokio::spawn(place.a.lock("x").ttl(SHORT_TTL).run(|lease| async move {
        assert_eq!(lease.lost().await, LossReason::Closed);
        finished.await.unwrap();
        Ok::<_, Error>(lease.is_held())
    }));
    place.until("x", |lock| lock.holders.len() == 1).await;
    let own_waiter = tokio::spawn(place.a.lock("x").acquire());
    place.until("x", |lock| lock.waiters.len() == 1).await;

    let closed = tokio::spawn(place.a.close());
    assert_eq!(kind(own_waiter.await.unwrap()), Some(ErrorKind::Closed));
    assert_eq!(kind(place.a.lock("y").run(token).await), Some(ErrorKind::Closed));
    assert_eq!(kind(place.a.inspect("y").await), Some(ErrorKind::Closed));
    assert_eq!(bare.lost().await, LossReason::Closed);
    let before = place.until("x", |lock| lock.waiters.is_empty()).await;
    let next = place.queue("x", place.b.lock("x")).await;
    place.until("x", |lock| lock.now > before.holders[0].expires_at).await;
    assert!(!next.is_finished() && !closed.is_finished());

    finish.send(()).unwrap();
    assert!(body.await.unwrap().unwrap());
    closed.await.unwrap();
    assert_eq!(next.await.unwrap().previous(), None);
    assert!(!place.is_free("fixed").await && !place.is_free("bare").await);
}
