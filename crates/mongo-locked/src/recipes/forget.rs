//! Letting a job run again: dropping its mark, its shared value, and what its history counts for the tick.

use std::time::Duration;

use mongo_locked_core::call::Operation;
use mongo_locked_core::error::Result;
use mongo_locked_core::rules::attachment::{Save, ValueRecord};
use mongo_locked_core::rules::change::Revoke;
use mongo_locked_core::rules::record::Name;

use super::history::Reading;
use crate::api::locks::Locks;

/// Returns whether anything stood in the next caller's way.
pub(crate) async fn forget(locks: &Locks, name: &Name) -> Result<bool> {
    let engine = &locks.0.engine;
    engine.ensure_open(name)?;
    let mut reading = Reading::take(engine, name).await?;
    let (now, mark) = (reading.now(), reading.lock.last.clone());
    if let Some(token) = mark.as_ref().map(|mark| mark.token) {
        // By its token, so that a late copy cannot drop a later mark.
        let revoke = Revoke { token, now: false, by: locks.0.holder.clone(), note: None };
        engine.operate(name, Operation::Revoke(revoke)).await?;
        engine
            .save(name, Save::Value { value: ValueRecord { token, json: None }, keep: Duration::ZERO })
            .await?;
    }
    let progress = reading.history.progress;
    let has_current_tick = progress.is_some() && reading.history.next_tick > Some(now);
    reading.edit(|history, _| history.progress.take_if(|found| Some(*found) == progress)).await?;
    Ok(has_current_tick || mark.is_some_and(|mark| mark.until > now))
}

/// After the mark with this token has been revoked, the history must not go on saying that its tick is done.
pub(crate) async fn reopen_tick(locks: &Locks, name: &Name, token: i64) -> Result<()> {
    let mut reading = Reading::take(&locks.0.engine, name).await?;
    let reopened =
        reading.edit(|history, _| history.progress.take_if(|progress| progress.succeeded_by == Some(token)));
    reopened.await.map(drop)
}
