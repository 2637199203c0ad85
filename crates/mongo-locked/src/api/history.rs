//! What a job has done, and letting it run again.

use std::time::SystemTime;

use mongo_locked_core::error::Result;
use mongo_locked_core::rules::run::{RunOutcome, RunRecord};
use mongo_locked_core::rules::secrets::mask;
use serde::Serialize;

use super::info::{optional_rfc3339, rfc3339};
use super::locks::Locks;
use crate::recipes::forget::forget;
use crate::recipes::history::Reading;
use crate::sync::block_on;

/// One run of a job. Its times are the database server's. It serializes as the command line's JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Run {
    /// The tick that it was for, if the job has ticks.
    #[serde(serialize_with = "optional_rfc3339")]
    pub tick: Option<SystemTime>,
    /// Which attempt at that tick it was, from 1.
    pub attempt: u32,
    /// The label of its lease.
    pub holder: String,
    /// The token of its lease.
    pub token: i64,
    /// When it started.
    #[serde(serialize_with = "rfc3339")]
    pub started_at: SystemTime,
    /// When it ended, if its process lived to say so.
    #[serde(serialize_with = "optional_rfc3339")]
    pub finished_at: Option<SystemTime>,
    /// What became of it.
    pub outcome: RunOutcome,
    /// The first 1 KB of its error's message, with the secrets in URLs and bearer tokens masked.
    pub error: Option<String>,
    /// How its command exited, if the command line ran it.
    pub exit_code: Option<i32>,
    /// The last 8 KB that a failed command printed, if it was run with `--keep-output`.
    pub output: Option<String>,
}

impl Locks {
    /// The last 20 runs of a job, newest first, and then its last success if that is older. They are kept for 90 days
    /// after the latest run, or until two more ticks have passed if that is later.
    ///
    /// # Errors
    ///
    /// As [`inspect`](Self::inspect).
    pub async fn history(&self, name: &str) -> Result<Vec<Run>> {
        let (engine, name) = (&self.0.engine, self.checked_name(name)?);
        engine.ensure_open(&name)?;
        Ok(Reading::take(engine, &name).await?.history.runs.iter().rev().map(Run::new).collect())
    }

    /// The blocking form of [`history`](Self::history).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn history_blocking(&self, name: &str) -> Result<Vec<Run>> {
        block_on(self.history(name))
    }

    /// Drops a job's mark, its [shared](crate::LockRequest::share) value and the count of its tick's attempts, so that
    /// the next caller runs it. A run that is under way then counts only for the callers that were already waiting for it.
    /// Returns whether there was any of those.
    ///
    /// # Errors
    ///
    /// As [`inspect`](Self::inspect).
    pub async fn forget(&self, name: &str) -> Result<bool> {
        forget(self, &self.checked_name(name)?, None).await
    }

    /// The blocking form of [`forget`](Self::forget).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn forget_blocking(&self, name: &str) -> Result<bool> {
        block_on(self.forget(name))
    }

    /// As [`forget`](Self::forget), but only if the success that stands is that of the run with this
    /// [token](crate::LockRequest::share_with_token). So many callers that find one value stale cause one new run.
    ///
    /// # Errors
    ///
    /// As [`inspect`](Self::inspect).
    pub async fn forget_token(&self, name: &str, token: i64) -> Result<bool> {
        forget(self, &self.checked_name(name)?, Some(token)).await
    }

    /// The blocking form of [`forget_token`](Self::forget_token).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn forget_token_blocking(&self, name: &str, token: i64) -> Result<bool> {
        block_on(self.forget_token(name, token))
    }
}

impl Run {
    fn new(run: &RunRecord) -> Self {
        Self {
            tick: run.tick.map(Into::into),
            attempt: run.attempt,
            holder: run.holder.to_string(),
            token: run.token,
            started_at: run.started_at.into(),
            finished_at: run.finished_at.map(Into::into),
            outcome: run.outcome,
            // An earlier version may have stored it with its secrets.
            error: run.error.as_deref().map(mask),
            exit_code: run.exit_code,
            output: run.output.as_deref().map(str::to_owned),
        }
    }
}
