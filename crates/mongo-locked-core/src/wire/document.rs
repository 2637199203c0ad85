//! Format 1 of the stored document. [`SCHEMA`] and [`parse`] must accept the same documents: the server
//! uses one to leave the rest untouched, and the client uses the other to say why.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::bson::{Bson, DateTime, Document, doc};
use crate::error::{Error, LossReason, Result};
use crate::rules::record::{
    Bar, CAPACITY, LeaseRecord, LockRecord, MarkRecord, Name, PreviousRecord, RevocationRecord, WaitRecord,
    client_of,
};
use crate::rules::run::{RunOutcome, RunRecord};
use crate::rules::ticket::{Front, KeepAlive, TicketRecord};
use crate::rules::time::ServerTime;

pub const FORMAT: i32 = 1;

/// The largest integer that a JavaScript number holds exactly.
pub const MAX_INTEGER: i64 = (1 << 53) - 1;

/// The whole document.
pub static SCHEMA: LazyLock<Document> = LazyLock::new(schema);

/// Only the fields that tell of the past, for a write to a document that has no leases.
pub static SCHEMA_OF_THE_PAST: LazyLock<Document> = LazyLock::new(|| {
    let properties = SCHEMA.get_document("properties").into_iter().flatten();
    let past = properties.filter(|(key, _)| ["previous", "last", "barred"].contains(&key.as_str()));
    doc! { "properties": past.map(|(key, value)| (key.clone(), value.clone())).collect::<Document>() }
});

fn schema() -> Document {
    // Doubles too: a round trip through JavaScript turns a long into one.
    let within = |min: i64, max: i64| {
        doc! { "bsonType": ["long", "int", "double"], "multipleOf": 1, "minimum": min, "maximum": max }
    };
    let (integer, text, date) =
        (within(0, MAX_INTEGER), doc! { "bsonType": "string" }, doc! { "bsonType": "date" });
    let list = |items: Document| doc! { "bsonType": "array", "items": items };
    let object = |mut required: Document, optional: Document| {
        let keys: Vec<String> = required.keys().cloned().collect();
        required.extend(optional);
        doc! { "bsonType": "object", "required": keys, "properties": required }
    };
    let lease = object(
        doc! {
            "id": &text, "token": &integer, "seq": &integer, "limit": within(1, CAPACITY.into()),
            "holder": &text, "host": &text, "pid": within(0, u32::MAX.into()),
            "renewedAt": &date, "expiresAt": &date,
        },
        doc! {
            "owner": &text, "lockedAt": &date,
            "revoked": object(doc! { "at": &date, "by": &text }, doc! { "note": &text }),
        },
    );
    let previous = object(
        doc! { "holder": &text, "token": &integer, "at": &date, "reason": { "enum": ["expired", "revoked"] } },
        doc! { "by": &text, "note": &text },
    );
    let last =
        doc! { "holder": &text, "token": &integer, "startedAt": &date, "finishedAt": &date, "until": &date };
    let barred = list(object(doc! { "id": &text, "until": &date }, doc! {}));
    object(
        doc! { "token": &integer, "leases": list(lease) },
        doc! { "previous": previous, "last": object(last, doc! {}), "barred": barred },
    )
}

pub fn name(document: &Document) -> Option<Name> {
    document.get_str("_id").ok().map(Name::from)
}

pub fn time(document: &Document, key: &str) -> Option<ServerTime> {
    as_time(document.get(key)?)
}

pub fn date(time: ServerTime) -> DateTime {
    DateTime::from_millis(time.0)
}

pub fn parse(document: &Document) -> Result<LockRecord> {
    parse_as("document", document, parse_lock)
}

/// Reads a document of ours, which a message calls `what`.
pub(super) fn parse_as<T>(what: &str, document: &Document, parse: fn(Fields) -> Parsed<T>) -> Result<T> {
    match document.get("v").and_then(as_integer) {
        Some(format) if format == i64::from(FORMAT) => parse(Fields(document)).map_err(|field| {
            Error::incompatible(format!("its {what} is damaged: `{field}` is missing or malformed"))
        }),
        Some(format) if format > FORMAT.into() => Err(Error::incompatible(format!(
            "its {what} has format {format}, and this release of mongo-locked knows only {FORMAT}"
        ))),
        _ => Err(Error::incompatible(format!(
            "the collection has a {what} of that name that mongo-locked did not write"
        ))),
    }
}

