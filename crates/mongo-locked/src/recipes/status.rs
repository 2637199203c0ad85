//! Who holds a lock: a read, and a write only if a lease has run out.

use mongo_locked_core::call::Query;
use mongo_locked_core::error::Result;
use mongo_locked_core::request::Snapshot;
use mongo_locked_core::rules::record::Name;

use crate::api::fixed::LockStatus;
use crate::engine::Engine;

/// The record as it stands, expired leases and all.
pub(crate) async fn read(engine: &Engine, name: &Name) -> Result<Snapshot> {
    engine.inspect(Query::Inspect(name.clone()), None).await
}

pub(crate) async fn status(engine: &Engine, name: &Name) -> Result<LockStatus> {
    let Snapshot { record, now, .. } = read(engine, name).await?;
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
