//! The change stream that wakes a client's waiters and watchers.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use mongo_locked_core::bson::{Document, doc};
use mongo_locked_core::request::Notice;
use mongo_locked_core::rules::record::Name;

use super::connection::Driver;
use crate::runtime::timeout;

/// The server answers an idle stream this often, and a much longer silence means a dead socket.
const HEARTBEAT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(5);

/// The fields that a renewal or a ticket changes. Each waiter does that every second, and no watcher needs to hear of it.
const ROUTINE_FIELDS: &str = r"^(writtenAt|purgeAt|tickets.*|leases\.\d+\.(seq|renewedAt|expiresAt))$";

pub(super) fn watch(
    driver: &dyn Driver,
    namespace: [&str; 2],
    client: &str,
    watched: &[Name],
) -> BoxStream<'static, Notice> {
    let changes = driver.changes(namespace, pipeline(client, watched), HEARTBEAT);
    let until_silence = stream::unfold(changes, |mut changes| async move {
        Some((timeout(SILENCE, changes.next()).await??, changes))
    });
    let notices = until_silence.enumerate().map(|(index, event)| match index {
        0 => Some(Notice::Listening),
        _ => event.as_ref().and_then(notice),
    });
    notices.filter_map(std::future::ready).boxed()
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
