//! How a rate is stored, and [`RateChange::apply`] as an update.

use super::document::{Fields, Parsed, as_integer, as_time};
use super::pipeline::{count, filter, literal, map};
use crate::bson::{Bson, DateTime, Document, bson, doc};
use crate::rules::rate::{
    Booked, ENTRIES, GAP_LIFE, Gap, LAST_SLOT, LONGEST_COST, LogEntry, MOST_GAPS, Micros, Pace, Party,
    RateChange, RateRecord, micros,
};

/// The time by the rate's clock, once `writtenAt` is set.
fn now_plus(time: Micros) -> Bson {
    bson!({ "$subtract": [{ "$add": [written_at(), time] }, or_zero("$offset")] })
}

fn written_at() -> Bson {
    bson!({ "$multiply": [{ "$toLong": "$writtenAt" }, 1000] })
}

/// A round trip through JavaScript turns a long into a double, which stays exact.
fn or_zero(field: &str) -> Bson {
    bson!({ "$ifNull": [field, 0_i64] })
}

/// `now` is the server's time. A probe takes that of the server which has the document, even behind a mongos.
pub(super) fn update(change: &RateChange, now: &Bson) -> Bson {
    let mut stages = Vec::new();
    match change {
        RateChange::Probe(offset) => {
            return bson!({
                "$currentDate": { "writtenAt": true },
                "$max": { "offset": offset },
                "$setOnInsert": { "purgeAt": DateTime::from_millis(0) },
            });
        }
        RateChange::BackOff(time) => {
            stages.push(doc! { "writtenAt": now });
            stages.push(doc! { "closedUntil": { "$max": ["$closedUntil", now_plus(micros(*time))] } });
        }
        RateChange::Refund(gaps) => stages.extend(refund(gaps, now)),
        RateChange::Book { parties, lead } => {
            let (total, log) = (or_zero("$total"), bson!({ "$ifNull": ["$log", []] }));
            stages.push(doc! { "writtenAt": now, "total": total, "log": log, "booked": literal(doc! {}) });
            for (index, party) in parties.iter().enumerate() {
                stages.push(doc! { format!("booked.p{index}"): booked(party, micros(*lead)) });
                stages.push(take_slots(party, &format!("$booked.p{index}")));
            }
        }
    }
    let last = bson!({ "$max": [written_at(), { "$add": [{ "$max": ["$next", "$closedUntil"] }, or_zero("$offset")] }] });
    let purge_at =
        bson!({ "$toDate": { "$floor": { "$divide": [{ "$add": [last, change.linger()] }, 1000] } } });
    stages.push(doc! { "purgeAt": { "$max": ["$purgeAt", purge_at] } });
    stages.into_iter().map(|fields| doc! { "$set": fields }).collect::<Vec<_>>().into()
}

fn refund(new: &[Gap], now: &Bson) -> [Document; 4] {
    let stored = |Gap { before, next, at, slots, weight }: &Gap| doc! { "before": before, "next": next, "at": at, "slots": slots, "weight": weight };
    let all =
        bson!({ "$setUnion": [{ "$ifNull": ["$gaps", []] }, new.iter().map(stored).collect::<Vec<_>>()] });
    let gaps = bson!({ "$slice": [filter(all, bson!({ "$gt": ["$$this.at", now_plus(-GAP_LIFE)] })), count(MOST_GAPS)] });
    let later = doc! { "input": "$gaps", "as": "gap", "cond": { "$gte": ["$$gap.before", "$$this.before"] } };
    let weight_from = bson!({ "$sum": map(bson!({ "$filter": later }), "$$this.weight") });
    let tail = filter("$gaps", bson!({ "$eq": [{ "$add": ["$$this.before", weight_from] }, "$total"] }));
    let at = bson!({ "$min": "$tail.at" });
    let earlier = filter("$log", bson!({ "$lt": ["$$this.before", { "$min": "$tail.before" }] }));
    let earlier = map(earlier, doc! { "at": { "$min": ["$$this.at", &at] }, "before": "$$this.before" });
    let last = doc! { "at": at, "before": { "$cond": [{ "$eq": [{ "$sum": "$tail.slots" }, 1] }, "$total", 0_i64] } };
    [
        doc! { "writtenAt": now },
        doc! { "gaps": gaps },
        doc! { "tail": tail },
        doc! {
            "next": { "$min": [or_zero("$next"), { "$min": "$tail.next" }] },
            "log": { "$cond": [{ "$size": "$tail" }, { "$concatArrays": [earlier, [last]] }, "$log"] },
            "tail": "$$REMOVE",
        },
    ]
}

