//! Following a lock: an inspection whenever the core hints at a change, and whenever a holder is due to expire.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use mongo_locked_core::error::Result;
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::time::Moment;

use super::runner::Trouble;
use super::status;
use crate::api::info::{LeaseInfo, LockInfo};
use crate::api::locks::Locks;
use crate::engine::Engine;
use crate::engine::hints::Hints;
use crate::engine::phase::Phase;
use crate::sync::block_on;

/// The stream that [`Locks::watch`] returns.
#[must_use = "a watch reads nothing until you ask for its items"]
pub struct Watch(BoxStream<'static, Result<LockInfo>>);

struct Watcher {
    engine: Engine,
    name: Name,
    hints: Hints,
    /// The holders in the last item.
    shown: Option<Vec<LeaseInfo>>,
    /// When to look even without a hint.
    look_at: Moment,
    trouble: Trouble,
}

impl Locks {
    /// Gives a lock's state now, and then whenever its holders change: one comes or goes, or is revoked, detached or
    /// resumed. Unlike [`inspect`](Self::inspect), it leaves out the leases that have expired, so a dead holder is gone at
    /// its expiry. It only reads.
    ///
    /// Each item is read when it is asked for, so a slow reader skips states. The stream ends when the client closes, and
    /// after an error item. Once it has given a state, it rides out any outage.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// let mut states = locks.watch("leader");
    /// while let Some(lock) = states.next().await {
    ///     match lock?.holders.first() {
    ///         Some(leader) => println!("{} leads", leader.holder),
    ///         None => println!("nobody leads"),
    ///     }
    /// #   break;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn watch(&self, name: &str) -> Watch {
        let engine = self.0.engine.clone();
        let watcher = self.checked_name(name).map(|name| Watcher {
            hints: Hints::new(engine.clone(), name.clone()),
            engine,
            name,
            shown: None,
            look_at: Moment::ORIGIN,
            trouble: Trouble::default(),
        });
        let states = stream::try_unfold(watcher, |watcher| async move {
            let mut watcher = watcher?;
            Ok(watcher.next().await?.map(|lock| (lock, Ok(watcher))))
        });
        Watch(states.fuse().boxed())
    }

    /// The blocking form of [`watch`](Self::watch).
    pub fn watch_blocking(&self, name: &str) -> impl Iterator<Item = Result<LockInfo>> + Send + use<> {
        let mut watch = self.watch(name);
        std::iter::from_fn(move || block_on(watch.next()))
    }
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
                    (self.look_at, is_news) = self.trouble.note(&error, self.engine.now());
                    if is_news {
                        self.engine.warn(format!("a watch is out of date until this is over: {error}"));
                    }
                }
            }
        }
    }

    async fn look(&mut self) -> Result<LockInfo> {
        let mut lock = LockInfo::new(status::read(&self.engine, &self.name).await?)?;
        // A waiter behind a dead holder is no holder until a write has dropped that one: a late renewal may yet save it.
        lock.holders.retain(|lease| !lease.expired);
        lock.waiters.retain(|lease| !lease.expired);
        let left =
            lock.holders.iter().filter_map(|lease| lease.expires_at.duration_since(lock.now).ok()).min();
        self.look_at = left.map_or(Moment::NEVER, |left| self.engine.now() + left);
        (self.shown, self.trouble) = (Some(lock.holders.clone()), Trouble::default());
        Ok(lock)
    }
}

/// What has to differ for a holder to count as changed.
fn identity(lease: &LeaseInfo) -> (i64, &str, &str, u32, bool, bool) {
    (lease.token, &lease.holder, &lease.host, lease.pid, lease.detached, lease.revoked.is_some())
}

impl Watch {
    /// The next state, or `None` at the end.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no item.
    pub async fn next(&mut self) -> Option<Result<LockInfo>> {
        self.0.next().await
    }
}

impl Stream for Watch {
    type Item = Result<LockInfo>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
