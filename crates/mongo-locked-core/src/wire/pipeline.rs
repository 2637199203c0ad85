//! [`Change::apply`] as an update pipeline, with a stage for each of its steps. A stage that a change does not need is left out.
//!
//! Whatever a caller supplies goes inside `$literal`, or a name such as `$x` would be read as a field.

use super::document::{FORMAT, date, of_unrecorded, of_wait};
use super::strings;
use crate::bson::{Bson, Document, bson, doc};
use crate::request::Write;
use crate::rules::change::{Cancel, Change, Join, Keeper, Renew, Revoke, Swap, Waits};
use crate::rules::mark::Memory;
use crate::rules::record::{
    BAR_TERM, CAPACITY, LINGER, REPORT_LINGER, SHARED, TOKENS_PER_MILLI, client_of, room_for,
};
use crate::rules::run::{RUNS_KEPT, RunRecord};
use crate::rules::ticket::{PLACES, RUSH, RUSH_TIME};
use crate::rules::time::millis;

/// The time of this write, for every stage after the first.
const NOW: &str = "$writtenAt";

pub(super) fn of_change(change: &Change, now: Bson) -> Vec<Document> {
    let start = doc! { "$set": {
        "writtenAt": now,
        "token": { "$toLong": { "$ifNull": ["$token", 0] } },
        "leases": { "$ifNull": ["$leases", []] },
    } };
    let mut stages = vec![start];
    stages.extend(change.revoke.as_ref().map(revoke));
    stages.extend(change.forget.map(forget));
    stages.extend(change.cancels.iter().map(cancel));
    stages.extend((!change.unrecorded.is_empty()).then(|| keep_unrecorded(&change.unrecorded)));
    stages.push(drop_leases(change));
    stages.extend(after_leaves(change));
    stages
}

/// The same for a [routine](Change::is_routine) change to a [calm](crate::rules::record::LockRecord::is_calm) record,
/// where the only leases that go are those that leave, and there is nothing to tell of them.
pub(super) fn of_routine(change: &Change, now: Bson) -> Vec<Document> {
    let mut fields = doc! { "barred": bar_joins(change, now.clone()), "writtenAt": now, "left": [] };
    if !change.leaves.is_empty() {
        let leaves = has_id_in(strings(change.leaves.iter().map(|leave| &leave.id)));
        fields.insert("left", map(filter("$leases", leaves.clone()), "$$this.id"));
        fields.insert("leases", filter("$leases", bson!({ "$not": leaves })));
    }
    fields.extend(count_turn(change));
    [doc! { "$set": fields }].into_iter().chain(after_leaves(change)).collect()
}

fn after_leaves(change: &Change) -> impl Iterator<Item = Document> {
    (change.swaps.iter().map(|each| swap(each, change.seq)))
        .chain((!change.renewals.is_empty()).then(|| renew(&change.renewals, change.seq)))
        .chain(change.waits.iter().map(list_waits))
        .chain((!change.joins.is_empty()).then(|| join(&change.joins, change.seq)))
        .chain([finish(change)])
}

/// One join with a weight of 1, to a lock that has no leases or no document. Unlike the general write, it does not remove
/// the bars whose time is up.
pub(super) fn of_first_join(join: &Join, seq: i64, now: &Bson) -> Vec<Document> {
    first_lease(&literal(identity(join, seq)), &millis(join.term).into(), now)
}

/// The same for many locks in one statement. Each document picks its own join by its name.
pub(super) fn of_first_joins(writes: &[Write], now: &Bson) -> Vec<Document> {
    let joins = || writes.iter().flat_map(|write| write.change.joins.iter().map(move |join| (write, join)));
    let index = bson!({ "$indexOfArray": [literal(strings(joins().map(|(write, _)| &write.name))), "$_id"] });
    let own = |values: Vec<Bson>| bson!({ "$arrayElemAt": [literal(values), &index] });
    let identities = joins().map(|(write, join)| identity(join, write.change.seq).into());
    let terms = joins().map(|(_, join)| millis(join.term).into());
    first_lease(&own(identities.collect()), &own(terms.collect()), now)
}

