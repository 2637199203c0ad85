//! Is the collection an ordinary one, in an ordinary database? The answer must not depend on more than `find`,
//! since that is all that an application's user may have.

use mongodb::bson::{Document, doc};

use super::{Check, Finding, MongoStore, Settings, Topology, documents, find_nothing};
use crate::error::{ErrorKind, Result};
use crate::store::Failure;

const CHECK: Check = Check("collection");

pub(super) const MOVE: &str = "give every process another collection";

pub(super) async fn check(store: &MongoStore, settings: &Settings) -> Finding {
    if let Some(objection) = store.topology().objection_to(&settings.database) {
        return CHECK.fail(ErrorKind::Incompatible, objection, "give every process another database");
    }
    examine(store, settings).await.unwrap_or_else(|error| CHECK.unknown(&error, "find"))
}

async fn examine(store: &MongoStore, settings: &Settings) -> Result<Finding> {
    let Some(entry) = entry(store).await? else {
        if let Some(twin) = twin_of(store, &settings.database).await {
            let fault =
                format!("the database {twin:?} differs only in case, so MongoDB will not create this one");
            return Ok(CHECK.fail(ErrorKind::Incompatible, fault, "spell it the same way in every process"));
        }
        return Ok(CHECK.warn(
            "it does not exist, so nobody has locked here",
            "if you expected locks, check the database and collection; otherwise the first lock creates it",
        ));
    };
    let options = entry.get_document("options").ok();
    let unfit = |detail: &str| CHECK.fail(ErrorKind::Incompatible, detail, MOVE);
    let kind = entry.get_str("type").unwrap_or("collection");
    Ok(if kind != "collection" {
        unfit(&format!("it is a {kind}, and not an ordinary collection"))
    } else if is_capped(store, options).await? {
        unfit("it is capped, and would drop held locks")
    } else if store.topology() == Topology::Sharded && has_another_shard_key(store, settings).await? {
        unfit("it is sharded by something other than _id, so two shards could each grant a lock")
    } else if options.is_some_and(|options| options.contains_key("validator")) {
        CHECK
            .warn("it has a validator, which may refuse lock documents", format_args!("remove it, or {MOVE}"))
    } else {
        CHECK.ok("an ordinary collection")
    })
}

/// What `listCollections` says of it. A user without that privilege gets only its name and its type.
async fn entry(store: &MongoStore) -> Result<Option<Document>> {
    let mut list = doc! { "listCollections": 1, "filter": { "name": &store.collection } };
    let mut entries = store.connection.collect(list.clone()).await;
    if entries.as_ref().is_err_and(is_unauthorized) {
        list.extend(doc! { "nameOnly": true, "authorizedCollections": true });
        entries = store.connection.collect(list).await;
    }
    Ok(entries?.pop())
}

/// Another database with the same name in another case, among those that the user may know of.
async fn twin_of(store: &MongoStore, database: &str) -> Option<String> {
    let list = doc! { "listDatabases": 1, "nameOnly": true, "authorizedDatabases": true };
    let reply = store.connection.run_in("admin", list).await.ok()?;
    let mut names = documents(&reply, "databases").filter_map(|entry| entry.get_str("name").ok());
    names.find(|name| *name != database && name.eq_ignore_ascii_case(database)).map(str::to_owned)
}

async fn is_capped(store: &MongoStore, options: Option<&Document>) -> Result<bool> {
    if let Some(options) = options {
        return Ok(options.get_bool("capped").ok() == Some(true));
    }
    // Only a capped collection can be tailed.
    let mut tail = find_nothing(store);
    tail.insert("tailable", true);
    match store.connection.open_cursor(tail).await {
        Ok(()) => Ok(true),
        Err(failure) if failure.error.kind() == ErrorKind::Incompatible => Ok(false),
        Err(failure) => Err(failure.error),
    }
}

/// MongoDB keeps `_id` unique only within a shard.
async fn has_another_shard_key(
    store: &MongoStore,
    Settings { database, collection, .. }: &Settings,
) -> Result<bool> {
    let find = doc! { "find": "collections", "filter": { "_id": format!("{database}.{collection}") } };
    match store.connection.collect_in("config", find).await {
        Ok(entries) => {
            let keys = entries.iter().filter_map(|entry| entry.get_document("key").ok());
            Ok(keys.flat_map(Document::keys).any(|key| key != "_id"))
        }
        // Without the cluster's catalogue, the key still shows in a query by `_id` that goes to several shards.
        Err(failure) if is_unauthorized(&failure) => {
            let explain = doc! { "explain": find_nothing(store), "verbosity": "queryPlanner" };
            let reply = store.connection.run(explain).await?;
            let plan =
                reply.get_document("queryPlanner").and_then(|planner| planner.get_document("winningPlan"));
            Ok(plan.is_ok_and(|plan| documents(plan, "shards").count() > 1))
        }
        Err(failure) => Err(failure.error),
    }
}

fn is_unauthorized(failure: &Failure) -> bool {
    failure.error.kind() == ErrorKind::Unauthorized
}
