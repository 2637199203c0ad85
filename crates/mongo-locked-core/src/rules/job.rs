//! What a history says of its job as a whole: how it is timed, and what an operator has ordered.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked_spec::cron::Timetable;

use super::time::ServerTime;

/// How long a trigger waits for a schedule to take it.
pub const TRIGGER_LIFE: Duration = Duration::from_mins(1);

/// How late a run may start before its job is overdue.
pub(super) const LEEWAY: Duration = Duration::from_mins(1);

/// How the process that last ran a job, or last looked at it for a schedule, has it timed. No run depends on this.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobRecord {
    pub cron: Arc<str>,
    pub time_zone: Arc<str>,
    /// A schedule runs it, and not only `once`.
    pub is_scheduled: bool,
}

/// It stays after its end, since the ticks in it are never caught up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PauseRecord {
    pub at: ServerTime,
    pub until: ServerTime,
    pub by: Arc<str>,
    pub note: Option<Arc<str>>,
}

/// It stays after it is taken, so that its maker can tell whether its own write has landed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TriggerRecord {
    pub id: Arc<str>,
    pub at: ServerTime,
    pub is_taken: bool,
}

/// How a job is doing. If several apply, it is the first of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum JobState {
    /// It is paused.
    Paused,
    /// A tick is over a minute old and no run has begun, or a run has outlasted its next tick.
    Overdue,
    /// A run has failed, died or lost its lease, and none has succeeded since.
    Failing,
    /// A run is under way.
    Running,
    /// It has succeeded, and has not failed since.
    Ok,
    /// No run has yet succeeded or failed.
    New,
}

impl JobState {
    /// The word by which Node and the command line know this state, such as `failing`.
    #[must_use]
    pub fn code(self) -> &'static str {
        match self {
            Self::Paused => "paused",
            Self::Overdue => "overdue",
            Self::Failing => "failing",
            Self::Running => "running",
            Self::Ok => "ok",
            Self::New => "new",
        }
    }
}

impl JobRecord {
    /// `None` for an expression that only a later version can read.
    pub fn timetable(&self) -> Option<Timetable> {
        Timetable::new(&self.cron, Some(&self.time_zone)).ok()
    }
}

/// The first tick from `time` on. If the job's timetable is not known, any time may be a tick.
pub fn first_tick(timetable: Option<&Timetable>, time: ServerTime) -> ServerTime {
    let Some(timetable) = timetable.filter(|_| time < ServerTime::NEVER) else { return time };
    timetable.next(time.0.saturating_sub(1)).map_or(ServerTime::NEVER, ServerTime)
}

/// A run that starts just before the next tick gets this long before it has outlasted that.
pub fn time_to_finish(gap: Duration) -> Duration {
    gap.min(LEEWAY)
}