fn first_lease(identity: &Bson, term: &Bson, now: &Bson) -> Vec<Document> {
    let token = next_token(bson!({ "$ifNull": ["$token", 0] }), now.clone());
    let granted = doc! {
        "token": &token, "lockedAt": now, "renewedAt": now, "expiresAt": { "$add": [now, term] },
    };
    vec![doc! { "$set": {
        "token": token, "leases": [{ "$mergeObjects": [identity, granted] }], "left": "$$REMOVE", "writtenAt": now,
        "purgeAt": { "$max": ["$purgeAt", { "$add": [now, term, millis(REPORT_LINGER)] }] },
    } }]
}

/// The leave of a record's only lease, if it is one of `ids` and is not revoked. Any other document stays as it is.
/// Like a first join, it does not remove the bars whose time is up.
///
/// The condition is here and not in the filter, because a filter on `_id` alone skips the query planner,
/// which is a third of this command's cost.
pub(super) fn of_last_leave(ids: Vec<&str>) -> Vec<Document> {
    let plain = bson!({ "$eq": [["$v", "$leases.revoked"], literal(bson!([FORMAT, []]))] });
    let alone =
        bson!({ "$in": ["$leases.id", literal(ids.into_iter().map(|id| bson!([id])).collect::<Vec<_>>())] });
    let idle = doc! {
        "leases": [], "left": "$leases.id", "wake": "", "writtenAt": "$$NOW",
        "purgeAt": purge_time("$previous.at".into(), "$$NOW"),
    };
    vec![
        doc! { "$replaceWith": { "$cond": [{ "$and": [plain, alone] }, { "$mergeObjects": ["$$ROOT", idle] }, "$$ROOT"] } },
    ]
}

fn revoke(revoke: &Revoke) -> Document {
    let mut revoked = doc! { "at": NOW, "by": literal(&*revoke.by) };
    revoked.extend(revoke.note.as_deref().map(|note| ("note".to_owned(), literal(note))));
    let granted = bson!({ "$in": [revoke.token, map(granted_slots(), "$$this.token")] });
    let fields = doc! {
        "lockedAt": { "$ifNull": ["$$this.lockedAt", { "$cond": [granted, NOW, "$$REMOVE"] }] },
        "revoked": { "$ifNull": ["$$this.revoked", revoked] },
        "expiresAt": if revoke.now { NOW } else { "$$this.expiresAt" },
    };
    doc! { "$set": {
        "leases": update_leases(bson!({ "$eq": ["$$this.token", revoke.token] }), fields),
        "last": { "$cond": [{ "$eq": ["$last.token", revoke.token] }, "$$REMOVE", "$last"] },
    } }
}

fn forget(token: i64) -> Document {
    let fields = doc! { "forgottenAt": { "$ifNull": ["$$this.forgottenAt", NOW] } };
    doc! { "$set": {
        "leases": update_leases(bson!({ "$lte": ["$$this.token", token] }), fields),
        "last": { "$cond": [{ "$gt": ["$last.token", token] }, "$last", "$$REMOVE"] },
    } }
}

fn keep_unrecorded(runs: &[RunRecord]) -> Document {
    let tokens: Vec<i64> = runs.iter().map(|run| run.token).collect();
    let stored = bson!({ "$cond": [{ "$isArray": "$unrecorded" }, "$unrecorded", []] });
    let others = filter(stored, bson!({ "$not": { "$in": ["$$this.token", tokens] } }));
    let added = literal(runs.iter().map(of_unrecorded).collect::<Vec<_>>());
    doc! { "$set": { "unrecorded": { "$slice": [{ "$concatArrays": [others, added] }, -count(RUNS_KEPT)] } } }
}

fn cancel(cancel: &Cancel) -> Document {
    let is_meant = bson!({ "$and": [{ "$eq": ["$$this.id", literal(&*cancel.id)] }, { "$gt": ["$$this.expiresAt", NOW] }] });
    let revoked = doc! { "at": NOW, "by": "$$this.holder", "note": Cancel::NOTE, "cancelled": literal(true) };
    let fields = doc! {
        "lockedAt": { "$ifNull": ["$$this.lockedAt", NOW] },
        "revoked": { "$ifNull": ["$$this.revoked", revoked] },
        "expiresAt": { "$min": ["$$this.expiresAt", { "$add": [NOW, millis(cancel.margin)] }] },
    };
    doc! { "$set": { "leases": update_leases(is_meant, fields) } }
}

