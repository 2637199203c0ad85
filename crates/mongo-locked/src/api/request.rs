//! The options of a request, and their validation.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::job::{JobOptions, Marks};
use super::lease::Lease;
use super::locks::Locks;
use mongo_locked_core::call::{LeaseKind, Terms};
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::rules::limits::{self, DEFAULT_TTL};
use mongo_locked_core::rules::record::SHARED;
use mongo_locked_core::rules::time::Moment;

/// A request for a lock, made by [`Locks::lock`], or for several, made by [`Locks::lock_all`].
///
/// Set its options, then end it with [`run`](Self::run), [`acquire`](Self::acquire),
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
pub struct LockRequest<Names = String> {
    pub(crate) locks: Locks,
    pub(crate) names: Names,
    pub(crate) options: Box<Options>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Options {
    ttl: Option<Duration>,
    wait: Option<Duration>,
    max_hold: Option<Duration>,
    shared: bool,
    limit: Option<u32>,
    weight: Option<u32>,
    holder: Option<String>,
    /// Boxed, since most calls have none of these and very many may wait.
    job: Option<Box<JobOptions>>,
    /// Set by a job's recipe.
    pub marks: Marks,
    /// When the call began, once it has taken a step. Its `wait` is for all its steps together.
    called_at: Option<Moment>,
    pub reentry: Reentry,
    /// A re-entrant call waits for its turn at the lease, although it tries only once for the lock itself.
    pub always_awaits_turn: bool,
    /// Innermost last.
    pub enclosing: Vec<Arc<Lease>>,
}

/// A client's values for the options that a request leaves out.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Defaults {
    pub ttl: Duration,
    pub wait: Duration,
    pub max_hold: Duration,
}

impl Default for Defaults {
    fn default() -> Self {
        Self { ttl: DEFAULT_TTL, wait: Duration::MAX, max_hold: Duration::MAX }
    }
}

impl Defaults {
    /// A client's `wait` and `max_hold` are meant for requests. A job may run for hours, and a shared value is worth its wait.
    fn for_call(self, ending: Ending, job: &JobOptions) -> Self {
        let wait = match ending {
            Ending::Acquire | Ending::Run | Ending::Elect => self.wait,
            Ending::Once if job.share => Duration::MAX,
            Ending::TryAcquire | Ending::Once | Ending::Schedule => Duration::ZERO,
        };
        Self { wait, max_hold: if ending.is_job() { Duration::MAX } else { self.max_hold }, ..self }
    }
}

/// What a call does inside a body that holds the same lock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Reentry {
    #[default]
    Refuse,
    Share,
    Wait,
}

/// The call that ends a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Acquire,
    TryAcquire,
    Run,
    Once,
    Schedule,
    Elect,
}

impl Ending {
    pub fn has_body(self) -> bool {
        !matches!(self, Self::Acquire | Self::TryAcquire)
    }

    pub fn is_job(self) -> bool {
        matches!(self, Self::Once | Self::Schedule)
    }
}

impl<Names> LockRequest<Names> {
    pub(super) fn new(locks: Locks, names: Names) -> Self {
        Self { locks, names, options: Box::default() }
    }

    /// How long a crashed holder blocks others: 100 ms to 30 days, by default 30 s. A live holder renews
    /// every third of it, so the work may take longer.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = Some(ttl);
        self
    }

    /// How long to wait in the queue. Zero tries once. By default `run` and `acquire` wait for ever, as does `share`, and
    /// `try_acquire` and `once` try once.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.options.wait = Some(wait);
        self
    }

    /// Waits without limit.
    pub fn wait_forever(self) -> Self {
        self.wait(Duration::MAX)
    }

    /// Loses the lease this long after the grant, so that a hung holder cannot block others for ever. At
    /// least 100 ms; by default there is no limit. For several locks, it starts when all are granted.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.options.max_hold = Some(max_hold);
        self
    }

    /// Sets no limit on the hold, whatever the client's [default](crate::Builder::default_max_hold) is.
    pub fn max_hold_forever(self) -> Self {
        self.max_hold(Duration::MAX)
    }

    /// Holds together with other shared callers, and with nobody else. Readers never overtake a waiting writer.
    pub fn shared(mut self) -> Self {
        self.options.shared = true;
        self
    }

    /// Makes the lock a semaphore for up to `limit` holders, from 1 to 200. Callers that give different
    /// limits take turns.
    pub fn limit(mut self, limit: u32) -> Self {
        self.options.limit = Some(limit);
        self
    }

    /// Takes this many of a semaphore's [`limit`](Self::limit), all or nothing. Callers are served in order of arrival,
    /// so light ones never pass a heavy one. By default it is 1.
    pub fn weight(mut self, weight: u32) -> Self {
        self.options.weight = Some(weight);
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
        self.options.reentry = Reentry::Share;
        self
    }

    /// Queues like a stranger, whatever body the caller is inside, and runs its own body [outside](crate::outside)
    /// that one. A body that awaits such a call for its own lock waits for itself.
    pub fn reentrant_wait(mut self) -> Self {
        self.options.reentry = Reentry::Wait;
        self
    }

    /// The label that others see on this lease, by default the client's.
    pub fn holder(mut self, holder: impl Into<String>) -> Self {
        self.options.holder = Some(holder.into());
        self
    }

    /// For `once`: runs the job whatever is marked, and leaves the mark alone. It still takes the lock. With `share`,
    /// its result replaces the value.
    pub fn force(mut self) -> Self {
        self.options.job_mut().force = true;
        self
    }

    /// Sets all the options of a job, without changing the request's type.
    #[doc(hidden)]
    pub fn job(mut self, job: JobOptions) -> Self {
        self.options.job = (job != JobOptions::default()).then(|| Box::new(job));
        self
    }

    pub(crate) fn renamed<Other>(self, rename: impl FnOnce(Names) -> Other) -> LockRequest<Other> {
        LockRequest { locks: self.locks, names: rename(self.names), options: self.options }
    }

    /// Says that the caller is inside the body of `lease`, where that cannot be seen from Rust.
    #[doc(hidden)]
    pub fn inside(mut self, lease: &Lease) -> Self {
        self.options.enclosing.push(Arc::new(lease.view()));
        self
    }
}

