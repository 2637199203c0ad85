//! How each kind of side document is stored.

use super::document::{
    self, Fields, Parsed, as_integer, as_text, as_time, as_u32, date, of_run, parse_run, without_nulls,
};
use super::pipeline::{count, end_of, filter, literal, map};
use super::{rate, strings};
use crate::bson::{Bson, Document, bson, doc};
use crate::error::Result;
use crate::rules::history::{HistoryEdit, HistoryRecord, Progress};
use crate::rules::job::{JobRecord, PauseRecord, TRIGGER_LIFE, TriggerRecord};
use crate::rules::record::LINGER;
use crate::rules::run::{RUNS_KEPT, RunOutcome, RunRecord};
use crate::rules::side::{SideChange, SideDocument, SideKind, ValueRecord};
use crate::rules::time::millis;

/// The one field of the `_id`, whose value is the lock's name.
pub(super) fn key(kind: SideKind) -> &'static str {
    match kind {
        SideKind::History => "history",
        SideKind::Value => "value",
        SideKind::Notification => "notification",
        SideKind::Rate => "rate",
    }
}

/// `None` for a document that is as good as missing.
pub(super) fn parse(kind: SideKind, stored: &Document) -> Result<Option<SideDocument>> {
    Ok(match kind {
        SideKind::History => {
            Some(SideDocument::History(document::parse_as(key(kind), stored, parse_history)?))
        }
        // A damaged value is no error, since its job can run again.
        SideKind::Value => document::parse_as(key(kind), stored, parse_value).ok().map(SideDocument::Value),
        SideKind::Notification => stored.get("id").and_then(as_text).map(SideDocument::Notification),
        SideKind::Rate => Some(SideDocument::Rate(document::parse_as(key(kind), stored, rate::parse)?)),
    })
}

/// [`SideChange::apply`] as the condition on which a change lands, and the update that it then makes.
pub(super) fn update(change: &SideChange) -> (Document, Bson) {
    match change {
        SideChange::History(edit) => {
            let revisions = edit.changed.revision.iter().chain(&edit.replaces);
            (doc! { "revision": { "$in": strings(revisions) } }, of_history(edit).into())
        }
        SideChange::Run { run, revision } => (Document::new(), put_run(run, revision).into()),
        SideChange::Value { value: ValueRecord { token, json }, keep, is_contested } => {
            let json = json.as_deref().map_or_else(|| "$$REMOVE".into(), literal);
            let purge_at = bson!({ "$add": [end_of(*keep, &"$$NOW".into()), millis(LINGER)] });
            let update = bson!([{ "$set": { "token": token, "json": json, "purgeAt": purge_at } }]);
            (doc! { "token": { "$not": { "$gt": token - i64::from(*is_contested) } } }, update)
        }
        SideChange::Notify(id) => {
            let purge_at = bson!({ "$add": ["$$NOW", millis(TRIGGER_LIFE)] });
            (Document::new(), bson!([{ "$set": { "id": literal(&**id), "purgeAt": purge_at } }]))
        }
        SideChange::Rate(change) => (Document::new(), rate::update(change, &"$$NOW".into())),
    }
}

/// Each run is a field named by its token. Unlike a push to an array, setting one can be repeated.
fn of_history(HistoryEdit { changed: history, dropped, .. }: &HistoryEdit) -> Document {
    let progress = history.progress.map(|Progress { tick, attempts, succeeded_by }| {
        without_nulls(doc! { "tick": date(tick), "attempts": attempts, "succeededBy": succeeded_by })
    });
    let job = history.job.as_ref().map(|JobRecord { cron, time_zone, is_scheduled }| {
        without_nulls(
            doc! { "cron": &**cron, "timeZone": &**time_zone, "scheduled": is_scheduled.then_some(true) },
        )
    });
    let pause = history.pause.as_ref().map(|PauseRecord { at, until, by, note }| {
        without_nulls(doc! { "at": date(*at), "until": date(*until), "by": &**by, "note": note.as_deref() })
    });
    let trigger = history.trigger.as_ref().map(|TriggerRecord { id, at, is_taken }| {
        without_nulls(doc! { "id": &**id, "at": date(*at), "taken": is_taken.then_some(true) })
    });
    let mut fields = doc! {
        "revision": history.revision.as_deref(),
        "progress": progress,
        "nextTick": history.next_tick.map(date),
        "job": job,
        "pause": pause,
        "trigger": trigger,
        "purgeAt": date(history.purge_at),
    };
    fields.extend(history.runs.iter().map(|run| (format!("runs.{}", run.token), of_run(run).into())));
    fields.extend(dropped.iter().map(|token| (format!("runs.{token}"), Bson::Null)));
    let (unset, set): (Document, Document) = fields.into_iter().partition(|(_, value)| *value == Bson::Null);
    doc! { "$set": set, "$unset": unset }
}

