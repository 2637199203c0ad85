//! One run of a job, as its history keeps it.

use std::sync::Arc;
use std::time::Duration;

use super::secrets::mask;
use super::time::ServerTime;

/// How many runs a history keeps, besides the last success and the last failure.
pub const RUNS_KEPT: usize = 20;

const KEPT_FOR: Duration = Duration::from_hours(90 * 24);

const MAX_ERROR_BYTES: usize = 1024;
const MAX_OUTPUT_BYTES: usize = 8 * 1024;

#[derive(Debug, Clone, PartialEq)]
pub struct RunRecord {
    pub tick: Option<ServerTime>,
    pub attempt: u32,
    /// It counts neither as an attempt at its tick nor as that tick's success.
    pub is_forced: bool,
    /// It was interrupted, and has given its attempt back.
    pub is_refunded: bool,
    pub holder: Arc<str>,
    pub token: i64,
    pub started_at: ServerTime,
    pub finished_at: Option<ServerTime>,
    pub outcome: RunOutcome,
    pub error: Option<Arc<str>>,
    pub exit_code: Option<i32>,
    pub output: Option<Arc<str>>,
}

/// What became of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum RunOutcome {
    /// It has started, and has not said that it has ended.
    Running,
    /// Its body succeeded under the lock.
    Succeeded,
    /// Its body failed or panicked.
    Failed,
    /// It was stopped or cancelled before its body had finished, as by a deploy.
    Interrupted,
    /// Its lease was lost before its body ended.
    Lost,
    /// Its lease has ended without a release, and its process never said how it ended.
    Died,
}

/// The details of how a body ended, for the record of its run.
#[derive(Debug, Clone, Default)]
pub struct Remarks {
    pub error: Option<String>,
    pub exit_code: Option<i32>,
    pub output: Option<String>,
}

impl RunOutcome {
    /// The word by which Node and the command line know this outcome, such as `succeeded`.
    #[must_use]
    pub fn code(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
            Self::Lost => "lost",
            Self::Died => "died",
        }
    }
}

/// An error's message as a history keeps it: with its secrets masked, and then cut short.
#[must_use]
pub fn error_summary(message: &str) -> String {
    let mut masked = mask(message);
    masked.truncate(masked.floor_char_boundary(MAX_ERROR_BYTES));
    masked
}

impl RunRecord {
    /// A run that has just started, and has no tick.
    pub fn new(holder: Arc<str>, token: i64, started_at: ServerTime) -> Self {
        let (tick, is_forced, is_refunded, finished_at, error, exit_code, output) = Default::default();
        Self {
            tick,
            attempt: 1,
            is_forced,
            is_refunded,
            holder,
            token,
            started_at,
            finished_at,
            outcome: RunOutcome::Running,
            error,
            exit_code,
            output,
        }
    }

    /// Secrets are masked before a text is cut, since half of a URL would not be recognized.
    pub fn ended(self, outcome: RunOutcome, remarks: &Remarks, now: ServerTime) -> Self {
        let end = |text: String| {
            text[text.ceil_char_boundary(text.len().saturating_sub(MAX_OUTPUT_BYTES))..].into()
        };
        Self {
            outcome,
            error: remarks.error.as_deref().map(|error| error_summary(error).into()),
            exit_code: remarks.exit_code,
            output: remarks.output.as_deref().map(mask).map(end),
            finished_at: Some(now.max(self.started_at)),
            ..self
        }
    }

    pub fn kept_until(&self) -> ServerTime {
        kept_until(self.finished_at.unwrap_or(self.started_at))
    }

    pub fn is_success(&self) -> bool {
        self.outcome == RunOutcome::Succeeded
    }

    /// An interrupted run is one only if it has cost its tick an attempt.
    pub fn is_failure(&self) -> bool {
        match self.outcome {
            RunOutcome::Running | RunOutcome::Succeeded => false,
            RunOutcome::Interrupted => self.tick.is_some() && !self.is_forced && !self.is_refunded,
            RunOutcome::Failed | RunOutcome::Lost | RunOutcome::Died => true,
        }
    }

    pub(super) fn counts_for(&self, tick: ServerTime) -> bool {
        self.tick == Some(tick) && !self.is_forced
    }
}

/// Until when a history keeps what has happened at `time`.
pub(super) fn kept_until(time: ServerTime) -> ServerTime {
    time + KEPT_FOR
}
