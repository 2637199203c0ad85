//! Fencing on a real server. The stale lease is revoked with `now`, so only the server can refuse it.

#![allow(clippy::panic, clippy::unwrap_used, reason = "tests")]

mod filters;
mod transactions;

use std::fmt::Debug;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use mongo_locked::{ErrorKind, FenceError, Lease, Locks, LossReason, Revoke};
use mongo_locked_rig::Topology;
use mongodb::bson::{Document, doc};
use mongodb::event::EventHandler;
use mongodb::event::command::{CommandEvent, CommandStartedEvent};
use mongodb::options::ClientOptions;
use mongodb::{Client, ClientSession, Collection};

struct Shop {
    uri: String,
    client: Client,
    items: Collection<Document>,
}

impl Shop {
    /// Has one item, with `n: 0`.
    async fn open() -> Self {
        let uri = Topology::ReplicaSet.fresh_uri();
        let client = Client::with_uri_str(&uri).await.unwrap();
        let items = client.default_database().unwrap().collection("items");
        items.insert_one(doc! { "_id": 1, "n": 0 }).await.unwrap();
        Self { uri, client, items }
    }

    /// Creates a unique index, unless `index` says otherwise.
    async fn index(&self, index: Document) {
        let mut whole = doc! { "name": "the index", "unique": true };
        whole.extend(index);
        let create = doc! { "createIndexes": "items", "indexes": [whole] };
        self.client.default_database().unwrap().run_command(create).await.unwrap();
    }

    async fn locks(&self) -> Locks {
        Locks::connect(&self.uri).await.unwrap()
    }

    /// The TTL puts the first renewal, which would learn of a revocation, past the end of the test.
    async fn lease(&self, name: &str) -> Lease {
        self.locks().await.lock(name).ttl(Duration::from_hours(1)).acquire().await.unwrap()
    }

    async fn stale_and_current(&self, name: &str) -> (Lease, Lease) {
        let stale = self.lease(name).await;
        assert!(self.locks().await.revoke(name, Revoke::token(stale.token()).now()).await.unwrap());
        let current = self.lease(name).await;
        assert!(stale.is_held());
        (stale, current)
    }

    async fn transaction(&self) -> ClientSession {
        let mut session = self.client.start_session().await.unwrap();
        session.start_transaction().await.unwrap();
        session
    }

    async fn item(&self) -> Document {
        self.items.find_one(one()).await.unwrap().unwrap()
    }

    async fn n(&self) -> i32 {
        self.item().await.get_i32("n").unwrap()
    }
}

/// A client, and the commands that it sends.
async fn monitored(uri: &str) -> (Client, Receiver<CommandStartedEvent>) {
    let (sender, commands) = channel();
    let mut options = ClientOptions::parse(uri).await.unwrap();
    options.command_event_handler = Some(EventHandler::callback(move |event| {
        if let CommandEvent::Started(started) = event {
            // The client ends its sessions after the test has stopped listening.
            let _ = sender.send(started);
        }
    }));
    (Client::with_options(options).unwrap(), commands)
}

fn one() -> Document {
    doc! { "_id": 1 }
}

fn increment() -> Document {
    doc! { "$inc": { "n": 1 } }
}

#[track_caller]
fn refusal<T: Debug>(outcome: Result<T, FenceError>) -> (ErrorKind, Option<LossReason>) {
    match outcome {
        Err(FenceError::Lock(error)) => (error.kind(), error.reason()),
        other => panic!("expected a refusal, got {other:?}"),
    }
}

const FENCED: (ErrorKind, Option<LossReason>) = (ErrorKind::Lost, Some(LossReason::Fenced));
const INVALID: (ErrorKind, Option<LossReason>) = (ErrorKind::InvalidArgument, None);

#[tokio::test]
async fn a_read_fences_out_the_earlier_holder() {
    let shop = Shop::open().await;
    let (stale, current) = shop.stale_and_current("a").await;
    let (stale, current) = (stale.fenced(&shop.items), current.fenced(&shop.items));
    assert!(stale.update_one(one(), increment()).await.unwrap());
    assert_eq!(current.find_one(one()).await.unwrap(), Some(doc! { "_id": 1, "n": 1 }));

    let before = shop.item().await;
    assert_eq!(refusal(stale.update_one(one(), increment()).await), FENCED);
    assert_eq!(refusal(stale.update_one(one(), vec![doc! { "$set": { "n": 9 } }]).await), FENCED);
    assert_eq!(refusal(stale.find_one(one()).await), FENCED);
    assert_eq!(shop.item().await, before);

    assert!(!stale.update_one(doc! { "_id": 2 }, increment()).await.unwrap());
    assert_eq!(stale.find_one(doc! { "_id": 2 }).await.unwrap(), None);
}

