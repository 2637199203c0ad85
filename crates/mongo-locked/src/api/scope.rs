//! Which locks the running body holds, so that taking one again is caught instead of deadlocking.
//!
//! A tokio task-local is set around each poll and needs no runtime, so this works on any executor. A task
//! or a thread that the body spawns is outside it.

use std::sync::Arc;

use super::lease::Lease;

tokio::task_local! {
    static HELD: Arc<Scope>;
}

pub(super) struct Scope {
    leases: Vec<Lease>,
    outer: Option<Arc<Scope>>,
}

impl Scope {
    /// Adds `leases` to those of the running body.
    pub fn nested(leases: Vec<Lease>) -> Arc<Self> {
        Arc::new(Self { leases, outer: HELD.try_with(Arc::clone).ok() })
    }

    pub fn around<F: Future>(self: Arc<Self>, body: F) -> impl Future<Output = F::Output> {
        HELD.scope(self, body)
    }

    pub fn around_blocking<T>(self: Arc<Self>, body: impl FnOnce() -> T) -> T {
        HELD.sync_scope(self, body)
    }

    pub fn find(wanted: impl Fn(&Lease) -> bool) -> Option<Lease> {
        let find = |innermost: &Arc<Self>| {
            let scopes = std::iter::successors(Some(innermost), |scope| scope.outer.as_ref());
            scopes.flat_map(|scope| &scope.leases).find(|lease| wanted(lease)).map(Lease::view)
        };
        HELD.try_with(find).ok().flatten()
    }
}
