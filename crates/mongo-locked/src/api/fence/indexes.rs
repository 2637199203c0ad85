//! Each collection's indexes, which are looked up once and then remembered.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use futures_util::TryStreamExt;
use mongodb::Collection;
use mongodb::bson::Document;
use mongodb::bson::oid::ObjectId;
use mongodb::error::Result;

use super::server::{NAMESPACE_NOT_FOUND, Server, code_of};
use crate::sync::Locking;

/// A server's process and a namespace on it. The driver has no way to tell one client from another, and a namespace
/// alone could be that of another deployment.
type Place = (ObjectId, String);

static REMEMBERED: LazyLock<Mutex<HashMap<Place, Arc<Indexes>>>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Indexes {
    known: Mutex<Vec<Document>>,
    /// Held during a look-up, so that calls that begin together share one.
    asking: tokio::sync::Mutex<()>,
}

/// The remembered indexes if they `suffice`. Otherwise it asks the server, so that a new index helps at once.
pub(super) async fn of(
    collection: &Collection<Document>,
    server: Server,
    suffice: impl Fn(&[Document]) -> bool,
) -> Result<Vec<Document>> {
    let Some(process) = server.process else { return list(collection).await };
    let indexes =
        Arc::clone(REMEMBERED.locked().entry((process, collection.namespace().to_string())).or_default());
    let sufficient = || Some(indexes.known.locked().clone()).filter(|known| suffice(known));

    if let Some(known) = sufficient() {
        return Ok(known);
    }
    let _asking = indexes.asking.lock().await;
    if let Some(known) = sufficient() {
        return Ok(known);
    }
    let fresh = list(collection).await?;
    indexes.known.locked().clone_from(&fresh);
    Ok(fresh)
}

/// This has no session, since a transaction may not list indexes.
async fn list(collection: &Collection<Document>) -> Result<Vec<Document>> {
    match collection.list_indexes().await {
        Err(error) if code_of(&error) == Some(NAMESPACE_NOT_FOUND) => Ok(Vec::new()),
        indexes => indexes?.with_type().try_collect().await,
    }
}
