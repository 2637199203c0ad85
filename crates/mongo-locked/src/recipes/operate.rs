//! The operator's calls: look at locks, and revoke a lease. Each is described at its method of [`Locks`](crate::Locks).

use std::ops::Bound;

use futures_util::stream::{BoxStream, TryStreamExt};
use mongo_locked_core::call::{Operation, Query};
use mongo_locked_core::error::Result;
use mongo_locked_core::rules::change;
use mongo_locked_spec::limits;

use super::jobs::forget::reopen_tick;
use super::scan::{items, pages};
use crate::engine::{Engine, LockInfo};

pub async fn inspect(engine: &Engine, name: &str) -> Result<LockInfo> {
    LockInfo::new(engine.read(Query::Inspect(engine.checked_name(name)?), None).await?, engine)
}

pub async fn ping(engine: &Engine) -> Result<()> {
    let nothing = (Bound::Included(String::new()), Bound::Included(String::new()));
    engine.scan(None, nothing, 1).await.map(drop)
}

#[must_use]
pub fn list(engine: &Engine, prefix: &str) -> BoxStream<'static, Result<LockInfo>> {
    let (pages, engine) = (pages(engine, None, prefix), engine.clone());
    items(pages.map_ok(move |page| {
        let locks = page.into_iter().map(|snapshot| LockInfo::new(snapshot, &engine));
        locks.filter(|lock| lock.as_ref().map_or(true, is_in_use)).collect()
    }))
}

fn is_in_use(lock: &LockInfo) -> bool {
    lock.queued > 0 || lock.holders.iter().chain(&lock.waiters).any(|lease| !lease.expired)
}

pub async fn revoke(engine: &Engine, name: &str, Revoke { token, now, note }: Revoke) -> Result<bool> {
    note.iter().try_for_each(|note| limits::check_text("note", note))?;
    let revoke = change::Revoke { token, now, by: engine.holder().clone(), note: note.map(Into::into) };
    let name = engine.checked_name(name)?;
    let was_there = engine.operate(&name, Operation::Revoke(revoke)).await?;
    if was_there && let Err(error) = reopen_tick(engine, &name, token).await {
        engine.warn(format!("if the token was that of a tick's success, that tick is still done: {error}"));
    }
    engine.outwait_passing_on().await;
    Ok(was_there)
}

/// Which lease to [`revoke`](crate::Locks::revoke), and how.
#[derive(Debug, Clone)]
#[must_use]
pub struct Revoke {
    token: i64,
    now: bool,
    note: Option<String>,
}

impl Revoke {
    /// The lease with this token. Naming it keeps a slow operator from hitting its successor.
    pub fn token(token: i64) -> Self {
        Self { token, now: false, note: None }
    }

    /// Frees the lock at once. The old holder's code may then run beside the next holder's, until its next
    /// renewal tells it.
    pub fn now(mut self) -> Self {
        self.now = true;
        self
    }

    /// Why, for the next holder and the next operator. At most 512 bytes.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.note = Some(note.into());
        self
    }
}
