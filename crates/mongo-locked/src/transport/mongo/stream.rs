//! The change stream that wakes a client's waiters.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use mongodb::Collection;
use mongodb::bson::{Document, doc};
use tokio::time::timeout;

use mongo_locked_core::request::Notice;

/// The server answers an idle stream this often, and a much longer silence means a dead socket.
const HEARTBEAT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(5);

pub(super) fn watch(collection: Collection<Document>, client: &str) -> BoxStream<'static, Notice> {
    let mentions_us = doc! { "$regex": client };
    let pipeline = [
        // The server logs a pipeline's update as a diff or as a replacement, whichever is smaller.
        doc! { "$match": { "$or": [
            { "updateDescription.updatedFields.wake": &mentions_us },
            { "fullDocument.wake": mentions_us },
        ] } },
        doc! { "$project": {
            "operationType": 1, "documentKey": 1,
            "wake": { "$ifNull": ["$updateDescription.updatedFields.wake", "$fullDocument.wake"] },
        } },
    ];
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

fn notice(event: &Document) -> Option<Notice> {
    let name = event.get_document("documentKey").ok()?.get_str("_id").ok()?.into();
    Some(Notice::Wake(name, event.get_str("wake").ok()?.to_owned()))
}
