//! The index that removes idle documents.

use std::sync::Arc;

use mongo_locked_core::bson::{Document, doc};
use mongo_locked_core::wire::document::FORMAT;

use super::Mongo;
use crate::runtime;

impl Mongo {
    /// Creates the index again in the background. Failing costs only space.
    pub(super) fn restore_index(self: Arc<Self>) {
        runtime::Executor::current().spawn(async move { drop(self.create_clean_up_index().await) });
    }

    /// Creates the clean-up index, unless the settings say not to. The value is a warning.
    pub(super) async fn create_clean_up_index(&self) -> Option<String> {
        let failure = self.create_indexes.then(|| self.run(self.create_index()))?.await.err()?;
        Some(format!(
            "could not create the TTL index on `purgeAt` in collection {:?}. Locks work, but without that \
             index idle documents are never removed. {}",
            self.locks.name, failure.error
        ))
    }

    fn create_index(&self) -> Document {
        doc! {
            "createIndexes": &self.locks.name,
            "indexes": [{
                "name": "purgeAt_1", "key": { "purgeAt": 1 }, "expireAfterSeconds": 0,
                // A stranger's document may have a `purgeAt` too, and is not ours to delete.
                "partialFilterExpression": { "v": FORMAT },
            }],
            "writeConcern": { "w": 1 },
        }
    }
}
