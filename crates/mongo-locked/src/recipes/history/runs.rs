//! A history as users see it.

use std::time::SystemTime;

use mongo_locked_core::error::Result;
use mongo_locked_core::rules::run::{RunOutcome, RunRecord};
use mongo_locked_core::rules::secrets::mask;
use serde::{Deserialize, Serialize};

use super::reading::Reading;
use crate::engine::Engine;
use crate::rfc3339;

/// One run of a job. Its times are the database server's. It serializes as the command line's JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Run {
    /// The tick that it was for, if the job has ticks.
    #[serde(with = "rfc3339::optional")]
    pub tick: Option<SystemTime>,
    /// Which attempt at that tick it was, from 1.
    pub attempt: u32,
    /// The label of its lease.
    pub holder: String,
    /// The token of its lease.
    pub token: i64,
    /// When it started.
    #[serde(with = "rfc3339")]
    pub started_at: SystemTime,
    /// When it ended, if its process lived to say so.
    #[serde(with = "rfc3339::optional")]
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

/// Newest first.
pub async fn history(engine: &Engine, name: &str) -> Result<Vec<Run>> {
    let name = engine.checked_name(name)?;
    engine.ensure_open(&name)?;
    Ok(Reading::take(engine, &name).await?.history.runs.iter().rev().map(Run::new).collect())
}

impl Run {
    pub(crate) fn new(run: &RunRecord) -> Self {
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
