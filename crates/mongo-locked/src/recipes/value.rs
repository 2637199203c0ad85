//! One computation, shared: the caller that runs it stores its result, and the others get that.
//!
//! The value is saved before the release makes the mark, and both carry the lease's token. So a caller can tell
//! whether the value that it reads is the one of the mark that stands for it.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked_core::call::Query;
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::request::Snapshot;
use mongo_locked_core::rules::attachment::{Attachment, Save, ValueRecord};
use mongo_locked_core::rules::mark::{Memory, Yield};
use mongo_locked_core::rules::record::LINGER;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::once::Begun;
use super::several::{Taken, take_all};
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
    /// Someone else holds the lock, and the wait has run out.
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
}

impl LockRequest {
    /// As [`once`](Self::once), but a caller that is skipped gets the result of the run that stands for it. That is
    /// stored as JSON, of at most 1 MB, for as long as the success is [remembered](Self::remember).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use mongo_locked::{Error, Shared};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// let rate = || locks.lock("rate:EUR").remember(Duration::from_secs(60)).wait_forever();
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

    pub(crate) async fn run_shared<T, E, F>(
        mut self,
        body: impl FnOnce(Lease) -> F,
        describe: fn(&E) -> Option<String>,
    ) -> Result<Shared<T>, E>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.options.job_mut().share = true;
        let name = self.names.clone();
        let turn = match self.begin_once().await {
            Ok(Begun::Turn(turn)) => turn,
            Ok(Begun::Done(json)) => {
                let value = serde_json::from_str(json.as_deref().unwrap_or_default());
                let foreign =
                    |error| Error::incompatible(format!("its shared value has another type: {error}"));
                return Ok(Shared::Done(value.map_err(|error| foreign(error).about(&name))?));
            }
            Err(error) if error.kind() == ErrorKind::Busy => return Ok(Shared::Busy),
            Err(error) => return Err(error.into()),
        };
        let lease = turn.lease();
        match turn.enclose(async move { body(lease).await }).await {
            Ok(value) => {
                let json = to_json(&value);
                turn.finish_with(json).await?;
                Ok(Shared::Ran(value))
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
    memory: Memory,
    wait: Option<Duration>,
) -> Result<Begun> {
    let (engine, name) = (&request.locks.0.engine, request.locks.checked_name(&request.names)?);
    engine.ensure_open(&name)?;
    let mut told_of = None;
    loop {
        let wait_left = wait.map(|wait| wait.saturating_sub(request.options.waited(&request.locks)));
        let Snapshot { now, record, value, .. } =
            engine.inspect(Query::InspectWith(Attachment::Value, name.clone()), wait_left).await?;
        let mark =
            record?.last.filter(|mark| Yield::Any.is_met_by(mark, now)).map(|mark| mark.token).or(told_of);
        if let Some(ValueRecord { json: json @ Some(_), .. }) =
            value.filter(|value| Some(value.token) == mark)
        {
            return Ok(Begun::Done(json));
        }
        // A mark without its value was made by a caller that does not share, and is of no use to this one.
        let mut request = request.clone().into_list();
        request.options.marks = Some((mark.map_or(Yield::Any, Yield::Except), memory));
        match take_all(request, Ending::Once).await? {
            Taken::Lock(turn) => return Ok(Begun::Turn(turn)),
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
        // A forced run leaves the mark alone, and with it the value.
        let Some(Memory::For(remember)) = self.memory().filter(|_| lease.is_held()) else {
            return self.finish(true).await;
        };
        let json: Arc<str> = match json.and_then(within_limit) {
            Ok(json) => json.into(),
            Err(cause) => {
                let error =
                    Error::invalid(format!("the result cannot be shared: {cause}")).about(lease.name());
                return self.failing(error.to_string()).finish(false).await.and(Err(error));
            }
        };
        let value = ValueRecord { token: lease.token(), json: Some(json) };
        let cause = match lease
            .engine()
            .save(&lease.hold().name, Save::Value { value, keep: remember + LINGER })
            .await
        {
            Ok(true) => return self.finish(true).await,
            Ok(false) => Error::incompatible("another document is in its place").about(lease.name()),
            Err(error) => error,
        };
        lease
            .engine()
            .warn(format!("a result was not shared, so the next caller will compute it again: {cause}"));
        self.unmarked().finish(true).await
    }
}

/// What does not come back, such as a NaN, would fail for every other caller.
fn to_json<T: Serialize + DeserializeOwned>(value: &T) -> Result<String, String> {
    let json = serde_json::to_string(value).map_err(|error| error.to_string()).and_then(within_limit)?;
    serde_json::from_str::<T>(&json).map_err(|error| format!("its JSON cannot be read back: {error}"))?;
    Ok(json)
}

fn within_limit(json: String) -> Result<String, String> {
    match json.len() {
        ..=MAX_BYTES => Ok(json),
        size => Err(format!("its JSON must be at most {MAX_BYTES} bytes long, not {size}")),
    }
}
