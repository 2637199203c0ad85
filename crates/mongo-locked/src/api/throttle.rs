//! Rate limits without a lock.

use std::time::Duration;

use mongo_locked_core::error::Result;
use mongo_locked_spec::Method;

use super::locks::Locks;
use super::request::LockRequest;
use crate::recipes::throttle::{back_off, throttle};

impl LockRequest {
    /// Returns when the request's [`rate`](Self::rate) lets this caller go. It takes no lock.
    ///
    /// Callers go in order of arrival, and wait for ever unless they give a [`wait`](Self::wait). One with a
    /// [`weight`](Self::weight) counts as that many.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// locks.lock("geocoder").rate("100/min").throttle().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::ErrorKind::Busy) at once if the wait cannot be met, with a
    /// [`retry_after`](crate::Error::retry_after). Otherwise a bad option, a failure of MongoDB, or
    /// [`Closed`](crate::ErrorKind::Closed).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves its slot to this client's next caller, or gives it back if nobody has booked since.
    pub async fn throttle(self) -> Result<()> {
        throttle(self.into_call(Method::Throttle)?).await.map(drop)
    }
}

impl Locks {
    /// Lets no caller of the rate `name` go for this long, as after a 429. That reaches other processes within a second. It
    /// never shortens an earlier back-off.
    ///
    /// # Errors
    ///
    /// A bad name, a duration of more than 30 days, or a failure of MongoDB.
    pub async fn back_off(&self, name: &str, duration: Duration) -> Result<()> {
        back_off(&self.0, name, duration).await
    }
}
