//! A collection that something else uses too, and connecting to one that cannot be used.

use std::time::Duration;

use mongo_locked::{ErrorKind, Locks};
use mongodb::bson::{Document, doc};

use super::{Stored, assert_incompatible};

impl Stored {
    async fn create_index(&self, mut index: Document) {
        index.insert("name", "theirs");
        self.database.run_command(doc! { "createIndexes": "locks", "indexes": [index] }).await.unwrap();
    }
}

#[tokio::test]
async fn a_strangers_document_is_left_alone() {
    let stored = Stored::new().await;
    let theirs = doc! { "_id": "x", "owner": 7, "leases": [] };
    stored.documents.insert_many([&theirs, &doc! { "_id": 5 }]).await.unwrap();
    let locks = stored.connect().await;
    assert_incompatible(locks.lock("x").try_acquire().await, "did not write");
    assert_incompatible(locks.release_lock("x", 7).await, "did not write");
    assert_incompatible(locks.inspect("x").await, "did not write");
    assert_eq!(stored.document("x").await, theirs);
    locks.lock("y").acquire().await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn an_index_that_would_break_locks_is_refused() {
    for index in [
        doc! { "key": { "name": 1 }, "unique": true },
        doc! { "key": { "leases.expiresAt": 1 }, "expireAfterSeconds": 0 },
    ] {
        let stored = Stored::new().await;
        stored.create_index(index).await;
        assert_incompatible(Locks::connect(&stored.uri).await, "\"theirs\"");
        assert_eq!(stored.documents.list_index_names().await.unwrap(), ["_id_", "theirs"]);
    }
}

#[tokio::test]
async fn an_index_that_skips_our_documents_is_fine() {
    let stored = Stored::new().await;
    stored.create_index(doc! { "key": { "name": 1 }, "unique": true, "sparse": true }).await;
    let locks = stored.connect().await;
    assert!(locks.acquire_lock("x", Duration::from_mins(1), 1).await.unwrap());
    assert!(locks.acquire_lock("y", Duration::from_mins(1), 1).await.unwrap());
}

#[tokio::test]
async fn a_unique_index_that_comes_later_is_named() {
    let stored = Stored::new().await;
    let locks = stored.connect().await;
    stored.create_index(doc! { "key": { "name": 1 }, "unique": true }).await;
    let _first = locks.lock("x").acquire().await.unwrap();
    assert_incompatible(locks.lock("y").try_acquire().await, "theirs");
}

#[tokio::test]
async fn a_collation_that_merges_names_is_refused() {
    let stored = Stored::new().await;
    let early = Locks::builder().uri(&stored.uri).create_indexes(false).connect().await.unwrap();
    stored
        .database
        .run_command(doc! { "create": "locks", "collation": { "locale": "en", "strength": 2 } })
        .await
        .unwrap();
    assert_incompatible(Locks::connect(&stored.uri).await, "collation");
    let _lower = early.lock("x").acquire().await.unwrap();
    assert_incompatible(early.lock("X").try_acquire().await, "collation");
}

#[tokio::test]
async fn a_bad_setting_or_a_silent_server_is_named() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let with = |uri: &str| Locks::builder().uri(uri).timeout(Duration::from_secs(2));
    let stored = Stored::new().await;
    let cases = [
        (with("localhost"), ErrorKind::InvalidArgument, "mongodb://"),
        (with("mongodb://127.0.0.1:port"), ErrorKind::InvalidArgument, "port"),
        (with("memory://").database("a.b"), ErrorKind::InvalidArgument, "database"),
        (with("memory://").collection(""), ErrorKind::InvalidArgument, "collection"),
        (with(&format!("mongodb://{address}")), ErrorKind::Unavailable, &address),
        (with(&stored.uri.replace("://", "://nobody:hunter2@")), ErrorKind::Unauthorized, "credentials"),
    ];
    for (builder, kind, cause) in cases {
        let error = builder.connect().await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}