fn next_for(pace: Pace) -> Bson {
    let cost = bson!({ "$min": [{ "$multiply": [{ "$subtract": ["$total", "$$last.before"] }, pace.spacing()] }, LONGEST_COST] });
    let anew = doc! { "vars": { "last": { "$last": "$log" } }, "in": { "$add": ["$$last.at", pace.credit(), cost] } };
    bson!({ "$cond": [{ "$gt": ["$spacing", pace.spacing()] }, { "$min": ["$next", { "$let": anew }] }, "$next"] })
}

fn booked(&Party { pace, callers, wait, .. }: &Party, lead: Micros) -> Bson {
    let mut bounds = vec![now_plus(lead), "$closedUntil".into(), bson!({ "$max": "$log.at" })];
    if pace.weight > 1 {
        let most = pace.capacity() - i64::from(pace.weight);
        let overfilled =
            filter("$log", bson!({ "$gt": [{ "$subtract": ["$total", "$$this.before"] }, most] }));
        bounds.push(bson!({ "$max": map(overfilled, bson!({ "$add": ["$$this.at", pace.window()] })) }));
    }
    let next = bson!({ "$max": [next_for(pace), "$$from"] });
    let slack = bson!({ "$subtract": [{ "$add": ["$$latest", pace.credit() + pace.cost()] }, "$$next"] });
    let room = bson!({ "$toLong": { "$divide": [slack, pace.cost()] } });
    let slots = bson!({ "$max": [0_i64, { "$min": [room, i64::from(callers)] }] });
    bson!({ "$let": {
        "vars": { "from": { "$max": bounds }, "latest": { "$min": [LAST_SLOT, now_plus(lead + micros(wait))] } },
        "in": { "$let": { "vars": { "next": next }, "in": {
            "from": "$$from", "next": "$$next", "slots": { "$cond": [{ "$gt": ["$$from", "$$latest"] }, 0_i64, slots] },
        } } },
    } })
}

fn take_slots(&Party { pace, padding, .. }: &Party, booked: &str) -> Document {
    let [from, next, slots] = ["from", "next", "slots"].map(|field| format!("{booked}.{field}"));
    let after = bson!({ "$add": [next, { "$multiply": [&slots, pace.cost()] }, micros(padding)] });
    let from = bson!({ "$add": [from, micros(padding)] });
    let last = bson!({ "$max": [from, { "$subtract": [&after, pace.cost() + pace.credit()] }] });
    let merged_from = bson!({ "$subtract": ["$$at", { "$mod": ["$$at", pace.window() / ENTRIES] }] });
    let merged = filter("$log", bson!({ "$gte": ["$$this.at", &merged_from] }));
    let is_recent = bson!({ "$gt": ["$$this.at", { "$subtract": ["$$at", pace.window()] }] });
    let kept = filter("$log", bson!({ "$and": [is_recent, { "$lt": ["$$this.at", merged_from] }] }));
    let entry =
        doc! { "at": "$$at", "before": { "$min": ["$total", { "$min": map(merged, "$$this.before") }] } };
    let log = bson!({ "$let": { "vars": { "at": last }, "in": { "$concatArrays": [kept, [entry]] } } });
    doc! {
        "log": { "$cond": [&slots, log, "$log"] },
        "next": { "$cond": [&slots, after, "$next"] },
        "spacing": { "$cond": [&slots, pace.spacing(), "$spacing"] },
        "total": { "$add": ["$total", { "$multiply": [&slots, pace.weight] }] },
    }
}

pub(super) fn parse(fields: Fields) -> Parsed<RateRecord> {
    let number = |key| fields.optional(key, as_integer).map(Option::unwrap_or_default);
    let entry = |fields: Fields| {
        Ok(LogEntry {
            at: fields.required("at", as_integer)?,
            before: fields.required("before", as_integer)?,
        })
    };
    let mut gaps = fields.list("gaps", parse_gap)?.unwrap_or_default();
    gaps.sort_unstable();
    Ok(RateRecord {
        written_at: fields.required("writtenAt", as_time)?,
        offset: number("offset")?,
        next: number("next")?,
        spacing: number("spacing")?,
        closed_until: number("closedUntil")?,
        total: number("total")?,
        log: fields.list("log", entry)?.unwrap_or_default(),
        gaps,
        booked: fields.object("booked", |parties| parties.values(parse_booked))?.unwrap_or_default(),
    })
}

fn parse_booked(fields: Fields) -> Parsed<Booked> {
    let number = |key| fields.required(key, as_integer);
    Ok(Booked { from: number("from")?, next: number("next")?, slots: number("slots")? })
}

fn parse_gap(fields: Fields) -> Parsed<Gap> {
    let number = |key| fields.required(key, as_integer);
    Ok(Gap {
        before: number("before")?,
        next: number("next")?,
        at: number("at")?,
        slots: number("slots")?,
        weight: number("weight")?,
    })
}
