//! The calls that end a request.

use futures_util::FutureExt;

use super::lease::Lease;
use super::request::{Ending, LockRequest};
use super::turn::Turn;
use crate::recipes::several::{Taken, take_all};
use crate::sync::block_on;
use mongo_locked_core::error::{Error, ErrorKind, Result};

impl LockRequest {
    /// Acquires the lock, runs `body`, and releases on every way out. On return the lock is free, unless a
    /// [`reentrant`](Self::reentrant) body still shares it.
    ///
    /// # Errors
    ///
    /// Those of [`acquire`](Self::acquire), and then the body has not run. The body's own error. Or
    /// [`Lost`](ErrorKind::Lost), if the body succeeded but had lost the lease by then. A release that merely
    /// fails is retried in the background and is no error.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the queue, or drops the body. A write of that body may still be on its way, so the
    /// lock stays taken for one safety margin, and the next holder's [`previous`](Lease::previous) says `Cancelled`.
    /// Spawn a call that has to finish whatever its caller does.
    pub async fn run<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.take(Ending::Run).await?.run_with(body, |_| None).await
    }

    /// The blocking form of [`run`](Self::run).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn run_blocking<T, E: From<Error>>(self, body: impl FnOnce(Lease) -> Result<T, E>) -> Result<T, E> {
        let turn = block_on(self.take(Ending::Run))?;
        let lease = turn.lease();
        turn.run_blocking(|| body(lease))
    }

    /// Waits for the lock, first come, first served.
    ///
    /// # Errors
    ///
    /// [`Busy`](ErrorKind::Busy) when the [`wait`](Self::wait) runs out. [`Reentered`](ErrorKind::Reentered)
    /// inside a body that holds this lock. [`Unavailable`](ErrorKind::Unavailable) if MongoDB cannot be reached
    /// before the caller is in the queue; after that it rides out an outage. Also
    /// [`InvalidArgument`](ErrorKind::InvalidArgument), [`Unauthorized`](ErrorKind::Unauthorized),
    /// [`Incompatible`](ErrorKind::Incompatible) and [`Closed`](ErrorKind::Closed).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the queue, and releases a grant that was on its way. The place is lost.
    pub async fn acquire(self) -> Result<Lease> {
        Ok(only(self.take(Ending::Acquire).await?))
    }

    /// The blocking form of [`acquire`](Self::acquire).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn acquire_blocking(self) -> Result<Lease> {
        block_on(self.acquire())
    }

    /// Takes the lock if it is free, and gives `None` if it is busy.
    ///
    /// Keep the lease. The statement `try_acquire().await?;` drops it at once, and the compiler warns of that only with
    /// `#![warn(unused_results)]`.
    ///
    /// # Errors
    ///
    /// As [`acquire`](Self::acquire), except for `Busy`. A failure is never `None`.
    ///
    /// # Cancel safety
    ///
    /// As [`acquire`](Self::acquire).
    pub async fn try_acquire(self) -> Result<Option<Lease>> {
        match self.take(Ending::TryAcquire).await {
            Err(error) if error.kind() == ErrorKind::Busy => Ok(None),
            turn => Ok(Some(only(turn?))),
        }
    }

    /// The blocking form of [`try_acquire`](Self::try_acquire).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn try_acquire_blocking(self) -> Result<Option<Lease>> {
        block_on(self.try_acquire())
    }

    /// The first half of `run`, for a body that Rust does not call.
    #[doc(hidden)]
    pub fn begin(self) -> impl Future<Output = Result<Turn>> {
        self.take(Ending::Run)
    }

    fn take(self, ending: Ending) -> impl Future<Output = Result<Turn>> {
        self.into_list().take(ending)
    }
}

impl LockRequest<Vec<String>> {
    /// Acquires every lock, runs `body` with the leases in the order of the names, and releases them all.
    /// The [`wait`](Self::wait) is for all of them together, and [`max_hold`](Self::max_hold) starts when all are
    /// granted.
    ///
    /// # Errors
    ///
    /// As for one lock. After a failure to acquire, none is held. If a lease is lost while a later one is
    /// awaited, the call starts again, and once the wait is over it fails with [`Lost`](ErrorKind::Lost).
    ///
    /// # Cancel safety
    ///
    /// As for one lock.
    pub async fn run<T, E, F>(self, body: impl FnOnce(Vec<Lease>) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let turn = self.take(Ending::Run).await?;
        let leases = turn.leases();
        turn.run(async move { body(leases).await }, |_| None).await
    }

    /// The blocking form of `run`.
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn run_blocking<T, E: From<Error>>(
        self,
        body: impl FnOnce(Vec<Lease>) -> Result<T, E>,
    ) -> Result<T, E> {
        let turn = block_on(self.take(Ending::Run))?;
        let leases = turn.leases();
        turn.run_blocking(|| body(leases))
    }

    /// The first half of `run`, for a body that Rust does not call.
    #[doc(hidden)]
    pub fn begin(self) -> impl Future<Output = Result<Turn>> {
        self.take(Ending::Run)
    }

    fn take(self, ending: Ending) -> impl Future<Output = Result<Turn>> {
        take_all(self, ending).map(|taken| match taken? {
            Taken::Lock(turn) => Ok(turn),
            Taken::Marked(_) => Err(Error::invalid("every and remember are only for once")),
        })
    }
}

fn only(turn: Turn) -> Lease {
    turn.into_leases().swap_remove(0)
}
