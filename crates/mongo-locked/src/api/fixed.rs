//! Fixed leases: no renewal, and under a holder's name.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::locks::Locks;
use super::reentry::{admit, reenter};
use super::request::{Ending, LockRequest};
use crate::engine::mismatch;
use crate::random::random_id;
use crate::recipes::status::status;
use crate::sync::block_on;
use mongo_locked_core::call::{Answer, LeaseKind, Operation, Terms};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::limits;
use mongo_locked_core::rules::record::Name;

/// Who holds a fixed lease. A string or a process id converts into one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Holder {
    /// An identity that any process may use.
    Name(String),
    /// A process id. It counts only in the process that acquired, since every container has a pid 1.
    Process(u32),
}

/// What [`Locks::get_lock_status`] found. It displays as Node shows it: `locked by 4242`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockStatus {
    /// Nobody holds the lock.
    Available,
    /// A lease had run out unreleased. It has now been cleared, and the lock is available.
    Expired,
    /// The holder, or the first of several.
    LockedBy(String),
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

    /// Releases the fixed lease that `holder` has on `name`, and returns whether it still had one. A client
    /// that overran a lease of its own means that one, even if a successor has the same holder.
    ///
    /// # Errors
    ///
    /// A bad argument or a failure of MongoDB.
    pub async fn release_lock(&self, name: &str, holder: impl Into<Holder>) -> Result<bool> {
        self.operate(&self.checked_name(name)?, Operation::Release { owner: holder.into().owner()? }).await
    }

    /// Makes the fixed lease that `holder` has on `name` last at least `ttl` from now, and returns whether it
    /// still had one. This never shortens a lease.
    ///
    /// # Errors
    ///
    /// A bad argument or a failure of MongoDB.
    pub async fn extend_lock(&self, name: &str, ttl: Duration, holder: impl Into<Holder>) -> Result<bool> {
        limits::check_ttl(ttl)?;
        self.operate(&self.checked_name(name)?, Operation::Extend { owner: holder.into().owner()?, ttl })
            .await
    }

    /// Says who holds `name`, by a lease of any kind. It clears a lease that has run out.
    ///
    /// # Errors
    ///
    /// A bad name or a failure of MongoDB, which is never reported as available.
    pub async fn get_lock_status(&self, name: &str) -> Result<LockStatus> {
        status(&self.0.engine, &self.checked_name(name)?).await
    }

    /// Gives whether the lease was there to act on.
    pub(super) async fn operate(&self, name: &Name, operation: Operation) -> Result<bool> {
        match self.0.engine.operate(name, operation).await? {
            Answer::Done(was_there) => Ok(was_there),
            other => Err(mismatch(&other)),
        }
    }
}

#[expect(clippy::missing_errors_doc, reason = "as the async forms")]
impl Locks {
    /// The blocking form of [`acquire_lock`](Self::acquire_lock).
    pub fn acquire_lock_blocking(
        &self,
        name: &str,
        ttl: Duration,
        holder: impl Into<Holder>,
    ) -> Result<bool> {
        block_on(self.acquire_lock(name, ttl, holder))
    }

    /// The blocking form of [`release_lock`](Self::release_lock).
    pub fn release_lock_blocking(&self, name: &str, holder: impl Into<Holder>) -> Result<bool> {
        block_on(self.release_lock(name, holder))
    }

    /// The blocking form of [`extend_lock`](Self::extend_lock).
    pub fn extend_lock_blocking(&self, name: &str, ttl: Duration, holder: impl Into<Holder>) -> Result<bool> {
        block_on(self.extend_lock(name, ttl, holder))
    }

    /// The blocking form of [`get_lock_status`](Self::get_lock_status).
    pub fn get_lock_status_blocking(&self, name: &str) -> Result<LockStatus> {
        block_on(self.get_lock_status(name))
    }
}

impl LockRequest {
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
        self.acquire_fixed(holder.into(), false).await
    }

    /// The blocking form of [`acquire_lock`](Self::acquire_lock).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn acquire_lock_blocking(self, holder: impl Into<Holder>) -> Result<bool> {
        block_on(self.acquire_lock(holder))
    }

    /// If the lease `has_end_date`, its TTL counts from the call, and the wait ends in time for that.
    #[doc(hidden)]
    pub async fn acquire_fixed(self, holder: Holder, has_end_date: bool) -> Result<bool> {
        let Self { locks, names: name, mut options } = self.holder(holder.to_string());
        options.try_by_default();
        options.without_limits_by_default();
        let mut terms = options.terms(Ending::TryAcquire, &locks)?;
        if options.has_mode() || terms.max_hold != Duration::MAX {
            return Err(Error::invalid("a fixed lease takes no options but ttl and wait"));
        }
        if has_end_date {
            terms.wait = terms.wait.min(terms.ttl.saturating_sub(*limits::TTL.start()));
        }
        let (name, kind) =
            (locks.checked_name(&name)?, LeaseKind::Fixed { owner: holder.owner()?, has_end_date });
        let _under_way = admit(&locks, &name, &options)?;
        if !terms.wait.is_zero() {
            // It shares nothing, but must not wait for the body that it is inside.
            reenter(&locks, &name, &terms, &options)?;
        }
        match locks.0.engine.acquire(name, Terms { kind, ..terms }).await {
            Err(error) if error.kind() == ErrorKind::Busy => Ok(false),
            acquired => acquired.map(|_| true),
        }
    }
}

impl Holder {
    /// The stored identity. The prefixes keep a name from passing for a process.
    fn owner(&self) -> Result<Arc<str>> {
        static THIS_PROCESS: LazyLock<String> = LazyLock::new(random_id);

        match self {
            Self::Name(name) => limits::check_text("holder", name).map(|()| format!("name:{name}").into()),
            Self::Process(pid) => Ok(format!("process:{}:{pid}", *THIS_PROCESS).into()),
        }
    }
}

impl From<String> for Holder {
    fn from(name: String) -> Self {
        Self::Name(name)
    }
}

impl From<&String> for Holder {
    fn from(name: &String) -> Self {
        Self::Name(name.clone())
    }
}

impl From<&str> for Holder {
    fn from(name: &str) -> Self {
        Self::Name(name.to_owned())
    }
}

impl From<u32> for Holder {
    fn from(pid: u32) -> Self {
        Self::Process(pid)
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Process(pid) => pid.fmt(f),
        }
    }
}

impl fmt::Display for LockStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Available => f.write_str("available"),
            Self::Expired => f.write_str("expired"),
            Self::LockedBy(holder) => write!(f, "locked by {holder}"),
        }
    }
}