/// Takes out the leases that have expired or leave, and records what became of them. It also updates the bars.
fn drop_leases(change: &Change) -> Document {
    let leaves = has_id_in(strings(change.leaves.iter().map(|leave| &leave.id)));
    let live = bson!({ "$gt": ["$$this.expiresAt", NOW] });
    let good = bson!({ "$and": [&live, { "$not": "$$this.revoked" }] });
    let stays = bson!({ "$and": [live, { "$not": &leaves }] });

    let starters = strings(change.leaves.iter().filter(|leave| leave.started).map(|leave| &leave.id));
    let waiting = bson!({ "$slice": ["$leases.token", granted_count(), i32::MAX] });
    let may_have_started = bson!({ "$or": [
        "$$this.lockedAt",
        { "$cond": [&leaves, has_id_in(starters), { "$not": { "$or": ["$previous", { "$in": ["$$this.token", waiting] }] } }] },
    ] });
    let fell = bson!({ "$and": [{ "$not": &stays }, { "$not": &good }, may_have_started] });
    let told_of: Vec<i64> = change.leaves.iter().filter_map(|leave| leave.told_of).collect();
    let untold = bson!({ "$cond": [{ "$in": ["$previous.token", told_of] }, "$$REMOVE", "$previous"] });
    let obituary = doc! {
        "holder": "$$lease.holder", "token": "$$lease.token",
        "at": { "$ifNull": ["$$lease.revoked.at", "$$lease.expiresAt"] },
        "reason": { "$cond": ["$$lease.revoked", "revoked", "expired"] },
        "by": "$$lease.revoked.by", "note": "$$lease.revoked.note", "cancelled": "$$lease.revoked.cancelled",
    };
    let mut fields = doc! {
        "leases": filter("$leases", stays),
        "left": map(filter("$leases", bson!({ "$and": [leaves, &good] })), "$$this.id"),
        "previous": of_last_lease(fell, obituary, untold),
        "barred": bar_joins(change, NOW.into()),
    };
    fields.extend(count_turn(change));
    if let Some((id, remember)) = change.success() {
        let started_at = bson!({ "$ifNull": ["$$lease.lockedAt", NOW] });
        let mark = doc! {
            "holder": "$$lease.holder", "token": "$$lease.token", "startedAt": &started_at,
            "finishedAt": NOW, "until": { "$min": [end_of(remember, &started_at), "$$lease.forgottenAt"] },
            "forgotten": { "$cond": ["$$lease.forgottenAt", true, "$$REMOVE"] },
        };
        let succeeded = bson!({ "$and": [{ "$eq": ["$$this.id", literal(&**id)] }, good] });
        fields.insert("last", of_last_lease(succeeded, mark, "$last".into()));
    }
    doc! { "$set": fields }
}

fn count_turn(change: &Change) -> Option<(String, Bson)> {
    // `$avg` passes over a field that is missing or is no number.
    let mean = bson!({ "$max": [{ "$floor": { "$avg": ["$turn", millis(change.turn?)] } }, 1.0] });
    Some(("turn".into(), bson!({ "$cond": [{ "$gt": [{ "$size": "$leases" }, 1] }, mean, "$turn"] })))
}

fn bar_joins(change: &Change, now: Bson) -> Bson {
    let current = filter(bson!({ "$ifNull": ["$barred", []] }), bson!({ "$gt": ["$$this.until", &now] }));
    let ids = strings(&change.bars);
    if ids.is_empty() {
        return current;
    }
    let others = filter(current, bson!({ "$not": has_id_in(ids.clone()) }));
    let added = map(literal(ids), doc! { "id": "$$this", "until": { "$add": [now, millis(BAR_TERM)] } });
    bson!({ "$slice": [{ "$concatArrays": [others, added] }, -i64::from(CAPACITY)] })
}

