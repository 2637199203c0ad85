//! Jobs as an operator sees them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::join_all;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use mongo_locked_core::error::Result;
use mongo_locked_core::request::Snapshot;
use mongo_locked_core::rules::history::HistoryRecord;
use mongo_locked_core::rules::job::{JobRecord, JobState, PauseRecord, first_tick};
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::run::RunOutcome;
use mongo_locked_core::rules::side::{SideDocument, SideKind};
use mongo_locked_core::rules::time::ServerTime;
use mongo_locked_spec::cron::Timetable;
use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::recipes::history::reading::Reading;
use crate::recipes::history::runs::Run;
use crate::recipes::scan::{items, pages};
use crate::rfc3339;

/// A job as [`Locks::jobs`](crate::Locks::jobs) found it. It serializes as the command line's JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobInfo {
    /// The name of its lock.
    pub name: String,
    /// Its expression, or `@every` and its period. It has none until a client of this version has run it.
    pub cron: Option<String>,
    /// The IANA name of the zone of that expression.
    pub time_zone: Option<String>,
    /// How it is doing.
    pub state: JobState,
    /// The next tick that is not paused, if that is known.
    #[serde(with = "rfc3339::optional")]
    pub next_tick: Option<SystemTime>,
    /// Its latest run, which may be under way.
    pub last_run: Option<Run>,
    /// Its latest run that has succeeded.
    pub last_success: Option<Run>,
    /// Its latest run that has failed, died or lost its lease, or whose interruption has cost its tick.
    pub last_failure: Option<Run>,
    /// Set while it is paused.
    pub paused: Option<PauseInfo>,
}

/// Who paused a job, why, and for how long.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PauseInfo {
    /// The label of the client that paused it.
    pub by: String,
    /// The reason given.
    pub note: Option<String>,
    /// When it ends by itself, if it does.
    #[serde(with = "rfc3339::optional")]
    pub until: Option<SystemTime>,
}

/// A job, with what only the command line shows of it.
pub struct JobReport {
    pub info: JobInfo,
    /// When it was read, by the server's clock.
    pub now: SystemTime,
    /// Those of the runs in its history, oldest first.
    pub outcomes: Vec<RunOutcome>,
    /// The first tick that has had no run.
    pub unserved_tick: Option<SystemTime>,
}

struct Settled {
    name: Name,
    now: ServerTime,
    history: HistoryRecord,
}

/// As [`Locks::jobs`](crate::Locks::jobs).
#[must_use]
pub fn jobs(engine: &Engine, prefix: &str) -> BoxStream<'static, Result<JobInfo>> {
    job_reports(engine, prefix).map_ok(|report| report.info).boxed()
}

#[must_use]
pub fn job_reports(engine: &Engine, prefix: &str) -> BoxStream<'static, Result<JobReport>> {
    let (pages, engine) = (pages(engine, Some(SideKind::History), prefix), engine.clone());
    items(pages.and_then(move |page| reports(engine.clone(), page)))
}

async fn reports(engine: Engine, page: Vec<Snapshot>) -> Result<Vec<Result<JobReport>>> {
    let jobs = join_all(page.into_iter().map(|snapshot| settle(&engine, snapshot))).await;
    // Jobs mostly share a few expressions, and reading one takes longer than all the rest.
    let mut timetables: HashMap<(Arc<str>, Arc<str>), Option<Timetable>> = HashMap::new();
    let mut report = |settled: Settled| {
        let timetable = settled.history.job.as_ref().and_then(|job| {
            timetables
                .entry((job.cron.clone(), job.time_zone.clone()))
                .or_insert_with(|| job.timetable())
                .as_ref()
        });
        JobReport::new(&settled, timetable)
    };
    Ok(jobs.into_iter().filter_map(Result::transpose).map(|job| job.map(&mut report)).collect())
}

/// `None` for the history of a lock that is no job.
async fn settle(
    engine: &Engine,
    Snapshot { name, now, record, side, .. }: Snapshot,
) -> Result<Option<Settled>> {
    record.map_err(|error| error.about(&name))?;
    let Some(history) = side.and_then(SideDocument::into_history).filter(HistoryRecord::is_job) else {
        return Ok(None);
    };
    // Only its lock can tell whether a run that has not said how it ended is still under way.
    if history.runs.iter().any(|run| run.outcome == RunOutcome::Running) {
        let reading = Box::pin(Reading::take(engine, &name)).await?;
        return Ok(Some(Settled { name, now: reading.now(), history: reading.history }));
    }
    Ok(Some(Settled { name, now, history }))
}

impl JobReport {
    fn new(Settled { name, now, history }: &Settled, timetable: Option<&Timetable>) -> Self {
        let text = |field: fn(&JobRecord) -> &str| history.job.as_ref().map(|job| field(job).to_owned());
        let (pause, unserved_tick) = (history.pause_at(*now), history.unserved_tick(timetable));
        let from = pause.map_or(ServerTime(now.0 + 1), |pause| pause.until);
        let next_tick = match timetable {
            Some(_) => Some(first_tick(timetable, from)),
            None => history.next_tick.filter(|tick| *tick >= from),
        };
        let info = JobInfo {
            name: name.to_string(),
            cron: text(|job| &job.cron),
            time_zone: text(|job| &job.time_zone),
            state: history.state(*now, timetable),
            next_tick: next_tick.and_then(unless_never),
            last_run: history.runs.last().map(Run::new),
            last_success: history.last_success().map(Run::new),
            last_failure: history.last_failure().map(Run::new),
            paused: pause.map(PauseInfo::new),
        };
        let outcomes = history.runs.iter().map(|run| run.outcome).collect();
        Self { info, now: (*now).into(), outcomes, unserved_tick: unserved_tick.and_then(unless_never) }
    }
}

impl PauseInfo {
    pub(super) fn new(PauseRecord { until, by, note, .. }: &PauseRecord) -> Self {
        Self { by: by.to_string(), note: note.as_deref().map(str::to_owned), until: unless_never(*until) }
    }
}

fn unless_never(time: ServerTime) -> Option<SystemTime> {
    (time < ServerTime::NEVER).then(|| time.into())
}
