//! Schedules, elections and spreads. Each is a [`Loop`] over a runner.

mod run_loop;
mod spread;

use std::sync::Arc;

use mongo_locked_core::error::Result;
use mongo_locked_spec::Method;

use self::run_loop::Loop;
pub use self::spread::Spread;
use super::lease::Lease;
use super::request::LockRequest;
use crate::engine::enclosing;
use crate::recipes::elect::elect;
use crate::recipes::history::attempt::Attempt;
use crate::recipes::jobs::schedule::schedule;
use crate::recipes::runner::error::RunError;
use crate::sync::Locking;

/// A job that runs once on every tick, among all the processes that [`run`](Self::run) its schedule. It is made by
/// [`LockRequest::schedule`], and its clones are the same schedule.
///
/// There is no leader. If a run fails or its process dies, any process tries again after the
/// [`retry_delay`](LockRequest::retry_delay). One that is interrupted by a shutdown is taken over at once. Runs never
/// overlap. A name that is new waits for its first tick. [`Lease::tick`] says which tick a run is for.
///
/// [`on_error`](Self::on_error) also hears of a tick that was missed or whose last run died, and of a run that outlasts its
/// next tick. Those are errors of the kind [`Failed`](crate::ErrorKind::Failed).
///
/// ```
/// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
/// # let locks = mongo_locked::Locks::connect("memory://").await?;
/// # async fn shutdown() {}
/// # async fn send_report(_: Option<std::time::SystemTime>) -> std::io::Result<()> { Ok(()) }
/// let schedule = locks.lock("report").cron("0 2 * * *").time_zone("Europe/Paris").schedule()?;
/// tokio::spawn(schedule.run(|lease| send_report(lease.tick())));
/// shutdown().await;
/// schedule.stop().await;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "a schedule does nothing until you call run"]
pub struct Schedule(Loop);

/// This process's part in an election. It is made by [`LockRequest::elect`], and its clones are the same candidate.
///
/// The body runs while this process leads, and should return when [`Lease::lost`] does. The lock then passes on, and this
/// process stands again. After an error or a loss it first waits for about a second, which doubles up to 30 s while they go on.
///
/// ```
/// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
/// # let locks = mongo_locked::Locks::connect("memory://").await?;
/// # async fn shutdown() {}
/// # async fn coordinate() -> std::io::Result<()> { Ok(()) }
/// let election = locks.lock("leader").elect()?;
/// let mut terms = 0;
/// tokio::spawn(election.run_stateful(async move |lease| {
///     terms += 1;
///     println!("leading, in term {terms}");
///     tokio::select! {
///         result = coordinate() => result,
///         _ = lease.lost() => Ok(()),
///     }
/// }));
/// shutdown().await;
/// election.stop().await;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "an election does nothing until you call run"]
pub struct Election(Loop);

impl<Errors> LockRequest<String, Errors> {
    /// Makes a schedule of a request with [`cron`](Self::cron) or [`every`](Self::every), for every process to
    /// [`run`](Schedule::run).
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a bad option, or if the client has a schedule with this
    /// name and other ticks.
    pub fn schedule(self) -> Result<Schedule> {
        schedule(self.into_call(Method::Schedule)?).map(Loop::new).map(Schedule)
    }

    /// Makes this process a candidate to hold the lock, for as long as it [`run`](Election::run)s.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a bad name or option.
    pub fn elect(self) -> Result<Election> {
        elect(self.into_call(Method::Elect)?).map(Loop::new).map(Election)
    }
}

/// Gives several types the same methods.
macro_rules! impl_for {
    ($($name:ident),* => $methods:tt) => { $(impl $name $methods)* };
}

impl_for!(Schedule, Election => {
    /// Takes the errors and panics of the body, and this crate's [`Error`](crate::Error)s. They otherwise go to
    /// `tracing`, or to stderr if nothing subscribes. An outage that goes on is reported once a minute.
    pub fn on_error(self, on_error: impl Fn(RunError) + Send + Sync + 'static) -> Self {
        *self.0.on_error.locked() = Some(Arc::new(on_error));
        self
    }

    /// Runs `body` whenever it is this process's turn, until [`stop`](Self::stop) or the client's closing. No
    /// error or panic ends that. `stop` waits for this future, so spawn it or `join!` the two.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the queue, or drops the body as [`LockRequest::run`] does. A history then has
    /// that run as interrupted.
    pub fn run<B, E, F>(&self, body: B) -> impl Future<Output = ()> + use<B, E, F>
    where
        B: FnMut(Lease) -> F,
        F: Future<Output = Result<(), E>>,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.0.clone().run(body)
    }

    /// As [`run`](Self::run), for an `async` closure that keeps state from one call to the next. To spawn the
    /// future, have the closure own its state: `async move |lease| ..`.
    pub fn run_stateful<B, E>(&self, body: B) -> impl Future<Output = ()> + use<B, E>
    where
        B: AsyncFnMut(Lease) -> Result<(), E>,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.0.clone().run_stateful(body)
    }

    /// The blocking form of [`run`](Self::run).
    pub fn run_blocking<E>(&self, body: impl FnMut(Lease) -> Result<(), E>)
    where
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.0.run_blocking(body);
    }
});

impl Schedule {
    /// Starts no more runs in this process. The future ends once a run that is under way has ended, or at once inside the
    /// body of any job with ticks, since two of those could wait for each other.
    ///
    /// # Cancel safety
    ///
    /// The schedule stops even if the future is dropped.
    pub fn stop(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.stop(enclosing(|lease| Attempt::of(lease).is_some()).is_none())
    }
}

impl Election {
    /// Whether this process leads right now, as [`Lease::is_held`] says.
    #[must_use]
    pub fn is_leader(&self) -> bool {
        self.0.holds_lock()
    }

    /// Leaves the queue, or signals the body through [`Lease::lost`]. The future ends once the body
    /// has ended and the lock is released, or at once inside that body.
    ///
    /// # Cancel safety
    ///
    /// The election stops even if the future is dropped.
    pub fn stop(&self) -> impl Future<Output = ()> + Send + use<> {
        let runner = &self.0.runner;
        self.0.stop(enclosing(|lease| lease.blocks(runner.engine(), runner.name())).is_none())
    }
}
