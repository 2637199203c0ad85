//! The client's calls that read and steer jobs.

use mongo_locked_core::error::Result;

use super::locks::Locks;
use super::stream::LockStream;
use crate::recipes::history::runs::{Run, history};
use crate::recipes::jobs::forget::forget;
use crate::recipes::jobs::listing::{JobInfo, jobs};
use crate::recipes::jobs::steer::{self, Pause};

/// Jobs.
impl Locks {
    /// Reads the jobs whose names start with `prefix`, in order and a page at a time. A job is a name that has been used with
    /// [`cron`](crate::LockRequest::cron) or [`every`](crate::LockRequest::every), except to share a value. An unreadable
    /// document is an error item, after which the list goes on.
    ///
    /// ```
    /// # use mongo_locked::JobState;
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// let mut jobs = locks.jobs("");
    /// while let Some(job) = jobs.next().await.transpose()? {
    ///     if job.state == JobState::Failing {
    ///         println!("{} is failing: {:?}", job.name, job.last_failure.and_then(|run| run.error));
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn jobs(&self, prefix: &str) -> LockStream<JobInfo> {
        LockStream(jobs(&self.0, prefix))
    }

    /// Keeps every process from starting a job, and returns whether there is such a job. A run that is under way goes on, and
    /// a forced one still starts. The ticks that come in a pause are never caught up. Pausing again replaces the note and the end.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use mongo_locked::Pause;
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// locks.pause("report", Pause::new().note("the mail server is down").lasting(Duration::from_secs(7200))).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// A bad argument, such as an end in the past, or a failure of MongoDB.
    pub async fn pause(&self, name: &str, pause: Pause) -> Result<bool> {
        steer::pause(&self.0, name, pause).await.map(|pause| pause.is_some())
    }

    /// Ends a job's pause if it has one, and returns whether there is such a job.
    ///
    /// # Errors
    ///
    /// As [`inspect`](Self::inspect).
    pub async fn unpause(&self, name: &str) -> Result<bool> {
        steer::unpause(&self.0, name).await
    }

    /// Has one of a job's schedules make a forced run within 5 s, even in a pause, and returns whether there is such a job. It
    /// does not wait for that run. A trigger lapses if no schedule has taken it in a minute.
    ///
    /// # Errors
    ///
    /// As [`inspect`](Self::inspect).
    pub async fn trigger(&self, name: &str) -> Result<bool> {
        steer::trigger(&self.0, name).await
    }

    /// Takes a job that has left the code off the list of [`jobs`](Self::jobs), and returns whether there was such a job. It
    /// stops nothing: a process that still has the job puts it back.
    ///
    /// # Errors
    ///
    /// As [`inspect`](Self::inspect).
    pub async fn retire(&self, name: &str) -> Result<bool> {
        steer::retire(&self.0, name).await
    }

    /// The last 20 runs of a job, newest first, and then its last success and its last failure if those are older. They are
    /// kept for 90 days after the latest run, or until two more ticks have passed if that is later.
    ///
    /// # Errors
    ///
    /// As [`inspect`](Self::inspect).
    pub async fn history(&self, name: &str) -> Result<Vec<Run>> {
        history(&self.0, name).await
    }

    /// Drops a job's mark, its [shared](crate::LockRequest::share) value and the count of its tick's attempts, so that
    /// the next caller runs it. A run that is under way then counts only for the callers that were already waiting for it.
    /// Returns whether there was any of those.
    ///
    /// # Errors
    ///
    /// As [`inspect`](Self::inspect).
    pub async fn forget(&self, name: &str) -> Result<bool> {
        forget(&self.0, name, None).await
    }

    /// As [`forget`](Self::forget), but only if the success that stands is that of the run with this
    /// [token](crate::LockRequest::share_with_token). So many callers that find one value stale cause one new run.
    ///
    /// # Errors
    ///
    /// As [`inspect`](Self::inspect).
    pub async fn forget_token(&self, name: &str, token: i64) -> Result<bool> {
        forget(&self.0, name, Some(token)).await
    }
}
