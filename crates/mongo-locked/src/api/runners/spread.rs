//! A spread: one [`Loop`] that follows the plan, and one more for each partition that it gives this process.

use std::pin::pin;
use std::sync::{Arc, Mutex};

use futures_util::future::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use mongo_locked_core::error::Result;
use mongo_locked_spec::Method;
use tokio::sync::oneshot;

use super::run_loop::Loop;
use crate::api::lease::Lease;
use crate::api::request::LockRequest;
use crate::engine::enclosing;
use crate::recipes::runner::Step;
use crate::recipes::runner::drain::is_of_runner;
use crate::recipes::runner::error::RunError;
use crate::recipes::spread::partitions::Partitions;
use crate::recipes::spread::spread;
use crate::sync::{Locking, block_on};

/// This process's share of some partitions. It is made by [`LockRequest::spread`], and its clones are the same spread.
///
/// It is an [`Election`](crate::Election) for each partition, whose lock is `name/partition`. The partitions are shared evenly
/// among the processes that [`run`](Self::run) the spread, and one moves only to even things out. Its body should then return
/// when [`Lease::lost`] does, since the next one starts only after it.
///
/// ```
/// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
/// # let locks = mongo_locked::Locks::connect("memory://").await?;
/// # async fn shutdown() {}
/// # async fn relay(_: &str) -> std::io::Result<()> { Ok(()) }
/// let spread = locks.lock("outbox").spread(64)?;
/// tokio::spawn(spread.run(|lease, partition| async move {
///     tokio::select! {
///         result = relay(&partition) => result,
///         _ = lease.lost() => Ok(()),
///     }
/// }));
/// shutdown().await;
/// spread.stop().await;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "a spread does nothing until you call run"]
pub struct Spread {
    own: Loop,
    partitions: Arc<Mutex<Vec<Arc<Partition>>>>,
}

#[derive(Debug)]
struct Partition {
    name: String,
    election: Loop,
}

/// A member that nobody runs would keep its partitions from the others.
struct StopOnDrop<'a>(&'a Spread);

impl<Errors> LockRequest<String, Errors> {
    /// Makes this process one of up to 200 that share these partitions, for as long as it [`run`](Spread::run)s. Give a number
    /// up to 4,096, or a list of names.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a bad name or option, or a partition that is empty or repeated.
    pub fn spread(self, partitions: impl Into<Partitions>) -> Result<Spread> {
        let runner = spread(self.into_call(Method::Spread)?, partitions.into())?;
        Ok(Spread { own: Loop::new(runner), partitions: Arc::default() })
    }
}

impl Spread {
    /// As [`Election::on_error`](crate::Election::on_error). The error of a body has the name of its partition's lock.
    pub fn on_error(self, on_error: impl Fn(RunError) + Send + Sync + 'static) -> Self {
        *self.own.on_error.locked() = Some(Arc::new(on_error));
        self
    }

    /// Runs `body` for each partition that this process owns, until [`stop`](Self::stop) or the client's closing. No error or
    /// panic ends that. The bodies run side by side within this future, which `stop` waits for, so spawn it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops the spread, and drops the bodies as [`LockRequest::run`] does.
    pub fn run<B, E, F>(&self, body: B) -> impl Future<Output = ()> + use<B, E, F>
    where
        B: Fn(Lease, String) -> F,
        F: Future<Output = Result<(), E>>,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let (spread, body) = (self.clone(), Arc::new(body));
        async move {
            let run = |partition: String, own: Loop| {
                let body = body.clone();
                own.run(move |lease| body(lease, partition.clone()))
            };
            spread.run_each(run).await;
        }
    }

    /// The blocking form of [`run`](Self::run). Each partition has a thread.
    pub fn run_blocking<E>(&self, body: impl Fn(Lease, String) -> Result<(), E> + Sync)
    where
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let body = &body;
        std::thread::scope(|scope| {
            block_on(self.run_each(|partition, own| {
                let (running, ended) = oneshot::channel::<()>();
                scope.spawn(move || {
                    let _running = running;
                    own.run_blocking(|lease| body(lease, partition.clone()));
                });
                ended.map(drop)
            }));
        });
    }

    /// The partitions whose bodies run here right now, and hold their locks.
    #[must_use]
    pub fn owned(&self) -> Vec<String> {
        let partitions = self.partitions.locked();
        partitions.iter().filter(|it| it.election.holds_lock()).map(|it| it.name.clone()).collect()
    }

    /// Leaves the partitions to the other processes, and signals the bodies through [`Lease::lost`]. The future ends once those
    /// have ended and released, or at once inside a body that a [`drain`](crate::Locks::drain) would wait for.
    ///
    /// # Cancel safety
    ///
    /// The spread stops even if the future is dropped.
    pub fn stop(&self) -> impl Future<Output = ()> + Send + use<> {
        self.own.stop(enclosing(is_of_runner).is_none())
    }

    async fn run_each<F: Future<Output = ()>>(&self, run: impl Fn(String, Loop) -> F) {
        let _stops = StopOnDrop(self);
        let each = async {
            let (mut running, mut next) = (FuturesUnordered::new(), pin!(self.own.next_work()));
            loop {
                tokio::select! {
                    biased;
                    Some(()) = running.next() => {}
                    step = &mut next => {
                        let Step::Start(name, runner) = step else { break };
                        running.push(self.run_one(Partition { name, election: self.own.child(runner) }, &run));
                        next.set(self.own.next_work());
                    }
                }
            }
            running.count().await;
        };
        self.own.alone(pin!(each)).await;
    }

    async fn run_one<F: Future<Output = ()>>(&self, partition: Partition, run: impl Fn(String, Loop) -> F) {
        let partition = Arc::new(partition);
        self.partitions.locked().push(partition.clone());
        run(partition.name.clone(), partition.election.clone()).await;
        self.partitions.locked().retain(|other| !Arc::ptr_eq(other, &partition));
    }
}

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.own.runner.stop();
        self.0.partitions.locked().clear();
    }
}
