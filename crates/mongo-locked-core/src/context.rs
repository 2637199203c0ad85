//! What all of a client's locks and claims share.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::call::Event;
use crate::request::Seq;
use crate::rules::record::{LeaseId, Name};
use crate::rules::time::{Grid, Moment};

/// The settings of a [`Client`](crate::Client).
#[derive(Debug, Clone)]
pub struct Config {
    /// Unique among all clients ever, since lease ids start with it.
    pub id: String,
    pub host: Arc<str>,
    pub pid: u32,
    /// How long a call tries to reach the server.
    pub timeout: Duration,
    /// How long the handshake's round trip took.
    pub round_trip: Duration,
    /// Behind a mongos only leaves and reads can share a request.
    pub is_sharded: bool,
    /// For jitter.
    pub seed: u64,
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
    /// Whether the transport is pushing notices.
    pub is_listening: bool,
    /// The watched locks that those notices cover.
    pub followed: BTreeSet<Name>,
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
            followed: BTreeSet::new(),
            reports_transitions: false,
            events: VecDeque::new(),
            leases_made: 0,
            config,
        }
    }

    pub fn new_lease_id(&mut self) -> LeaseId {
        self.leases_made += 1;
        format!("{}-{:x}", self.config.id, self.leases_made).into()
    }

    /// When a call that is made now stops trying to reach the server.
    pub fn give_up_at(&self) -> Moment {
        self.now + self.config.timeout
    }
}
