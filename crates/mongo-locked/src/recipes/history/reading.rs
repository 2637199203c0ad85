//! Reading a job's history, and changing it without overwriting another process's change.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked_core::call::Query;
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::request::Snapshot;
use mongo_locked_core::rules::history::{HistoryEdit, HistoryRecord};
use mongo_locked_core::rules::mark::Tick;
use mongo_locked_core::rules::record::{LockRecord, Name};
use mongo_locked_core::rules::schedule::Situation;
use mongo_locked_core::rules::side::{SideChange, SideDocument, SideKind};
use mongo_locked_core::rules::time::{ClockSample, ServerTime};
use mongo_locked_spec::cron::Timetable;

use crate::engine::Engine;

/// A lock and its history as one read found them, and the server's clock as it was then.
#[derive(Clone)]
pub(crate) struct Reading {
    pub lock: LockRecord,
    pub history: HistoryRecord,
    pub clock: ClockSample,
    /// The history before it was settled.
    stored: HistoryRecord,
    engine: Engine,
    name: Name,
}

impl Reading {
    pub async fn take(engine: &Engine, name: &Name) -> Result<Self> {
        Self::take_within(engine, name, None).await
    }

    /// For a call that has this much of its `wait` left.
    pub async fn take_within(engine: &Engine, name: &Name, wait_left: Option<Duration>) -> Result<Self> {
        let sent = engine.now();
        let Snapshot { now, record, side, .. } =
            engine.read(Query::GetSide(SideKind::History, name.clone()), wait_left).await?;
        let (lock, clock) =
            (record?, engine.server_clock(ClockSample { server: now, sent, received: engine.now() }));
        let mut history = side.and_then(SideDocument::into_history).unwrap_or_default();
        let stored = history.clone();
        history.settle(&lock, now);
        Ok(Self { lock, history, clock, stored, engine: engine.clone(), name: name.clone() })
    }

    pub async fn refresh(&mut self) -> Result<()> {
        *self = Self::take(&self.engine, &self.name).await?;
        Ok(())
    }

    pub fn has_done(&self, tick: Tick) -> bool {
        self.history.has_done(tick, &self.lock, self.now())
    }

    /// A time that the server's clock has reached.
    pub fn now(&self) -> ServerTime {
        self.clock.earliest_at(self.engine.now())
    }

    pub fn situation<'a>(&'a self, timetable: &'a Timetable, tick: Tick) -> Situation<'a> {
        Situation { timetable, tick, now: self.now(), lock: &self.lock, history: &self.history }
    }

    /// Saves what `edit` makes of a copy of the history, unless it gives `None`. If another process has saved since
    /// the reading, this reads again and calls `edit` again. The history may then have the first edit in it already.
    pub async fn edit<T>(
        &mut self,
        mut edit: impl FnMut(&mut HistoryRecord, &Self) -> Option<T>,
    ) -> Result<Option<T>> {
        let give_up_at = self.engine.now() + self.engine.timeout();
        loop {
            let mut history = self.history.clone();
            let Some(result) = edit(&mut history, self) else { return Ok(None) };
            history.revision = Some(self.engine.unique_id());
            let save = SideChange::History(Arc::new(HistoryEdit::between(&self.stored, &history)));
            if self.engine.change_side(&self.name, save).await? {
                (self.stored, self.history) = (history.clone(), history);
                return Ok(Some(result));
            }
            if self.engine.now() >= give_up_at {
                return Err(Error::unavailable("others keep changing the history").about(&self.name));
            }
            self.refresh().await?;
        }
    }
}

/// The error for a write that missed because a foreign document has the side document's `_id`.
pub(crate) fn displaced(name: &str) -> Error {
    Error::incompatible("another document is in its place").about(name)
}
