//! The real engine over the memory store, in virtual time, with requests that are lost, late and repeated.
//!
//! A run depends on its seed alone. `SEEDS=5000` runs more of them, and `SEED=17` replays one with its trace.

mod link;
mod stories;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

pub(crate) use self::link::Link;
use self::link::{MAX_SKEW_MS, Server};
use crate::api::locks::Client;
use crate::engine::Engine;
use crate::engine::telemetry::Telemetry;
use crate::transport::Store;
use mongo_locked_core::rules::record::SHARED;
use mongo_locked_core::rules::time::Moment;

use crate::sync::Locking;
use crate::{Error, ErrorKind, Lease, LockRequest, Locks, Revoke, clock};

const NAMES: [&str; 2] = ["x", "y"];
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Dice(Arc<Mutex<fastrand::Rng>>);

impl Dice {
    fn below(&self, bound: u64) -> u64 {
        self.0.locked().u64(..bound)
    }

    fn millis(&self, most: u64) -> Duration {
        Duration::from_millis(self.below(most + 1))
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.0.locked().usize(..choices.len())]
    }
}

struct World {
    server: Arc<Server>,
    /// Every lease that a body was started on, with its limit.
    grants: Mutex<Vec<(Lease, u32)>>,
    trace: Mutex<Vec<String>>,
}

impl World {
    fn log(&self, line: &str) {
        self.trace.locked().push(format!("{:?} {line}", clock::now() - Moment::ORIGIN));
    }