impl LockRequest {
    /// Ties the job to a tick in each `period`, counted from 1970. It is [`cron`](Self::cron) with `@every`.
    pub fn every(mut self, period: Duration) -> Self {
        self.options.job_mut().every = Some(period);
        self
    }

    /// For [`once`](Self::once): how long after its start a success keeps the job from running again.
    pub fn remember(mut self, remember: Duration) -> Self {
        self.options.job_mut().remember = Some(remember);
        self
    }

    /// For [`once`](Self::once): a success keeps the job from running again until it is [forgotten](Locks::forget).
    pub fn remember_forever(self) -> Self {
        self.remember(Duration::MAX)
    }

    /// One name is the simplest case of several.
    pub(crate) fn into_list(self) -> LockRequest<Vec<String>> {
        self.renamed(|name| vec![name])
    }
}

impl Options {
    pub fn terms(&self, ending: Ending, locks: &Locks) -> Result<Terms> {
        let defaults = locks.0.defaults.for_call(ending, self.job());
        let (ttl, max_hold) = (self.ttl.unwrap_or(defaults.ttl), self.max_hold.unwrap_or(defaults.max_hold));
        limits::check_ttl(ttl)?;
        limits::check_duration("max hold", max_hold, limits::MAX_HOLD)?;
        self.limit.into_iter().try_for_each(limits::check_limit)?;
        self.holder.iter().try_for_each(|holder| limits::check_text("holder", holder))?;
        self.job().check(ending)?;
        if let Some(conflict) = self.conflict(ending) {
            return Err(Error::invalid(conflict));
        }
        let weight = self.weight.unwrap_or(1);
        limits::check_weight(weight, self.limit.unwrap_or(1))?;
        Ok(Terms {
            ttl,
            wait: self.wait.unwrap_or(defaults.wait),
            waited: self.waited(locks),
            max_hold,
            defers_max_hold: false,
            limit: if self.shared { SHARED } else { self.limit.unwrap_or(1) },
            weight,
            holder: self.holder(locks),
            yields_to: self.marks.yields_to,
            kind: if ending.has_body() { LeaseKind::Body } else { LeaseKind::Bare },
            origin: None,
        })
    }

    /// Starts the `wait` of a call that takes several steps.
    pub fn start_waiting(&mut self, locks: &Locks) {
        self.called_at.get_or_insert_with(|| locks.0.engine.now());
    }

    pub fn waited(&self, locks: &Locks) -> Duration {
        self.called_at.map_or(Duration::ZERO, |at| locks.0.engine.now() - at)
    }

    /// For a call that tries once unless it is given a `wait`.
    pub fn try_by_default(&mut self) {
        self.wait.get_or_insert_default();
    }

    /// For a call to which the client's `wait` and `max_hold` do not apply.
    pub fn without_limits_by_default(&mut self) {
        self.wait.get_or_insert(Duration::MAX);
        self.max_hold.get_or_insert(Duration::MAX);
    }

    /// Whether it says how the lock is to be shared.
    pub fn has_mode(&self) -> bool {
        self.shared || self.limit.is_some() || self.weight.is_some() || self.reentry == Reentry::Share
    }

    pub fn holder(&self, locks: &Locks) -> Arc<str> {
        self.holder.as_deref().map_or_else(|| locks.0.holder.clone(), Into::into)
    }

    pub fn job(&self) -> &JobOptions {
        static NONE: LazyLock<JobOptions> = LazyLock::new(JobOptions::default);
        self.job.as_deref().unwrap_or(&NONE)
    }

    pub fn job_mut(&mut self) -> &mut JobOptions {
        self.job.get_or_insert_default()
    }

    fn conflict(&self, ending: Ending) -> Option<&'static str> {
        let (once, elect) = (ending.is_job(), ending == Ending::Elect);
        let conflicts = [
            (self.shared && self.limit.is_some(), "shared and limit cannot be used together"),
            (
                once && (self.shared || self.limit > Some(1)),
                "once runs alone, so it takes neither shared nor limit",
            ),
            (self.shared && self.weight.is_some(), "shared and weight cannot be used together"),
            (elect && self.wait.is_some(), "elect waits for as long as it takes, so it takes no wait"),
            (elect && self.shared, "elect cannot be shared; give a limit for several leaders"),
            (elect && self.reentry == Reentry::Share, "elect cannot be reentrant"),
            (once && self.reentry == Reentry::Share, "once cannot be reentrant"),
        ];
        conflicts.into_iter().find_map(|(applies, message)| applies.then_some(message))
    }
}
