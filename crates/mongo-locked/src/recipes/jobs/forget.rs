//! Letting a job run again: dropping its mark, its shared value, and what its history counts for the tick.

use std::time::Duration;

use mongo_locked_core::call::Operation;
use mongo_locked_core::error::Result;
use mongo_locked_core::rules::history::Progress;
use mongo_locked_core::rules::mark::Memory;
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::side::{SideChange, ValueRecord};

use crate::engine::Engine;
use crate::recipes::history::reading::Reading;

/// Forgets every run that has begun, or `only` the one with that token. Returns whether anything stood in the next
/// caller's way.
pub async fn forget(engine: &Engine, name: &str, only: Option<i64>) -> Result<bool> {
    let name = &engine.checked_name(name)?;
    engine.ensure_open(name)?;
    let mut reading = Reading::take(engine, name).await?;
    let (now, lock) = (reading.now(), reading.lock.clone());
    let is_meant = |token: i64| only.is_none_or(|only| only == token);
    let mark = lock.last.as_ref().filter(|mark| is_meant(mark.token));
    // A waiter counts, since it may have started on a grant that the record does not show yet.
    let under_way = lock.leases.iter().filter(|lease| is_meant(lease.token) && lease.expires_at > now);
    let under_way = under_way.map(|lease| lease.token).max();
    // By token, so that a late copy cannot reach a later run.
    if let Some(token) = under_way.max(mark.map(|mark| mark.token)) {
        engine.operate(name, Operation::Forget(token)).await?;
    }
    if let Some(mark) = mark {
        let value = ValueRecord { token: mark.token, json: None };
        let change = SideChange::Value { value, keep: Memory::For(Duration::ZERO), is_contested: false };
        engine.change_side(name, change).await?;
    }
    let progress =
        reading.history.progress.filter(|progress| only.is_none() || progress.succeeded_by == only);
    let has_current_tick = progress.is_some() && reading.history.next_tick > Some(now);
    // The run under way may have succeeded meanwhile, but a later attempt is none of this call's business.
    let count = |progress: Progress| (progress.tick, progress.attempts);
    reading
        .edit(|history, _| history.progress.take_if(|found| Some(count(*found)) == progress.map(count)))
        .await?;
    Ok(has_current_tick || under_way.is_some() || mark.is_some_and(|mark| mark.until > now))
}

/// After the mark with this token has been revoked, the history must not go on saying that its tick is done.
pub(crate) async fn reopen_tick(engine: &Engine, name: &Name, token: i64) -> Result<()> {
    let mut reading = Reading::take(engine, name).await?;
    let reopened =
        reading.edit(|history, _| history.progress.take_if(|progress| progress.succeeded_by == Some(token)));
    reopened.await.map(drop)
}
