//! Unit tests of locked code, with no server. This needs the feature `testing`.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use mongo_locked_core::error::{Error, Result};

use crate::runtime;
use crate::runtime::lockstep::Lockstep;
use crate::sync::block_on;
use crate::transport::manual::{ManualStore, check_time};

/// A store in this process whose clock, outages and losses are in a test's hands. Its clients run the real engine, so they
/// behave as they do on MongoDB. Clones are the same store.
///
/// A call on such a client has done all that it can by the time it returns or waits. So it also works under
/// `#[tokio::test(start_paused = true)]`, inside a `timeout`. Tokio's clock and the store's do not move each other.
///
/// ```
/// use mongo_locked::testing::TestStore;
/// use mongo_locked::{Error, ErrorKind, Locks, mongo_locked};
///
/// #[mongo_locked("order:{id}")]
/// async fn capture(id: u64) -> Result<(), Error> {
///     Ok(())
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
/// let store = TestStore::new();
/// let locks = Locks::connect(store.uri()).await?;
/// locks.scope(capture(42)).await?;
///
/// store.outage(true);
/// let error = locks.scope(capture(42)).await.unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Unavailable);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct TestStore {
    store: ManualStore,
    lockstep: Arc<Lockstep>,
    uri: String,
}

impl TestStore {
    /// An empty store, whose clock starts at the present.
    #[must_use]
    pub fn new() -> Self {
        Self::at(runtime::since_1970())
    }

    /// An empty store, whose clock starts at `now`.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a time before 1970 or after 2199.
    pub fn starting_at(now: SystemTime) -> Result<Self> {
        let too_early = |_| Error::invalid("a test store's clock cannot start before 1970");
        let now = now.duration_since(SystemTime::UNIX_EPOCH).map_err(too_early)?;
        check_time(now).map(|()| Self::at(now))
    }

    fn at(since_1970: Duration) -> Self {
        let lockstep = Arc::<Lockstep>::default();
        let store = ManualStore::new(since_1970, Some(lockstep.clone()));
        Self { uri: format!("memory://{}", store.name()), store, lockstep }
    }

    /// For [`Locks::connect`](crate::Locks::connect). Any number of clients in this process can share it.
    #[must_use]
    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// Moves the clock, which nothing else does, and settles all that falls due on the way: expiry, `wait`, `max_hold`,
    /// marks, ticks and retries.
    ///
    /// At each such time it lets the other tasks on this thread run, and waits for schedules, elections and spreads on any
    /// thread.
    /// It does not wait for a body that awaits a timer or I/O, or that blocks for more than 2 s.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the clock would pass the year 2199.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the clock where it has got to.
    pub async fn advance(&self, duration: Duration) -> Result<()> {
        self.move_clock(duration, false).await
    }

    /// The blocking form of [`advance`](Self::advance). No other task on this thread runs meanwhile.
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn advance_blocking(&self, duration: Duration) -> Result<()> {
        block_on(self.move_clock(duration, true))
    }

    async fn move_clock(&self, duration: Duration, blocks: bool) -> Result<()> {
        let (end, mut slow) = (self.store.time_after(duration)?, Vec::new());
        loop {
            self.lockstep.let_callers_run(&mut slow, blocks).await;
            if !self.store.step_towards(end) {
                return Ok(());
            }
        }
    }

    /// While it is on, new calls fail at once with [`Unavailable`](crate::ErrorKind::Unavailable), waiters keep waiting,
    /// and holders go unrenewed. After it, [`advance`](Self::advance) a few seconds so that retries can land.
    pub fn outage(&self, is_on: bool) {
        // It fails only if the engine's thread cannot start, and then the store can have no client.
        drop(self.store.outage(is_on));
    }

    /// Takes the lock from its holders at once, with the reason [`Revoked`](crate::LossReason::Revoked). Give the name as
    /// the clients do, without their prefix. A lock that nobody holds is left alone.
    pub fn lose(&self, name: &str) {
        // Nobody can hold a name that is refused.
        drop(self.store.lose(name));
    }
}

impl Default for TestStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for TestStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestStore").field("uri", &self.uri).finish_non_exhaustive()
    }
}
