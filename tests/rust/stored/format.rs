//! Every release must go on reading format 1. Never edit its fixtures: a new format gets new ones.

use std::time::Duration;

use mongo_locked::{Error, LossReason, Once, Revoke};
use mongodb::bson::{Document, doc};

use crate::Stored;

pub fn fixtures() -> Vec<Document> {
    let json: Vec<serde_json::Value> =
        serde_json::from_str(include_str!("../../fixtures/format-1.json")).unwrap();
    json.into_iter().map(|json| serde_json::from_value(json).unwrap()).collect()
}

#[tokio::test]
async fn format_1_documents_keep_their_meaning() {
    let stored = Stored::new().await;
    stored.documents.insert_many(fixtures()).await.unwrap();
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
async fn tickets_keep_their_meaning() {
    let stored = Stored::new().await;
    let json: Vec<Document> = serde_json::from_str(include_str!("../../fixtures/tickets.json")).unwrap();
    stored.documents.insert_many(json).await.unwrap();
    let locks = stored.connect().await;
    let renew = doc! { "$currentDate": { "renewedAt": true } };
    stored.documents.update_one(doc! { "pid": 42 }, renew).await.unwrap();
    assert_eq!(locks.inspect("crowded").await.unwrap().queued, 1);

    // There is room for both, so the newcomer draws the next number and need not wait for the other to look.
    assert!(locks.lock("crowded").acquire().await.unwrap().token() > 1_800_000_000_000_000);
    let next = doc! { "_id": { "lock": "crowded", "ticket": 1_800_000_000_000_002_i64 } };
    assert_eq!(stored.documents.count_documents(next).await.unwrap(), 1);
}

#[tokio::test]
async fn a_detached_weighted_lease_and_its_handle_keep_their_meaning() {
    const HANDLE: &str = "ml1_MTgwMDAwMDAwMDAwMDAwMAA4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWYAdHJhdmVsX2ZpeHR1cmUAbG9ja3MAcGFyY2Vs6oXN3A";

    // A handle names its database.
    let stored = Stored::new().await;
    let json: Vec<Document> = serde_json::from_str(include_str!("../../fixtures/travel.json")).unwrap();
    stored.database.client().database("travel_fixture").collection("locks").insert_many(json).await.unwrap();
    let locks =
        mongo_locked::Locks::builder().uri(&stored.uri).database("travel_fixture").connect().await.unwrap();

    let holders = locks.inspect("parcel").await.unwrap().holders;
    assert_eq!(holders.iter().map(|lease| (lease.weight, lease.detached)).collect::<Vec<_>>(), [(2, true)]);
    let lease = locks.resume(HANDLE).acquire().await.unwrap();
    assert_eq!(lease.token(), 1_800_000_000_000_000);
    assert_eq!(lease.detach(None).await.unwrap(), HANDLE);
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
