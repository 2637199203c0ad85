//! Following a lock: an inspection whenever the core hints at a change, and whenever a holder is due to expire.

use futures_util::stream::{self, BoxStream, StreamExt};
use mongo_locked_core::error::Result;
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::time::Moment;

use super::operate::inspect;
use super::retry::Retry;
use crate::engine::{Engine, Hints, LeaseInfo, LockInfo, Phase};

struct Watcher {
    engine: Engine,
    name: Name,
    hints: Hints,
    /// The holders in the last item.
    shown: Option<Vec<LeaseInfo>>,
    /// When to look even without a hint.
    look_at: Moment,
    retry: Retry,
}

/// As [`Locks::watch`](crate::Locks::watch).
#[must_use]
pub fn watch(engine: &Engine, name: &str) -> BoxStream<'static, Result<LockInfo>> {
    let watcher = engine.checked_name(name).map(|name| Watcher {
        hints: Hints::new(engine.clone(), name.clone()),
        engine: engine.clone(),
        name,
        shown: None,
        look_at: Moment::ORIGIN,
        retry: Retry::default(),
    });
    let states = stream::try_unfold(watcher, |watcher| async move {
        let mut watcher = watcher?;
        Ok(watcher.next().await?.map(|lock| (lock, Ok(watcher))))
    });
    states.fuse().boxed()
}

impl Watcher {
    async fn next(&mut self) -> Result<Option<LockInfo>> {
        let Some(shown) = self.shown.take() else { return self.look().await.map(Some) };
        loop {
            tokio::select! {
                biased;
                () = self.engine.reaches(Phase::Closed) => return Ok(None),
                () = self.hints.next() => {}
                () = self.engine.sleep_until(self.look_at) => {}
            }
            match self.look().await {
                Ok(lock) if lock.holders.iter().map(identity).eq(shown.iter().map(identity)) => {}
                Ok(lock) => return Ok(Some(lock)),
                Err(error) if self.engine.is_own_closing(&error) => return Ok(None),
                Err(error) if !error.is_transient() => return Err(error),
                Err(error) => {
                    let is_news;
                    (self.look_at, is_news) = self.retry.note(&error, self.engine.now());
                    if is_news {
                        self.engine.warn(format!("a watch is out of date until this is over: {error}"));
                    }
                }
            }
        }
    }

    async fn look(&mut self) -> Result<LockInfo> {
        let mut lock = inspect(&self.engine, &self.name).await?;
        // A waiter behind a dead holder is no holder until a write has dropped that one: a late renewal may yet save it.
        lock.holders.retain(|lease| !lease.expired);
        lock.waiters.retain(|lease| !lease.expired);
        let left =
            lock.holders.iter().filter_map(|lease| lease.expires_at.duration_since(lock.now).ok()).min();
        self.look_at = left.map_or(Moment::NEVER, |left| self.engine.now() + left);
        (self.shown, self.retry) = (Some(lock.holders.clone()), Retry::default());
        Ok(lock)
    }
}

/// What has to differ for a holder to count as changed.
fn identity(lease: &LeaseInfo) -> (i64, &str, &str, u32, bool, bool) {
    (lease.token, &lease.holder, &lease.host, lease.pid, lease.detached, lease.revoked.is_some())
}
