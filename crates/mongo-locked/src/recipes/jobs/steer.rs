//! Pausing, triggering and retiring a job. Each call is described at its method of [`Locks`](crate::Locks), and gives whether
//! there is such a job.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::rules::history::HistoryRecord;
use mongo_locked_core::rules::job::{JobRecord, PauseRecord, TriggerRecord};
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::run::RunOutcome;
use mongo_locked_core::rules::side::SideChange;
use mongo_locked_core::rules::time::ServerTime;
use mongo_locked_spec::cron::Timetable;
use mongo_locked_spec::limits;

use super::listing::PauseInfo;
use crate::engine::Engine;
use crate::recipes::history::attempt::instant;
use crate::recipes::history::reading::{Reading, displaced};
use crate::recipes::history::runs::Run;

/// How to [pause](crate::Locks::pause) a job.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Pause {
    note: Option<String>,
    end: Option<End>,
}

#[derive(Debug, Clone, Copy)]
enum End {
    At(SystemTime),
    After(Duration),
}

impl Pause {
    /// Until the job is unpaused, and with no note.
    pub fn new() -> Self {
        Self::default()
    }

    /// Why, for the next operator. At most 512 bytes.
    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    /// Ends the pause when the server's clock reaches this time. A tick at that very time runs.
    pub fn until(self, time: SystemTime) -> Self {
        Self { end: Some(End::At(time)), ..self }
    }

    /// Ends the pause this long after it begins.
    pub fn lasting(self, duration: Duration) -> Self {
        Self { end: Some(End::After(duration)), ..self }
    }

    fn end(&self, now: ServerTime) -> Result<ServerTime> {
        let end = match self.end {
            None => ServerTime::NEVER,
            Some(End::At(time)) => ServerTime(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default(),
            Some(End::After(duration)) => now + duration,
        };
        if end <= now {
            let (end, now) = (instant(end), instant(now));
            return Err(Error::invalid(format!(
                "until must be in the future, but it is {end} and the server's time is {now}"
            )));
        }
        Ok(end.min(ServerTime::NEVER))
    }
}

/// Gives the pause as it was stored, or `None` if there is no such job.
pub async fn pause(engine: &Engine, name: &str, pause: Pause) -> Result<Option<PauseInfo>> {
    pause.note.iter().try_for_each(|note| limits::check_text("note", note))?;
    let Some(mut job) = Job::find(engine, name).await? else { return Ok(None) };
    let (until, note) = (pause.end(job.reading.now())?, pause.note.map(Arc::from));
    let order = job.order(|history, now, timetable| {
        history.begin_pause(
            PauseRecord { at: now, until, by: engine.holder().clone(), note: note.clone() },
            timetable,
        );
        true
    });
    order.await?;
    Ok(job.reading.history.pause.as_ref().map(PauseInfo::new))
}

pub async fn unpause(engine: &Engine, name: &str) -> Result<bool> {
    let Some(mut job) = Job::find(engine, name).await? else { return Ok(false) };
    job.order(HistoryRecord::end_pause).await
}

pub async fn retire(engine: &Engine, name: &str) -> Result<bool> {
    let Some(mut job) = Job::find(engine, name).await? else { return Ok(false) };
    // A schedule that is still live hears of this, and so puts the job back at once.
    job.order(|history, now, _| {
        history.retire(now);
        true
    })
    .await
}

pub async fn trigger(engine: &Engine, name: &str) -> Result<bool> {
    Trigger::make(engine, name).await.map(|trigger| trigger.is_some())
}

/// A trigger that has been stored.
pub struct Trigger {
    job: Job,
    /// The run that it starts has a higher token than this.
    last_token: i64,
}

/// What has come of a trigger so far.
pub enum Fate {
    Waiting,
    Lapsed,
    Running,
    Ended(Box<Run>),
}

impl Trigger {
    /// `None` if there is no such job.
    pub async fn make(engine: &Engine, name: &str) -> Result<Option<Self>> {
        let Some(mut job) = Job::find(engine, name).await? else { return Ok(None) };
        let (id, mut last_token) = (engine.unique_id(), 0);
        let order = job.order(|history, now, _| {
            // An earlier copy of this write may have landed, and been taken.
            let is_new = history.trigger.as_ref().is_none_or(|trigger| trigger.id != id);
            if is_new {
                last_token = history.runs.last().map_or(0, |run| run.token);
                history.trigger = Some(TriggerRecord { id: id.clone(), at: now, is_taken: false });
            }
            is_new
        });
        order.await?;
        Ok(Some(Self { job, last_token }))
    }

    /// Whether the job is known to have no schedule, which alone could take a trigger.
    #[must_use]
    pub fn lacks_a_schedule(&self) -> bool {
        self.job.reading.history.job.as_ref().is_some_and(|job| !job.is_scheduled)
    }

    pub async fn fate(&mut self) -> Result<Fate> {
        let reading = &mut self.job.reading;
        reading.refresh().await?;
        Ok(match reading.history.runs.iter().find(|run| run.is_forced && run.token > self.last_token) {
            Some(run) if run.outcome == RunOutcome::Running => Fate::Running,
            Some(run) => Fate::Ended(Box::new(Run::new(run))),
            None if reading.history.is_triggered(reading.now()) => Fate::Waiting,
            None => Fate::Lapsed,
        })
    }
}

struct Job {
    engine: Engine,
    name: Name,
    reading: Reading,
}

impl Job {
    async fn find(engine: &Engine, name: &str) -> Result<Option<Self>> {
        let name = engine.checked_name(name)?;
        engine.ensure_open(&name)?;
        let reading = Reading::take(engine, &name).await?;
        Ok(reading.history.is_job().then(|| Self { engine: engine.clone(), name, reading }))
    }

    /// Saves the history if `edit` says that it has changed it, and then has the job's schedules look at it.
    async fn order(
        &mut self,
        mut edit: impl FnMut(&mut HistoryRecord, ServerTime, Option<&Timetable>) -> bool,
    ) -> Result<bool> {
        let saved = self.reading.edit(|history, reading| {
            let timetable = history.job.as_ref().and_then(JobRecord::timetable);
            edit(history, reading.now(), timetable.as_ref()).then_some(())
        });
        saved.await?;
        let has_landed =
            self.engine.change_side(&self.name, SideChange::Notify(self.engine.unique_id())).await?;
        if has_landed { Ok(true) } else { Err(displaced(&self.name)) }
    }
}
