//! What a lease knows of the tick that it was taken for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_millis;
use mongo_locked_core::error::Error;
use mongo_locked_core::rules::job::time_to_finish;
use mongo_locked_core::rules::mark::Tick;
use mongo_locked_core::rules::run::RunRecord;
use mongo_locked_core::rules::time::{ClockSample, Moment, ServerTime};

use crate::engine::Lease;

pub struct Attempt {
    pub tick: Tick,
    /// From 1.
    pub number: u32,
    /// A schedule makes this run for a trigger, and does not try it again.
    pub is_triggered: bool,
    /// How many attempts the tick gets, unless this run is not counted.
    pub(crate) allowed: Option<u32>,
    /// How long after a failure the next attempt comes.
    pub(crate) retry_delay: Duration,
    pub(crate) clock: ClockSample,
    /// When the run first had an outcome, from which the other processes count the delay.
    pub(crate) ended_at: OnceLock<Moment>,
    pub(crate) is_refunded: AtomicBool,
}

impl Attempt {
    /// A lease without a tick has none.
    #[must_use]
    pub fn of(lease: &Lease) -> Option<Arc<Self>> {
        lease.extensions.get()
    }

    pub(crate) fn attach_to(self, lease: &Lease) {
        lease.extensions.get_or_insert_with(|| self);
    }

    /// For a run that has a tick and no count.
    pub(crate) fn uncounted(tick: Tick, clock: ClockSample) -> Self {
        let (allowed, retry_delay, ended_at, is_refunded) = Default::default();
        Self { tick, number: 1, is_triggered: false, allowed, retry_delay, clock, ended_at, is_refunded }
    }

    /// Whether an interrupted run gives its attempt back. One attempt means at most once, so there a body that has begun
    /// stays counted.
    pub(crate) fn refund(&self, has_begun: bool) -> bool {
        let is_due = self.allowed.is_some_and(|allowed| allowed > 1 || !has_begun);
        self.is_refunded.fetch_or(is_due, Ordering::Relaxed) || is_due
    }

    /// For a run that has ended without a success: whether its tick will not be tried again.
    pub fn is_final(&self) -> bool {
        let next_tick_at = self.clock.surely_past(self.tick.next);
        let is_too_late = self.ended_at.get().is_some_and(|at| *at + self.retry_delay >= next_tick_at);
        let is_last = |allowed| self.number >= allowed || is_too_late;
        self.is_triggered || (!self.is_refunded.load(Ordering::Relaxed) && self.allowed.is_some_and(is_last))
    }
}

/// Ends when a run that starts now has outlasted the next tick, and never for a lease without a tick.
pub fn overrun(lease: &Lease) -> impl Future<Output = Error> + Send + use<> {
    let (engine, name) = (lease.engine().clone(), lease.name.clone());
    let limit = Attempt::of(lease).map(|attempt| {
        let Attempt { tick, clock, .. } = *attempt;
        (tick, clock.surely_past(tick.next).max(engine.now() + time_to_finish(tick.gap())))
    });
    async move {
        let Some((tick, overdue_at)) = limit else { return std::future::pending().await };
        engine.sleep_until(overdue_at).await;
        let (at, next) = (instant(tick.at), instant(tick.next));
        Error::failed(&name, format!("the run for the tick {at} has outlasted the next tick, {next}"))
    }
}

/// For a tick that has had its last attempt, which was this run unless that has left the history.
pub(crate) fn failed_tick(name: &str, tick: ServerTime, last: Option<&RunRecord>) -> Error {
    let ending = last.map(|run| {
        let error = run.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        format!("; attempt {}, by {:?}, ended as {}{error}", run.attempt, run.holder, run.outcome.code())
    });
    let message = format!("the tick {} has failed and is not tried again", instant(tick));
    Error::failed(name, message + &ending.unwrap_or_default())
}

pub(crate) fn missed_ticks(name: &str, first: ServerTime, last: ServerTime) -> Error {
    let ticks = match [first, last].map(instant) {
        [first, last] if first == last => format!("the tick {first} was"),
        [first, last] => format!("the ticks from {first} to {last} were"),
    };
    Error::failed(name, format!("{ticks} missed, since no process could finish a run in time"))
}

pub(crate) fn instant(time: impl Into<SystemTime>) -> String {
    format_rfc3339_millis(time.into()).to_string().replace(".000Z", "Z")
}
