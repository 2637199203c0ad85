//! The commands for histories and shared values, and their documents.

use std::collections::HashMap;

use super::document::{
    self, FORMAT, Fields, Parsed, as_integer, as_text, as_time, as_u32, date, of_run, parse_run,
    without_nulls,
};
use super::pipeline::{count, end_of, filter, literal, map};
use super::{Collection, Server, failure, strings};
use crate::bson::{Bson, Document, bson, doc};
use crate::error::Result;
use crate::request::{Failure, Snapshot};
use crate::rules::attachment::{Attachment, HistoryEdit, Save, ValueRecord};
use crate::rules::history::{HistoryRecord, Progress};
use crate::rules::record::{LINGER, LockRecord, Name};
use crate::rules::run::{RUNS_KEPT, RunOutcome, RunRecord};
use crate::rules::time::millis;

impl<S: Server> Collection<S> {
    /// One command reads the locks and their attachments. Tickets are left out.
    pub(super) async fn inspect_with(
        &self,
        attachment: Attachment,
        names: &[Name],
    ) -> Result<Vec<Snapshot>, Failure> {
        let ids: Vec<Bson> =
            names.iter().flat_map(|name| [(&**name).into(), id(attachment, name).into()]).collect();
        let count = u32::try_from(ids.len()).unwrap_or(u32::MAX);
        let found = self.read_with_time(doc! { "$in": ids }, count).await?;
        let now = match found.first().and_then(|document| document::time(document, "readAt")) {
            Some(now) => now,
            None => self.server_time().await?,
        };
        let (mut locks, mut attached) = (HashMap::new(), HashMap::new());
        for document in &found {
            match document.get("_id") {
                Some(Bson::String(name)) => locks.insert(name.as_str(), document),
                Some(Bson::Document(id)) => {
                    attached.insert(id.get_str(key(attachment)).unwrap_or_default(), document)
                }
                _ => None,
            };
        }
        let snapshot = |name: &Name| {
            let record =
                locks.get(&**name).map_or_else(|| Ok(LockRecord::default()), |lock| document::parse(lock));
            let snapshot = Snapshot::new(name.clone(), now, record);
            match (attachment, attached.get(&**name)) {
                (_, None) => snapshot,
                (Attachment::Value, Some(value)) => Snapshot { value: parse_value(value), ..snapshot },
                (Attachment::History, Some(history)) => {
                    match document::parse_as("history", history, parse_history) {
                        Ok(history) => Snapshot { history, ..snapshot },
                        Err(error) => Snapshot { record: Err(error), ..snapshot },
                    }
                }
            }
        };
        Ok(names.iter().map(snapshot).collect())
    }

    /// Each statement is an upsert, so one that must not land fails on `_id`, and nothing has to be read back.
    pub(super) async fn save(&self, saves: &[(Name, Save)]) -> Result<Vec<Result<bool>>, Failure> {
        let reply = self.update(saves.iter().map(|(name, save)| statement(name, save)).collect()).await?;
        let mut errors = failure::of_statements(&reply);
        let outcome = |index| match errors.remove(&index) {
            None => Ok(true),
            Some(failure) if failure::is_duplicate_key(&failure) => Ok(false),
            Some(failure) => Err(failure.error),
        };
        Ok((0..saves.len()).map(outcome).collect())
    }
}

fn key(attachment: Attachment) -> &'static str {
    match attachment {
        Attachment::History => "history",
        Attachment::Value => "value",
    }
}

/// An object, so that it can be no lock's name.
fn id(attachment: Attachment, name: &str) -> Document {
    doc! { key(attachment): name }
}

/// [`Save::apply`] as an update.
fn statement(name: &str, save: &Save) -> Document {
    let mut filter = doc! { "_id": id(save.attachment(), name), "v": FORMAT };
    let update: Bson = match save {
        Save::History(edit) => {
            let revisions = edit.changed.revision.iter().chain(&edit.replaces);
            filter.insert("revision", doc! { "$in": strings(revisions) });
            of_history(edit).into()
        }
        Save::Run { run, revision } => put_run(run, revision).into(),
        Save::Value { value: ValueRecord { token, json }, keep } => {
            filter.insert("token", doc! { "$not": { "$gt": token } });
            let json = json.as_deref().map_or_else(|| "$$REMOVE".into(), literal);
            let purge_at = bson!({ "$add": [end_of(*keep, &"$$NOW".into()), millis(LINGER)] });
            vec![doc! { "$set": { "token": token, "json": json, "purgeAt": purge_at } }].into()
        }
    };
    doc! { "q": filter, "u": update, "upsert": true }
}

/// Each run is a field named by its token. Unlike a push to an array, setting one can be repeated.
fn of_history(HistoryEdit { changed: history, dropped, .. }: &HistoryEdit) -> Document {
    let progress = history.progress.map(|Progress { tick, attempts, succeeded_by }| {
        without_nulls(doc! { "tick": date(tick), "attempts": attempts, "succeededBy": succeeded_by })
    });
    let mut fields = doc! {
        "revision": history.revision.as_deref(),
        "progress": progress,
        "nextTick": history.next_tick.map(date),
        "purgeAt": date(history.purge_at),
    };
    fields.extend(history.runs.iter().map(|run| (format!("runs.{}", run.token), of_run(run).into())));
    fields.extend(dropped.iter().map(|token| (format!("runs.{token}"), Bson::Null)));
    let (unset, set): (Document, Document) = fields.into_iter().partition(|(_, value)| *value == Bson::Null);
    doc! { "$set": set, "$unset": unset }
}

/// [`Save::Run`] as a pipeline.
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
    let successes = filter("$$runs.v", bson!({ "$eq": ["$$this.outcome", RunOutcome::Succeeded.code()] }));
    let later =
        doc! { "input": "$$runs.v.token", "as": "token", "cond": { "$gt": ["$$token", "$$this.v.token"] } };
    let is_kept = bson!({ "$or": [
        { "$lt": [{ "$size": { "$filter": later } }, count(RUNS_KEPT)] },
        { "$eq": ["$$this.v.token", { "$max": map(successes, "$$this.token") }] },
    ] });
    let runs = doc! { "vars": { "runs": { "$objectToArray": "$runs" } }, "in": filter("$$runs", is_kept) };
    doc! { "$set": { "runs": { "$arrayToObject": { "$let": runs } } } }
}

/// A value that is damaged is as good as none: its job runs again.
fn parse_value(value: &Document) -> Option<ValueRecord> {
    let parse = |fields: Fields| {
        Ok(ValueRecord {
            token: fields.required("token", as_integer)?,
            json: fields.optional("json", as_text)?,
        })
    };
    document::parse_as("value", value, parse).ok()
}

fn parse_history(fields: Fields) -> Parsed<HistoryRecord> {
    Ok(HistoryRecord {
        revision: Some(fields.required("revision", as_text)?),
        runs: fields.object("runs", parse_runs)?.unwrap_or_default(),
        progress: fields.object("progress", parse_progress)?,
        next_tick: fields.optional("nextTick", as_time)?,
        purge_at: fields.optional("purgeAt", as_time)?.unwrap_or_default(),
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
