use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::future::try_join_all;
use mongo_locked::{Error, ErrorKind, Locks, LossReason, Revoke};

use super::place::{Place, SHORT_TTL, kind, token};

pub async fn light_callers_do_not_pass_a_heavy_one(place: Place) {
    let permit = |locks: &Locks, weight| locks.lock("x").limit(5).weight(weight);
    let (first, second) =
        (permit(&place.a, 2).acquire().await.unwrap(), permit(&place.a, 2).acquire().await.unwrap());
    assert!(permit(&place.b, 2).try_acquire().await.unwrap().is_none());
    let heavy = place.queue("x", permit(&place.b, 5)).await;
    let light = place.queue("x", permit(&place.a, 1)).await;

    first.release().await.unwrap();
    assert!(permit(&place.c, 1).try_acquire().await.unwrap().is_none());
    assert_eq!(place.c.inspect("x").await.unwrap().holders.len(), 1);
    assert!(!heavy.is_finished());
    second.release().await.unwrap();
    let heavy = heavy.await.unwrap();
    assert!(!light.is_finished());
    heavy.release().await.unwrap();
    light.await.unwrap().release().await.unwrap();

    for bad in [
        permit(&place.a, 6),
        permit(&place.a, 0),
        place.a.lock("x").weight(2),
        place.a.lock("x").shared().weight(1),
    ] {
        assert_eq!(kind(bad.acquire().await), Some(ErrorKind::InvalidArgument));
    }
}

pub async fn a_weighted_lease_is_one_lease(place: Place) {
    let permit = |weight| place.a.lock("x").limit(4).weight(weight).ttl(SHORT_TTL);
    let heavier_inside = permit(2).run(|_| permit(3).reentrant().run(token)).await;
    assert_eq!(kind(heavier_inside), Some(ErrorKind::Reentered));

    let lease = permit(3).acquire().await.unwrap();
    let holders = place.b.inspect("x").await.unwrap().holders;
    assert_eq!(
        holders.iter().map(|holder| (holder.token, holder.weight)).collect::<Vec<_>>(),
        [(lease.token(), 3)]
    );
    assert!(place.b.revoke("x", Revoke::token(lease.token()).now()).await.unwrap());
    assert_eq!(lease.lost().await, LossReason::Revoked);
    assert_eq!(permit(4).try_acquire().await.unwrap().unwrap().previous().unwrap().token, lease.token());
}

/// Together they weigh far more than a record has room for.
pub async fn the_heaviest_callers_take_turns(place: Place) {
    let inside = &AtomicU32::new(0);
    let callers = [&place.a, &place.b, &place.c].into_iter().flat_map(|locks| {
        [200, 1, 120, 80].map(|weight| {
            locks.lock("x").limit(200).weight(weight).run(move |_| async move {
                let total = inside.fetch_add(weight, Ordering::SeqCst) + weight;
                locks.inspect("x").await?;
                inside.fetch_sub(weight, Ordering::SeqCst);
                Ok::<_, Error>(total)
            })
        })
    });
    assert_eq!(try_join_all(callers).await.unwrap().into_iter().max(), Some(200));
}
