//! The change stream that wakes a client's waiters and watchers.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use mongodb::Collection;
use mongodb::bson::{Document, doc};
use tokio::time::timeout;

use mongo_locked_core::request::Notice;
use mongo_locked_core::rules::record::Name;

/// The server answers an idle stream this often, and a much longer silence means a dead socket.
const HEARTBEAT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(5);

/// The fields that a renewal or a ticket changes. Each waiter does that every second, and no watcher needs to hear of it.
const ROUTINE_FIELDS: &str = r"^(writtenAt|purgeAt|tickets.*|leases\.\d+\.(seq|renewedAt|expiresAt))$";

pub(super) fn watch(
    collection: Collection<Document>,
    client: &str,
    watched: &[Name],
) -> BoxStream<'static, Notice> {
    let pipeline = pipeline(client, watched);
    let open = async move {
        let opened = timeout(SILENCE, collection.watch().pipeline(pipeline).max_await_time(HEARTBEAT)).await;
        let events = opened.ok()?.ok()?;
        let wakes = stream::unfold(events.with_type::<Document>(), |mut events| async move {
            while events.is_alive() {
                let event = timeout(SILENCE, events.next_if_any()).await.ok()?.ok()?;
                if let Some(notice) = event.as_ref().and_then(notice) {
                    return Some((notice, events));
                }
            }
            None
        });
        Some(stream::iter([Notice::Listening]).chain(wakes))
    };
    stream::once(open).filter_map(std::future::ready).flatten().boxed()
}

fn pipeline(client: &str, watched: &[Name]) -> Vec<Document> {
    let mentions_us = doc! { "$regex": client };
    // The server logs a pipeline's update as a diff or as a replacement, whichever is smaller.
    let mut wanted = vec![
        doc! { "updateDescription.updatedFields.wake": &mentions_us },
        doc! { "fullDocument.wake": mentions_us },
    ];
    if !watched.is_empty() {
        let is_news = doc! { "$anyElementTrue": [{ "$map": {
            "input": { "$objectToArray": { "$ifNull": ["$updateDescription.updatedFields", { "whole": true }] } },
            "in": { "$not": { "$regexMatch": { "input": "$$this.k", "regex": ROUTINE_FIELDS } } },
        } }] };
        let names: Vec<&str> = watched.iter().map(|name| &**name).collect();
        wanted.push(doc! { "documentKey._id": { "$in": names }, "$expr": is_news });
    }
    vec![
        doc! { "$match": { "$or": wanted } },
        doc! { "$project": {
            "operationType": 1, "documentKey": 1,
            "wake": { "$ifNull": ["$updateDescription.updatedFields.wake", "$fullDocument.wake"] },
        } },
    ]
}

fn notice(event: &Document) -> Option<Notice> {
    let name = event.get_document("documentKey").ok()?.get_str("_id").ok()?.into();
    Some(Notice::Wake(name, event.get_str("wake").unwrap_or_default().to_owned()))
}