/// The front of the tickets in a lock's document. Damage to it does not make the document unreadable.
pub fn front(lock: &Document) -> Option<Front> {
    let parse = |fields: &Document| {
        let keep_alive = KeepAlive { at: time(fields, "vouchedAt")?, cutoff: time(fields, "cutoff")? };
        Some(Front { first: fields.get_i64("first").ok()?, keep_alive }).filter(|front| front.is_set())
    };
    Some(lock.get("tickets")?.as_document().and_then(parse).unwrap_or_default())
}

/// `None` for a ticket that is damaged, and so holds no place.
pub fn ticket(ticket: &Document) -> Option<TicketRecord> {
    let pid = ticket.get("pid").and_then(as_u32);
    Some(TicketRecord {
        number: as_integer(ticket.get_document("_id").ok()?.get("ticket")?)?,
        renewed_at: time(ticket, "renewedAt")?,
        host: ticket.get_str("host").unwrap_or_default().into(),
        pid: pid.unwrap_or_default(),
    })
}

/// The error is the path of the offending field.
pub(super) type Parsed<T> = Result<T, String>;

fn parse_lock(fields: Fields) -> Parsed<LockRecord> {
    let mut left: Vec<_> = fields.0.get_array("left").into_iter().flatten().filter_map(as_text).collect();
    left.dedup();
    Ok(LockRecord {
        token: fields.required("token", as_integer)?,
        leases: weigh(fields.list("leases", parse_lease)?.ok_or("leases")?),
        previous: fields.object("previous", parse_previous)?,
        last: fields.object("last", parse_mark)?,
        barred: fields.list("barred", parse_bar)?.unwrap_or_default(),
        tickets: front(fields.0),
        // The schema leaves these out, so damage to them must not make the document unreadable.
        unrecorded: fields.list("unrecorded", parse_run).ok().flatten().unwrap_or_default(),
        turn: Duration::from_millis(fields.0.get("turn").and_then(as_u32).unwrap_or(0).into()),
        // Every write replaces these four, so damage to them does no harm.
        left,
        wake: fields.0.get_str("wake").unwrap_or_default().to_owned(),
        written_at: time(fields.0, "writtenAt").unwrap_or_default(),
        purge_at: time(fields.0, "purgeAt").unwrap_or_default(),
    })
}

/// Makes one lease of the slots that repeat it. Every write treats those alike, since it finds them by id or by token.
fn weigh(mut slots: Vec<LeaseRecord>) -> Vec<LeaseRecord> {
    slots.dedup_by(|slot, lease| {
        let is_repeat = slot.id == lease.id && slot.token == lease.token;
        lease.weight += u32::from(is_repeat);
        is_repeat
    });
    slots
}

fn parse_lease(fields: Fields) -> Parsed<LeaseRecord> {
    Ok(LeaseRecord {
        id: fields.required("id", as_text)?,
        token: fields.required("token", as_integer)?,
        seq: fields.required("seq", as_integer)?,
        limit: fields.required("limit", |value| as_u32(value).filter(|n| (1..=CAPACITY).contains(n)))?,
        weight: 1,
        holder: fields.required("holder", as_text)?,
        host: fields.required("host", as_text)?,
        pid: fields.required("pid", as_u32)?,
        owner: fields.optional("owner", as_text)?,
        locked_at: fields.optional("lockedAt", as_time)?,
        renewed_at: fields.required("renewedAt", as_time)?,
        expires_at: fields.required("expiresAt", as_time)?,
        revoked: fields.object("revoked", parse_revocation)?,
        forgotten_at: time(fields.0, "forgottenAt"),
        // The schema leaves these out, so damage to them must not make the document unreadable.
        waits: fields.list("waits", parse_wait).ok().flatten().unwrap_or_default(),
    })
}

