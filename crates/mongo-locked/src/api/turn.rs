//! A body's turn under its locks: running it, and giving them all back.

use std::time::Duration;

use futures_util::future::{join_all, select_all};

use super::lease::Lease;
use super::request::{Options, Reentry};
use super::scope::Scope;
use mongo_locked_core::error::{Error, ErrorKind, Result};

/// How long a caller that already has an error to report waits for its release.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// The leases of one call, in the caller's order. Dropping it starts their release.
#[must_use]
pub struct Turn {
    leases: Vec<Lease>,
    /// For `once`.
    remember: Option<Duration>,
    /// Whether the body is inside the bodies that its caller is inside.
    inherits: bool,
}

impl Turn {
    pub(crate) fn new(leases: Vec<Lease>, options: &Options) -> Self {
        Self { leases, remember: options.memory(), inherits: options.reentry != Reentry::Wait }
    }

    /// Keeps a success from being marked, for a job of `once` that was cut short.
    pub fn unmarked(self) -> Self {
        Self { remember: None, ..self }
    }

    /// The first lease, for the body.
    pub fn lease(&self) -> Lease {
        self.leases[0].view()
    }

    /// Every lease, for the body.
    #[must_use]
    pub fn leases(&self) -> Vec<Lease> {
        self.leases.iter().map(Lease::view).collect()
    }

    pub(super) fn into_leases(self) -> Vec<Lease> {
        self.leases
    }

    /// Runs `body` where taking one of these locks again is noticed. This does not release.
    pub async fn enclose<T>(&self, body: impl Future<Output = T>) -> T {
        Scope::new(self.leases(), self.inherits).around(body).await
    }

    /// As [`enclose`](Self::enclose), for a closure.
    pub fn enclose_blocking<T>(&self, body: impl FnOnce() -> T) -> T {
        Scope::new(self.leases(), self.inherits).around_blocking(body)
    }

    /// Waits until one of the leases is really lost, which the client's closing is not.
    pub async fn lost(&self) -> Error {
        let ended = self.leases.iter().map(|lease| Box::pin(lease.hold().ended(false)));
        let (_, index, _) = select_all(ended).await;
        match self.leases[index].hold().verdict() {
            Err(error) => error,
            // The body released early.
            Ok(()) => std::future::pending().await,
        }
    }

    /// Releases, starting at the call.
    ///
    /// # Errors
    ///
    /// Only `Lost`, and only if the body `succeeded`: its own error wins, and a release that merely fails is
    /// retried in the background.
    pub fn finish(self, succeeded: bool) -> impl Future<Output = Result<()>> + Send + use<> {
        let patience = if succeeded { Duration::MAX } else { PATIENCE_AFTER_FAILURE };
        let remember = self.remember.filter(|_| succeeded);
        let releases =
            join_all(self.leases.iter().map(|lease| lease.end(remember, patience)).collect::<Vec<_>>());
        async move {
            let mut errors = releases.await.into_iter().filter_map(Result::err);
            errors.find(|error| succeeded && error.kind() == ErrorKind::Lost).map_or(Ok(()), Err)
        }
    }

    pub(crate) async fn run<T, E: From<Error>>(
        self,
        body: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let result = self.enclose(body).await;
        self.finish(result.is_ok()).await?;
        result
    }

    pub(crate) fn run_blocking<T, E: From<Error>>(self, body: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let result = self.enclose_blocking(body);
        crate::sync::block_on(self.finish(result.is_ok()))?;
        result
    }
}
