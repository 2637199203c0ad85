//! What all of a client's locks and claims share.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::call::{Answer, CallId, Event};
use crate::crowds::Crowds;
use crate::error::Result;
use crate::request::Seq;
use crate::rules::record::{LeaseId, LockRecord, Name, client_of};
use crate::rules::time::{ClockSample, Grid, Moment};
use crate::rules::timeline::{FASTEST_POLL, overtime};

/// The settings of a [`Client`](crate::Client).
#[derive(Debug, Clone)]
pub struct Config {
    /// Lease ids start with it, which tells the leases of different clients apart.
    pub id: String,
    pub host: Arc<str>,
    pub pid: u32,
    /// How long a call tries to reach the server.
    pub timeout: Duration,
    /// How long the handshake's round trip took.
    pub round_trip: Duration,
    /// Seeds the random delays that keep clients from acting in step.
    pub seed: u64,
    /// Gives bits that no other process gets, even one that was restored from the same snapshot of memory.
    pub random: fn() -> u64,
    /// The [window](crate::rules::timeline::PASS_ON_WINDOW) for passing a lock on, or zero where a write takes no time.
    pub pass_on_window: Duration,
}

impl Config {
    /// How long a client with this `timeout` leaves one request unanswered before it cancels it.
    pub fn request_deadline(timeout: Duration) -> Duration {
        timeout.clamp(Duration::from_secs(2), Duration::from_mins(1))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Context {
    pub config: Config,
    pub now: Moment,
    pub grid: Grid,
    /// How long a request has lately taken.
    pub round_trip: Duration,
    /// The number of the last request that was sent.
    pub last_seq: Seq,
    /// Whether the transport is pushing notices, so that waiters need not poll.
    pub is_listening: bool,
    /// The client is closing or its process is exiting, so nothing is put off.
    pub is_ending: bool,
    /// The watched locks that those notices cover.
    pub followed: BTreeSet<Name>,
    pub crowds: Crowds,
    pub reports_transitions: bool,
    pub events: VecDeque<Event>,
    leases_made: u64,
}

impl Context {
    pub fn new(config: Config) -> Self {
        Self {
            now: Moment::ORIGIN,
            grid: Grid { offset: fastrand::Rng::with_seed(config.seed).u64(..) },
            round_trip: config.round_trip,
            last_seq: 0,
            is_listening: false,
            is_ending: false,
            followed: BTreeSet::new(),
            crowds: Crowds::default(),
            reports_transitions: false,
            events: VecDeque::new(),
            leases_made: 0,
            config,
        }
    }

    pub fn new_lease_id(&mut self) -> LeaseId {
        self.leases_made += 1;
        format!("{}-{:x}.{:x}", self.config.id, self.leases_made, (self.config.random)()).into()
    }

    /// Answers a call, with nothing to report.
    pub fn answer(&mut self, call: CallId, answer: Result<Answer>) {
        self.events.push_back(Event::Answer { call, answer, report: None });
    }

    /// When a call that is made now stops trying to reach the server.
    pub fn give_up_at(&self) -> Moment {
        self.now + self.config.timeout
    }

    /// The same for a call that has this much of its `wait` left, if it has one.
    pub fn give_up_after(&self, wait_left: Option<Duration>) -> Moment {
        let overdue = wait_left.map(|left| self.now + left + overtime(self.round_trip));
        overdue.into_iter().fold(self.give_up_at(), Moment::min)
    }

    /// About how long a lock stands idle between two clients: for a leave, and for the poll that finds it.
    pub fn hand_off(&self) -> Duration {
        (self.round_trip + FASTEST_POLL) * 2
    }

    pub fn is_alone_in(&self, record: &LockRecord) -> bool {
        matches!(&record.leases[..], [only] if client_of(&only.id) == self.config.id)
    }

    pub fn note_record(&mut self, lock: &Name, record: &LockRecord) {
        if !record.leases.is_empty() && !self.is_alone_in(record) {
            self.crowds.on_met(lock, self.now);
        }
    }

    /// Where a write takes no time, callers have nothing to be wary of.
    pub fn note_refusal(&mut self, lock: &Name, wait: Duration, clock: ClockSample) {
        if !self.config.pass_on_window.is_zero() {
            self.crowds.on_refused(lock, wait, clock, self.grid);
        }
    }

    /// Whether the reply to a request that was `sent` then is fresh enough to pass a lock on by. A revocation waits out
    /// the same window before it returns, so the next holder cannot miss it.
    pub fn is_recent(&self, sent: Moment) -> bool {
        self.now - sent < self.config.pass_on_window
    }
}
