use futures_util::future::join_all;
use mongo_locked::{Error, ErrorKind, Lease};

use super::place::{HOUR, Place, SECOND, SHORT_TTL, kind, token};

pub async fn waiters_are_served_in_order_of_arrival(place: Place) {
    let mut holder = place.a.lock("x").acquire().await.unwrap();
    let mut waiters = Vec::new();
    for locks in [&place.b, &place.a, &place.c, &place.b, &place.a, &place.c] {
        waiters.push(place.queue("x", locks.lock("x")).await);
    }
    for waiter in waiters {
        assert!(!waiter.is_finished());
        holder.release().await.unwrap();
        holder = waiter.await.unwrap();
    }
}

pub async fn a_try_does_not_jump_the_queue(place: Place) {
    let holder = place.a.lock("x").acquire().await.unwrap();
    let waiter = place.queue("x", place.b.lock("x")).await;
    holder.release().await.unwrap();
    assert!(place.a.lock("x").try_acquire().await.unwrap().is_none());
    assert!(waiter.await.unwrap().is_held());
}

pub async fn a_waiter_keeps_its_place_and_then_gets_its_whole_ttl(place: Place) {
    let holder = place.a.lock("x").acquire().await.unwrap();
    let brief = place.queue("x", place.b.lock("x").ttl(SHORT_TTL)).await;
    let long = place.queue("x", place.c.lock("x").ttl(HOUR)).await;
    let queued = place.c.inspect("x").await.unwrap().waiters;
    assert!(queued[1].expires_at <= queued[1].renewed_at + SECOND * 5);
    place.until("x", |lock| lock.now > queued[0].expires_at).await;

    holder.release().await.unwrap();
    let brief = brief.await.unwrap();
    assert_eq!(brief.token(), queued[0].token);
    brief.release().await.unwrap();
    let _long = long.await.unwrap();
    let lock = place.until("x", |lock| lock.holders[0].locked_at.is_some()).await;
    assert_eq!(lock.holders[0].expires_at, lock.holders[0].renewed_at + HOUR);
}

pub async fn a_waiter_that_gives_up_leaves_the_queue(place: Place) {
    let _holder = place.a.lock("x").acquire().await.unwrap();
    place.queue("x", place.b.lock("x")).await.abort();
    assert_eq!(kind(place.b.lock("x").wait(SECOND / 5).acquire().await), Some(ErrorKind::Busy));
    place.b.close().await;
    assert_eq!(place.c.inspect("x").await.unwrap().waiters, []);
}

pub async fn a_crowd_of_local_waiters_takes_a_few_places(place: Place) {
    let holder = place.a.lock("x").acquire().await.unwrap();
    let crowd: Vec<_> = (0..2000).map(|_| tokio::spawn(place.b.lock("x").run(token))).collect();
    place.until("x", |lock| lock.waiters.len() == 4).await;
    let other = place.queue("x", place.c.lock("x")).await;
    holder.release().await.unwrap();
    let other = other.await.unwrap();
    assert!(crowd.iter().filter(|waiter| waiter.is_finished()).count() <= 4);
    assert!(place.c.inspect("x").await.unwrap().waiters.len() <= 4);
    crowd.iter().for_each(tokio::task::JoinHandle::abort);
    other.release().await.unwrap();
}

pub async fn readers_share_and_never_starve_a_writer(place: Place) {
    let first = place.a.lock("x").shared().acquire().await.unwrap();
    let second = place.b.lock("x").shared().try_acquire().await.unwrap().unwrap();
    let writer = place.queue("x", place.c.lock("x")).await;
    let late_reader = place.queue("x", place.a.lock("x").shared()).await;
    first.release().await.unwrap();
    assert_eq!(place.c.inspect("x").await.unwrap().waiters.len(), 2);
    second.release().await.unwrap();
    let writer = writer.await.unwrap();
    assert!(!late_reader.is_finished());
    writer.release().await.unwrap();
    assert!(late_reader.await.unwrap().is_held());
}

pub async fn callers_wait_outside_a_full_document(place: Place) {
    let readers = join_all((0..255).map(|_| place.a.lock("x").shared().acquire())).await;
    let outside = tokio::spawn(place.b.lock("x").shared().acquire());
    assert_eq!(kind(place.b.lock("x").shared().wait(SECOND / 5).acquire().await), Some(ErrorKind::Busy));
    assert!(!outside.is_finished());
    drop(readers);
    assert!(outside.await.unwrap().unwrap().is_held());
}

pub async fn a_semaphore_admits_the_lowest_limit_of_its_holders(place: Place) {
    let slot = |limit| place.a.lock("x").limit(limit);
    let high = slot(3).acquire().await.unwrap();
    let low = place.b.lock("x").limit(2).try_acquire().await.unwrap().unwrap();
    let refusal = slot(3).wait(SECOND / 10).acquire().await.unwrap_err().to_string();
    assert!(refusal.contains("has limit 2, and the lower limit applies"), "{refusal}");
    place.until("x", |lock| lock.waiters.is_empty()).await;
    let (second, third) = (place.queue("x", slot(3)).await, place.queue("x", slot(3)).await);
    low.release().await.unwrap();
    let (second, third) = (second.await.unwrap(), third.await.unwrap());

    let low = place.queue("x", slot(2)).await;
    third.release().await.unwrap();
    assert_eq!(place.c.inspect("x").await.unwrap().waiters.len(), 1);
    second.release().await.unwrap();
    low.await.unwrap().release().await.unwrap();
    for other in [place.b.lock("x"), place.b.lock("x").shared()] {
        assert!(other.try_acquire().await.unwrap().is_none());
    }
    assert!(high.is_held());
}

pub async fn several_names_in_any_order_do_not_deadlock(place: Place) {
    let transfer = async |locks: &mongo_locked::Locks, names: [&str; 3]| {
        for _ in 0..8 {
            let body = |leases: Vec<mongo_locked::Lease>| async move {
                assert!(leases.iter().map(mongo_locked::Lease::name).eq(names));
                assert!(leases.iter().all(mongo_locked::Lease::is_held));
                Ok::<_, Error>(())
            };
            locks.lock_all(names).run(body).await.unwrap();
        }
    };
    tokio::join!(
        transfer(&place.a, ["x", "y", "x"]),
        transfer(&place.b, ["z", "y", "x"]),
        transfer(&place.c, ["y", "z", "x"])
    );

    let _y = place.b.lock("y").acquire().await.unwrap();
    let refused = place.a.lock_all(["y", "x"]).wait(SECOND / 10).run(|_| async { Ok::<_, Error>(()) }).await;
    assert_eq!(refused.unwrap_err().lock(), Some("y"));
    place.until("x", |lock| lock.holders.is_empty()).await;
}

pub async fn max_hold_starts_when_every_name_is_granted(place: Place) {
    let blocker = place.b.lock("y").acquire().await.unwrap();
    let both = place.a.lock_all(["x", "y"]).max_hold(SECOND);
    let both = tokio::spawn(both.run(|leases| async move {
        assert!(leases.iter().all(Lease::is_held));
        Err::<(), _>(anyhow::anyhow!("{} {}", leases[0].token(), leases[0].lost().await.code()))
    }));
    let first = place.until("x", |lock| !lock.holders.is_empty()).await.holders.remove(0);
    // Should its process hang now, the short term still frees the lock soon.
    assert!(first.expires_at <= first.renewed_at + SECOND * 6);
    place.until("x", |lock| lock.now > first.renewed_at + SECOND * 2).await;
    blocker.release().await.unwrap();
    assert_eq!(both.await.unwrap().unwrap_err().to_string(), format!("{} maxHold", first.token));
}
