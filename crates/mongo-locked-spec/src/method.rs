//! The kinds of call that take a lock, and the defaults of each.

use std::time::Duration;

use crate::invalid::Result;
use crate::limits::{self, DEFAULT_TTL};
use crate::spec::Spec;

/// What a call does with its lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// Waits for a lease that has no body.
    Acquire,
    /// As `Acquire`, but by default it tries once.
    TryAcquire,
    /// Takes a fixed lease.
    AcquireLock,
    /// Takes over a detached lease, without a body.
    Resume,
    /// Waits for its locks and runs a body.
    Run,
    /// As `Run`, but by default it tries once, as the macro does. With a rate it waits, or most calls would be skipped.
    TryRun,
    /// Takes over a detached lease and runs a body.
    RunResumed,
    /// Runs a body unless the job is done.
    Once,
    Schedule,
    Elect,
    /// Is a candidate for its share of many locks.
    Spread,
    /// Takes no lock, and only waits for its rate.
    Throttle,
}

impl Method {
    pub fn has_body(self) -> bool {
        !matches!(self, Self::Acquire | Self::TryAcquire | Self::AcquireLock | Self::Resume | Self::Throttle)
    }

    pub fn is_job(self) -> bool {
        matches!(self, Self::Once | Self::Schedule)
    }

    pub fn resumes(self) -> bool {
        matches!(self, Self::Resume | Self::RunResumed)
    }
}

/// A client's values for the options that a call leaves out.
#[derive(Debug, Clone, Copy)]
pub struct Defaults {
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
    pub fn validate(&self) -> Result<()> {
        limits::check_ttl(self.ttl)?;
        limits::check_duration("max hold", self.max_hold, limits::MAX_HOLD)
    }

    /// The times that hold for one call. A client's `wait` and `max_hold` are meant for requests, so they do not bind a job
    /// or a leader, which may run for hours, nor the wait for a shared value.
    #[must_use]
    pub fn for_call(self, method: Method, spec: &Spec) -> Self {
        let wait = match method {
            Method::Acquire | Method::Run => self.wait,
            Method::Elect | Method::Throttle => Duration::MAX,
            Method::TryRun if spec.rate.is_some() => Duration::MAX,
            Method::Once if spec.share => Duration::MAX,
            _ => Duration::ZERO,
        };
        let is_unbounded = method.is_job() || matches!(method, Method::Elect | Method::AcquireLock);
        Self {
            ttl: spec.ttl.unwrap_or(self.ttl),
            wait: spec.wait.unwrap_or(wait),
            max_hold: spec.max_hold.unwrap_or(if is_unbounded { Duration::MAX } else { self.max_hold }),
        }
    }
}
