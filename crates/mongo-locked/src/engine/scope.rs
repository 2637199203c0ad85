//! Which locks the running body holds, so that taking one again is caught instead of deadlocking.
//!
//! A tokio task-local is set around each poll and needs no runtime, so this works on any executor. A task
//! or a thread that the body spawns is outside it.

use std::sync::Arc;

use super::lease::Lease;

tokio::task_local! {
    static HELD: Arc<Scope>;
}

#[derive(Default)]
pub(super) struct Scope {
    leases: Vec<Lease>,
    outer: Option<Arc<Scope>>,
}

/// Runs `future` as if it were inside no body, so that it queues for a lock that the enclosing body holds.
///
/// A body is the context of whatever it polls. Use this for work that is only a passenger there, such as other
/// requests' jobs in a shared pool. A spawned task is outside already.
///
/// ```
/// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
/// # let locks = mongo_locked::Locks::connect("memory://").await?;
/// let stranger = mongo_locked::outside(locks.lock("order:42").try_acquire());
/// assert!(locks.lock("order:42").run(|_| stranger).await?.is_none());
/// # Ok(()) }
/// ```
pub fn outside<F: Future>(future: F) -> impl Future<Output = F::Output> {
    Arc::<Scope>::default().around(future)
}

/// The blocking form of [`outside`], for a job that a thread pool may run on the thread of a waiting body.
pub fn outside_blocking<T>(work: impl FnOnce() -> T) -> T {
    Arc::<Scope>::default().around_blocking(work)
}

impl Scope {
    /// The scope of a body that has `leases`, and if it `inherits`, those of the running body too.
    pub fn new(leases: Vec<Lease>, inherits: bool) -> Arc<Self> {
        Arc::new(Self { leases, outer: HELD.try_with(Arc::clone).ok().filter(|_| inherits) })
    }

    pub fn around<F: Future>(self: Arc<Self>, body: F) -> impl Future<Output = F::Output> {
        HELD.scope(self, body)
    }

    pub fn around_blocking<T>(self: Arc<Self>, body: impl FnOnce() -> T) -> T {
        HELD.sync_scope(self, body)
    }

    /// Its own, and then those of the bodies around it.
    fn leases(&self) -> impl Iterator<Item = &Lease> {
        std::iter::successors(Some(self), |scope| scope.outer.as_deref()).flat_map(|scope| &scope.leases)
    }
}

/// The innermost such lease of the Rust bodies that the caller is inside.
pub(crate) fn enclosing(wanted: impl Fn(&Lease) -> bool) -> Option<Lease> {
    HELD.try_with(|innermost| innermost.leases().find(|lease| wanted(lease)).cloned()).ok().flatten()
}

pub(super) fn all_enclosing() -> Vec<Lease> {
    HELD.try_with(|innermost| innermost.leases().cloned().collect()).unwrap_or_default()
}