fn parse_wait(fields: Fields) -> Parsed<WaitRecord> {
    Ok(WaitRecord {
        id: fields.required("id", as_text)?,
        lock: fields.required("lock", as_text)?,
        limit: fields.required("limit", as_u32)?,
        weight: fields.required("weight", as_u32)?,
        since: fields.required("since", as_time)?,
        beat: fields.required("beat", as_u32)?,
    })
}

pub(super) fn of_wait(wait: &WaitRecord) -> Document {
    doc! {
        "id": &*wait.id, "client": client_of(&wait.id), "lock": &*wait.lock, "limit": wait.limit, "weight": wait.weight,
        "since": date(wait.since), "beat": i64::from(wait.beat),
    }
}

fn parse_revocation(fields: Fields) -> Parsed<RevocationRecord> {
    Ok(RevocationRecord {
        at: fields.required("at", as_time)?,
        by: fields.required("by", as_text)?,
        note: fields.optional("note", as_text)?,
        is_cancellation: is_cancellation(fields),
    })
}

/// A cancellation is stored as a revocation with this flag, since the format has only two reasons.
fn is_cancellation(fields: Fields) -> bool {
    fields.flag("cancelled")
}

fn parse_previous(fields: Fields) -> Parsed<PreviousRecord> {
    let reasons = [LossReason::Expired, LossReason::Revoked];
    let as_reason = |value: &Bson| reasons.into_iter().find(|reason| value.as_str() == Some(reason.code()));
    let previous = PreviousRecord {
        holder: fields.required("holder", as_text)?,
        token: fields.required("token", as_integer)?,
        at: fields.required("at", as_time)?,
        reason: fields.required("reason", as_reason)?,
        by: fields.optional("by", as_text)?,
        note: fields.optional("note", as_text)?,
    };
    if is_cancellation(fields) {
        return Ok(PreviousRecord { reason: LossReason::Cancelled, by: None, note: None, ..previous });
    }
    Ok(previous)
}

fn parse_mark(fields: Fields) -> Parsed<MarkRecord> {
    Ok(MarkRecord {
        holder: fields.required("holder", as_text)?,
        token: fields.required("token", as_integer)?,
        started_at: fields.required("startedAt", as_time)?,
        finished_at: fields.required("finishedAt", as_time)?,
        until: fields.required("until", as_time)?,
        is_forgotten: fields.flag("forgotten"),
    })
}

pub(super) fn parse_run(fields: Fields) -> Parsed<RunRecord> {
    use RunOutcome::{Died, Failed, Interrupted, Lost, Running, Succeeded};

    let outcomes = [Running, Succeeded, Failed, Lost, Died];
    let as_outcome =
        |value: &Bson| outcomes.into_iter().find(|outcome| value.as_str() == Some(outcome.code()));
    let outcome = fields.optional("outcome", as_outcome)?.unwrap_or(Succeeded);
    Ok(RunRecord {
        tick: fields.optional("tick", as_time)?,
        attempt: fields.required("attempt", as_u32)?,
        is_forced: fields.flag("forced"),
        is_refunded: fields.flag("refunded"),
        holder: fields.required("holder", as_text)?,
        token: fields.required("token", as_integer)?,
        started_at: fields.required("startedAt", as_time)?,
        finished_at: fields.optional("finishedAt", as_time)?,
        outcome: if fields.flag("interrupted") { Interrupted } else { outcome },
        error: fields.optional("error", as_text)?,
        exit_code: fields.0.get_i32("exitCode").ok(),
        output: fields.optional("output", as_text)?,
    })
}

/// An interrupted run is stored as one that has failed, with a flag, since the format has no other word for it.
pub(super) fn of_run(run: &RunRecord) -> Document {
    let is_interrupted = run.outcome == RunOutcome::Interrupted;
    let outcome = if is_interrupted { RunOutcome::Failed } else { run.outcome };
    without_nulls(doc! {
        "tick": run.tick.map(date), "attempt": run.attempt, "forced": run.is_forced.then_some(true),
        "holder": &*run.holder, "token": run.token,
        "startedAt": date(run.started_at), "finishedAt": run.finished_at.map(date),
        "outcome": outcome.code(), "interrupted": is_interrupted.then_some(true), "refunded": run.is_refunded.then_some(true),
        "error": run.error.as_deref(), "exitCode": run.exit_code, "output": run.output.as_deref(),
    })
}

