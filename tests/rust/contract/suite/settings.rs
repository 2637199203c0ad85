//! A client's prefix and defaults.

use futures_util::StreamExt;
use mongo_locked::ErrorKind;

use super::place::{HOUR, Place, kind};

pub async fn a_prefix_is_stored_and_never_shown(place: Place) {
    let ours = place.builder().prefix("app:").connect().await.unwrap();
    let (whole, _outside) =
        (place.a.lock("app:x").acquire().await.unwrap(), place.a.lock("x").acquire().await.unwrap());
    let waiter = place.queue("app:x", ours.lock("x")).await;
    whole.release().await.unwrap();
    let lease = waiter.await.unwrap();
    assert_eq!(lease.name(), "x");
    assert_eq!(ours.list("").map(|lock| lock.unwrap().name).collect::<Vec<_>>().await, ["x"]);
    assert!(!place.is_free("app:x").await);
}

pub async fn a_prefix_must_end_in_a_separator(place: Place) {
    for prefix in ["tenant1", "app", "eu:shop", "café", "cafe\u{301}", "商店", "shop٣"] {
        let refusal = kind(place.builder().prefix(prefix).connect().await);
        assert_eq!(refusal, Some(ErrorKind::InvalidArgument), "{prefix}");
    }
    for prefix in ["tenant1:", "app_", "商店。", "\u{2764}\u{fe0f}"] {
        place.builder().prefix(prefix).connect().await.unwrap();
    }
}

pub async fn defaults_fill_in_what_a_request_leaves_out(place: Place) {
    let builder = place.builder().default_ttl(HOUR).default_wait(std::time::Duration::ZERO);
    let locks = builder.connect().await.unwrap();
    let _lease = locks.lock("x").acquire().await.unwrap();
    let holder = place.c.inspect("x").await.unwrap().holders.remove(0);
    assert_eq!(holder.expires_at.duration_since(holder.renewed_at).unwrap(), HOUR);
    assert_eq!(kind(locks.lock("x").acquire().await), Some(ErrorKind::Busy));
}

pub async fn a_ping_succeeds_until_the_client_closes(Place { a, .. }: Place) {
    a.ping().await.unwrap();
    a.close().await;
    assert_eq!(kind(a.ping().await), Some(ErrorKind::Closed));
}
