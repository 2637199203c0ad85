use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use mongo_locked::{Error, ErrorKind};

use super::place::{Place, SECOND, kind, token};

pub async fn one_of_many_tries_wins(place: Place) {
    for round in 0..10 {
        let clients = [&place.a, &place.b, &place.c].into_iter().cycle().take(12);
        let tries = join_all(clients.map(|locks| locks.lock(format!("round {round}")).try_acquire())).await;
        assert_eq!(tries.into_iter().filter_map(Result::unwrap).count(), 1);
    }
}

pub async fn contenders_lose_no_update_and_tokens_rise(place: Place) {
    let (counter, tokens) = (&AtomicU32::new(0), &std::sync::Mutex::new(Vec::new()));
    let increment = |lease: mongo_locked::Lease| async move {
        let read = counter.load(SeqCst);
        tokens.lock().unwrap().push(lease.token());
        tokio::time::sleep(Duration::from_millis(1)).await;
        counter.store(read + 1, SeqCst);
        Ok::<_, Error>(())
    };
    let clients = [&place.a, &place.b, &place.c].into_iter().cycle().take(45);
    join_all(clients.map(|locks| locks.lock("x").run(increment))).await.into_iter().for_each(Result::unwrap);
    assert_eq!(counter.load(SeqCst), 45);
    assert!(tokens.lock().unwrap().is_sorted_by(|earlier, later| earlier < later));
}

pub async fn many_names_at_once_are_each_held_and_freed(place: Place) {
    let names = || (0..150).map(|n| format!("order:{n}"));
    let taken = place.b.lock("order:77").acquire().await.unwrap();
    for _ in 0..2 {
        let leases = join_all(names().map(|name| place.a.lock(name).try_acquire())).await;
        let leases: Vec<_> = leases.into_iter().filter_map(Result::unwrap).collect();
        assert_eq!(leases.len(), 149);
        assert_eq!(place.c.list_blocking("").count(), 150);
        join_all(leases.into_iter().map(mongo_locked::Lease::release))
            .await
            .into_iter()
            .for_each(Result::unwrap);
        assert_eq!(place.c.list_blocking("").count(), 1);
    }
    taken.release().await.unwrap();
}

pub async fn busy_names_the_holder(place: Place) {
    let _held = place.a.lock("x").holder("the report").acquire().await.unwrap();
    for wait in [Duration::ZERO, Duration::from_nanos(1), SECOND / 5] {
        let error = place.b.lock("x").wait(wait).acquire().await.unwrap_err();
        assert_eq!(
            (error.kind(), error.lock(), error.holder()),
            (ErrorKind::Busy, Some("x"), Some("the report"))
        );
    }
}

pub async fn every_way_out_of_a_body_releases(place: Place) {
    place.a.lock("x").run(token).await.unwrap();
    assert!(place.is_free("x").await);

    let failed = place.a.lock("x").run(|_| async { Err::<(), _>(anyhow::anyhow!("the body's error")) }).await;
    assert_eq!(failed.unwrap_err().to_string(), "the body's error");
    place.until("x", |lock| lock.holders.is_empty()).await;

    drop(place.a.lock("x").ttl(SECOND * 3600).acquire().await.unwrap());
    place.until("x", |lock| lock.holders.is_empty()).await;
}

pub async fn names_and_holders_are_kept_literally(place: Place) {
    let longest = "é".repeat(256);
    let names = ["$x", "a.b", "订单", "A", "a", " a", "nul\0", "\u{e9}", "e\u{301}", "$$NOW", &longest];
    let mut leases = Vec::new();
    for name in names {
        leases.push(place.a.lock(name).holder(name).try_acquire().await.unwrap().unwrap());
        assert_eq!(place.b.lock(name).wait(SECOND / 100).acquire().await.unwrap_err().holder(), Some(name));
    }
    assert_eq!(place.c.list_blocking("").count(), names.len());
}

pub async fn bad_input_is_named_and_changes_nothing(place: Place) {
    let lock = || place.a.lock("x");
    let requests = [
        (place.a.lock(""), "name"),
        (place.a.lock("x".repeat(513)), "name"),
        (lock().ttl(Duration::ZERO), "ttl"),
        (lock().ttl(Duration::from_millis(99)), "ttl"),
        (lock().ttl(Duration::from_millis((1 << 32) + 5)), "ttl"),
        (lock().ttl(Duration::MAX), "ttl"),
        (lock().max_hold(Duration::ZERO), "max hold"),
        (lock().holder(""), "holder"),
        (lock().limit(0), "limit"),
        (lock().limit(201), "limit"),
        (lock().limit(2).shared(), "shared"),
        (lock().every(SECOND), "once"),
    ];
    for (request, argument) in requests {
        let error = request.acquire().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(error.to_string().contains(argument), "{error}");
    }
    for request in [
        lock(),
        lock().every(SECOND).remember(SECOND),
        lock().every(SECOND).shared(),
        lock().every(Duration::ZERO),
    ] {
        assert_eq!(kind(request.once(token).await), Some(ErrorKind::InvalidArgument));
    }
    assert_eq!(kind(place.a.acquire_lock("x", SECOND, "").await), Some(ErrorKind::InvalidArgument));
    assert_eq!(place.c.list_blocking("").count(), 0);
}
