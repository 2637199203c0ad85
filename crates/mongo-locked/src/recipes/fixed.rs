//! Fixed leases: no renewal, and under a holder's name. Each call is described at its method of [`Locks`](crate::Locks).

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use mongo_locked_core::call::{Operation, Query};
use mongo_locked_core::error::{ErrorKind, Result};
use mongo_locked_core::request::Snapshot;
use mongo_locked_spec::limits;

use crate::engine::{Call, Engine};
use crate::random::random_id;

/// Who holds a fixed lease. A string or a process id converts into one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Holder {
    /// An identity that any process may use.
    Name(String),
    /// A process id. It counts only in the process that acquired, since every container has a pid 1.
    Process(u32),
}

/// What [`Locks::get_lock_status`](crate::Locks::get_lock_status) found. It displays as Node shows it: `locked by 4242`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum LockStatus {
    /// Nobody holds the lock.
    Available,
    /// A lease had run out unreleased. It has now been cleared, and the lock is available.
    Expired,
    /// The holder, or the first of several.
    LockedBy(String),
}

/// If the lease `has_end_date`, its TTL counts from the call.
pub async fn acquire(mut call: Call, holder: Holder, has_end_date: bool) -> Result<bool> {
    let (owner, _under_way) = (holder.owner()?, call.admit()?);
    call.spec.holder = Some(holder.to_string());
    match call.take_fixed(owner, has_end_date).await {
        Err(error) if error.kind() == ErrorKind::Busy => Ok(false),
        taken => taken.map(|()| true),
    }
}

pub async fn release(engine: &Engine, name: &str, holder: Holder) -> Result<bool> {
    engine.operate(&engine.checked_name(name)?, Operation::Release { owner: holder.owner()? }).await
}

pub async fn extend(engine: &Engine, name: &str, ttl: Duration, holder: Holder) -> Result<bool> {
    limits::check_ttl(ttl)?;
    engine.operate(&engine.checked_name(name)?, Operation::Extend { owner: holder.owner()?, ttl }).await
}

/// A read, and a write only if a lease has run out.
pub async fn status(engine: &Engine, name: &str) -> Result<LockStatus> {
    let name = &engine.checked_name(name)?;
    let Snapshot { record, now, .. } = engine.read(Query::Inspect(name.clone()), None).await?;
    let mut record = record?;
    let expired = || record.leases.iter().filter(|lease| lease.expires_at <= now);
    let holder_expired = expired().any(|lease| lease.locked_at.is_some());
    // Only a write may say that a lease has expired, since that orders the answer against a late renewal.
    if expired().next().is_some() {
        record = engine.sweep(name).await?;
    }
    Ok(match record.holders().first() {
        Some(lease) => LockStatus::LockedBy(lease.holder.to_string()),
        None if holder_expired => LockStatus::Expired,
        None => LockStatus::Available,
    })
}

impl Holder {
    /// The stored identity. The prefixes keep a name from passing for a process.
    fn owner(&self) -> Result<Arc<str>> {
        static THIS_PROCESS: LazyLock<String> = LazyLock::new(random_id);

        match self {
            Self::Name(name) => {
                Ok(limits::check_text("holder", name).map(|()| format!("name:{name}").into())?)
            }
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
