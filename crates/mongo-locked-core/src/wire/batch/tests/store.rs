//! The fake server's documents. Every version of each is kept, with the request that wrote it.

use super::expression::{matches, run_pipeline};
use crate::bson::{Bson, Document, doc};
use crate::request::Seq;
use crate::rules::change::Change;
use crate::rules::record::{LockRecord, Name};
use crate::rules::time::ServerTime;
use crate::wire::update::ours;
use crate::wire::{document, pipeline};

/// The field that is given a wrong type to make a document unreadable.
pub const DAMAGED_FIELD: &str = "last";

pub struct Store {
    pub now: ServerTime,
    /// Its length serves as the cluster time.
    pub log: Vec<Version>,
}

#[derive(Debug)]
pub struct Version {
    pub name: Name,
    /// `None` once it is deleted.
    pub document: Option<Document>,
    /// `None` unless a request under test wrote it.
    pub author: Option<Seq>,
}

/// What an update has done to one document.
#[derive(PartialEq)]
pub enum Effect {
    Unmatched,
    Unchanged,
    Modified,
    Upserted,
    DuplicateKey,
}

impl Store {
    pub fn get(&self, name: &str) -> Option<&Document> {
        self.as_of(name, self.log.len())
    }

    /// The document as it was when the log had this length.
    pub fn as_of(&self, name: &str, time: usize) -> Option<&Document> {
        self.log[..time].iter().rfind(|version| *version.name == *name)?.document.as_ref()
    }

    pub fn put(&mut self, name: &str, document: Option<Document>, author: Option<Seq>) {
        self.log.push(Version { name: name.into(), document, author });
    }

    /// Runs a statement of an `update` on one of the documents that its filter names.
    pub fn update(
        &mut self,
        name: &str,
        statement: &Document,
        now: ServerTime,
        author: Option<Seq>,
    ) -> Effect {
        let (filter, upserts) = (statement.get_document("q").unwrap(), is_set(statement, "upsert"));
        let (before, effect) = match self.get(name) {
            Some(found) if matches(found, filter) => (found.clone(), Effect::Modified),
            _ if !upserts => return Effect::Unmatched,
            Some(_) => return Effect::DuplicateKey,
            // An upsert starts from the fields that its filter gives a plain value.
            None => {
                let is_plain =
                    |(_, value): &(String, Bson)| !matches!(value, Bson::Document(_) | Bson::Array(_));
                (filter.clone().into_iter().filter(is_plain).collect(), Effect::Upserted)
            }
        };
        let after = match statement.get("u").unwrap() {
            Bson::Array(stages) => run_pipeline(before, stages, document::date(now)),
            Bson::Document(confirmation) if !confirmation.contains_key("$currentDate") => before,
            // The only other update that is not a pipeline reads a shard's clock.
            operators => {
                let on_insert = operators.as_document().unwrap().get_document("$setOnInsert").unwrap();
                let mut after = on_insert.clone();
                after.extend(before);
                after.insert("writtenAt", document::date(now));
                after
            }
        };
        if self.get(name) == Some(&after) {
            return Effect::Unchanged;
        }
        self.put(name, Some(after), author);
        effect
    }

    /// Runs a general write that is not under test.
    pub fn write(&mut self, name: &str, change: &Change) {
        let update = pipeline::of_change(change, "$$NOW".into());
        self.update(name, &doc! { "q": ours(name), "u": update, "upsert": change.creates() }, self.now, None);
    }

    /// Changes a field as an operator would, if there is a document.
    pub fn set(&mut self, name: &str, key: &str, value: impl Into<Bson>) {
        if let Some(mut document) = self.get(name).cloned() {
            document.insert(key, value);
            self.put(name, Some(document), None);
        }
    }
}

/// What a document holds, even if it is damaged. No document is an empty record.
pub fn record_of(document: Option<&Document>) -> LockRecord {
    let Some(mut document) = document.cloned() else { return LockRecord::default() };
    document.remove(DAMAGED_FIELD);
    document::parse(&document).unwrap()
}

pub fn is_set(fields: &Document, key: &str) -> bool {
    fields.get_bool(key).unwrap_or(false)
}
