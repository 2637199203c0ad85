//! Running a job once across processes.

use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_spec::Method;

use super::kinds::Keeps;
use super::lease::Lease;
use super::request::LockRequest;
use super::take::run_body;
use crate::recipes::begin::begin;
use crate::recipes::section::Begun;

/// What came of a call to [`LockRequest::once`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use = "the job may not have run"]
pub enum Once<T> {
    /// This caller ran the job.
    Ran(T),
    /// Someone else holds the lock, and may or may not succeed.
    Busy,
    /// The job has succeeded already.
    Done,
    /// The job's tick has had all its attempts, and none has succeeded. Its [history](crate::Locks::history) says why.
    Failed,
    /// The job is [paused](crate::Locks::pause), or was when its tick came.
    Paused,
}

impl<Errors> LockRequest<String, Errors> {
    /// Runs `body` under the lock, unless it has succeeded lately. Say how lately with [`cron`](Self::cron),
    /// [`every`](Self::every) or [`remember`](Self::remember). An error or a crash leaves the job to the next caller. A tick
    /// has [failed](Once::Failed) when its [`attempts`](Self::attempts) have ended without a success.
    ///
    /// With a [`wait`](Self::wait), callers that are waiting when the job succeeds get [`Once::Done`] without
    /// taking a turn.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use mongo_locked::{Error, Once};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// let hourly = || locks.lock("report").every(Duration::from_secs(3600));
    /// assert_eq!(hourly().once(|_| async { Ok::<_, Error>("sent") }).await?, Once::Ran("sent"));
    /// assert_eq!(hourly().once(|_| async { Ok::<_, Error>("sent") }).await?, Once::Done);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run), except for `Busy`. [`Failed`](ErrorKind::Failed) if the body has returned early from the only
    /// attempt at its tick. An attempt that cannot be counted does not start, and any other failure to write the history is
    /// only a warning.
    ///
    /// # Cancel safety
    ///
    /// As [`run`](Self::run). A body that is dropped has not succeeded.
    pub async fn once<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<Once<T>, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
        Errors: Keeps<E>,
    {
        let call = self.into_call(Method::Once)?;
        let section = match begin(call).await {
            Ok(Begun::Entered(section)) => section,
            Ok(Begun::Done(_)) => return Ok(Once::Done),
            Ok(Begun::Failed(_)) => return Ok(Once::Failed),
            Ok(Begun::Paused(_)) => return Ok(Once::Paused),
            Err(error) if error.kind() == ErrorKind::Busy => return Ok(Once::Busy),
            Err(error) => return Err(error.into()),
        };
        run_body(section, body, Errors::message).await.map(Once::Ran)
    }
}