    fn check(&self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            self.server.violations.locked().push(format!(
                "{:?} {}",
                clock::now() - Moment::ORIGIN,
                violation()
            ));
        }
    }

    /// Whoever enters must find every conflicting holder already told, and bring a higher token.
    fn enter(&self, lease: &Lease, limit: u32) {
        self.log(&format!("enters {lease:?} with limit {limit}"));
        self.check(lease.is_held(), || format!("a body started without {lease:?}"));
        self.check_deadline(lease);
        let mut grants = self.grants.locked();
        let earlier = || grants.iter().filter(|(other, _)| other.name() == lease.name());
        for (other, other_limit) in earlier().filter(|(_, other_limit)| *other_limit != limit || limit == 1) {
            self.check(!other.is_held(), || {
                format!("{lease:?} entered beside {other:?} with limit {other_limit}")
            });
            self.check(other.token() < lease.token(), || format!("{lease:?} came after {other:?}"));
        }
        let inside = earlier().filter(|(other, _)| other.is_held()).count();
        self.check(inside < limit as usize, || format!("{lease:?} found {inside} inside"));
        grants.push((lease.view(), limit));
    }

    /// A holder's deadline must come before its lease expires, even by the slowest server's clock.
    fn check_deadline(&self, lease: &Lease) {
        let stored =
            self.server.record(lease.name()).leases.into_iter().find(|stored| stored.token == lease.token());
        let left = stored.map_or(Duration::ZERO, |stored| stored.expires_at - self.server.store.now());
        self.check(!lease.is_held() || lease.time_to_stop() <= left, || {
            format!("{lease:?} has only {left:?} left")
        });
    }

    async fn work(&self, lease: &Lease) -> Result<(), Error> {
        let dice = &self.server.dice;
        let length = dice.millis(dice.pick(&[5, 100, 4000]));
        sleep(length / 2).await;
        let was_held = lease.is_held();
        self.check_deadline(lease);
        sleep(length / 2).await;
        self.check(was_held || !lease.is_held(), || format!("{lease:?} came back after it was lost"));
        if dice.below(8) == 0 { Err(Error::invalid("the job failed")) } else { Ok(()) }
    }

    async fn hold(&self, request: LockRequest, limit: u32) -> Result<(), Error> {
        let body = |lease| async move {
            self.enter(&lease, limit);
            self.work(&lease).await
        };
        request.run(body).await
    }

    async fn run_once(&self, request: LockRequest) -> Result<(), Error> {
        let asked_at = self.server.now();
        let body = |lease: Lease| async move {
            self.enter(&lease, 1);
            let last = self.server.record(lease.name()).last;
            let remembered =
                last.filter(|mark| mark.until > self.server.now() + SECOND / 4 && mark.until > asked_at);
            self.check(remembered.is_none(), || format!("{lease:?} ran a job that was done"));
            self.work(&lease).await
        };
        request.remember(SECOND * 3).once(body).await.map(drop)
    }

    async fn call(&self, locks: &Locks) -> Result<(), Error> {
        let dice = &self.server.dice;
        let (name, ttl) = (dice.pick(&NAMES), SECOND * dice.pick(&[1, 3, 30]));
        let wait = dice.pick(&[Duration::ZERO, SECOND / 50, SECOND * 2, Duration::MAX]);
        let request =
            locks.lock(name).ttl(ttl).wait(wait).max_hold(dice.pick(&[SECOND, Duration::MAX, Duration::MAX]));
        match dice.below(12) {
            0..4 => self.hold(request, 1).await,
            4 | 5 => self.hold(request.shared(), SHARED).await,
            6 | 7 => self.hold(request.limit(2), 2).await,
            8 => self.run_once(request).await,
            9 => timeout(dice.millis(30), self.hold(request, 1)).await.unwrap_or(Ok(())),
            10 => {
                let body = |leases: Vec<Lease>| async move {
                    for lease in &leases {
                        self.enter(lease, 1);
                    }
                    self.work(&leases[0]).await
                };
                locks.lock_all(dice.pick(&[["x", "y"], ["y", "x"]])).ttl(ttl).wait(wait).run(body).await
            }
            _ => match self.server.record(name).leases.first() {
                Some(lease) => locks.revoke(name, Revoke::token(lease.token)).await.map(drop),
                None => Ok(()),
            },
        }
    }

    /// Bursts of calls, with pauses in which records are purged and stragglers land.
    async fn caller(&self, locks: &Locks, link: &Link) {
        let dice = &self.server.dice;
        for _ in 0..6 {
            sleep(dice.millis(dice.pick(&[0, 50, 2000, 2000, 200_000]))).await;
            if dice.below(100) < *self.server.fault_rate.locked() {
                link.go_silent(dice.millis(dice.pick(&[500, 8000, 120_000])));
                *self.server.skew.locked() = dice.millis(MAX_SKEW_MS);
            }
            let result = self.call(locks).await;
            self.log(&format!("returns {result:?}"));
            let Err(error) = result else { continue };
            self.check(error.kind() != ErrorKind::Busy || error.holder().is_some(), || {
                format!("nobody holds: {error}")
            });
            let was_cut_short =
                matches!(error.reason(), Some(crate::LossReason::MaxHold | crate::LossReason::Revoked));
            let expected =
                was_cut_short || matches!(error.kind(), ErrorKind::Busy | ErrorKind::InvalidArgument);
            self.check(expected || *self.server.fault_rate.locked() > 0, || {
                format!("without any fault: {error}")
            });
        }
    }

    fn connect(&self, number: usize) -> (Locks, Link) {
        let (link, id) = (Link::new(self.server.clone()), format!("client{number}"));
        let timeout = SECOND * self.server.dice.pick(&[10, 300]);
        let engine = Engine::start(Store::Simulated(link.clone()), id.clone(), timeout, Telemetry::default());
        let client = Client {
            hosts: String::new(),
            engine,
            holder: id.into(),
            database: String::new(),
            collection: String::new(),
        };
        (Locks(Arc::new(client)), link)
    }

    async fn run(&self) {
        let clients: Vec<_> = (0..3).map(|number| self.connect(number)).collect();
        let crowd = self.server.dice.pick(&[1, 2, 6]);
        let callers = clients.iter().flat_map(|(locks, link)| (0..crowd).map(|_| self.caller(locks, link)));
        let finished = timeout(SECOND * 7200, join_all(callers)).await;
        self.check(finished.is_ok(), || "a caller starved".to_owned());

        // Once the faults end and the stragglers have landed and expired, every lock is free.
        *self.server.fault_rate.locked() = 0;
        sleep(SECOND * 240).await;
        let (locks, _) = self.connect(clients.len());
        for name in NAMES {
            let result = self.hold(locks.lock(name).wait(Duration::ZERO), 1).await;
            let free = result.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::InvalidArgument);
            self.check(free, || format!("no recovery: {result:?}"));
        }
    }
}

/// Returns the trace and the violations.
fn simulate(seed: u64, story: impl AsyncFnOnce(&World)) -> (Vec<String>, Vec<String>) {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        clock::VIRTUAL_START.set(Some(tokio::time::Instant::now()));
        let server = Server::new(Dice(Arc::new(Mutex::new(fastrand::Rng::with_seed(seed)))));
        let world = World { server: Arc::new(server), grants: Mutex::default(), trace: Mutex::default() };
        story(&world).await;
        (world.trace.locked().clone(), world.server.violations.locked().clone())
    })
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

#[test]
fn the_guarantees_hold_under_every_seed() {
    let seeds = setting("SEED").map_or(0..setting("SEEDS").unwrap_or(100), |seed| seed..seed + 1);
    let mut grants = 0;
    for seed in seeds.clone() {
        let (trace, violations) = simulate(seed, World::run);
        if setting("SEED").is_some() {
            println!("{}", trace.join("\n"));
        }
        assert!(violations.is_empty(), "replay with SEED={seed}: {violations:#?}");
        grants += trace.iter().filter(|line| line.contains("enters")).count();
    }
    println!("{} seeds, {grants} grants", seeds.clone().count());
    assert!(grants > seeds.count() * 2);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert_eq!(simulate(seed, World::run), simulate(seed, World::run));
    }
}