fn swap(swap: &Swap, seq: i64) -> Document {
    let is_meant = bson!({ "$and": [
        { "$eq": [["$$this.id", "$$this.token"], literal(bson!([&*swap.from, swap.token]))] },
        { "$not": "$$this.revoked" },
        { "$not": { "$in": [literal(&*swap.to), "$barred.id"] } },
    ] });
    let keeper = match &swap.keeper {
        Keeper::Handle { owner } => doc! { "owner": &**owner },
        Keeper::Process { holder, host, pid } => {
            doc! { "holder": &**holder, "host": &**host, "pid": i64::from(*pid) }
        }
    };
    let swapped = bson!({ "$mergeObjects": [
        { "$unsetField": { "field": "owner", "input": "$$this" } },
        literal(keeper),
        {
            "id": literal(&*swap.to), "seq": seq, "lockedAt": { "$ifNull": ["$$this.lockedAt", NOW] },
            "renewedAt": NOW, "expiresAt": { "$add": [NOW, millis(swap.term)] },
        },
    ] });
    doc! { "$set": { "leases": map("$leases", bson!({ "$cond": [is_meant, swapped, "$$this"] })) } }
}

fn renew(renewals: &[Renew], seq: i64) -> Document {
    let ids = literal(strings(renewals.iter().map(|renewal| &renewal.id)));
    let of_lease = |values: Vec<Bson>| bson!({ "$arrayElemAt": [literal(values), "$$i"] });
    let term = of_lease(renewals.iter().map(|renewal| millis(renewal.term).into()).collect());
    let holding = of_lease(renewals.iter().map(|renewal| renewal.holding.into()).collect());
    let locked_at =
        doc! { "lockedAt": { "$ifNull": ["$$this.lockedAt", { "$cond": [holding, NOW, "$$REMOVE"] }] } };
    let extended = doc! {
        // `$$NOW` is frozen when a command starts, so a stalled renewal brings an old time.
        "seq": { "$max": ["$$this.seq", seq] },
        "renewedAt": { "$max": ["$$this.renewedAt", NOW] },
        "expiresAt": { "$max": ["$$this.expiresAt", { "$add": [NOW, term] }] },
    };
    let fields = bson!(["$$this", locked_at, { "$cond": ["$$this.revoked", null, extended] }]);
    let renewed = bson!({ "$cond": [{ "$gte": ["$$i", 0] }, { "$mergeObjects": fields }, "$$this"] });
    let each = doc! { "$let": { "vars": { "i": { "$indexOfArray": [ids, "$$this.id"] } }, "in": renewed } };
    doc! { "$set": { "leases": map("$leases", each) } }
}

fn list_waits(Waits { token, client, waits }: &Waits) -> Document {
    let stored = bson!({ "$cond": [{ "$isArray": "$$this.waits" }, "$$this.waits", []] });
    let others = filter(stored, bson!({ "$ne": ["$$this.client", literal(&**client)] }));
    let added = literal(waits.iter().map(of_wait).collect::<Vec<_>>());
    let fields = doc! { "waits": { "$concatArrays": [others, added] } };
    doc! { "$set": { "leases": update_leases(bson!({ "$eq": ["$$this.token", token] }), fields) } }
}

