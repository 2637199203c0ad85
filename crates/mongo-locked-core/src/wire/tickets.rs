//! The commands for tickets, for their counter, and for their front in the lock's document.
//!
//! No write here waits for a majority or the journal, since losing one costs a client no more than its place. None deletes,
//! which would need another privilege. Behind a mongos `$$NOW` is the wrong clock, so only the counter goes by it.

use super::document::{self, FORMAT, MAX_INTEGER, date};
use super::{Collection, Commit, Server, failure};
use crate::bson::{Bson, Document, bson, doc};
use crate::request::{Failure, TicketReply, TicketRequest};
use crate::rules::record::{Name, TOKENS_PER_MILLI};
use crate::rules::ticket::{COUNTER_LINGER, FrontEdit, Selection, TicketRecord};
use crate::rules::time::millis;

impl<S: Server> Collection<S> {
    pub(super) async fn serve_ticket(
        &self,
        name: &Name,
        request: &TicketRequest,
    ) -> Result<TicketReply, Failure> {
        Ok(match request {
            TicketRequest::Look => {
                let found = self.read([name].into_iter(), Commit::Durable, None).await?.pop();
                TicketReply::Record(Box::new(found.and_then(|(_, record)| record).unwrap_or_default()))
            }
            TicketRequest::Edit(edit) => {
                let (filter, update) = (doc! { "_id": &**name, "v": FORMAT }, of_edit(*edit));
                let edited = self.modify_quickly(filter, update.into(), false).await?;
                TicketReply::Front(document::front(&edited))
            }
            TicketRequest::Draw => {
                let filter = doc! { "_id": { "counter": &**name } };
                let counter = self.modify_quickly(filter, draw().into(), true).await?;
                let drawn = counter.get_i64("last").ok().zip(document::time(&counter, "drawnAt"));
                let (number, at) = drawn.ok_or_else(|| failure::unexpected("findAndModify"))?;
                TicketReply::Drawn(number, at)
            }
            TicketRequest::Renew { number, host, pid, purge_at } => {
                let update = bson!({
                    "$set": { "v": FORMAT, "host": &**host, "pid": i64::from(*pid), "purgeAt": date(*purge_at) },
                    "$currentDate": { "renewedAt": true },
                });
                let renewed = self.modify_quickly(doc! { "_id": id(name, *number) }, update, true).await?;
                let at = document::time(&renewed, "renewedAt");
                TicketReply::Renewed(at.ok_or_else(|| failure::unexpected("findAndModify"))?)
            }
            TicketRequest::Return(number) => {
                let update = bson!({ "$unset": { "renewedAt": true }, "$currentDate": { "purgeAt": true } });
                self.modify_quickly(doc! { "_id": id(name, *number) }, update, false).await?;
                TicketReply::Returned
            }
            TicketRequest::List(selection) => TicketReply::Tickets(self.tickets(name, selection).await?),
        })
    }

    pub(super) async fn tickets(
        &self,
        name: &str,
        selection: &Selection,
    ) -> Result<Vec<TicketRecord>, Failure> {
        let Selection { numbers, renewed_after, renewed_by, limit } = selection;
        let find = doc! {
            "find": &self.name,
            "filter": {
                "_id": { "$gte": id(name, *numbers.start()), "$lte": id(name, *numbers.end()) },
                "renewedAt": { "$gt": date(*renewed_after), "$lte": date(*renewed_by) },
            },
            "sort": { "_id": 1 },
            "limit": i64::from(*limit),
            "batchSize": i32::MAX,
            // The server's default could be a majority read, which would not show the latest renewals.
            "readConcern": { "level": "local" },
            "maxTimeMS": self.max_time(),
        };
        Ok(self.server.query(&self.database, find).await?.iter().filter_map(document::ticket).collect())
    }

    /// Gives the document as the update has left it, without any leases, or nothing if no document matched.
    async fn modify_quickly(
        &self,
        filter: Document,
        update: Bson,
        upsert: bool,
    ) -> Result<Document, Failure> {
        let command = doc! {
            "findAndModify": &self.name, "query": filter, "update": update, "upsert": upsert,
            "new": true, "fields": { "leases": 0, "barred": 0 },
        };
        let reply = self.run_write(command, Commit::Applied).await?;
        Ok(reply.get_document("value").cloned().unwrap_or_default())
    }
}

/// An object, so that it can be no lock's name. The tickets of one lock sort together, by number.
fn id(name: &str, number: i64) -> Document {
    doc! { "lock": name, "ticket": number }
}

/// Counts up, or starts again from the time if the counter is new or damaged.
fn draw() -> Vec<Document> {
    let is_sound = bson!({ "$and": [
        { "$eq": [{ "$type": "$last" }, "long"] }, { "$lt": [0, "$last"] }, { "$lt": ["$last", MAX_INTEGER] },
    ] });
    let start = bson!({ "$multiply": [{ "$toLong": "$$NOW" }, TOKENS_PER_MILLI] });
    vec![doc! { "$set": {
        "v": FORMAT, "last": { "$cond": [is_sound, { "$add": ["$last", 1_i64] }, start] },
        "drawnAt": "$$NOW", "purgeAt": { "$add": ["$$NOW", millis(COUNTER_LINGER)] },
    } }]
}

/// [`FrontEdit::apply`] as an update pipeline.
fn of_edit(edit: FrontEdit) -> Vec<Document> {
    let types = ["first", "vouchedAt", "cutoff"].map(|field| bson!({ "$type": format!("$tickets.{field}") }));
    let is_set = bson!({ "$and": [{ "$eq": [types.to_vec(), ["long", "date", "date"]] }, { "$lt": [0, "$tickets.first"] }] });
    // `$min` and `$max` pass over the fields of a front that is not set.
    let (first, keep_alive) = match edit {
        FrontEdit::Cover { number, keep_alive } => (bson!({ "$min": ["$$front.first", number] }), keep_alive),
        FrontEdit::Advance { from, to, keep_alive } => {
            let was_moved_back = bson!({ "$and": ["$$front", { "$lt": ["$$front.first", from] }] });
            let advanced = to.map(|to| bson!({ "$max": ["$$front.first", to] }));
            (bson!({ "$cond": [was_moved_back, "$$front.first", advanced] }), keep_alive)
        }
    };
    let edited = bson!({ "$mergeObjects": ["$$front", {
        "first": &first,
        "vouchedAt": { "$max": ["$$front.vouchedAt", date(keep_alive.at)] },
        "cutoff": { "$max": ["$$front.cutoff", date(keep_alive.cutoff)] },
    }] });
    let vars = doc! { "front": { "$cond": [is_set, "$tickets", null] } };
    vec![
        doc! { "$set": { "tickets": { "$let": { "vars": vars, "in": { "$cond": [first, edited, "$$REMOVE"] } } } } },
    ]
}
