//! One computation, shared: the caller that runs it stores its result, and the others get that.
//!
//! The value is saved before the release makes the mark, and both carry the lease's token. So a caller can tell
//! whether the value that it reads is the one of the mark that stands for it.

use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use mongo_locked_core::call::Query;
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::request::Snapshot;
use mongo_locked_core::rules::mark::Yield;
use mongo_locked_core::rules::record::MarkRecord;
use mongo_locked_core::rules::side::{SideChange, SideDocument, SideKind, ValueRecord};
use mongo_locked_cron::Timetable;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attempt::Attempt;
use super::history::displaced;
use super::once::{Begun, SharedValue};
use super::several::{Taken, take_all};
use super::tick::tick_of_call;
use crate::api::lease::Lease;
use crate::api::request::{Ending, LockRequest};
use crate::api::turn::Turn;
use crate::sync::block_on;

const MAX_BYTES: usize = 1 << 20;

/// What came of a call to [`LockRequest::share`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shared<T> {
    /// This caller computed the value.
    Ran(T),
    /// Someone else holds the lock, and the [`wait`](LockRequest::wait) that was given has run out.
    Busy,
    /// Another caller has computed the value.
    Done(T),
}

impl<T> Shared<T> {
    /// The value, whoever has computed it.
    pub fn value(self) -> Option<T> {
        match self {
            Self::Ran(value) | Self::Done(value) => Some(value),
            Self::Busy => None,
        }
    }

    fn map<U>(self, change: impl FnOnce(T) -> U) -> Shared<U> {
        match self {
            Self::Ran(value) => Shared::Ran(change(value)),
            Self::Busy => Shared::Busy,
            Self::Done(value) => Shared::Done(change(value)),
        }
    }
}

impl LockRequest {
    /// As [`once`](Self::once), but a caller that is skipped gets the result of the run that stands for it. That is
    /// stored as JSON, of at most 1 MB, for as long as the success is [remembered](Self::remember) or until the next tick.
    /// Every caller gets it as it is read back from JSON, and by default waits for it without limit.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use mongo_locked::{Error, Shared};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// let rate = || locks.lock("rate:EUR").remember(Duration::from_secs(60));
    /// assert_eq!(rate().share(|_| async { Ok::<_, Error>(1.08) }).await?, Shared::Ran(1.08));
    /// assert_eq!(rate().share(|_| async { Ok::<_, Error>(1.09) }).await?, Shared::Done(1.08));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`once`](Self::once). [`InvalidArgument`](ErrorKind::InvalidArgument) if the body's result cannot be
    /// stored, and then nothing is marked. [`Incompatible`](ErrorKind::Incompatible) if the stored value is no `T`.
    ///
    /// # Cancel safety
    ///
    /// As [`once`](Self::once).
    pub async fn share<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<Shared<T>, E>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.run_shared(body, |_| None).await
    }

    /// The blocking form of [`share`](Self::share).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn share_blocking<T, E>(self, body: impl FnOnce(Lease) -> Result<T, E>) -> Result<Shared<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        block_on(self.share(|lease| std::future::ready(body(lease))))
    }

    /// As [`share`](Self::share), and with the value comes the token of the run that computed it, for
    /// [`forget_token`](crate::Locks::forget_token).
    ///
    /// # Errors
    ///
    /// As [`share`](Self::share).
    ///
    /// # Cancel safety
    ///
    /// As [`once`](Self::once).
    pub async fn share_with_token<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<Shared<(T, i64)>, E>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.run_shared_with_token(body, |_| None).await
    }

    /// The blocking form of [`share_with_token`](Self::share_with_token).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn share_with_token_blocking<T, E>(
        self,
        body: impl FnOnce(Lease) -> Result<T, E>,
    ) -> Result<Shared<(T, i64)>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        block_on(self.share_with_token(|lease| std::future::ready(body(lease))))
    }

    pub(crate) async fn run_shared<T, E, F>(
        self,
        body: impl FnOnce(Lease) -> F,
        describe: fn(&E) -> Option<String>,
    ) -> Result<Shared<T>, E>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        Ok(self.run_shared_with_token(body, describe).await?.map(|(value, _)| value))
    }

    async fn run_shared_with_token<T, E, F>(
        mut self,
        body: impl FnOnce(Lease) -> F,
        describe: fn(&E) -> Option<String>,
    ) -> Result<Shared<(T, i64)>, E>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.options.job_mut().share = true;
        let name = self.names.clone();
        let turn = match self.begin_once().await {
            Ok(Begun::Turn(turn)) => turn,
            Ok(Begun::Done(shared)) => {
                let (json, token) = shared.as_ref().map_or(("", 0), |shared| (&shared.json, shared.token));
                let foreign =
                    |error| Error::incompatible(format!("its shared value has another type: {error}"));
                let value = serde_json::from_str(json).map_err(|error| foreign(error).about(&name))?;
                return Ok(Shared::Done((value, token)));
            }
            Err(error) if error.kind() == ErrorKind::Busy => return Ok(Shared::Busy),
            Ok(Begun::Failed(error)) | Err(error) => return Err(error.into()),
        };
        let (lease, token) = (turn.lease(), turn.lease().token());
        match turn.enclose(async move { body(lease).await }).await.map(through_json) {
            Ok((value, json)) => {
                turn.finish_with(json).await?;
                Ok(Shared::Ran((value, token)))
            }
            Err(error) => {
                turn.failing(describe(&error)).finish(false).await?;
                Err(error)
            }
        }
    }
}

