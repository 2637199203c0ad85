//! Requests for jobs: those that have a schedule or keep a history, and the options of all that run once.

use std::fmt::Display;
use std::time::Duration;

use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::rules::limits;
use mongo_locked_core::rules::mark::{Memory, Tick, Yield};
use mongo_locked_core::rules::schedule::Policy;
use mongo_locked_cron::{ATTEMPTS, Timetable};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lease::Lease;
use super::request::{Ending, LockRequest};
use super::turn::described;
use crate::recipes::elect::Election;
use crate::recipes::once::Once;
use crate::recipes::schedule::Schedule;
use crate::recipes::value::Shared;
use crate::sync::block_on;

const DEFAULT_ATTEMPTS: u32 = 3;

/// What a [`LockRequest`] is for after [`cron`](LockRequest::cron) or [`history`](LockRequest::history). The error
/// type of its body needs `Display`, since the history keeps the message.
#[derive(Debug, Clone)]
pub struct Job<Names = String>(Names);

/// The bindings fill these in directly.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "each field is the method of `LockRequest` with the same name")]
pub struct JobOptions {
    pub every: Option<Duration>,
    pub remember: Option<Duration>,
    pub cron: Option<String>,
    pub time_zone: Option<String>,
    /// The zone of a runtime that has its own, as an IANA name or as minutes east of UTC.
    pub host_zone: Option<String>,
    pub attempts: Option<u32>,
    pub retry_delay: Option<Duration>,
    pub catch_up: Option<Duration>,
    pub force: bool,
    pub history: bool,
    pub share: bool,
}

/// The marks that a job yields to, and the one that its success leaves.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Marks {
    pub yields_to: Option<Yield>,
    pub memory: Option<Memory>,
}

impl LockRequest {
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
    pub fn cron(mut self, cron: impl Into<String>) -> LockRequest<Job> {
        self.options.job_mut().cron = Some(cron.into());
        self.renamed(Job)
    }

    /// Makes a schedule of a request with [`every`](Self::every), as `schedule` does with `cron`.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a bad option.
    pub fn schedule(self) -> Result<Schedule> {
        Schedule::new(self)
    }

    /// Keeps this call's run for [`Locks::history`](crate::Locks::history), as a job with ticks always does. Put
    /// it after `every` or `remember`.
    pub fn history(mut self) -> LockRequest<Job> {
        self.options.job_mut().history = true;
        self.renamed(Job)
    }
}

impl LockRequest<Vec<String>> {
    /// Keeps this call's run in the [history](crate::Locks::history) of each name.
    pub fn history(mut self) -> LockRequest<Job<Vec<String>>> {
        self.options.job_mut().history = true;
        self.renamed(Job)
    }
}

impl<Names> LockRequest<Names> {
    /// The IANA name of the zone that [`cron`](LockRequest::cron) is in. Without one, an expression is refused if this
    /// host's zone and UTC would give different ticks. A job at a fixed time runs once on both days when the clocks change.
    pub fn time_zone(mut self, time_zone: impl Into<String>) -> Self {
        self.options.job_mut().time_zone = Some(time_zone.into());
        self
    }

    /// How many runs may begin for one tick: 1 to 1,000, by default 3. A run that is interrupted does not count, unless this
    /// is 1, which means at most once.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.options.job_mut().attempts = Some(attempts);
        self
    }

    /// For a [`Schedule`]: how long after a failure or a death the next attempt comes. By default it is 10 s, and then six
    /// times longer each time, up to an hour and to a quarter of the gap between the ticks.
    pub fn retry_delay(mut self, retry_delay: Duration) -> Self {
        self.options.job_mut().retry_delay = Some(retry_delay);
        self
    }

    /// For a [`Schedule`]: how late the latest tick may start, if it was missed in downtime or behind
    /// a long run. By default it may until the next tick.
    pub fn catch_up(mut self, catch_up: Duration) -> Self {
        self.options.job_mut().catch_up = Some(catch_up);
        self
    }
}

impl LockRequest<Job> {
    /// Makes a schedule, for every process to [`run`](Schedule::run).
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a bad option, or if the client has a schedule with this
    /// name and other ticks.
    pub fn schedule(self) -> Result<Schedule> {
        Schedule::new(self.plain())
    }

    /// Makes an election that keeps each term of office in the history.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a bad name or option.
    pub fn elect(self) -> Result<Election> {
        self.plain().elect()
    }

    /// Runs `body` unless the job is done, as `once` does on any request. A tick is done after one success, and
    /// has [failed](Once::Failed) when its [`attempts`](Self::attempts) have ended without one.
    ///
    /// # Errors
    ///
    /// As for any request. A tick's attempt that cannot be counted does not start. Any other failure to write the
    /// history is only a warning.
    ///
    /// # Cancel safety
    ///
    /// As for any request. A body that is dropped has been interrupted.
    pub async fn once<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<Once<T>, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error> + Display,
    {
        self.plain().run_once(body, described).await
    }

    /// The blocking form of `once`.
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn once_blocking<T, E: From<Error> + Display>(
        self,
        body: impl FnOnce(Lease) -> Result<T, E>,
    ) -> Result<Once<T>, E> {
        block_on(self.once(|lease| std::future::ready(body(lease))))
    }

    /// Shares the result of `body`, as `share` does on any request, and keeps the run in the history.
    ///
    /// # Errors
    ///
    /// As for any request.
    ///
    /// # Cancel safety
    ///
    /// As for any request. A body that is dropped has been interrupted.
    pub async fn share<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<Shared<T>, E>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>>,
        E: From<Error> + Display,
    {
        self.plain().run_shared(body, described).await
    }

