//! Running a job once across processes: a claim that yields to a mark, and a release that leaves one.

use std::sync::Arc;

use super::several::{Taken, take_all};
use super::{tick, value};
use crate::api::lease::Lease;
use crate::api::reentry::admit;
use crate::api::request::{Ending, LockRequest};
use crate::api::turn::Turn;
use crate::sync::block_on;
use mongo_locked_core::error::{Error, ErrorKind, Result};

/// What came of a call to [`LockRequest::once`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Once<T> {
    /// This caller ran the job.
    Ran(T),
    /// Someone else holds the lock, and may or may not succeed.
    Busy,
    /// The job has succeeded already.
    Done,
    /// The job's tick has had all its attempts, and none has succeeded. Its [history](crate::Locks::history) says why.
    Failed,
}

/// How the first half of `once` has ended.
pub enum Begun {
    /// The caller is to run the job.
    Turn(Turn),
    /// With the job's result, if that is shared.
    Done(Option<SharedValue>),
    /// Its tick has had all its attempts. The error tells of the last.
    Failed(Error),
}

/// The result of a run that has succeeded.
pub struct SharedValue {
    /// That of the run's lease.
    pub token: i64,
    /// The callers that one read has answered have the same allocation.
    pub json: Arc<str>,
}

impl LockRequest {
    /// Runs `body` under the lock, unless it has succeeded lately. Say how lately with [`cron`](Self::cron),
    /// [`every`](Self::every) or [`remember`](Self::remember). An error or a crash leaves the job to the next caller.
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
    /// attempt at its tick.
    ///
    /// # Cancel safety
    ///
    /// As [`run`](Self::run). A body that is dropped has not succeeded.
    pub async fn once<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<Once<T>, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.run_once(body, |_| None).await
    }

    /// The blocking form of [`once`](Self::once).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn once_blocking<T, E: From<Error>>(
        self,
        body: impl FnOnce(Lease) -> Result<T, E>,
    ) -> Result<Once<T>, E> {
        let turn = match block_on(self.begin_once()) {
            Ok(Begun::Turn(turn)) => turn,
            refusal => return Ok(skipped(refusal)?),
        };
        let lease = turn.lease();
        turn.run_blocking(|| body(lease)).map(Once::Ran)
    }

    /// The first half of `once`, for a body that Rust does not call. Busy is an error.
    #[doc(hidden)]
    pub async fn begin_once(mut self) -> Result<Begun> {
        let wait_left = self.options.terms(Ending::Once, &self.locks)?.wait_left();
        self.options.start_waiting(&self.locks);
        let _under_way = admit(&self.locks, &self.locks.checked_name(&self.names)?, &self.options)?;
        let job = self.options.job();
        match job.timetable()? {
            timetable if job.share => return Box::pin(value::begin_once(self, timetable, wait_left)).await,
            Some(timetable) => return Box::pin(tick::begin_once(self, timetable, wait_left)).await,
            None => self.options.marks = job.marks(None),
        }
        Ok(match take_all(self.into_list(), Ending::Once).await? {
            Taken::Lock(turn) => Begun::Turn(turn),
            Taken::Marked(_) => Begun::Done(None),
        })
    }

    pub(crate) async fn run_once<T, E: From<Error>, F: Future<Output = Result<T, E>>>(
        self,
        body: impl FnOnce(Lease) -> F,
        describe: fn(&E) -> Option<String>,
    ) -> Result<Once<T>, E> {
        let turn = match self.begin_once().await {
            Ok(Begun::Turn(turn)) => turn,
            refusal => return Ok(skipped(refusal)?),
        };
        turn.run_with(body, describe).await.map(Once::Ran)
    }
}

fn skipped<T>(refusal: Result<Begun>) -> Result<Once<T>> {
    match refusal {
        Err(error) if error.kind() == ErrorKind::Busy => Ok(Once::Busy),
        Ok(Begun::Failed(_)) => Ok(Once::Failed),
        other => other.map(|_| Once::Done),
    }
}