#[tokio::test]
async fn every_kind_of_update_stamps() {
    let shop = Shop::open().await;
    let (stale, current) = shop.stale_and_current("a").await;
    let (stale, current) = (stale.fenced(&shop.items), current.fenced(&shop.items).upsert());
    assert!(current.update_one(one(), doc! { "$set": { "n": 5 } }).await.unwrap());
    assert!(current.update_one(doc! { "_id": 2 }, increment()).await.unwrap());
    assert!(current.update_one(doc! { "_id": 3 }, vec![doc! { "$set": { "n": 1 } }]).await.unwrap());
    for id in 1..=3 {
        assert_eq!(refusal(stale.update_one(doc! { "_id": id }, increment()).await), FENCED);
    }
    assert_eq!(shop.n().await, 5);
}

#[tokio::test]
async fn a_stale_upsert_makes_no_second_document() {
    let shop = Shop::open().await;
    let (stale, current) = shop.stale_and_current("a").await;
    shop.index(doc! { "key": { "sku": 1 } }).await;
    let key = || doc! { "sku": "x" };
    assert!(current.fenced(&shop.items).upsert().find_one(key()).await.unwrap().is_some());
    assert_eq!(refusal(stale.fenced(&shop.items).upsert().update_one(key(), increment()).await), FENCED);
    assert_eq!(shop.items.count_documents(key()).await.unwrap(), 1);
}

#[tokio::test]
async fn a_miss_stamps_the_document_that_the_filter_identifies() {
    for filter in [
        doc! { "_id": 1, "n": 1 },
        doc! { "$and": [{ "_id": { "$eq": 1 } }, { "n": { "$gt": 0 } }] },
        doc! { "sku": "tea", "n": 1 },
        doc! { "receipt": 7, "sku": "tea" },
    ] {
        let shop = Shop::open().await;
        shop.items.update_one(one(), doc! { "$set": { "sku": "tea" } }).await.unwrap();
        for field in ["receipt", "sku"] {
            shop.index(doc! { "name": field, "key": { field: 1 } }).await;
        }

        let (stale, current) = shop.stale_and_current("a").await;
        let (stale, current) = (stale.fenced(&shop.items), current.fenced(&shop.items));
        assert_eq!(current.find_one(filter.clone()).await.unwrap(), None);
        assert_eq!(refusal(stale.update_one(one(), increment()).await), FENCED);
        assert_eq!(refusal(stale.find_one(filter).await), FENCED);
        assert_eq!(shop.n().await, 0);
    }
}

#[tokio::test]
async fn an_update_takes_array_filters() {
    let shop = Shop::open().await;
    shop.items.update_one(one(), doc! { "$set": { "sizes": [1, 2] } }).await.unwrap();
    let lease = shop.lease("a").await;
    let items = lease.fenced(&shop.items).array_filters([doc! { "size": 2 }]);
    assert!(items.update_one(one(), doc! { "$set": { "sizes.$[size]": 3 } }).await.unwrap());
    assert_eq!(items.find_one(one()).await.unwrap(), Some(doc! { "_id": 1, "n": 0, "sizes": [1, 3] }));
}

/// `tests/faults/journal.test.mjs` shows that these write concerns wait for the disk, and the others do not.
#[tokio::test]
async fn every_stamp_waits_for_the_journal() {
    for (topology, expected) in [
        (Topology::Standalone, doc! { "w": 1, "j": true }),
        (Topology::ReplicaSet, doc! { "w": "majority", "j": true }),
    ] {
        let uri = topology.fresh_uri();
        let (client, commands) = monitored(&uri).await;
        let items = client.default_database().unwrap().collection("items");
        let lease = Locks::connect(&uri).await.unwrap().lock("a").acquire().await.unwrap();
        assert!(lease.fenced(&items).upsert().update_one(one(), increment()).await.unwrap());
        assert_eq!(lease.fenced(&items).find_one(doc! { "_id": 1, "n": 9 }).await.unwrap(), None::<Document>);
        let writes =
            commands.try_iter().filter(|sent| ["update", "findAndModify"].contains(&&*sent.command_name));
        let concerns = writes.map(|sent| sent.command.get_document("writeConcern").ok().cloned());
        assert_eq!(concerns.collect::<Vec<_>>(), vec![Some(expected); 5]);
    }
}