fn join(joins: &[Join], seq: i64) -> Document {
    let request = |join: &Join| {
        doc! {
            "lease": identity(join, seq), "room": room_for(join.limit), "once": join.once,
            "passes": join.passes_tickets(), "weight": join.weight,
            "term": millis(join.term), "waitingTerm": join.waiting_term.map(millis),
        }
    };
    let size = bson!({ "$size": "$$value.leases" });
    // The server parses the pipeline anew for every write, so whatever these joins cannot need is left out.
    let granted = if joins.iter().all(|join| join.limit == 1) {
        bson!({ "$not": &size })
    } else {
        let (lowest, highest) = (bson!({ "$min": "$$limits" }), bson!({ "$max": "$$limits" }));
        bson!({ "$let": {
            "vars": { "limits": { "$concatArrays": ["$$value.leases.limit", ["$$this.lease.limit"]] } },
            "in": { "$and": [
                { "$lte": [{ "$add": [&size, "$$this.weight"] }, &lowest] },
                { "$eq": [is_shared(lowest), is_shared(highest)] },
            ] },
        } })
    };
    let vars = doc! { "token": next_token("$$value.token".into(), NOW.into()), "granted": granted };
    let is_moot = doc! { "$or": [
        { "$in": ["$$this.lease.id", { "$concatArrays": ["$$value.leases.id", "$barred.id"] }] },
        { "$and": ["$$this.once", { "$gt": ["$last.until", NOW] }] },
    ] };
    let lease = doc! { "$mergeObjects": ["$$this.lease", {
        "token": "$$token",
        "lockedAt": { "$cond": ["$$granted", NOW, "$$REMOVE"] },
        "renewedAt": NOW,
        "expiresAt": { "$add": [NOW, { "$cond": ["$$granted", "$$this.term", "$$this.waitingTerm"] }] },
    }] };
    let slots = if joins.iter().all(|join| join.weight == 1) {
        bson!([lease])
    } else {
        bson!({ "$map": { "input": { "$range": [0, "$$this.weight"] }, "as": "slot", "in": lease } })
    };
    let joined = doc! { "token": "$$token", "leases": { "$concatArrays": ["$$value.leases", slots] } };
    let has_room = bson!({ "$lt": [size, "$$this.room"] });
    let outcome = match joins.iter().find(|join| join.waiting_term.is_some()) {
        None => bson!({ "$cond": [{ "$and": ["$$granted", has_room] }, joined, "$$value"] }),
        // Places in the queue are counted by client, and all the joins of a write are one client's. So the leases from before
        // the write decide for all of them.
        Some(waiter) => {
            let is_waiting = bson!({ "$not": "$$this.lockedAt" });
            let may_wait =
                bson!({ "$and": ["$$this.waitingTerm", has_few_clients(is_waiting, PLACES, &waiter.id)] });
            let may_start = if joins.iter().any(|join| join.limit as usize > RUSH) {
                let is_new = bson!({ "$gt": ["$$this.lockedAt", { "$subtract": [NOW, millis(RUSH_TIME)] }] });
                bson!({ "$or": ["$$this.passes", has_few_clients(is_new, RUSH, &waiter.id)] })
            } else {
                true.into()
            };
            let passes =
                bson!({ "$or": ["$$this.passes", { "$eq": [{ "$type": "$$value.tickets" }, "missing"] }] });
            let front = bson!({ "$cond": ["$$this.waitingTerm", { "tickets": true }, null] });
            bson!({ "$cond": [
                { "$and": [has_room, { "$cond": ["$$granted", may_start, may_wait] }] },
                { "$cond": [passes, { "$mergeObjects": ["$$value", joined] }, "$$value"] },
                { "$mergeObjects": [front, "$$value"] },
            ] })
        }
    };
    doc! { "$replaceWith": { "$mergeObjects": ["$$ROOT", { "$reduce": {
        "input": literal(joins.iter().map(request).collect::<Vec<_>>()),
        "initialValue": { "token": "$token", "leases": "$leases", "tickets": "$tickets" },
        "in": { "$cond": [is_moot, "$$value", { "$let": { "vars": vars, "in": outcome } }] },
    } }] } }
}

/// Whether fewer than `most` clients have a lease that meets the condition, besides the client that made `id`.
fn has_few_clients(condition: Bson, most: usize, id: &str) -> Bson {
    let clients = map(filter("$leases", condition), bson!({ "$first": { "$split": ["$$this.id", "-"] } }));
    let others = bson!({ "$setDifference": [clients, literal(vec![client_of(id)])] });
    bson!({ "$lt": [{ "$size": others }, count(most)] })
}

/// Sets the fields that follow from the rest: which waiters have news, and when the document may be purged.
fn finish(change: &Change) -> Document {
    let succeeded = change.success().is_some();
    let with_news = if succeeded { "$leases".into() } else { granted_slots() };
    let end = bson!({ "$cond": [{ "$or": [succeeded, "$previous", "$last", "$$this.revoked"] }, "? ", " "] });
    let wake = bson!({ "$reduce": {
        "input": filter(with_news, bson!({ "$not": "$$this.lockedAt" })),
        "initialValue": "",
        "in": { "$concat": ["$$value", "$$this.id", end] },
    } });
    let reports = bson!({ "$max": [{ "$max": "$leases.expiresAt" }, "$previous.at"] });
    doc! { "$set": {
        "wake": { "$cond": [{ "$eq": [{ "$size": "$leases.lockedAt" }, { "$size": "$leases" }] }, "", wake] },
        "barred": { "$cond": [{ "$size": "$barred" }, "$barred", "$$REMOVE"] },
        "purgeAt": purge_time(reports, NOW),
    } }
}