/// [`SideChange::Run`] as a pipeline.
fn put_run(run: &RunRecord, revision: &str) -> Vec<Document> {
    let (field, stored) = (format!("runs.{}", run.token), format!("$runs.{}", run.token));
    let is_outdated = run.finished_at.map_or_else(
        || stored.as_str().into(),
        |end| bson!({ "$gt": [format!("{stored}.finishedAt"), date(end)] }),
    );
    let put = doc! { "$set": {
        field: { "$cond": [is_outdated, stored, literal(of_run(run))] },
        "revision": { "$concat": [literal(revision), "@", { "$toString": { "$toLong": "$$NOW" } }] },
        "purgeAt": { "$max": ["$purgeAt", date(run.kept_until() + LINGER)] },
    } };
    [put].into_iter().chain(run.finished_at.map(|_| trim_runs())).collect()
}

fn trim_runs() -> Document {
    let is_last = |is_one: Bson| bson!({ "$eq": ["$$this.v.token", { "$max": map(filter("$$runs.v", is_one), "$$this.token") }] });
    let failures = [RunOutcome::Failed, RunOutcome::Lost, RunOutcome::Died].map(RunOutcome::code).to_vec();
    let is_counted =
        bson!({ "$and": ["$$this.tick", { "$not": "$$this.forced" }, { "$not": "$$this.refunded" }] });
    let is_failure =
        bson!({ "$cond": ["$$this.interrupted", is_counted, { "$in": ["$$this.outcome", failures] }] });
    let later =
        doc! { "input": "$$runs.v.token", "as": "token", "cond": { "$gt": ["$$token", "$$this.v.token"] } };
    let is_kept = bson!({ "$or": [
        { "$lt": [{ "$size": { "$filter": later } }, count(RUNS_KEPT)] },
        is_last(bson!({ "$eq": ["$$this.outcome", RunOutcome::Succeeded.code()] })),
        is_last(is_failure),
    ] });
    let runs = doc! { "vars": { "runs": { "$objectToArray": "$runs" } }, "in": filter("$$runs", is_kept) };
    doc! { "$set": { "runs": { "$arrayToObject": { "$let": runs } } } }
}

fn parse_value(fields: Fields) -> Parsed<ValueRecord> {
    Ok(ValueRecord { token: fields.required("token", as_integer)?, json: fields.optional("json", as_text)? })
}

fn parse_history(fields: Fields) -> Parsed<HistoryRecord> {
    Ok(HistoryRecord {
        revision: Some(fields.required("revision", as_text)?),
        runs: fields.object("runs", parse_runs)?.unwrap_or_default(),
        progress: fields.object("progress", parse_progress)?,
        next_tick: fields.optional("nextTick", as_time)?,
        job: fields.object("job", parse_job)?,
        pause: fields.object("pause", parse_pause)?,
        trigger: fields.object("trigger", parse_trigger)?,
        purge_at: fields.optional("purgeAt", as_time)?.unwrap_or_default(),
    })
}

fn parse_job(fields: Fields) -> Parsed<JobRecord> {
    Ok(JobRecord {
        cron: fields.required("cron", as_text)?,
        time_zone: fields.required("timeZone", as_text)?,
        is_scheduled: fields.flag("scheduled"),
    })
}

fn parse_pause(fields: Fields) -> Parsed<PauseRecord> {
    Ok(PauseRecord {
        at: fields.required("at", as_time)?,
        until: fields.required("until", as_time)?,
        by: fields.required("by", as_text)?,
        note: fields.optional("note", as_text)?,
    })
}

fn parse_trigger(fields: Fields) -> Parsed<TriggerRecord> {
    Ok(TriggerRecord {
        id: fields.required("id", as_text)?,
        at: fields.required("at", as_time)?,
        is_taken: fields.flag("taken"),
    })
}

fn parse_progress(fields: Fields) -> Parsed<Progress> {
    Ok(Progress {
        tick: fields.required("tick", as_time)?,
        attempts: fields.required("attempts", as_u32)?,
        succeeded_by: fields.optional("succeededBy", as_integer)?,
    })
}

fn parse_runs(fields: Fields) -> Parsed<Vec<RunRecord>> {
    let mut runs = fields.values(parse_run)?;
    runs.sort_by_key(|run| run.token);
    Ok(runs)
}
