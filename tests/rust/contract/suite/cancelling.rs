//! A body that is dropped in mid-run may have a write on its way, so it counts as a holder that died.

use std::time::Instant;

use mongo_locked::{Error, LockRequest};
use tokio::sync::oneshot;

use super::place::{HOUR, Place, SECOND, token};

/// Runs a body until it has started, drops it, and gives its token.
async fn drop_in_mid_run(request: LockRequest) -> i64 {
    let (started, token) = oneshot::channel();
    let body = request.run(|lease| async move {
        started.send(lease.token()).unwrap();
        std::future::pending::<Result<(), Error>>().await
    });
    tokio::select! {
        _ = body => unreachable!(),
        token = token => token.unwrap(),
    }
}

pub async fn a_dropped_body_keeps_its_lock_for_a_margin_and_is_reported(place: Place) {
    for (name, successor) in [("own", &place.a), ("other", &place.b)] {
        let started = Instant::now();
        let dropped = drop_in_mid_run(place.a.lock(name).ttl(SECOND * 10)).await;
        let lease = successor.lock(name).acquire().await.unwrap();
        assert!(started.elapsed() >= SECOND * 2);
        let previous = lease.previous().unwrap();
        assert_eq!((previous.token, previous.reason.code(), previous.by), (dropped, "cancelled", None));
    }
}

pub async fn the_margin_of_a_dropped_body_needs_no_client(place: Place) {
    drop_in_mid_run(place.a.lock("x").ttl(HOUR)).await;
    place.a.close().await;
    let previous = place.b.lock("x").acquire().await.unwrap().previous().unwrap();
    assert_eq!(previous.reason.code(), "cancelled");
}

pub async fn a_body_that_drops_an_inner_one_still_succeeds(place: Place) {
    let lock = || place.a.lock("x").ttl(SECOND * 10).reentrant();
    let outer = lock().run(|_| async {
        let started = Instant::now();
        drop_in_mid_run(lock()).await;
        lock().run(token).await?;
        Ok::<_, Error>(started.elapsed())
    });
    assert!(Box::pin(outer).await.unwrap() >= SECOND * 2);
    assert!(place.is_free("x").await);
}
