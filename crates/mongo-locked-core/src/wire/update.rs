//! Which documents a write to one lock may change, and the pipeline that goes with each choice.

use std::time::Duration;

use super::document::{self, FORMAT, SCHEMA};
use super::pipeline;
use crate::bson::{Bson, Document, doc};
use crate::request::Write;
use crate::rules::change::Change;
use crate::rules::time::ServerTime;

/// A record that has not been written for this long has no crowd, so a write is the quickest way to an answer.
const QUIET: Duration = Duration::from_millis(20);

pub(super) struct Update {
    pub filter: Document,
    pub stages: Vec<Document>,
    pub upsert: bool,
}

impl Update {
    pub fn general(Write { name, change }: &Write, now: Bson) -> Self {
        Self { filter: ours(&**name), stages: pipeline::of_change(change, now), upsert: change.creates() }
    }

    /// Matches only a calm record, and costs the server about half as much. It takes out no lease but the writer's own,
    /// so it does no harm to a document that has been damaged since the client saw it.
    pub fn routine(Write { name, change }: &Write, now: Bson) -> Option<Self> {
        (change.is_familiar && change.is_routine()).then(|| {
            let first_expiry = doc! { "$ifNull": [{ "$min": "$leases.expiresAt" }, { "$add": [&now, 1] }] };
            let shape =
                doc! { "$eq": [["$v", "$leases.revoked", { "$type": "$token" }], [FORMAT, [], "long"]] };
            let filter =
                doc! { "_id": &**name, "$expr": { "$and": [shape, { "$gt": [first_expiry, &now] }] } };
            Self { filter, stages: pipeline::of_routine(change, now), upsert: false }
        })
    }

    pub fn unless_kept_out(self, change: &Change) -> Self {
        Self { filter: admitting(self.filter, change), ..self }
    }

    /// Keeps a crowd of hopeless joins from writing, and so from conflicting with the hand-offs. They match only a record
    /// that is short, or that nobody else is writing at about `now`.
    pub fn unless_hopeless(mut self, change: &Change, now: ServerTime) -> Self {
        if let Some(most) = change.most_slots {
            let is_short = doc! { format!("leases.{most}"): { "$exists": false } };
            let is_quiet = doc! { "writtenAt": { "$lt": document::date(now.earlier_by(QUIET)) } };
            self.filter.insert("$or", vec![is_short, is_quiet]);
        }
        self
    }
}

/// Joins that tickets keep out match nothing. Otherwise every client in a crowd would write the one document, and the server
/// runs the whole pipeline again after each write conflict.
pub(super) fn admitting(filter: Document, change: &Change) -> Document {
    if change.only_asks_for_places() { without_tickets(filter) } else { filter }
}

pub(super) fn without_tickets(mut filter: Document) -> Document {
    filter.insert("tickets", doc! { "$exists": false });
    filter
}

/// Matches a lock's document only if it is whole and in our format.
pub(super) fn ours(id: impl Into<Bson>) -> Document {
    doc! { "_id": id.into(), "v": FORMAT, "$jsonSchema": &*SCHEMA }
}

/// Whether a `findAndModify` has made its document.
pub(super) fn has_upserted(reply: &Document) -> bool {
    reply.get_document("lastErrorObject").is_ok_and(|result| result.contains_key("upserted"))
}