/// Reads first, so that a caller whose value is there writes nothing.
pub(super) async fn begin_once(
    request: LockRequest,
    timetable: Option<Timetable>,
    wait: Option<Duration>,
) -> Result<Begun> {
    let (engine, name) = (&request.locks.0.engine, request.locks.checked_name(&request.names)?);
    engine.ensure_open(&name)?;
    let (mut tick, mut told_of) = (None, None);
    loop {
        let wait_left = wait.map(|wait| wait.saturating_sub(request.options.waited(&request.locks)));
        let Snapshot { now, record, side, .. } =
            engine.inspect(Query::GetSide(SideKind::Value, name.clone()), wait_left).await?;
        if let Some(timetable) = timetable.as_ref().filter(|_| tick.is_none()) {
            tick = Some(tick_of_call(timetable, now)?);
        }
        let mut marks = request.options.job().marks(tick);
        let stands =
            |mark: &MarkRecord| marks.yields_to.is_some_and(|yields_to| yields_to.is_met_by(mark, now));
        let mark = record?.last.filter(stands).map(|mark| mark.token).or(told_of);
        let value = side.and_then(SideDocument::into_value);
        if let Some(ValueRecord { token, json: Some(json) }) = value.filter(|value| Some(value.token) == mark)
        {
            return Ok(Begun::Done(Some(SharedValue { token, json })));
        }
        // A mark without its value was made by a caller that does not share, and is of no use to this one.
        marks.yields_to = mark.map(Yield::Except).or(marks.yields_to);
        let mut request = request.clone().into_list();
        request.options.marks = marks;
        match take_all(request, Ending::Once).await? {
            Taken::Lock(turn) => {
                let lease = turn.lease();
                if let Some(tick) = tick {
                    lease.set_attempt(Attempt::uncounted(tick, lease.hold().server_clock));
                }
                return Ok(Begun::Turn(turn));
            }
            Taken::Marked(token) => told_of = Some(token),
        }
    }
}

impl Turn {
    /// Finishes a job that shares its result, given as JSON or as the reason why it is none.
    ///
    /// # Errors
    ///
    /// As [`finish`](Self::finish), and `InvalidArgument` for a result that cannot be stored.
    pub async fn finish_with(self, json: Result<String, String>) -> Result<()> {
        let lease = self.lease();
        let json: Arc<str> = match json {
            Ok(json) if json.len() <= MAX_BYTES => json.into(),
            refused => {
                let cause =
                    refused.map_or_else(|cause| cause, |json| format!("{}, not {}", too_long(), json.len()));
                let error =
                    Error::invalid(format!("the result cannot be shared: {cause}")).about(lease.name());
                return self.failing(error.to_string()).finish(false).await.and(Err(error));
            }
        };
        // The result of a run that is lost or interrupted is for its own caller alone.
        let Some(keep) = self.memory() else { return self.finish(true).await };
        let value = ValueRecord { token: lease.token(), json: Some(json) };
        let cause = match lease.engine().save(&lease.hold().name, SideChange::Value { value, keep }).await {
            Ok(true) => return self.finish(true).await,
            Ok(false) => displaced(lease.name()),
            Err(error) => error,
        };
        lease
            .engine()
            .warn(format!("a result was not shared, so the next caller will compute it again: {cause}"));
        self.unmarked().finish(true).await
    }
}

/// The value as every caller gets it, and its JSON. What does not come back, such as a NaN, would fail for the others.
fn through_json<T: Serialize + DeserializeOwned>(value: T) -> (T, Result<String, String>) {
    let read_back = |json: String| match serde_json::from_str(&json) {
        Ok(value) => Ok((value, Ok(json))),
        Err(error) => Err(format!("its JSON cannot be read back: {error}")),
    };
    to_json(&value).and_then(read_back).unwrap_or_else(|cause| (value, Err(cause)))
}

/// Stops at the limit, however large the value is.
fn to_json(value: &impl Serialize) -> Result<String, String> {
    let mut buffer = vec![0; MAX_BYTES];
    let mut cursor = Cursor::new(&mut buffer[..]);
    serde_json::to_writer(&mut cursor, value)
        .map_err(|error| if error.is_io() { too_long() } else { error.to_string() })?;
    let length = usize::try_from(cursor.position()).unwrap_or(MAX_BYTES);
    Ok(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

fn too_long() -> String {
    format!("its JSON must be at most {MAX_BYTES} bytes long")
}
