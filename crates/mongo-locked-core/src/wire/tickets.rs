//! The commands for tickets, and for their counter in the lock's document.
//!
//! No write here waits for a majority or the journal, since losing one costs a client no more than its place. None uses
//! `$$NOW`, which behind a mongos is the wrong clock, and none deletes, which would need another privilege.

use bson::{Bson, Document, bson, doc};

use super::document::{self, FORMAT, MAX_INTEGER, date};
use super::{Collection, Server, failure};
use crate::request::{Failure, TicketReply, TicketRequest};
use crate::rules::record::Name;
use crate::rules::ticket::{CounterEdit, Selection, TicketRecord, Vouch, first_number};
use crate::rules::time::millis;

impl<S: Server> Collection<S> {
    pub(super) async fn serve_ticket(
        &self,
        name: &Name,
        request: &TicketRequest,
    ) -> Result<TicketReply, Failure> {
        Ok(match request {
            TicketRequest::Look => {
                let found = self.read([name].into_iter(), None).await?.pop();
                TicketReply::Record(Box::new(found.and_then(|(_, record)| record).unwrap_or_default()))
            }
            TicketRequest::Edit(edit) => {
                let (filter, update) = (doc! { "_id": &**name, "v": FORMAT }, of_edit(*edit));
                let edited = self.modify_quickly(filter, update.into(), "tickets", false).await?;
                TicketReply::Counter(document::counter(&edited))
            }
            TicketRequest::Renew { number, host, pid, purge_at } => {
                let update = bson!({
                    "$set": { "v": FORMAT, "host": &**host, "pid": i64::from(*pid), "purgeAt": date(*purge_at) },
                    "$currentDate": { "renewedAt": true },
                });
                let renewed =
                    self.modify_quickly(doc! { "_id": id(name, *number) }, update, "renewedAt", true).await?;
                let at = document::time(&renewed, "renewedAt");
                TicketReply::Renewed(at.ok_or_else(|| failure::unexpected("findAndModify"))?)
            }
            TicketRequest::Return(number) => {
                let update = bson!({ "$unset": { "renewedAt": true }, "$currentDate": { "purgeAt": true } });
                self.modify_quickly(doc! { "_id": id(name, *number) }, update, "_id", false).await?;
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
            "maxTimeMS": millis(self.deadline),
        };
        Ok(self.server.query(&self.database, find).await?.iter().filter_map(document::ticket).collect())
    }

    /// Gives one field of the document as the update has left it, or nothing if no document matched.
    async fn modify_quickly(
        &self,
        filter: Document,
        update: Bson,
        field: &str,
        upsert: bool,
    ) -> Result<Document, Failure> {
        let command = doc! {
            "findAndModify": &self.name, "query": filter, "update": update, "upsert": upsert,
            "new": true, "fields": { field: 1 }, "writeConcern": { "w": 1 }, "maxTimeMS": millis(self.deadline),
        };
        let reply = self.server.run(&self.database, command).await?;
        Ok(reply.get_document("value").cloned().unwrap_or_default())
    }
}

/// An object, so that it can be no lock's name. The tickets of one lock sort together, by number.
fn id(name: &str, number: i64) -> Document {
    doc! { "lock": name, "ticket": number }
}

/// [`CounterEdit::apply`] as an update pipeline.
fn of_edit(edit: CounterEdit) -> Vec<Document> {
    let new = |number: i64, Vouch { at, cutoff }| bson!({ "first": number, "last": number, "vouchedAt": date(at), "cutoff": date(cutoff) });
    let edited = |first: Bson, last: Bson, Vouch { at, cutoff }| {
        bson!({ "$mergeObjects": ["$tickets", {
            "first": first, "last": last,
            "vouchedAt": { "$max": ["$tickets.vouchedAt", date(at)] },
            "cutoff": { "$max": ["$tickets.cutoff", date(cutoff)] },
        }] })
    };
    let (first, last) = ("$tickets.first", "$tickets.last");
    let (if_sound, otherwise) = match edit {
        CounterEdit::Draw(now) => (
            bson!({ "$mergeObjects": ["$tickets", { "last": { "$add": [last, 1_i64] } }] }),
            new(first_number(now), Vouch::default()),
        ),
        CounterEdit::Cover { number, vouch } => (
            edited(bson!({ "$min": [first, number] }), bson!({ "$max": [last, number] }), vouch),
            new(number, vouch),
        ),
        CounterEdit::Advance { from, to, vouch } => {
            let first = bson!({ "$cond": [{ "$lt": [first, from] }, first, { "$max": [first, to] }] });
            let advanced = edited(first.clone(), last.into(), vouch);
            (bson!({ "$cond": [{ "$lte": [first, last] }, advanced, "$$REMOVE"] }), "$$REMOVE".into())
        }
    };
    let types =
        ["first", "last", "vouchedAt", "cutoff"].map(|field| bson!({ "$type": format!("$tickets.{field}") }));
    let is_sound = bson!({ "$and": [
        { "$eq": [types.to_vec(), ["long", "long", "date", "date"]] },
        { "$lt": [0, first] }, { "$lte": [first, last] }, { "$lt": [last, MAX_INTEGER] },
    ] });
    vec![doc! { "$set": { "tickets": { "$cond": [is_sound, if_sound, otherwise] } } }]
}
