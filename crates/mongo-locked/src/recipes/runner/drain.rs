//! Stopping all of a client's runners, and waiting for their bodies.

use tokio::sync::watch;

use crate::engine::{Engine, Lease, Phase};

/// What the runners of one client share.
#[derive(Default)]
pub(super) struct Runners {
    pub is_drained: watch::Sender<bool>,
    /// Each step and each body has a receiver of this.
    pub at_work: watch::Sender<()>,
}

/// Marks the lease of a runner's body.
pub(super) struct OfRunner;

/// As [`Locks::drain`](crate::Locks::drain). The runners stop before the future is polled.
pub fn drain(engine: &Engine) -> impl Future<Output = ()> + Send + use<> {
    let (engine, runners) = (engine.clone(), engine.state::<Runners>());
    runners.is_drained.send_replace(true);
    engine.settle();
    async move {
        tokio::select! {
            biased;
            () = runners.at_work.closed() => {}
            () = engine.reaches(Phase::Overdue) => {}
        }
    }
}

/// Whether this is the lease of a body that a drain would wait for.
pub(crate) fn is_of_runner(lease: &Lease) -> bool {
    lease.extensions.get::<OfRunner>().is_some()
}
