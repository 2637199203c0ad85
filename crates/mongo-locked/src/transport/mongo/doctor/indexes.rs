//! Would the collection's indexes, or its collation, break locks?

use mongo_locked_core::bson::{Bson, Document, doc};

use super::collection::MOVE;
use super::finding::{Check, Finding};
use crate::transport::mongo::{Mongo, MongoSettings};
use mongo_locked_core::error::{ErrorKind, Result};

const COLLATION: Check = Check("collation");
const INDEXES: Check = Check("indexes");

const NAMESPACE_NOT_FOUND: i32 = 26;

/// The top-level fields of our documents.
const FIELDS: [&str; 9] = ["v", "token", "leases", "previous", "last", "barred", "left", "wake", "writtenAt"];

pub(super) async fn list(mongo: &Mongo) -> Result<Vec<Document>> {
    match mongo.query(doc! { "listIndexes": &mongo.locks.name }).await {
        Err(failure) if failure.code == Some(NAMESPACE_NOT_FOUND) => Ok(Vec::new()),
        indexes => Ok(indexes?),
    }
}

pub(super) fn check(listed: &Result<Vec<Document>>, settings: &MongoSettings) -> Vec<Finding> {
    let indexes = match listed {
        Ok(indexes) => indexes,
        Err(error) => return [COLLATION, INDEXES].map(|check| check.unknown(error, "listIndexes")).into(),
    };
    // The index on `_id`, which a clustered collection may name, has the collection's default collation.
    let (id, others): (Vec<_>, Vec<_>) = indexes
        .iter()
        .partition(|index| index.get_str("name").ok() == Some("_id_") || has(index, "clustered"));
    let collation = if id.iter().any(|index| has(index, "collation")) {
        let fault = "the collection has a default collation, which merges lock names";
        COLLATION.fail(ErrorKind::Incompatible, fault, "use a collection without one")
    } else {
        COLLATION.ok("names are compared exactly")
    };
    let refusal =
        |fault| INDEXES.fail(ErrorKind::Incompatible, format_args!("the collection has {fault}"), MOVE);
    let refusals: Vec<_> = others.into_iter().filter_map(fault).map(refusal).collect();
    let clean_up = refusals.is_empty().then(|| clean_up(indexes, settings));
    [collation].into_iter().chain(refusals).chain(clean_up).collect()
}

pub(super) fn is_clean_up_index(index: &Document) -> bool {
    index.contains_key("expireAfterSeconds") && keys(index).eq(["purgeAt"])
}

/// Why locks cannot live under this index, if they cannot.
fn fault(index: &Document) -> Option<String> {
    let name = index.get_str("name").unwrap_or_default();
    let on_our_fields = keys(index).any(|key| FIELDS.contains(&key.split('.').next().unwrap_or(key)));
    let skips_our_documents =
        has(index, "partialFilterExpression") || (has(index, "sparse") && !on_our_fields);
    if has(index, "unique") && !skips_our_documents && keys(index).all(|key| key != "_id") {
        Some(format!("the unique index {name:?}, on which locks would collide"))
    } else if index.contains_key("expireAfterSeconds") && on_our_fields {
        Some(format!("the TTL index {name:?}, which would delete held locks"))
    } else {
        None
    }
}

fn has(index: &Document, option: &str) -> bool {
    index.get(option).is_some_and(|value| !matches!(value, Bson::Boolean(false) | Bson::Int32(0)))
}

fn keys(index: &Document) -> impl Iterator<Item = &str> {
    index.get_document("key").into_iter().flat_map(Document::keys).map(String::as_str)
}

fn clean_up(indexes: &[Document], MongoSettings { database, collection, .. }: &MongoSettings) -> Finding {
    if indexes.is_empty() {
        INDEXES.ok("none yet; the first client creates the TTL index")
    } else if indexes.iter().any(is_clean_up_index) {
        INDEXES.ok("the TTL index on purgeAt removes idle documents")
    } else {
        INDEXES.warn(
            "there is no TTL index on purgeAt, so idle documents are never removed",
            format_args!(
                "db.getSiblingDB({database:?}).getCollection({collection:?}).createIndex({{ purgeAt: 1 }}, \
                 {{ expireAfterSeconds: 0, partialFilterExpression: {{ v: {} }} }})",
                mongo_locked_core::wire::document::FORMAT
            ),
        )
    }
}
