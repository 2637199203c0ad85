//! May this user lock? The server is asked, since trying would write.

use mongo_locked_core::bson::{Document, doc};

use super::arrays::{documents, texts};
use super::collection::find_nothing;
use super::finding::{Check, Finding};
use crate::transport::mongo::{Mongo, MongoSettings};
use mongo_locked_core::error::ErrorKind;
use mongo_locked_core::wire::Topology;

const CHECK: Check = Check("privileges");

const REQUIRED: [&str; 3] = ["find", "insert", "update"];
const USEFUL: [&str; 3] = ["changeStream", "createIndex", "listIndexes"];

pub(super) async fn check(mongo: &Mongo, settings: &MongoSettings) -> Finding {
    let status = match mongo.run(doc! { "connectionStatus": 1, "showPrivileges": true }).await {
        Ok(status) => status.get_document("authInfo").cloned().unwrap_or_default(),
        Err(failure) => return CHECK.unknown(&failure.error, "connectionStatus"),
    };
    let Some(user) = documents(&status, "authenticatedUsers").next() else { return anonymous(mongo).await };
    let user = user.get_str("user").unwrap_or_default();
    let granted: Vec<&str> = documents(&status, "authenticatedUserPrivileges")
        .filter(|privilege| {
            privilege.get_document("resource").is_ok_and(|resource| covers(resource, settings))
        })
        .flat_map(|privilege| texts(privilege, "actions"))
        .collect();
    let lacks = |action: &&str| !granted.contains(action) && !granted.contains(&"anyAction");
    let for_batches = (mongo.locks.topology() == Topology::Sharded).then_some("collStats");
    let missing: Vec<&str> = REQUIRED.into_iter().chain(USEFUL).chain(for_batches).filter(lacks).collect();

    let MongoSettings { database, collection, .. } = settings;
    let detail = format!("user {user:?} lacks {}", missing.join(", "));
    let fix = format!("grant those on {database}.{collection}, or the role readWrite on {database}");
    if missing.is_empty() {
        CHECK.ok(format_args!("user {user:?} has all that locks use"))
    } else if REQUIRED.iter().any(lacks) {
        CHECK.fail(ErrorKind::Unauthorized, detail, fix)
    } else {
        CHECK.warn(format_args!("{detail}, which locks can do without"), fix)
    }
}

async fn anonymous(mongo: &Mongo) -> Finding {
    match mongo.query(find_nothing(mongo)).await {
        Ok(_) => CHECK.ok("the server asks for no credentials"),
        Err(failure) if failure.error.kind() == ErrorKind::Unauthorized => CHECK.fail(
            ErrorKind::Unauthorized,
            "the server needs credentials, and the URI has none",
            "put a user and password in the URI",
        ),
        Err(failure) => CHECK.unknown(&failure.error, "find"),
    }
}

/// An empty name stands for every database or collection.
fn covers(resource: &Document, settings: &MongoSettings) -> bool {
    let matches = |key, ours: &str| resource.get_str(key).is_ok_and(|name| name.is_empty() || name == ours);
    resource.contains_key("anyResource")
        || (matches("db", &settings.database) && matches("collection", &settings.collection))
}
