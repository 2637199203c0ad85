//! The operator's calls: look at locks, and revoke a lease.

use std::fmt;
use std::ops::Bound;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};

use super::info::LockInfo;
use super::locks::Locks;
use crate::engine::mismatch;
use crate::recipes::forget::reopen_tick;
use crate::recipes::status;
use crate::sync::block_on;
use crate::transport::prefixed::end_of_prefix;
use mongo_locked_core::call::{Answer, Operation, Query};
use mongo_locked_core::error::Result;
use mongo_locked_core::request::Snapshot;
use mongo_locked_core::rules::{change, limits};

const PAGE: u32 = 500;

impl Locks {
    /// Reads a lock, and changes nothing. A name that nobody uses has no holders.
    ///
    /// # Errors
    ///
    /// A bad name, a failure of MongoDB, or [`Incompatible`](crate::ErrorKind::Incompatible) for a document
    /// that is damaged or not ours.
    pub async fn inspect(&self, name: &str) -> Result<LockInfo> {
        LockInfo::new(status::read(&self.0.engine, &self.checked_name(name)?).await?)
    }

    /// The blocking form of [`inspect`](Self::inspect).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn inspect_blocking(&self, name: &str) -> Result<LockInfo> {
        block_on(self.inspect(name))
    }

    /// Succeeds if this client can read its collection on the primary, for a readiness check. It takes no lock.
    ///
    /// # Errors
    ///
    /// A failure of MongoDB, after the client's timeout at the latest, or [`Closed`](crate::ErrorKind::Closed).
    pub async fn ping(&self) -> Result<()> {
        let nothing = (Bound::Included(String::new()), Bound::Included(String::new()));
        self.0.engine.query(Query::Scan(nothing, 1)).await.map(drop)
    }

    /// The blocking form of [`ping`](Self::ping).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn ping_blocking(&self) -> Result<()> {
        block_on(self.ping())
    }

    /// Reads the locks whose names start with `prefix`, in order and a page at a time. Only those that are held or
    /// waited for are given. An unreadable document is an error item, after which the list goes on. A prefix
    /// of more than 512 bytes, which no name can have, gives one error item.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// let mut orders = locks.list("order:");
    /// while let Some(lock) = orders.next().await {
    ///     println!("{}", lock?.name);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn list(&self, prefix: &str) -> List {
        if !prefix.is_empty()
            && let Err(error) = limits::check_text("prefix", prefix)
        {
            return List(stream::iter([Err(error)]).boxed());
        }
        let (locks, end) = (self.clone(), end_of_prefix(prefix));
        let pages = stream::unfold(Some(Bound::Included(prefix.to_owned())), move |start| {
            let (locks, end) = (locks.clone(), end.clone());
            async move {
                Some(match locks.0.engine.query(Query::Scan((start?, end), PAGE)).await {
                    Ok(Answer::Scanned(page)) => {
                        let next =
                            page.get(PAGE as usize - 1).map(|last| Bound::Excluded(last.name.to_string()));
                        (page.into_iter().filter_map(listed).collect(), next)
                    }
                    Ok(other) => (vec![Err(mismatch(&other))], None),
                    Err(error) => (vec![Err(error)], None),
                })
            }
        });
        List(pages.flat_map(stream::iter).fuse().boxed())
    }

    /// The blocking form of [`list`](Self::list).
    pub fn list_blocking(&self, prefix: &str) -> impl Iterator<Item = Result<LockInfo>> + Send + use<> {
        let mut list = self.list(prefix);
        std::iter::from_fn(move || block_on(list.next()))
    }

    /// Stops one lease from renewing, and returns whether it was still there. Its holder learns at its next
    /// renewal, and the lock passes on when that holder lets go or expires, so exclusion holds. Revoking the
    /// token of [`LockInfo::last`] clears that mark.
    ///
    /// ```
    /// # use mongo_locked::Revoke;
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// for lease in locks.inspect("report").await?.holders {
    ///     locks.revoke("report", Revoke::token(lease.token).note("hung since Monday")).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// A bad argument or a failure of MongoDB.
    pub async fn revoke(&self, name: &str, Revoke { token, now, note }: Revoke) -> Result<bool> {
        note.iter().try_for_each(|note| limits::check_text("note", note))?;
        let revoke = change::Revoke { token, now, by: self.0.holder.clone(), note: note.map(Into::into) };
        let name = self.checked_name(name)?;
        let was_there = self.operate(&name, Operation::Revoke(revoke)).await?;
        if was_there && let Err(error) = reopen_tick(self, &name, token).await {
            self.0
                .engine
                .warn(format!("if the token was that of a tick's success, that tick is still done: {error}"));
        }
        self.0.engine.outwait_passing_on().await;
        Ok(was_there)
    }

    /// The blocking form of [`revoke`](Self::revoke).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn revoke_blocking(&self, name: &str, revoke: Revoke) -> Result<bool> {
        block_on(self.revoke(name, revoke))
    }
}

/// Which lease to [`revoke`](Locks::revoke), and how.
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

/// The stream that [`Locks::list`] returns.
#[must_use = "a list reads nothing until you ask for its items"]
pub struct List(BoxStream<'static, Result<LockInfo>>);

impl List {
    /// The next lock, or `None` at the end.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no item.
    pub async fn next(&mut self) -> Option<Result<LockInfo>> {
        self.0.next().await
    }
}

impl Stream for List {
    type Item = Result<LockInfo>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("List").finish_non_exhaustive()
    }
}

fn listed(snapshot: Snapshot) -> Option<Result<LockInfo>> {
    let is_in_use = |lock: &LockInfo| {
        lock.queued > 0 || lock.holders.iter().chain(&lock.waiters).any(|lease| !lease.expired)
    };
    Some(LockInfo::new(snapshot)).filter(|lock| lock.as_ref().map_or(true, is_in_use))
}