    /// The blocking form of `share`.
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn share_blocking<T, E>(self, body: impl FnOnce(Lease) -> Result<T, E>) -> Result<Shared<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error> + Display,
    {
        block_on(self.share(|lease| std::future::ready(body(lease))))
    }

    /// Runs `body` under the lock, as `run` does on any request, and keeps the run in the history.
    ///
    /// # Errors
    ///
    /// As for any request. A failure to write the history is only a warning.
    ///
    /// # Cancel safety
    ///
    /// As for any request. A body that is dropped has been interrupted.
    pub async fn run<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error> + Display,
    {
        self.plain().begin().await?.run_with(body, described).await
    }

    /// The blocking form of `run`.
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn run_blocking<T, E: From<Error> + Display>(
        self,
        body: impl FnOnce(Lease) -> Result<T, E>,
    ) -> Result<T, E> {
        block_on(self.run(|lease| std::future::ready(body(lease))))
    }
}

impl LockRequest<Job<Vec<String>>> {
    /// Runs `body` under the locks, as `run` does on any request for several, and keeps the run in each history.
    ///
    /// # Errors
    ///
    /// As for any request. A failure to write a history is only a warning.
    ///
    /// # Cancel safety
    ///
    /// As for any request. A body that is dropped has been interrupted.
    pub async fn run<T, E, F>(self, body: impl FnOnce(Vec<Lease>) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error> + Display,
    {
        let turn = self.plain().begin().await?;
        let leases = turn.leases();
        turn.run(async move { body(leases).await }, described).await
    }

    /// The blocking form of `run`.
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn run_blocking<T, E: From<Error> + Display>(
        self,
        body: impl FnOnce(Vec<Lease>) -> Result<T, E>,
    ) -> Result<T, E> {
        block_on(self.run(|leases| std::future::ready(body(leases))))
    }
}

impl<Names> LockRequest<Job<Names>> {
    fn plain(self) -> LockRequest<Names> {
        self.renamed(|Job(names)| names)
    }
}

impl JobOptions {
    /// Whether these options are for `once`, rather than for a plain run.
    #[must_use]
    pub fn runs_once(&self) -> bool {
        self.has_ticks() || self.remember.is_some()
    }

    fn has_ticks(&self) -> bool {
        self.every.is_some() || self.cron.is_some()
    }

    /// A shared value is computed until there is one, since its callers cannot do without.
    pub(crate) fn counts_attempts(&self) -> bool {
        self.has_ticks() && !self.share
    }

    pub(crate) fn timetable(&self) -> Result<Option<Timetable>> {
        let (zone, host_zone) = (self.time_zone.as_deref(), self.host_zone.as_deref());
        let timetable = self.cron.as_deref().map(|cron| Timetable::on_host(cron, zone, host_zone));
        Ok(timetable.transpose().map_err(Error::invalid)?.or(self.every.map(Timetable::every)))
    }

    pub(crate) fn attempts(&self) -> u32 {
        self.attempts.unwrap_or(DEFAULT_ATTEMPTS)
    }

    pub(crate) fn policy(&self, waits: bool) -> Policy {
        let (attempts, catch_up) = (self.attempts(), self.catch_up.unwrap_or(Duration::MAX));
        Policy { attempts, retry_delay: self.retry_delay, catch_up, waits }
    }

    pub(crate) fn marks(&self, tick: Option<Tick>) -> Marks {
        let memory = tick.map(|tick| Memory::Until(tick.next)).or(self.remember.map(Memory::lasting));
        Marks {
            yields_to: (!self.force).then(|| tick.map_or(Yield::Any, Yield::Tick)),
            memory: memory.filter(|_| self.share || !self.force),
        }
    }

    pub(super) fn check(&self, ending: Ending) -> Result<()> {
        self.every
            .into_iter()
            .try_for_each(|every| limits::check_duration("every", every, limits::PERIOD))?;
        let mut remember = self.remember.into_iter().filter(|time| *time != Duration::MAX);
        remember.try_for_each(|time| limits::check_duration("remember", time, limits::MARK))?;
        if !ATTEMPTS.contains(&self.attempts()) {
            let (least, most) = ATTEMPTS.into_inner();
            return Err(Error::invalid(format!(
                "attempts must be {least} to {most}, not {}",
                self.attempts()
            )));
        }
        let (once, schedule) = (ending == Ending::Once, ending == Ending::Schedule);
        let (has_cron, has_ticks, remembers) =
            (self.cron.is_some(), self.has_ticks(), self.remember.is_some());
        let conflicts = [
            (self.every.is_some() && remembers, "every and remember cannot be used together"),
            (has_cron && (self.every.is_some() || remembers), "cron cannot be used with every or remember"),
            (!once && remembers, "remember is only for once"),
            (!once && !schedule && has_cron, "cron is only for once and schedule"),
            (!once && !schedule && has_ticks, "every is only for once and schedule"),
            (once && !self.runs_once(), "once needs every or remember, or cron"),
            (schedule && !has_ticks, "schedule needs cron or every"),
            (!once && self.force, "force is only for once"),
            (!has_cron && self.time_zone.is_some(), "time zone needs cron"),
            (!has_ticks && self.attempts.is_some(), "attempts needs cron or every"),
            (
                self.share && self.attempts.is_some(),
                "a shared value is computed until there is one, so share takes no attempts",
            ),
            (!schedule && self.retry_delay.is_some(), "retry delay is only for schedule"),
            (!schedule && self.catch_up.is_some(), "catch up is only for schedule"),
            (self.history && !ending.has_body(), "history is only for a call with a body"),
        ];
        conflicts
            .into_iter()
            .find(|(applies, _)| *applies)
            .map_or(Ok(()), |(_, message)| Err(Error::invalid(message)))
    }
}
