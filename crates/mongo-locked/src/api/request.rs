//! A request and its options. The calls that end it are in [`take`](super::take) and beside it.

use std::marker::PhantomData;
use std::time::Duration;

use mongo_locked_core::error::Result;
use mongo_locked_spec::{Method, Reentry, Spec};

use super::kinds::{Handle, Plain, Recorded, Target};
use super::locks::Locks;
use crate::engine::Call;

/// A request for a lock, made by [`Locks::lock`], or for several, made by [`Locks::lock_all`].
///
/// Set its options in any order, then end it with [`run`](Self::run), [`acquire`](Self::acquire),
/// [`try_acquire`](Self::try_acquire) or [`once`](Self::once). Those report a bad option.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
/// # let locks = mongo_locked::Locks::connect("memory://").await?;
/// // At most three exports at a time, each for at most ten minutes.
/// let slot = locks.lock("export").limit(3).max_hold(Duration::from_secs(600)).acquire().await?;
/// # slot.release().await }
/// ```
#[derive(Debug, Clone)]
#[must_use = "a request does nothing until you call run, acquire, try_acquire or once"]
pub struct LockRequest<Names = String, Errors = Plain> {
    locks: Locks,
    names: Names,
    pub(super) spec: Box<Spec>,
    errors: PhantomData<Errors>,
}

impl Locks {
    /// Starts a request for one lock. A name is 1 to 512 bytes, compared exactly.
    pub fn lock(&self, name: impl Into<String>) -> LockRequest {
        self.request(name.into())
    }

    /// Starts a request for several locks. They are taken in one fixed order, so callers that name them in
    /// different orders cannot deadlock.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// locks
    ///     .lock_all(["account:b", "account:a"])
    ///     .run(|leases| async move {
    ///         assert_eq!(leases[0].name(), "account:b");
    ///         Ok(())
    ///     })
    ///     .await
    /// # }
    /// ```
    pub fn lock_all(&self, names: impl IntoIterator<Item = impl Into<String>>) -> LockRequest<Vec<String>> {
        self.request(names.into_iter().map(Into::into).collect())
    }

    /// Starts a request for the lease that was [detached](crate::Lease::detach) with this handle, in any process or language.
    ///
    /// The lease keeps its token, its place, and how it shares the lock. Its `ttl`, `max_hold` and `holder` are this
    /// request's. Of several callers with one handle, one wins. A `wait` is for the winner to detach it again, and by
    /// default there is none.
    pub fn resume(&self, handle: impl Into<String>) -> LockRequest<Handle> {
        self.request(Handle(handle.into()))
    }

    fn request<Names>(&self, names: Names) -> LockRequest<Names> {
        LockRequest { locks: self.clone(), names, spec: Box::default(), errors: PhantomData }
    }
}

impl<Names: Target, Errors> LockRequest<Names, Errors> {
    /// How long a crashed holder blocks others: 100 ms to 30 days, by default 30 s. A live holder renews
    /// every third of it, so the work may take longer.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.spec.ttl = Some(ttl);
        self
    }

    /// How long to wait in the queue. Zero tries once. By default `run` and `acquire` wait for ever, as does `share`, and
    /// `try_acquire` and `once` try once.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.spec.wait = Some(wait);
        self
    }

    /// Waits without limit.
    pub fn wait_forever(self) -> Self {
        self.wait(Duration::MAX)
    }

    /// Loses the lease this long after the grant, so that a hung holder cannot block others for ever. At
    /// least 100 ms; by default there is no limit. For several locks, it starts when all are granted.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.spec.max_hold = Some(max_hold);
        self
    }

    /// Sets no limit on the hold, whatever the client's [default](crate::Builder::default_max_hold) is.
    pub fn max_hold_forever(self) -> Self {
        self.max_hold(Duration::MAX)
    }

    /// Holds together with other shared callers, and with nobody else. Readers never overtake a waiting writer.
    pub fn shared(mut self) -> Self {
        self.spec.shared = true;
        self
    }

    /// Makes the lock a semaphore for up to `limit` holders, from 1 to 200. Callers that give different
    /// limits take turns.
    pub fn limit(mut self, limit: u32) -> Self {
        self.spec.limit = Some(limit);
        self
    }

    /// Takes this many of a semaphore's [`limit`](Self::limit), all or nothing. Callers are served in order of arrival,
    /// so light ones never pass a heavy one. By default it is 1. For [`throttle`](LockRequest::throttle), it is how much
    /// of the rate the caller takes.
    pub fn weight(mut self, weight: u32) -> Self {
        self.spec.weight = Some(weight);
        self
    }

    /// Inside a body that already holds this lock, shares its lease instead of failing with
    /// [`Reentered`](crate::ErrorKind::Reentered).
    ///
    /// The lock is kept until the last body that shares it ends, and the outer call does not wait for that.
    /// The calls that one body makes take turns, each within its [`wait`](Self::wait), unless the lease is
    /// [`shared`](Self::shared). A lease from [`acquire`](LockRequest::acquire) has its turn until it is released.
    /// It has no body, so it keeps nothing: it is lost when the bodies end.
    pub fn reentrant(mut self) -> Self {
        self.spec.reentrant = Reentry::Enter;
        self
    }

    /// Queues like a stranger, whatever body the caller is inside, and runs its own body [outside](crate::outside)
    /// that one. A body that awaits such a call for its own lock waits for itself.
    pub fn reentrant_wait(mut self) -> Self {
        self.spec.reentrant = Reentry::Wait;
        self
    }

    /// The label that others see on this lease, by default the client's.
    pub fn holder(mut self, holder: impl Into<String>) -> Self {
        self.spec.holder = Some(holder.into());
        self
    }

    /// Keeps this call's run in the [history](Locks::history) of each name, as a job with ticks always does. The error type
    /// of the body then needs `Display`.
    pub fn history(mut self) -> LockRequest<Names, Recorded> {
        self.spec.history = true;
        LockRequest { locks: self.locks, names: self.names, spec: self.spec, errors: PhantomData }
    }

    pub(super) fn into_call(self, method: Method) -> Result<Call> {
        Call::new(&self.locks.0, method, self.names.into_names(), *self.spec)
    }
}

