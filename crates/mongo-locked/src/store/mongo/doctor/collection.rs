//! Can locks live in this collection?

use mongodb::bson::{Document, doc};

use super::super::setup::{is_clean_up_index, objection};
use super::{Check, Finding, MongoStore, Settings};
use crate::error::{ErrorKind, Result};

const COLLECTION: Check = Check("collection");
const COLLATION: Check = Check("collation");
const INDEXES: Check = Check("indexes");

const MOVE: &str = "give every process another collection";

pub(super) async fn check(store: &MongoStore, settings: &Settings) -> Vec<Finding> {
    let kind = kind(store).await.unwrap_or_else(|error| COLLECTION.unknown(&error, "listCollections"));
    let mut findings = vec![kind];
    match store.indexes().await {
        Ok(indexes) => {
            // The index on `_id` has the collection's default collation.
            let (id, others): (Vec<_>, Vec<_>) =
                indexes.iter().partition(|index| index.get_str("name").ok() == Some("_id_"));
            findings.push(match id.into_iter().find_map(objection) {
                Some(objection) => refusal(COLLATION, &objection),
                None => COLLATION.ok("names are compared exactly"),
            });
            let refusals: Vec<_> = others.into_iter().filter_map(objection).collect();
            findings.extend(refusals.iter().map(|objection| refusal(INDEXES, objection)));
            findings.extend(refusals.is_empty().then(|| clean_up(&indexes, settings)));
        }
        Err(error) => findings.extend([COLLATION, INDEXES].map(|check| check.unknown(&error, "listIndexes"))),
    }
    findings
}

async fn kind(store: &MongoStore) -> Result<Finding> {
    let list = doc! { "listCollections": 1, "filter": { "name": &store.collection } };
    let Some(entry) = store.connection.collect(list).await?.pop() else {
        return Ok(COLLECTION.warn(
            "it does not exist, so nobody has locked here",
            "if you expected locks, check the database and collection; otherwise the first lock creates it",
        ));
    };
    let options = entry.get_document("options").cloned().unwrap_or_default();
    let unfit = |detail: &str| COLLECTION.fail(ErrorKind::Incompatible, detail, MOVE);
    Ok(match entry.get_str("type").unwrap_or("collection") {
        "collection" if options.get_bool("capped").ok() == Some(true) => {
            unfit("it is capped, and would drop held locks")
        }
        "collection" if options.contains_key("validator") => COLLECTION.warn(
            "it has a validator, which may refuse lock documents",
            format_args!("remove it, or {MOVE}"),
        ),
        "collection" => COLLECTION.ok("an ordinary collection"),
        other => unfit(&format!("it is a {other}")),
    })
}

/// An objection reads "has this fault; do that".
fn refusal(check: Check, objection: &str) -> Finding {
    let (fault, fix) = objection.rsplit_once("; ").unwrap_or((objection, MOVE));
    check.fail(ErrorKind::Incompatible, format_args!("the collection {fault}"), fix)
}

fn clean_up(indexes: &[Document], Settings { database, collection, .. }: &Settings) -> Finding {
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
                super::super::document::FORMAT
            ),
        )
    }
}
