//! A job whose result every caller gets, as a Rust value.

use std::io::Cursor;

use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_spec::Method;
use mongo_locked_spec::limits::MAX_VALUE_BYTES;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::kinds::Keeps;
use super::lease::Lease;
use super::request::LockRequest;
use crate::recipes::begin::begin;
use crate::recipes::jobs::value::{share_result, too_long};
use crate::recipes::section::{Begun, SharedValue};

/// What came of a call to [`LockRequest::share`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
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
}

impl<Errors> LockRequest<String, Errors> {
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
        Errors: Keeps<E>,
    {
        Ok(match self.share_with_token(body).await? {
            Shared::Ran((value, _)) => Shared::Ran(value),
            Shared::Busy => Shared::Busy,
            Shared::Done((value, _)) => Shared::Done(value),
        })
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
    pub async fn share_with_token<T, E, F>(
        mut self,
        body: impl FnOnce(Lease) -> F,
    ) -> Result<Shared<(T, i64)>, E>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
        Errors: Keeps<E>,
    {
        self.spec.share = true;
        let call = self.into_call(Method::Once)?;
        let name = call.name().clone();
        let section = match begin(call).await {
            Ok(Begun::Done(Some(SharedValue { token, json }))) => {
                let foreign =
                    |error| Error::incompatible(format!("its shared value has another type: {error}"));
                let value = serde_json::from_str(&json).map_err(|error| foreign(error).about(&name))?;
                return Ok(Shared::Done((value, token)));
            }
            Err(error) if error.kind() == ErrorKind::Busy => return Ok(Shared::Busy),
            begun => begun?.entered(&name)?,
        };
        let (lease, token) = (Lease::for_body(section.lease()), section.lease().token());
        match section.run(async move { body(lease).await }).await.map(through_json) {
            Ok((value, json)) => {
                share_result(section, json).await?;
                Ok(Shared::Ran((value, token)))
            }
            Err(error) => {
                section.failing(Errors::message(&error)).finish(false).await?;
                Err(error)
            }
        }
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
    let mut buffer = vec![0; MAX_VALUE_BYTES];
    let mut cursor = Cursor::new(&mut buffer[..]);
    serde_json::to_writer(&mut cursor, value)
        .map_err(|error| if error.is_io() { too_long() } else { error.to_string() })?;
    let length = usize::try_from(cursor.position()).unwrap_or(MAX_VALUE_BYTES);
    Ok(String::from_utf8_lossy(&buffer[..length]).into_owned())
}