/// The options of a rate, which has one name.
impl<Errors> LockRequest<String, Errors> {
    /// Limits how often callers start, as in `100/min`, `10 per second` or `5/2s`. Across all processes, no span of that period
    /// has more starts than the rate plus the [`burst`](Self::burst).
    ///
    /// A call that takes the lock waits for the rate after that, within the same [`wait`](Self::wait). To wait for the rate
    /// alone, end the request with [`throttle`](LockRequest::throttle).
    pub fn rate(mut self, rate: impl Into<String>) -> Self {
        self.spec.rate = Some(rate.into());
        self
    }

    /// How many callers of a [`rate`](Self::rate) may start together after a quiet time, by default 1.
    pub fn burst(mut self, burst: u32) -> Self {
        self.spec.burst = Some(burst);
        self
    }
}

/// The options of a job, which has one name.
impl<Errors> LockRequest<String, Errors> {
    /// Ties the job to a schedule, so that it runs once for each tick. The expression has five fields, or six with
    /// the second first; or is `@daily` or one of its kin; or is like `@every 90s`, counted from 1970. It may start with
    /// its zone, as in `CRON_TZ=Europe/Paris 0 2 * * *`. Ticks go by the server's clock.
    ///
    /// End the request with [`schedule`](LockRequest::schedule), or call `once` from a scheduler of your own. Such a
    /// call belongs to the latest tick, or to the next if that is under 5 s and a tenth of the gap away.
    ///
    /// ```
    /// # use mongo_locked::{Error, Once};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// let yearly = || locks.lock("report").cron("0 2 1 JAN *").time_zone("Europe/Paris");
    /// assert_eq!(yearly().once(|_| async { Ok::<_, Error>("sent") }).await?, Once::Ran("sent"));
    /// assert_eq!(yearly().once(|_| async { Ok::<_, Error>("sent") }).await?, Once::Done);
    /// # Ok(()) }
    /// ```
    pub fn cron(mut self, cron: impl Into<String>) -> LockRequest<String, Recorded> {
        self.spec.cron = Some(cron.into());
        LockRequest { locks: self.locks, names: self.names, spec: self.spec, errors: PhantomData }
    }

    /// Ties the job to a tick in each `period`, counted from 1970. It is [`cron`](Self::cron) with `@every`.
    pub fn every(mut self, period: Duration) -> Self {
        self.spec.every = Some(period);
        self
    }

    /// For [`once`](Self::once): how long after its start a success keeps the job from running again.
    pub fn remember(mut self, remember: Duration) -> Self {
        self.spec.remember = Some(remember);
        self
    }

    /// For [`once`](Self::once): a success keeps the job from running again until it is [forgotten](Locks::forget).
    pub fn remember_forever(self) -> Self {
        self.remember(Duration::MAX)
    }

    /// The IANA name of the zone that [`cron`](LockRequest::cron) is in. Without one, an expression is refused if this
    /// host's zone and UTC would give different ticks. A job at a fixed time runs once on both days when the clocks change.
    pub fn time_zone(mut self, time_zone: impl Into<String>) -> Self {
        self.spec.time_zone = Some(time_zone.into());
        self
    }

    /// How many runs may begin for one tick: 1 to 1,000, by default 3. A run that is interrupted does not count, unless this
    /// is 1, which means at most once.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.spec.attempts = Some(attempts);
        self
    }

    /// For a [`Schedule`](crate::Schedule): how long after a failure or a death the next attempt comes. By default it is
    /// 10 s, and then six times longer each time, up to an hour and to a quarter of the gap between the ticks.
    pub fn retry_delay(mut self, retry_delay: Duration) -> Self {
        self.spec.retry_delay = Some(retry_delay);
        self
    }

    /// For a [`Schedule`](crate::Schedule): how late the latest tick may start, if it was missed in downtime or behind
    /// a long run. By default it may until the next tick.
    pub fn catch_up(mut self, catch_up: Duration) -> Self {
        self.spec.catch_up = Some(catch_up);
        self
    }

    /// For `once`: runs the job whatever is marked, and leaves the mark alone. It still takes the lock. With `share`,
    /// its result replaces the value.
    pub fn force(mut self) -> Self {
        self.spec.force = true;
        self
    }
}
