//! What is in the collection: our own format, damage to it, and other people's documents and indexes.

#![allow(clippy::unwrap_used, reason = "tests")]

mod damage;
mod fences;
mod format;
mod jobs;
mod shapes;
mod sharing;
mod strangers;
mod tickets;
mod travel;

use mongo_locked::{Error, ErrorKind, Locks};
use mongo_locked_rig::{Topology, root};
use mongodb::bson::{Document, doc};
use mongodb::{Client, Collection, Database};

/// A fresh database, seen through the driver.
struct Stored {
    uri: String,
    database: Database,
    documents: Collection<Document>,
}

impl Stored {
    async fn new() -> Self {
        Self::on(Topology::Standalone).await
    }

    async fn with(fixture: &str) -> Self {
        let stored = Self::new().await;
        stored.documents.insert_many(samples(fixture)).await.unwrap();
        stored
    }

    async fn on(topology: Topology) -> Self {
        let uri = topology.fresh_uri();
        let database = Client::with_uri_str(&uri).await.unwrap().default_database().unwrap();
        Self { uri, documents: database.collection("locks"), database }
    }

    async fn connect(&self) -> Locks {
        Locks::connect(&self.uri).await.unwrap()
    }

    async fn document(&self, name: &str) -> Document {
        self.documents.find_one(doc! { "_id": name }).await.unwrap().unwrap()
    }
}

/// The documents in a file of `tests/fixtures`.
fn samples(fixture: &str) -> Vec<Document> {
    serde_json::from_slice(&std::fs::read(root().join("tests/fixtures").join(fixture)).unwrap()).unwrap()
}

#[track_caller]
fn assert_incompatible<T: std::fmt::Debug>(result: Result<T, Error>, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == ErrorKind::Incompatible && error.to_string().contains(cause), "{cause}: {error}");
}
