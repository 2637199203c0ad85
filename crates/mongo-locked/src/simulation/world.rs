//! The clients of one run, and the checks that every grant must pass.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use mongo_locked_core::Config;
use mongo_locked_core::rules::record::joint_limit;
use mongo_locked_core::rules::time::Moment;
use tokio::time::sleep;

use super::link::Link;
use super::server::Server;
use crate::engine::telemetry::Pending;
use crate::engine::{Connected, Engine, Settings};
use crate::runtime::Runtime;
use crate::runtime::clock::{self, Clock};
use crate::sync::Locking;
use crate::{Error, Lease, LockRequest, Locks};

pub(super) const SECOND: Duration = Duration::from_secs(1);

/// The window and one probe.
const MOST_IN_FLIGHT: usize = 45;

pub(super) struct World {
    pub server: Arc<Server>,
    /// Everyone who has started on a grant.
    pub tenants: Mutex<Vec<Tenant>>,
    pub links: Mutex<Vec<Arc<Link>>>,
    /// The locks and tokens that someone has asked to revoke.
    pub revoked: Mutex<Vec<(String, i64)>>,
    trace: Mutex<Vec<String>>,
}

pub(super) struct Tenant {
    pub name: String,
    pub token: i64,
    pub limit: u32,
    pub weight: u32,
    /// Whether it still believes that it has the lock.
    pub is_inside: Box<dyn Fn() -> bool>,
}

impl World {
    pub fn new(server: Server) -> Self {
        Self {
            server: Arc::new(server),
            tenants: Mutex::default(),
            links: Mutex::default(),
            revoked: Mutex::default(),
            trace: Mutex::default(),
        }
    }

    pub fn connect(&self) -> (Locks, Arc<Link>) {
        self.connect_over(Duration::ZERO, SECOND * self.server.dice.pick(&[10, 300]))
    }

    pub fn connect_over(&self, round_trip: Duration, timeout: Duration) -> (Locks, Arc<Link>) {
        let (link, mut links) = (Arc::new(Link::new(self.server.clone(), round_trip)), self.links.locked());
        let (id, seed) = (format!("client{:04}", links.len()), self.server.dice.below(u64::MAX));
        links.push(link.clone());
        let config = Config {
            id: id.clone(),
            host: "host".into(),
            pid: 1,
            timeout,
            round_trip,
            seed,
            random: || 0,
            pass_on_window: mongo_locked_core::rules::timeline::PASS_ON_WINDOW,
        };
        let (settings, transport) = (Settings { holder: Some(id), ..Settings::default() }, link.clone());
        let connector = Box::new(move |config| {
            let connected =
                Connected { transport: transport.clone(), config, place: None, warning: Pending::NONE };
            std::future::ready(Ok(connected)).boxed()
        });
        (Locks(Engine::start(&settings, config, Runtime::current(Clock::Real), connector)), link)
    }

    pub fn log(&self, line: &str) {
        self.trace.locked().push(format!("{:?} {line}", clock::now() - Moment::ORIGIN));
    }

    pub fn check(&self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            self.server.violations.locked().push(format!(
                "{:?} {}",
                clock::now() - Moment::ORIGIN,
                violation()
            ));
        }
    }

    /// A new grant must bring a token of its own.
    pub fn admit(&self, new: Tenant) {
        let is_used = |other: &Tenant| other.name == new.name && other.token == new.token;
        self.check(!self.tenants.locked().iter().any(is_used), || {
            format!("the token {} of {} was used before", new.token, new.name)
        });
        self.seat(new);
    }

    /// Whoever enters must find every conflicting holder already told, and bring no lower token.
    fn seat(&self, new: Tenant) {
        let Tenant { name, token, limit, weight, .. } = &new;
        self.log(&format!("{token} enters {name} with limit {limit}"));
        let mut tenants = self.tenants.locked();
        let earlier = || tenants.iter().filter(|other| other.name == *name);
        for other in earlier().filter(|other| joint_limit(other.limit, *limit) <= 1) {
            self.check(!(other.is_inside)(), || format!("{token} entered {name} beside {}", other.token));
            // A lease that has travelled enters again with its token.
            self.check(other.token <= *token, || format!("{token} entered {name} after {}", other.token));
        }
        let others = || earlier().filter(|other| (other.is_inside)());
        let inside: u32 = others().map(|other| other.weight).sum();
        let lowest = others().map(|other| other.limit).fold(*limit, u32::min);
        self.check(inside + weight <= lowest, || format!("{token} found {inside} inside {name}"));
        tenants.push(new);
    }

    pub fn enter(&self, lease: &Lease, limit: u32) {
        self.admit(self.tenant(lease, limit));
    }

    pub fn enter_resumed(&self, lease: &Lease, limit: u32) {
        let is_twin = |other: &Tenant| {
            other.name == lease.name() && other.token == lease.token() && (other.is_inside)()
        };
        self.check(!self.tenants.locked().iter().any(is_twin), || format!("{lease:?} is held twice"));
        self.seat(self.tenant(lease, limit));
    }

    fn tenant(&self, lease: &Lease, limit: u32) -> Tenant {
        self.check(lease.is_held(), || format!("a body started without {lease:?}"));
        self.check_deadline(lease);
        let (name, token, lease) = (lease.name().to_owned(), lease.token(), lease.inner.clone());
        Tenant { name, token, limit, weight: lease.weight, is_inside: Box::new(move || lease.is_held()) }
    }

    /// A job of some length, which sometimes fails.
    pub async fn work(&self, lease: &Lease) -> Result<(), Error> {
        let dice = &self.server.dice;
        let length = dice.millis(dice.pick(&[5, 100, 4000]));
        sleep(length / 2).await;
        let was_held = lease.is_held();
        self.check_deadline(lease);
        sleep(length / 2).await;
        self.check(was_held || !lease.is_held(), || format!("{lease:?} came back after it was lost"));
        if dice.below(8) == 0 { Err(Error::invalid("the job failed")) } else { Ok(()) }
    }

    pub async fn hold(&self, request: LockRequest, limit: u32) -> Result<(), Error> {
        let body = |lease| async move {
            self.enter(&lease, limit);
            self.work(&lease).await
        };
        request.run(body).await
    }

    /// Returns the trace and the violations.
    pub fn finish(&self) -> (Vec<String>, Vec<String>) {
        for load in self.links.locked().iter().map(|link| link.load()) {
            self.check(load.most_in_flight <= MOST_IN_FLIGHT, || {
                format!("a client overran its window: {load:?}")
            });
        }
        (self.trace.locked().clone(), self.server.violations.locked().clone())
    }

    /// A holder's deadline must come before its lease expires, even by the slowest server's clock.
    fn check_deadline(&self, lease: &Lease) {
        let stored =
            self.server.record(lease.name()).leases.into_iter().find(|stored| stored.token == lease.token());
        let left = stored.map_or(Duration::ZERO, |stored| stored.expires_at - self.server.store.now());
        self.check(!lease.is_held() || lease.inner.time_to_stop() <= left, || {
            format!("{lease:?} has only {left:?} left")
        });
    }
}