/// A run as a lock's document keeps it, where a success needs no word.
pub(super) fn of_unrecorded(run: &RunRecord) -> Document {
    let mut document = of_run(run);
    document.insert("until", date(run.kept_until()));
    if run.outcome == RunOutcome::Succeeded {
        document.remove("outcome");
    }
    document
}

pub(super) fn without_nulls(fields: Document) -> Document {
    fields.into_iter().filter(|(_, value)| *value != Bson::Null).collect()
}

fn parse_bar(fields: Fields) -> Parsed<Bar> {
    Ok(Bar { id: fields.required("id", as_text)?, until: fields.required("until", as_time)? })
}

#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(&'a Document);

impl<'a> Fields<'a> {
    pub fn optional<T>(self, key: &str, convert: impl Fn(&'a Bson) -> Option<T>) -> Parsed<Option<T>> {
        self.0.get(key).map(|value| convert(value).ok_or_else(|| key.to_owned())).transpose()
    }

    pub fn required<T>(self, key: &str, convert: impl Fn(&'a Bson) -> Option<T>) -> Parsed<T> {
        self.optional(key, convert)?.ok_or_else(|| key.to_owned())
    }

    pub fn flag(self, key: &str) -> bool {
        self.0.get_bool(key).unwrap_or(false)
    }

    pub fn object<T>(self, key: &str, parse: fn(Fields) -> Parsed<T>) -> Parsed<Option<T>> {
        self.0.get(key).map(|value| nested(key, value, parse)).transpose()
    }

    pub fn values<T>(self, parse: fn(Fields) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.0.iter().map(|(key, value)| nested(key, value, parse)).collect()
    }

    pub fn list<T>(self, key: &str, parse: fn(Fields) -> Parsed<T>) -> Parsed<Option<Vec<T>>> {
        let items = self.optional(key, Bson::as_array)?;
        items.map(|items| items.iter().map(|item| nested(key, item, parse)).collect()).transpose()
    }
}

fn nested<T>(key: &str, value: &Bson, parse: fn(Fields) -> Parsed<T>) -> Parsed<T> {
    parse(Fields(value.as_document().ok_or(key)?)).map_err(|field| format!("{key}.{field}"))
}

pub fn as_integer(value: &Bson) -> Option<i64> {
    let integer = match *value {
        Bson::Int32(integer) => integer.into(),
        Bson::Int64(integer) => integer,
        #[expect(clippy::cast_possible_truncation, reason = "the cast saturates, and the range is checked")]
        Bson::Double(number) if number.fract() == 0.0 => number as i64,
        _ => return None,
    };
    (0..=MAX_INTEGER).contains(&integer).then_some(integer)
}

pub(super) fn as_u32(value: &Bson) -> Option<u32> {
    as_integer(value)?.try_into().ok()
}

pub(super) fn as_text(value: &Bson) -> Option<Arc<str>> {
    value.as_str().map(Arc::from)
}

pub(super) fn as_time(value: &Bson) -> Option<ServerTime> {
    value.as_datetime().map(|date| ServerTime(date.timestamp_millis()))
}

/// The document for a record that one join with a weight of 1 has made out of nothing.
pub fn of_first_join(name: &str, record: &LockRecord) -> Document {
    let lease = |lease: &LeaseRecord| {
        let mut document = doc! {
            "id": &*lease.id, "token": lease.token, "seq": lease.seq, "limit": lease.limit,
            "holder": &*lease.holder, "host": &*lease.host, "pid": i64::from(lease.pid),
            "lockedAt": date(lease.renewed_at), "renewedAt": date(lease.renewed_at),
            "expiresAt": date(lease.expires_at),
        };
        document.extend(lease.owner.as_deref().map(|owner| ("owner".to_owned(), owner.into())));
        document
    };
    doc! {
        "_id": name, "v": FORMAT, "token": record.token,
        "leases": record.leases.iter().map(lease).collect::<Vec<_>>(),
        "writtenAt": date(record.written_at), "purgeAt": date(record.purge_at),
    }
}
