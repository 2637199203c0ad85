//! The leases of one call, for as long as that has them.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_all};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::mark::Memory;

use super::lease::Lease;
use super::scope::Scope;

/// How long a caller that already has an error to report waits for its release.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Dropping it starts the release of its leases.
#[must_use]
pub struct Guard {
    /// One for each name, in the caller's order.
    pub(super) leases: Vec<Lease>,
    /// Whether the body is inside the bodies that its caller is inside.
    pub(super) inherits: bool,
}

/// Notices a body that is dropped at an `await`, which one that returns or panics is not.
struct Running<'a> {
    leases: &'a [Lease],
    is_suspended: bool,
}

impl Guard {
    /// The first lease.
    #[must_use]
    pub fn lease(&self) -> &Lease {
        &self.leases[0]
    }

    #[must_use]
    pub fn leases(&self) -> &[Lease] {
        &self.leases
    }

    /// Says that the user's code is getting the leases.
    pub fn start(&self) {
        self.leases.iter().for_each(|lease| lease.set_used(true));
    }

    /// Runs `body` where taking one of these locks again is noticed. This does not release.
    pub(crate) async fn around<T>(&self, body: impl Future<Output = T>) -> T {
        self.start();
        let mut body = pin!(Scope::new(self.leases.clone(), self.inherits).around(body));
        let mut running = Running { leases: &self.leases, is_suspended: false };
        poll_fn(|context| {
            running.is_suspended = false;
            let poll = body.as_mut().poll(context);
            running.is_suspended = poll.is_pending();
            poll
        })
        .await
    }

    /// As [`around`](Self::around), for a closure.
    pub(crate) fn around_blocking<T>(&self, body: impl FnOnce() -> T) -> T {
        self.start();
        Scope::new(self.leases.clone(), self.inherits).around_blocking(body)
    }

    /// Waits until one of the leases is really lost, which the client's closing is not.
    pub async fn lost(&self) -> Error {
        let (_, index, _) = select_all(self.leases.iter().map(|lease| Box::pin(lease.ended(false)))).await;
        match self.leases[index].verdict() {
            Err(error) => error,
            // The body released early.
            Ok(()) => std::future::pending().await,
        }
    }

    /// An error if one of the leases was lost.
    pub(crate) fn verdict(&self) -> Result<()> {
        self.leases.iter().try_for_each(|lease| lease.verdict())
    }

    /// Releases what a call has taken before it met `error`.
    pub(crate) async fn give_back(self, error: Error) -> Error {
        let released = self.release(false, None);
        // The releases have started, and a server that does not answer would only hold up the call.
        if !error.is_transient() {
            drop(released.await);
        }
        error
    }

    /// Starts every release before the future is polled, with a mark if there is something to `remember`. The future
    /// gives a loss if there is one, and otherwise any other error.
    pub(crate) fn release(
        &self,
        succeeded: bool,
        remember: Option<Memory>,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        if succeeded && self.lease().is_first() {
            self.lease().set_succeeded();
        }
        let patience = if succeeded { Duration::MAX } else { PATIENCE_AFTER_FAILURE };
        let releases: Vec<_> = self.leases.iter().map(|lease| lease.end(remember, patience)).collect();
        join_all(releases).map(|results| {
            let errors = results.into_iter().filter_map(Result::err);
            errors.min_by_key(|error| error.kind() != ErrorKind::Lost).map_or(Ok(()), Err)
        })
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.leases.iter().for_each(Lease::give_up);
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if self.is_suspended {
            self.leases.iter().for_each(Lease::body_dropped);
        }
    }
}
