use futures_util::future::join_all;
use mongo_locked::{Error, ErrorKind, LossReason, Revoke};

use super::place::{HOUR, Place, SECOND, kind};

pub async fn a_revoked_holder_is_told_and_keeps_others_out_until_it_lets_go(place: Place) {
    let holder = place.a.lock("x").ttl(SECOND * 6).acquire().await.unwrap();
    let waiter = place.queue("x", place.b.lock("x")).await;
    assert!(!place.c.revoke("x", Revoke::token(holder.token() - 1)).await.unwrap());
    assert!(place.c.revoke("x", Revoke::token(holder.token()).note("$hung")).await.unwrap());
    assert_eq!(holder.lost().await, LossReason::Revoked);
    assert!(!waiter.is_finished());

    assert_eq!(kind(holder.release().await), Some(ErrorKind::Lost));
    let previous = waiter.await.unwrap().previous().unwrap();
    assert_eq!(
        (previous.reason, previous.by, previous.note),
        (LossReason::Revoked, Some("c".into()), Some("$hung".into()))
    );
}

pub async fn a_body_that_was_revoked_unawares_ends_as_lost(place: Place) {
    let place = &place;
    let body = |lease: mongo_locked::Lease| async move {
        assert!(place.c.revoke("x", Revoke::token(lease.token()).now()).await?);
        // The successor's release also clears the record of the revocation.
        assert!(place.is_free("x").await && lease.is_held());
        Ok::<_, Error>(())
    };
    assert_eq!(kind(place.a.lock("x").ttl(HOUR).run(body).await), Some(ErrorKind::Lost));
}

pub async fn a_revoked_waiter_is_refused(place: Place) {
    let _holder = place.a.lock("x").acquire().await.unwrap();
    let waiter = tokio::spawn(place.b.lock("x").acquire());
    let token = place.until("x", |lock| lock.waiters.len() == 1).await.waiters[0].token;
    assert!(place.c.revoke("x", Revoke::token(token)).await.unwrap());
    assert_eq!(kind(waiter.await.unwrap()), Some(ErrorKind::Busy));
    assert_eq!(place.until("x", |lock| lock.waiters.is_empty()).await.previous, None);
}

pub async fn list_pages_through_a_prefix_in_order(place: Place) {
    let inside: Vec<String> = (0..520).map(|n| format!("b.\u{10ffff}{n:03}")).collect();
    let names = inside.iter().map(String::as_str).chain(["a", "b.", "b/", "bx"]);
    let acquired = join_all(names.map(|name| place.a.acquire_lock(name, HOUR, "job"))).await;
    assert!(acquired.into_iter().all(Result::unwrap));
    let listed = |prefix| place.b.list_blocking(prefix).map(|lock| lock.unwrap().name).collect::<Vec<_>>();
    assert_eq!(listed("b.\u{10ffff}"), inside);
    assert_eq!(listed("b.").len(), 521);
    assert_eq!(listed("").len(), 524);
}
