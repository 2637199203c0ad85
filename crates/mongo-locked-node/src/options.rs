//! Options as JavaScript sends them. Their types have been checked there, and the core checks their ranges.

use std::time::Duration;

use mongo_locked::__private::JobOptions;
use mongo_locked::{Builder, Close, Holder, LockRequest, Locks, parse_duration};
use serde::Deserialize;

use crate::failure::{Failure, Result};

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Span {
    Milliseconds(f64),
    Text(String),
}

impl Span {
    pub fn read(&self, argument: &str) -> Result<Duration> {
        match self {
            Self::Milliseconds(ms) => Duration::try_from_secs_f64(*ms)
                .map(|thousandfold| thousandfold / 1000)
                .map_err(|_| Failure::invalid(format!("{argument} is out of range: {ms:e} ms"))),
            Self::Text(text) => {
                parse_duration(text).map_err(|error| Failure::invalid(format!("{argument}: {error}")))
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum ProcessId {
    Number(u32),
    Text(String),
}

impl From<ProcessId> for Holder {
    fn from(id: ProcessId) -> Self {
        match id {
            ProcessId::Number(pid) => pid.into(),
            ProcessId::Text(name) => name.into(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConnectOptions {
    database: Option<String>,
    collection: Option<String>,
    holder: Option<String>,
    timeout: Option<Span>,
    create_indexes: Option<bool>,
    prefix: Option<String>,
    #[serde(default)]
    defaults: Defaults,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Defaults {
    ttl: Option<Span>,
    wait: Option<Span>,
    max_hold: Option<Span>,
}

impl ConnectOptions {
    pub fn builder(self) -> Result<Builder> {
        Ok(Locks::builder()
            .with(self.database, Builder::database)
            .with(self.collection, Builder::collection)
            .with(self.prefix, Builder::prefix)
            .with(read(self.defaults.ttl, "ttl")?, Builder::default_ttl)
            .with(read_or_forever(self.defaults.wait, "wait")?, Builder::default_wait)
            .with(read_or_forever(self.defaults.max_hold, "maxHold")?, Builder::default_max_hold)
            .with(self.holder, Builder::holder)
            .with(read(self.timeout, "timeout")?, Builder::timeout)
            .with(self.create_indexes, Builder::create_indexes))
    }
}

#[derive(Deserialize)]
pub struct CloseOptions {
    grace: Option<Span>,
    timeout: Option<Span>,
    release: Option<bool>,
}

impl CloseOptions {
    pub fn read(self) -> Result<Close> {
        Ok(Close::new()
            .with(read_or_forever(self.grace, "grace")?, Close::grace)
            .with(read_or_forever(self.timeout, "timeout")?, Close::timeout)
            .when(self.release == Some(true), Close::release))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Reentrant {
    Wait,
    #[serde(untagged)]
    Share(bool),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "the fields are the options")]
pub struct LockOptions {
    ttl: Option<Span>,
    wait: Option<Span>,
    max_hold: Option<Span>,
    shared: bool,
    limit: Option<u32>,
    weight: Option<u32>,
    reentrant: Option<Reentrant>,
    holder: Option<String>,
    every: Option<Span>,
    remember: Option<Span>,
    cron: Option<String>,
    time_zone: Option<String>,
    host_zone: Option<String>,
    attempts: Option<u32>,
    retry_delay: Option<Span>,
    catch_up: Option<Span>,
    force: bool,
    history: bool,
    share: bool,
}

impl LockOptions {
    pub fn apply<Names>(self, request: LockRequest<Names>) -> Result<LockRequest<Names>> {
        let request = request.with(read_or_forever(self.wait, "wait")?, LockRequest::wait);
        let job = JobOptions {
            every: read(self.every, "every")?,
            remember: read_or_forever(self.remember, "remember")?,
            cron: self.cron,
            time_zone: self.time_zone,
            host_zone: self.host_zone,
            attempts: self.attempts,
            retry_delay: read(self.retry_delay, "retryDelay")?,
            catch_up: read_or_forever(self.catch_up, "catchUp")?,
            force: self.force,
            history: self.history,
            share: self.share,
        };
        Ok(request
            .job(job)
            .with(read(self.ttl, "ttl")?, LockRequest::ttl)
            .with(read_or_forever(self.max_hold, "maxHold")?, LockRequest::max_hold)
            .with(self.limit, LockRequest::limit)
            .with(self.weight, LockRequest::weight)
            .with(self.holder, LockRequest::holder)
            .when(self.shared, LockRequest::shared)
            .when(matches!(self.reentrant, Some(Reentrant::Share(true))), LockRequest::reentrant)
            .when(matches!(self.reentrant, Some(Reentrant::Wait)), LockRequest::reentrant_wait))
    }
}

pub fn read(span: Option<Span>, argument: &str) -> Result<Option<Duration>> {
    span.map(|span| span.read(argument)).transpose()
}

pub fn read_or_forever(span: Option<Span>, argument: &str) -> Result<Option<Duration>> {
    match span {
        Some(Span::Text(text)) if text.trim().eq_ignore_ascii_case("forever") => Ok(Some(Duration::MAX)),
        span => read(span, argument),
    }
}

/// Calls a builder's method only for an option that was given, so that the defaults stay in the core.
pub trait Optionally: Sized {
    fn with<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }

    fn when(self, wanted: bool, set: impl FnOnce(Self) -> Self) -> Self {
        if wanted { set(self) } else { self }
    }
}

impl<Builder> Optionally for Builder {}