/// `last_report` is the latest time of a lease or a `previous` that could tell of a dead holder.
fn purge_time(last_report: Bson, now: &str) -> Bson {
    let (bars, runs) = (bson!({ "$max": "$barred.until" }), bson!({ "$max": "$unrecorded.until" }));
    let others = bson!({ "$max": [now, token_time(), "$last.until", bars, runs] });
    bson!({ "$max": [{ "$add": [last_report, millis(REPORT_LINGER)] }, { "$add": [others, millis(LINGER)] }] })
}

pub(super) fn end_of(memory: Memory, start: &Bson) -> Bson {
    match memory {
        Memory::For(duration) => bson!({ "$add": [start, millis(duration)] }),
        Memory::Until(end) => date(end).into(),
    }
}

fn granted_slots() -> Bson {
    bson!({ "$slice": ["$leases", granted_count()] })
}

/// How many slots are granted. Each slot allows as many as its limit, but cannot undo the grants before it.
fn granted_count() -> Bson {
    let is_alike = bson!({ "$eq": [is_shared("$$this".into()), "$$readers"] });
    let limits = bson!({ "$let": {
        "vars": { "readers": is_shared(bson!({ "$first": "$leases.limit" })) },
        "in": map("$leases.limit", bson!({ "$cond": [is_alike, "$$this", 0] })),
    } });
    let with_places = bson!({ "$zip": { "inputs": [limits, { "$range": [0, { "$size": "$leases" }] }] } });
    bson!({ "$ifNull": [{ "$min": map(with_places, bson!({ "$max": "$$this" })) }, 0] })
}

fn is_shared(limit: Bson) -> Bson {
    bson!({ "$eq": [limit, SHARED] })
}

/// The fields of a new lease that do not depend on the record.
fn identity(join: &Join, seq: i64) -> Document {
    let mut lease = doc! {
        "id": &*join.id, "seq": seq, "limit": join.limit,
        "holder": &*join.holder, "host": &*join.host, "pid": i64::from(join.pid),
    };
    lease.extend(join.owner.as_deref().map(|owner| ("owner".to_owned(), owner.into())));
    lease
}

fn next_token(last: Bson, now: Bson) -> Bson {
    bson!({ "$max": [{ "$add": [last, 1_i64] }, { "$multiply": [{ "$toLong": now }, TOKENS_PER_MILLI] }] })
}

fn token_time() -> Bson {
    bson!({ "$toDate": { "$divide": ["$token", TOKENS_PER_MILLI] } })
}

/// Whether `$$this`, which is a lease or a bar, has one of these ids.
fn has_id_in(ids: Vec<&str>) -> Bson {
    bson!({ "$in": ["$$this.id", literal(ids)] })
}

/// Gives `found`, in which `$$lease` is the last lease that meets the condition. If none does, it gives `otherwise`.
fn of_last_lease(condition: Bson, found: Document, otherwise: Bson) -> Bson {
    bson!({ "$let": {
        "vars": { "lease": { "$last": filter("$leases", condition) } },
        "in": { "$cond": ["$$lease", found, otherwise] },
    } })
}

/// Sets these fields on each lease that meets the condition. Merging keeps the fields that a later release may have added.
fn update_leases(condition: Bson, fields: Document) -> Bson {
    map("$leases", bson!({ "$cond": [condition, { "$mergeObjects": ["$$this", fields] }, "$$this"] }))
}

pub(super) fn filter(input: impl Into<Bson>, condition: Bson) -> Bson {
    bson!({ "$filter": { "input": input.into(), "cond": condition } })
}

pub(super) fn map(input: impl Into<Bson>, each: impl Into<Bson>) -> Bson {
    bson!({ "$map": { "input": input.into(), "in": each.into() } })
}

pub(super) fn count(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub(super) fn literal(value: impl Into<Bson>) -> Bson {
    bson!({ "$literal": value.into() })
}
