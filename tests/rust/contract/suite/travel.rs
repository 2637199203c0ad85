use futures_util::future::join_all;
use mongo_locked::{ErrorKind, Locks, LossReason};

use super::place::{HOUR, Place, SECOND, SHORT_TTL, kind, token};

pub async fn a_detached_lease_keeps_the_lock_and_one_caller_resumes_it(place: Place) {
    let lease = place.a.lock("x").acquire().await.unwrap();
    let (first, waiter) = (lease.token(), place.queue("x", place.c.lock("x")).await);
    let handle = lease.detach(HOUR).await.unwrap();
    assert!(handle.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)), "{handle}");
    place.a.close().await;
    let lock = place.c.inspect("x").await.unwrap();
    assert!(
        lock.holders[0].detached
            && !lock.holders[0].fixed
            && lock.holders[0].expires_at > lock.now + HOUR / 2
    );

    let racers =
        [&place.b, &place.b, &place.c, &place.c].map(|locks| locks.resume(&handle).ttl(SHORT_TTL).acquire());
    let (mut won, lost): (Vec<_>, Vec<_>) = join_all(racers).await.into_iter().partition(Result::is_ok);
    assert_eq!(lost.into_iter().map(kind).collect::<Vec<_>>(), [Some(ErrorKind::Busy); 3]);
    let lease = won.remove(0).unwrap();
    let resumed_at = place.c.inspect("x").await.unwrap().now;
    let renewed = place.until("x", |lock| lock.now > resumed_at + SHORT_TTL).await;
    assert!(lease.is_held() && lease.token() == first && !renewed.holders[0].detached);

    let next = tokio::spawn(place.b.resume(format!(" {handle}\r\n")).wait_forever().run(token));
    assert_eq!(lease.detach(HOUR).await.unwrap(), handle);
    assert_eq!(next.await.unwrap().unwrap(), first);
    let successor = waiter.await.unwrap();
    assert!(successor.token() > first && successor.previous().is_none());
}

pub async fn a_stale_handle_does_not_touch_a_successor(place: Place) {
    let handle = place.a.lock("x").acquire().await.unwrap().detach(SECOND / 5).await.unwrap();
    let successor = place.a.lock("x").acquire().await.unwrap();
    assert_eq!(successor.previous().unwrap().reason, LossReason::Expired);
    let fresh = successor.detach(HOUR).await.unwrap();

    assert_eq!(place.b.resume(&handle).acquire().await.unwrap_err().reason(), Some(LossReason::Expired));
    place.b.resume(&fresh).run(token).await.unwrap();
    assert_eq!(kind(place.b.resume(&fresh).acquire().await), Some(ErrorKind::Lost));
    assert!(place.is_free("x").await);
}

pub async fn a_body_can_pass_its_lease_on(place: Place) {
    let request = || place.a.lock("x").limit(3).weight(2);
    let body = async |lease: mongo_locked::Lease| {
        let inner = request().reentrant().run(|lease| lease.detach(HOUR)).await;
        assert_eq!(kind(inner), Some(ErrorKind::InvalidArgument));
        lease.detach(HOUR).await
    };
    let handle = request().run(body).await.unwrap();
    let lease = place.b.resume(handle).acquire().await.unwrap();
    let holder = &place.c.inspect("x").await.unwrap().holders[0];
    assert_eq!((&*holder.holder, holder.limit, holder.weight), ("b", Some(3), 2));
    lease.release().await.unwrap();

    let job = place.a.lock("job").remember(HOUR).once(|lease| lease.detach(None)).await;
    assert_eq!(kind(job), Some(ErrorKind::InvalidArgument));
}

pub async fn a_bad_handle_is_refused(place: Place) {
    let handle = place.a.lock("\0$ü").acquire().await.unwrap().detach(HOUR).await.unwrap();
    let elsewhere = Locks::builder().uri("memory://").collection("other").connect().await.unwrap();
    let foreign = elsewhere.lock("x").acquire().await.unwrap().detach(HOUR).await.unwrap();
    let changed =
        format!("{}{}{}", &handle[..9], if &handle[9..10] == "A" { "B" } else { "A" }, &handle[10..]);
    for (bad, cause) in [
        ("", "empty"),
        ("x", "starts with"),
        (&format!("\"{handle}\""), "quotes"),
        (&handle[..handle.len() - 4], "cut short"),
        (&changed, "changed"),
        (&handle.repeat(100), "at most"),
        (&foreign, "mongo_locked.other"),
    ] {
        let error = place.b.resume(bad).acquire().await.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(cause), "{error}");
    }
    assert_eq!(kind(place.b.resume(&handle).limit(2).acquire().await), Some(ErrorKind::InvalidArgument));
    assert_eq!(place.b.resume(&handle).acquire().await.unwrap().name(), "\0$ü");
}
