use mongo_locked::{ErrorKind, LockStatus};

use super::place::{HOUR, Place, SECOND, kind};

pub async fn only_the_holder_releases_and_extends(Place { a, b, .. }: Place) {
    assert_eq!(a.get_lock_status("x").await.unwrap(), LockStatus::Available);
    assert!(a.acquire_lock("x", SECOND * 60, "job").await.unwrap());
    assert!(!a.acquire_lock("x", HOUR, "job").await.unwrap());
    assert_eq!(b.get_lock_status("x").await.unwrap().to_string(), "locked by job");
    assert!(
        !b.release_lock("x", "other").await.unwrap() && !b.extend_lock("x", HOUR, "other").await.unwrap()
    );

    assert!(
        b.extend_lock("x", HOUR, "job").await.unwrap() && a.extend_lock("x", SECOND, "job").await.unwrap()
    );
    let lock = a.inspect("x").await.unwrap();
    assert!(lock.holders[0].fixed && lock.holders[0].expires_at > lock.now + HOUR / 2);

    assert!(b.release_lock("x", "job").await.unwrap());
    assert!(!a.release_lock("x", "job").await.unwrap() && !a.extend_lock("x", HOUR, "job").await.unwrap());
    assert_eq!(a.get_lock_status("x").await.unwrap(), LockStatus::Available);
}

pub async fn a_name_is_an_identity_that_any_client_may_use(Place { a, b, .. }: Place) {
    assert!(a.acquire_lock("x", HOUR, "job").await.unwrap() && b.release_lock("x", "job").await.unwrap());
    assert!(b.acquire_lock("x", HOUR, "job").await.unwrap() && a.release_lock("x", "job").await.unwrap());

    assert!(a.acquire_lock("x", HOUR, 7).await.unwrap());
    assert!(!a.release_lock("x", "7").await.unwrap() && a.release_lock("x", 7).await.unwrap());
}

pub async fn a_late_release_does_not_touch_a_successor(place: Place) {
    assert!(place.a.acquire_lock("x", SECOND, "job").await.unwrap());
    place.until("x", |lock| lock.now > lock.holders[0].expires_at).await;
    assert!(place.b.acquire_lock("x", HOUR, "job").await.unwrap());
    assert!(!place.a.extend_lock("x", HOUR, "job").await.unwrap());
    assert!(!place.a.release_lock("x", "job").await.unwrap());
    assert!(!place.is_free("x").await);

    let _renewed = place.b.lock("y").holder("job").acquire().await.unwrap();
    assert!(!place.a.release_lock("y", "job").await.unwrap());
    assert!(!place.is_free("y").await);
}

pub async fn the_status_says_expired_once(place: Place) {
    assert!(place.a.acquire_lock("x", SECOND, 4242).await.unwrap());
    place.until("x", |lock| lock.now > lock.holders[0].expires_at).await;
    assert_eq!(place.b.get_lock_status("x").await.unwrap(), LockStatus::Expired);
    assert_eq!(place.b.get_lock_status("x").await.unwrap(), LockStatus::Available);
    assert!(!place.a.release_lock("x", 4242).await.unwrap());
    assert_eq!(place.b.inspect("x").await.unwrap().previous.unwrap().holder, "4242");
}

pub async fn a_fixed_lease_can_wait_its_turn(place: Place) {
    let inside = place.a.lock("x").run(|_| place.a.lock("x").wait(HOUR).acquire_lock("job")).await;
    assert_eq!(kind(inside), Some(ErrorKind::Reentered));

    let lease = place.a.lock("x").acquire().await.unwrap();
    let request = place.b.lock("x").ttl(HOUR);
    assert!(!request.clone().wait(SECOND / 10).acquire_lock("late").await.unwrap());
    place.until("x", |lock| lock.waiters.is_empty()).await;

    let waiter = tokio::spawn(request.wait_forever().acquire_lock("job"));
    place.until("x", |lock| lock.waiters.len() == 1).await;
    assert!(!place.a.release_lock("x", "job").await.unwrap());
    lease.release().await.unwrap();
    assert!(waiter.await.unwrap().unwrap());
    let lock = place.a.inspect("x").await.unwrap();
    assert!(lock.holders[0].fixed && lock.holders[0].expires_at > lock.now + HOUR / 2);
    assert!(place.a.release_lock("x", "job").await.unwrap() && place.is_free("x").await);
}