#[tokio::test]
async fn each_lock_has_its_own_stamp() {
    let shop = Shop::open().await;
    let (first, second) = (shop.lease("$a.b%\0").await, shop.lease("0").await);
    for lease in [&second, &first] {
        assert!(lease.fenced(&shop.items).update_one(one(), increment()).await.unwrap());
    }
    let stamps = doc! { "@0": second.token(), "@$a%2Eb%25%00": first.token() };
    assert_eq!(shop.item().await, doc! { "_id": 1, "n": 2, "_fence": stamps });
}

#[tokio::test]
async fn misuse_changes_nothing() {
    let shop = Shop::open().await;
    let lease = shop.lease("a").await;
    let items = lease.fenced(&shop.items);
    for update in [doc! {}, doc! { "n": 1 }, doc! { "$set": 1 }] {
        assert_eq!(refusal(items.update_one(one(), update).await), INVALID);
    }
    assert_eq!(refusal(items.update_one(one(), vec![doc! { "$replaceWith": { "n": 1 } }]).await), INVALID);

    let locks = shop.locks().await;
    for request in [locks.lock("shared").shared(), locks.lock("limited").limit(2)] {
        let lease = request.acquire().await.unwrap();
        assert_eq!(refusal(lease.fenced(&shop.items).find_one(one()).await), INVALID);
    }
    assert_eq!(shop.item().await, doc! { "_id": 1, "n": 0 });
}

#[tokio::test]
async fn an_update_may_not_touch_the_stamps() {
    let shop = Shop::open().await;
    let lease = shop.lease("a").await;
    let items = lease.fenced(&shop.items);
    items.find_one(one()).await.unwrap();
    let before = shop.item().await;
    for path in ["_fence", "_fence.@a", "_fence.@b"] {
        for update in [
            doc! { "$set": { path: 1 } },
            doc! { "$setOnInsert": { path: 1 } },
            doc! { "$unset": { path: 1 } },
            doc! { "$inc": { "n": 1 }, "$min": { path: 1 } },
            doc! { "$rename": { path: "n" } },
            doc! { "$rename": { "n": path } },
        ] {
            assert_eq!(refusal(items.update_one(one(), update).await), INVALID);
        }
        for stage in [
            doc! { "$set": { path: 1 } },
            doc! { "$addFields": { path: "$$REMOVE" } },
            doc! { "$unset": path },
            doc! { "$unset": ["n", path] },
        ] {
            assert_eq!(
                refusal(items.update_one(one(), vec![doc! { "$set": { "n": 1 } }, stage]).await),
                INVALID
            );
        }
    }
    assert_eq!(shop.item().await, before);
    let lookalikes = doc! { "$set": { "_fenced": 1, "a._fence": 1, "sku": "_fence" } };
    assert!(items.update_one(one(), lookalikes).await.unwrap());
}

#[tokio::test]
async fn fenced_calls_can_be_spawned() {
    let shop = Shop::open().await;
    let task = tokio::spawn(async move {
        let lease = shop.lease("a").await;
        let mut session = shop.client.start_session().await?;
        lease.fenced(&shop.items).session(&mut session).find_one(one()).await?;
        lease.fenced(&shop.items).update_one(one(), increment()).await?;
        lease.fenced(&shop.items).find_one(one()).await
    });
    assert_eq!(task.await.unwrap().unwrap(), Some(doc! { "_id": 1, "n": 1 }));
}

#[tokio::test]
async fn a_fence_goes_by_the_name_with_its_prefix() {
    let shop = Shop::open().await;
    let prefixed = Locks::builder().uri(&shop.uri).prefix("app:").connect().await.unwrap();
    let stale = prefixed.lock("x").ttl(Duration::from_hours(1)).acquire().await.unwrap();
    assert!(shop.locks().await.revoke("app:x", Revoke::token(stale.token()).now()).await.unwrap());
    shop.lease("app:x").await.fenced(&shop.items).update_one(one(), increment()).await.unwrap();
    assert!(stale.fenced(&shop.items).update_one(one(), increment()).await.is_err());
    assert_eq!(shop.n().await, 1);
}
