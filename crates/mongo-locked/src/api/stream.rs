//! The stream of a list or a watch.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{BoxStream, Stream, StreamExt};
use mongo_locked_core::error::Result;

use crate::engine::LockInfo;

/// The stream that [`Locks::list`](crate::Locks::list) and [`Locks::watch`](crate::Locks::watch) return.
#[must_use = "a stream reads nothing until you ask for its items"]
pub struct LockStream(pub(super) BoxStream<'static, Result<LockInfo>>);

impl LockStream {
    /// The next item, or `None` at the end.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no item.
    pub async fn next(&mut self) -> Option<Result<LockInfo>> {
        self.0.next().await
    }
}

impl Stream for LockStream {
    type Item = Result<LockInfo>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for LockStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockStream").finish_non_exhaustive()
    }
}
