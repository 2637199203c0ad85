use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use mongo_locked::{Error, ErrorKind, LossReason, Once, outside, outside_blocking};
use tokio::sync::oneshot;

use super::place::{HOUR, Place, kind, token};

pub async fn taking_a_lock_inside_itself_fails_or_shares(place: Place) {
    let (place, lock) = (&place, || place.a.lock("x"));
    let outer = lock().run(|outer| async move {
        assert_eq!(kind(lock().acquire().await), Some(ErrorKind::Reentered));
        let through_another = place.a.lock("y").run(|_| lock().run(token));
        assert_eq!(kind(through_another.await), Some(ErrorKind::Reentered));
        assert_eq!(lock().reentrant().shared().run(token).await?, outer.token());
        lock().reentrant().acquire().await?.release().await?;
        assert!(outer.is_held() && !place.is_free("x").await);
        Ok::<_, Error>(())
    });
    Box::pin(outer).await.unwrap();
    let upgrade = lock().shared().run(|_| lock().reentrant().run(token));
    assert_eq!(kind(upgrade.await), Some(ErrorKind::Reentered));
}

pub async fn bodies_that_share_a_lease_take_turns(place: Place) {
    let (count, lock) = (&AtomicU32::new(0), || place.a.lock("x").reentrant());
    let increment = |_| async move {
        let read = count.load(Ordering::Relaxed);
        tokio::task::yield_now().await;
        count.store(read + 1, Ordering::Relaxed);
        Ok::<_, Error>(())
    };
    let nested = |_| lock().run(|_| lock().run(increment));
    Box::pin(lock().run(|_| try_join_all((0..10).map(nested)))).await.unwrap();
    assert_eq!(count.load(Ordering::Relaxed), 10);
}

pub async fn the_lock_is_kept_until_the_last_body_ends(place: Place) {
    let (finish, finished) = oneshot::channel::<()>();
    let inner = place.a.lock("x").reentrant().run(|lease| async move {
        finished.await.unwrap();
        Ok::<_, Error>(lease.is_held())
    });
    let mut inner = Box::pin(inner);
    // Sharing needs no round trip, so one poll starts the inner body.
    let outer =
        place.a.lock("x").remember(HOUR).once(|_| async { Ok::<_, Error>((&mut inner).now_or_never()) });
    assert!(matches!(outer.await, Ok(Once::Ran(None))));
    assert!(!place.is_free("x").await);

    finish.send(()).unwrap();
    assert!(inner.await.unwrap());
    assert!(place.is_free("x").await);
    assert_eq!(place.b.lock("x").remember(HOUR).once(token).await.unwrap(), Once::Done);
}

pub async fn dropping_the_last_body_cancels_the_lease(place: Place) {
    let mut inner =
        Box::pin(place.a.lock("x").reentrant().run(|_| std::future::pending::<Result<(), Error>>()));
    let outer = place.a.lock("x").ttl(HOUR).run(|_| async { Ok::<_, Error>((&mut inner).now_or_never()) });
    assert!(outer.await.unwrap().is_none());
    assert!(!place.is_free("x").await);
    drop(inner);
    let previous = place.b.lock("x").acquire().await.unwrap().previous().unwrap();
    assert_eq!(previous.reason, LossReason::Cancelled);
}

pub async fn a_shared_lease_without_a_body_is_lost_when_the_bodies_end(place: Place) {
    let lease = place.a.lock("x").run(|_| place.a.lock("x").reentrant().acquire()).await.unwrap();
    assert!(!lease.is_held() && place.is_free("x").await);
    let error = lease.release().await.unwrap_err();
    assert_eq!((error.kind(), error.reason()), (ErrorKind::Lost, Some(LossReason::Released)));
}

pub async fn a_caller_inside_a_body_can_queue_like_a_stranger(place: Place) {
    let lock = || place.a.lock("x");
    let body = |_| async {
        assert!(lock().reentrant_wait().try_acquire().await?.is_none());
        assert_eq!(lock().reentrant_wait().remember(HOUR).once(token).await?, Once::Busy);
        assert!(outside(lock().reentrant().try_acquire()).await?.is_none());
        assert!(outside_blocking(|| lock().try_acquire_blocking())?.is_none());
        let strangers_body = place.a.lock("y").reentrant_wait().run(|_| lock().reentrant().try_acquire());
        assert!(strangers_body.await?.is_none());
        assert_eq!(kind(lock().try_acquire().await), Some(ErrorKind::Reentered));
        Ok::<_, Error>(())
    };
    lock().run(body).await.unwrap();
}
