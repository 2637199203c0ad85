//! Is the collection an ordinary one, in an ordinary database? The answer must not depend on more than `find`,
//! since that is all that an application's user may have.

use mongo_locked_core::bson::{Document, doc};

use super::arrays::documents;
use super::finding::{Check, Finding};
use crate::transport::mongo::{Mongo, MongoSettings};
use mongo_locked_core::error::{ErrorKind, Result};
use mongo_locked_core::request::Failure;
use mongo_locked_core::wire::Topology;

const CHECK: Check = Check("collection");

pub(super) const MOVE: &str = "give every process another collection";

pub(super) async fn check(mongo: &Mongo, settings: &MongoSettings) -> Finding {
    if let Some(objection) = mongo.locks.topology().objection_to(&settings.database) {
        return CHECK.fail(ErrorKind::Incompatible, objection, "give every process another database");
    }
    examine(mongo, settings).await.unwrap_or_else(|error| CHECK.unknown(&error, "find"))
}

async fn examine(mongo: &Mongo, settings: &MongoSettings) -> Result<Finding> {
    let Some(entry) = entry(mongo).await? else {
        if let Some(twin) = twin_of(mongo, &settings.database).await {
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
    } else if is_capped(mongo, options).await? {
        unfit("it is capped, and would drop held locks")
    } else if mongo.locks.topology() == Topology::Sharded && has_another_shard_key(mongo, settings).await? {
        unfit("it is sharded by something other than _id, so two shards could each grant a lock")
    } else if options.is_some_and(|options| options.contains_key("validator")) {
        CHECK
            .warn("it has a validator, which may refuse lock documents", format_args!("remove it, or {MOVE}"))
    } else {
        CHECK.ok("an ordinary collection")
    })
}

/// What `listCollections` says of it. A user without that privilege gets only its name and its type.
async fn entry(mongo: &Mongo) -> Result<Option<Document>> {
    let mut list = doc! { "listCollections": 1, "filter": { "name": &mongo.locks.name } };
    let mut entries = mongo.query(list.clone()).await;
    if entries.as_ref().is_err_and(is_unauthorized) {
        list.extend(doc! { "nameOnly": true, "authorizedCollections": true });
        entries = mongo.query(list).await;
    }
    Ok(entries?.pop())
}

/// Another database with the same name in another case, among those that the user may know of.
async fn twin_of(mongo: &Mongo, database: &str) -> Option<String> {
    let list = doc! { "listDatabases": 1, "nameOnly": true, "authorizedDatabases": true };
    let reply = mongo.run_in("admin", list).await.ok()?;
    let mut names = documents(&reply, "databases").filter_map(|entry| entry.get_str("name").ok());
    names.find(|name| *name != database && name.eq_ignore_ascii_case(database)).map(str::to_owned)
}

async fn is_capped(mongo: &Mongo, options: Option<&Document>) -> Result<bool> {
    if let Some(options) = options {
        return Ok(options.get_bool("capped").ok() == Some(true));
    }
    // Only a capped collection can be tailed.
    let mut tail = find_nothing(mongo);
    tail.insert("tailable", true);
    match mongo.connection().bounded(mongo.connection().driver.open_cursor(&mongo.locks.database, tail)).await
    {
        Ok(()) => Ok(true),
        Err(failure) if failure.error.kind() == ErrorKind::Incompatible => Ok(false),
        Err(failure) => Err(failure.error),
    }
}

/// MongoDB keeps `_id` unique only within a shard.
async fn has_another_shard_key(
    mongo: &Mongo,
    MongoSettings { database, collection, .. }: &MongoSettings,
) -> Result<bool> {
    let find = doc! { "find": "collections", "filter": { "_id": format!("{database}.{collection}") } };
    match mongo.query_in("config", find).await {
        Ok(entries) => {
            let keys = entries.iter().filter_map(|entry| entry.get_document("key").ok());
            Ok(keys.flat_map(Document::keys).any(|key| key != "_id"))
        }
        // Without the cluster's catalogue, the key still shows in a query by `_id` that goes to several shards.
        Err(failure) if is_unauthorized(&failure) => {
            let explain = doc! { "explain": find_nothing(mongo), "verbosity": "queryPlanner" };
            let reply = mongo.run(explain).await?;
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

/// No lock has the empty name.
pub(super) fn find_nothing(mongo: &Mongo) -> Document {
    doc! { "find": &mongo.locks.name, "filter": { "_id": "" } }
}
