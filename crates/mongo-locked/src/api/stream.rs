//! The stream of a list, a watch or the jobs.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{BoxStream, Stream, StreamExt};
use mongo_locked_core::error::Result;

use crate::engine::LockInfo;

/// The stream that [`Locks::list`](crate::Locks::list), [`Locks::watch`](crate::Locks::watch) and
/// [`Locks::jobs`](crate::Locks::jobs) return.
#[must_use = "a stream reads nothing until you ask for its items"]
pub struct LockStream<T = LockInfo>(pub(super) BoxStream<'static, Result<T>>);

impl<T> LockStream<T> {
    /// The next item, or `None` at the end.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no item.
    pub async fn next(&mut self) -> Option<Result<T>> {
        self.0.next().await
    }
}

impl<T> Stream for LockStream<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl<T> fmt::Debug for LockStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockStream").finish_non_exhaustive()
    }
}
