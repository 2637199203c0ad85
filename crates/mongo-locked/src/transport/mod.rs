//! Where a client's requests go. A transport knows nothing of callers, and neither times out nor retries.

pub(crate) mod manual;
pub(crate) mod memory;
pub(crate) mod mongo;
pub(crate) mod prefixed;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use mongo_locked_core::request::{Notice, Reply, Request};
use mongo_locked_core::rules::record::Name;
use tokio::sync::watch;

pub(crate) trait Transport: Send + Sync {
    /// Dropping the future gives the request up, although it may still take effect.
    fn send(self: Arc<Self>, request: Request) -> BoxFuture<'static, Reply>;

    /// Notices for the leases whose ids start with `client`, and for the `watched` locks. The stream ends when it is
    /// refused or breaks.
    fn listen(self: Arc<Self>, client: &str, watched: Vec<Name>) -> BoxStream<'static, Notice>;

    /// Gives back whatever the transport has open. A later request opens it again.
    fn close(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Whether a release can land while the process exits, and would still matter afterwards.
    fn works_during_exit(&self) -> bool {
        false
    }

    /// Signals each new notification, if the store can do that. Whoever reads them then need not poll.
    fn notifications(&self) -> Option<watch::Receiver<()>> {
        None
    }

    /// Only a test store can know. Its clock stands still, so a call that waited for its timeout would never end.
    fn is_known_to_be_down(&self) -> bool {
        false
    }
}
