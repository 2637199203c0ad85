//! The worker for distributed-lock-mongo, or for the bare driver if the second argument is `floor`.

use std::time::Duration;

use anyhow::{Context, Result};
use distributed_lock_core::traits::{DistributedLock, LockHandle};
use distributed_lock_mongo::MongoDistributedLock;
use distributed_lock_mongo::handle::MongoLockHandle;
use mongo_locked_bench::{Library, serve};
use mongodb::bson::{Document, doc};
use mongodb::{Client, Collection, Database};

struct Peer(Database);

impl Library for Peer {
    type Lease = MongoLockHandle;

    async fn acquire(&self, name: String, _ttl: Option<Duration>) -> Result<MongoLockHandle> {
        // Its defaults are a 30 s lease and a retry every 10 ms.
        Ok(MongoDistributedLock::new(name, self.0.clone(), None, None).acquire(None).await?)
    }

    async fn release(&self, handle: MongoLockHandle) -> Result<()> {
        Ok(handle.release().await?)
    }
}

struct Floor(Collection<Document>);

impl Library for Floor {
    type Lease = Document;

    async fn acquire(&self, name: String, _ttl: Option<Duration>) -> Result<Document> {
        let document = doc! { "_id": name };
        self.0.insert_one(&document).await?;
        Ok(document)
    }

    async fn release(&self, document: Document) -> Result<()> {
        self.0.delete_one(document).await?;
        Ok(())
    }
}

async fn database(uri: String) -> Result<Database> {
    Client::with_uri_str(uri).await?.default_database().context("the URI names no database")
}

fn main() -> Result<()> {
    if std::env::args().nth(2).is_some_and(|library| library == "floor") {
        serve(async |uri| Ok(Floor(database(uri).await?.collection("floor"))))
    } else {
        serve(async |uri| Ok(Peer(database(uri).await?)))
    }
}
