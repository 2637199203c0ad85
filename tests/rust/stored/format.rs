//! Every release must go on reading format 1. Never edit its fixtures: a new format gets new ones.

use std::time::Duration;

use mongo_locked::{Error, Locks, LossReason, Once, Previous, Revoke};
use mongodb::bson::doc;

use super::Stored;

#[tokio::test]
async fn format_1_documents_keep_their_meaning() {
    let stored = Stored::with("format-1.json").await;
    let locks = stored.connect().await;

    assert_eq!(locks.lock("idle").acquire().await.unwrap().token(), 4_102_444_800_000_001);
    assert_eq!(locks.get_lock_status("fixed").await.unwrap().to_string(), "locked by pipeline-7");
    assert!(locks.release_lock("fixed", "pipeline-7").await.unwrap());

    let lock = locks.inspect("everything").await.unwrap();
    assert_eq!(lock.holders[0].revoked.as_ref().unwrap().note.as_deref(), Some("hung"));
    assert_eq!((&*lock.waiters[0].holder, lock.waiters[0].locked_at), ("writer", None));
    assert_eq!(lock.previous.unwrap().reason, LossReason::Expired);
    assert!(locks.lock("everything").shared().try_acquire().await.unwrap().is_none());
    let job =
        locks.lock("everything").remember(Duration::from_secs(1)).once(|_| async { Ok::<_, Error>(()) });
    assert_eq!(job.await.unwrap(), Once::Done);
}

#[tokio::test]
async fn a_revocation_a_process_s_lease_and_an_unused_document_keep_their_meaning() {
    let stored = Stored::with("locks.json").await;
    // The clean-up index would delete the unused document.
    let locks = Locks::builder().uri(&stored.uri).create_indexes(false).connect().await.unwrap();

    let lock = locks.inspect("revoked").await.unwrap();
    let Previous { reason, by, note, .. } = lock.previous.unwrap();
    assert_eq!((reason, by.as_deref(), note.as_deref()), (LossReason::Revoked, Some("ops"), Some("hung")));
    assert!(lock.holders[0].fixed);
    assert!(!locks.release_lock("revoked", 42).await.unwrap(), "the same pid in another process");

    assert!(locks.lock("only the shard's clock was read").try_acquire().await.unwrap().is_some());
}

#[tokio::test]
async fn a_cancellation_keeps_its_meaning() {
    let locks = Stored::with("cancelled.json").await.connect().await;
    let token = locks.inspect("cancelled").await.unwrap().holders[0].token;
    assert!(locks.lock("cancelled").try_acquire().await.unwrap().is_none());
    let previous =
        async || locks.inspect("cancelled").await.unwrap().previous.map(|p| (p.token, p.reason, p.by));
    assert_eq!(previous().await, Some((token - 1, LossReason::Cancelled, None)));
    assert!(locks.revoke("cancelled", Revoke::token(token).now()).await.unwrap());
    assert_eq!(previous().await, Some((token, LossReason::Cancelled, None)));
}

#[tokio::test]
async fn a_listed_wait_and_a_turn_keep_their_meaning() {
    let stored = Stored::with("waits.json").await;
    let locks = stored.connect().await;
    assert_eq!(locks.inspect("account:1").await.unwrap().holders[0].waiting_for, ["account:2"]);
    assert!(locks.lock("account:1").try_acquire().await.unwrap().is_none());
    assert_eq!(stored.document("account:1").await.get_f64("turn").unwrap().to_string(), "20");
}

#[tokio::test]
async fn fields_that_a_later_release_adds_are_kept() {
    let stored = Stored::new().await;
    let locks = stored.connect().await;
    assert!(locks.acquire_lock("x", Duration::from_mins(1), "job").await.unwrap());
    let added = doc! { "$set": { "later": 1, "leases.0.later": 2 } };
    stored.documents.update_one(doc! { "_id": "x" }, added).await.unwrap();

    assert!(locks.extend_lock("x", Duration::from_mins(2), "job").await.unwrap());
    let token = locks.inspect("x").await.unwrap().holders[0].token;
    assert!(locks.revoke("x", Revoke::token(token)).await.unwrap());
    assert!(locks.lock("x").try_acquire().await.unwrap().is_none());
    assert_eq!(stored.documents.count_documents(doc! { "leases.later": 2 }).await.unwrap(), 1);

    assert!(!locks.release_lock("x", "job").await.unwrap());
    for _ in 0..2 {
        locks.lock("x").acquire().await.unwrap().release().await.unwrap();
    }
    assert_eq!(stored.document("x").await.get_i32("later").unwrap(), 1);
}

#[tokio::test]
async fn numbers_that_javascript_stored_as_doubles_still_count() {
    let stored = Stored::new().await;
    let idle = doc! { "_id": "x", "v": 1.0, "token": 4_102_444_800_000_000.0, "leases": [] };
    stored.documents.insert_one(idle).await.unwrap();
    assert_eq!(stored.connect().await.lock("x").acquire().await.unwrap().token(), 4_102_444_800_000_001);
}
