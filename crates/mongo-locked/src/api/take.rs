//! The calls that end a request by taking its locks.

use std::time::Duration;

use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_spec::Method;

use super::kinds::{Handle, Keeps, Leases, Target};
use super::lease::Lease;
use super::locks::Locks;
use super::request::LockRequest;
use crate::recipes::begin::begin;
use crate::recipes::fixed::{self, Holder};
use crate::recipes::section::Section;

impl<Names: Target, Errors> LockRequest<Names, Errors> {
    /// Acquires the lock, runs `body`, and releases on every way out. On return the lock is free, unless a
    /// [`reentrant`](Self::reentrant) body still shares it.
    ///
    /// For several locks, the body gets the leases in the order of the names, and the [`wait`](Self::wait) is for all of
    /// them together. If one is lost while a later one is awaited, the call starts again. For a handle, this takes the
    /// lease over, and releases it unless the body has detached it again.
    ///
    /// # Errors
    ///
    /// Those of [`acquire`](LockRequest::acquire), and then the body has not run and no lock is held. The body's own error. Or
    /// [`Lost`](ErrorKind::Lost), if the body succeeded but had lost the lease by then. A release that merely
    /// fails is retried in the background and is no error.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the queue, or drops the body. A write of that body may still be on its way, so the
    /// lock stays taken for one safety margin, and the next holder's [`previous`](Lease::previous) says `Cancelled`.
    /// Spawn a call that has to finish whatever its caller does.
    pub async fn run<T, E, F>(self, body: impl FnOnce(Names::Leases) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
        Errors: Keeps<E>,
    {
        let section = self.enter(Names::RUN).await?;
        run_body(section, body, Errors::message).await
    }

    async fn enter(self, method: Method) -> Result<Section> {
        begin(self.into_call(method)?).await?.entered("")
    }
}

impl LockRequest {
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
        self.enter(Method::Acquire).await.map(Lease::without_body)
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
        match self.enter(Method::TryAcquire).await {
            Err(error) if error.kind() == ErrorKind::Busy => Ok(None),
            section => section.map(Lease::without_body).map(Some),
        }
    }

    /// As [`Locks::acquire_lock`], with this request's [`ttl`](Self::ttl) and [`wait`](Self::wait). The TTL counts from
    /// the grant.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// let request = locks.lock("deploy").ttl(Duration::from_secs(600)).wait(Duration::from_secs(60));
    /// assert!(request.acquire_lock("pipeline-7").await?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Any other option, a bad argument, a wait inside a body that holds this lock, or a failure of MongoDB. `false`
    /// always means that the lock stayed busy. A [`holder`](Self::holder) on the request is no error: the argument
    /// replaces it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the queue, and undoes a grant that was on its way.
    pub async fn acquire_lock(self, holder: impl Into<Holder>) -> Result<bool> {
        fixed::acquire(self.into_call(Method::AcquireLock)?, holder.into(), false).await
    }
}

impl LockRequest<Handle> {
    /// Takes the lease over, and renews it from then on.
    ///
    /// # Errors
    ///
    /// [`Busy`](ErrorKind::Busy) while somebody else has it resumed, and [`Lost`](ErrorKind::Lost) once it has ended.
    /// [`InvalidArgument`](ErrorKind::InvalidArgument) for a handle that is malformed, or from another database or
    /// collection. [`Reentered`](ErrorKind::Reentered) inside the body that has this lease. Otherwise as for a lock.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the lease detached.
    pub async fn acquire(self) -> Result<Lease> {
        self.enter(Method::Resume).await.map(Lease::without_body)
    }
}

impl Locks {
    /// Tries once to take `name` for `ttl`. The lease is not renewed, is not re-entrant, and stays when the
    /// process exits. For work that runs in this process, prefer [`lock`](Self::lock). To wait for a fixed lease, use
    /// [`LockRequest::acquire_lock`].
    ///
    /// Check the `bool`. The statement `acquire_lock(..).await?;` goes on without the lock if it is busy, and the compiler
    /// warns of that only with `#![warn(unused_results)]`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// assert!(locks.acquire_lock("deploy", Duration::from_secs(600), "pipeline-7").await?);
    /// assert_eq!(locks.get_lock_status("deploy").await?.to_string(), "locked by pipeline-7");
    /// assert!(locks.release_lock("deploy", "pipeline-7").await?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// A bad argument or a failure of MongoDB. `false` always means that the lock is busy.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future undoes the attempt.
    pub async fn acquire_lock(&self, name: &str, ttl: Duration, holder: impl Into<Holder>) -> Result<bool> {
        self.lock(name).ttl(ttl).acquire_lock(holder).await
    }
}

/// Runs `body`, and finishes the section. `message` gives the body's error as text, if its type allows.
pub(super) async fn run_body<L: Leases, T, E: From<Error>, F: Future<Output = Result<T, E>>>(
    section: Section,
    body: impl FnOnce(L) -> F,
    message: fn(&E) -> Option<String>,
) -> Result<T, E> {
    let result = section.run(async { body(L::of(&section)).await }).await;
    let error = result.as_ref().err().filter(|_| section.is_recorded()).and_then(message);
    section.failing(error).finish(result.is_ok()).await?;
    result
}
