//! Who holds a lock: a read, and a write only if a lease has run out.

use mongo_locked_core::call::{Answer, Operation, Query};
use mongo_locked_core::error::Result;
use mongo_locked_core::rules::record::{LockRecord, Name};
use mongo_locked_core::rules::time::ServerTime;

use crate::api::fixed::LockStatus;
use crate::engine::{Engine, mismatch};

/// The record as it stands, expired leases and all, with the server's time.
pub(crate) async fn read(engine: &Engine, name: &Name) -> Result<(Box<LockRecord>, ServerTime)> {
    match engine.query(Query::Inspect(name.clone())).await? {
        Answer::Inspected(record, now) => Ok((record, now)),
        other => Err(mismatch(&other)),
    }
}

pub(crate) async fn status(engine: &Engine, name: &Name) -> Result<LockStatus> {
    let (mut record, now) = read(engine, name).await?;
    let expired = || record.leases.iter().filter(|lease| lease.expires_at <= now);
    let holder_expired = expired().any(|lease| lease.locked_at.is_some());
    // Only a write may say that a lease has expired, since that orders the answer against a late renewal.
    if expired().next().is_some() {
        record = match engine.operate(name, Operation::Sweep).await? {
            Answer::Swept(record) => record,
            other => return Err(mismatch(&other)),
        };
    }
    Ok(match record.holders().first() {
        Some(lease) => LockStatus::LockedBy(lease.holder.to_string()),
        None if holder_expired => LockStatus::Expired,
        None => LockStatus::Available,
    })
}
