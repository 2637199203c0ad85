use futures_util::FutureExt;
use mongo_locked::{Close, Error, ErrorKind, LossReason};
use tokio::sync::oneshot;

use super::place::{HOUR, Place, SECOND, SHORT_TTL, kind, token};

pub async fn calls_under_way_finish_within_the_grace(place: Place) {
    let gate = place.b.lock("x").acquire().await.unwrap();
    let locks = place.a.clone();
    let call = tokio::spawn(place.a.lock("x").run(|lease| async move {
        locks.lock("inner").run(token).await?;
        Ok::<_, Error>(lease.lost().now_or_never())
    }));
    place.until("x", |lock| lock.waiters.len() == 1).await;

    let closed = place.a.close_with(Close::new().grace(HOUR));
    assert_eq!(kind(place.a.lock("new").try_acquire().await), Some(ErrorKind::Closed));
    assert_eq!(kind(place.a.acquire_lock("new", HOUR, "job").await), Some(ErrorKind::Closed));
    gate.release().await.unwrap();
    assert_eq!(call.await.unwrap().unwrap(), None);
    closed.await;
    assert!(place.is_free("x").await);
}

pub async fn closing_ends_at_its_timeout_and_can_release(place: Place) {
    let bare = place.a.lock("bare").ttl(HOUR).acquire().await.unwrap();
    let (sender, started) = oneshot::channel();
    let hung = tokio::spawn(place.a.lock("hung").ttl(SHORT_TTL).run(|lease| async move {
        sender.send(lease).unwrap();
        std::future::pending::<Result<(), Error>>().await
    }));
    let lease = started.await.unwrap();

    place.a.close_with(Close::new().grace(SECOND / 10).timeout(SECOND).release()).await;
    assert!(!lease.is_held() && !bare.is_held());
    assert_eq!(bare.lost().await, LossReason::Closed);
    assert_eq!(place.b.lock("bare").acquire().await.unwrap().previous(), None);
    let successor = place.b.lock("hung").acquire().await.unwrap();
    assert_eq!(successor.previous().unwrap().reason, LossReason::Expired);
    hung.abort();
}
