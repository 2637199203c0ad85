//! A thousand clients that want one lock. All must be served, in about their order, and waiting must cost little.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use mongo_locked_core::rules::record::SHARED;
use mongo_locked_core::rules::ticket::PLACES;
use mongo_locked_core::rules::time::Moment;
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::{SECOND, World, tell};
use crate::runtime::clock;
use crate::sync::Locking;
use crate::{Error, Lease, LockRequest, Locks, Once};

const FLEET: usize = 1000;
const MOST_PASSED: usize = 64;
const LOCK: &str = "x";

/// The time between two arrivals, which is more than the link's jitter.
const GAP: Duration = Duration::from_millis(25);

struct Fleet<'a> {
    world: &'a World,
    clients: Vec<(Locks, Arc<Link>)>,
    /// The clients' numbers in the order of their grants, with the time of each.
    served: Mutex<Vec<(usize, Moment)>>,
}

impl<'a> Fleet<'a> {
    /// On a server that takes 2,000 lone writes a second.
    fn new(world: &'a World, size: usize, round_trip: Duration) -> Self {
        *world.server.cost.locked() = Duration::from_micros(100);
        let clients = (0..size).map(|_| world.connect_over(round_trip, SECOND * 10)).collect();
        Self { world, clients, served: Mutex::default() }
    }

    /// Has the clients arrive `gap` apart, and runs `meanwhile` when all have. Ends when the living have had their turns.
    async fn take_turns(&self, gap: Duration, is_dead: impl Fn(usize) -> bool, meanwhile: impl Future) {
        let arrival = |number: usize| gap * u32::try_from(number).unwrap();
        let all_arrived = arrival(self.clients.len()) + SECOND;
        let turn = async |number: usize| {
            let (locks, link) = &self.clients[number];
            sleep(arrival(number)).await;
            if is_dead(number) {
                tokio::spawn(locks.lock(LOCK).acquire());
                sleep(all_arrived.saturating_sub(arrival(number))).await;
                return link.go_silent(SECOND * 100_000);
            }
            self.take_turn(number, locks.lock(LOCK), 1, Duration::ZERO).await;
        };
        let turns = join_all((0..self.clients.len()).map(turn));
        let meanwhile = async {
            sleep(all_arrived).await;
            meanwhile.await;
        };
        timeout(SECOND * 1000, async { tokio::join!(turns, meanwhile) }).await.expect("a client starved");
    }

    async fn take_turn(&self, number: usize, request: LockRequest, limit: u32, length: Duration) {
        let body = async |lease: Lease| {
            self.world.enter(&lease, limit);
            self.served.locked().push((number, clock::now()));
            sleep(length).await;
            Ok::<_, Error>(())
        };
        let result = request.run(body).await;
        assert!(result.is_ok() || *self.world.server.fault_rate.locked() > 0, "{result:?}");
    }

    /// The most later arrivals that went before any one client.
    fn most_passed(&self) -> usize {
        let served = self.served.locked();
        let passers =
            |turn: usize| served[..turn].iter().filter(|(other, _)| *other > served[turn].0).count();
        (0..served.len()).map(passers).max().unwrap()
    }

    /// The times between grants, from `start` on.
    fn pauses(&self, start: Moment) -> Vec<Duration> {
        let times: Vec<Moment> =
            [start].into_iter().chain(self.served.locked().iter().map(|(_, at)| *at)).collect();
        times.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    fn requests(&self) -> usize {
        self.clients.iter().map(|(_, link)| link.load().requests).sum()
    }

    /// For a minute, each client must send at most a request every other second.
    async fn assert_idle(&self) {
        let before = self.requests();
        sleep(SECOND * 60).await;
        let sent = self.requests() - before;
        assert!(sent <= self.clients.len() * 30, "{sent} requests");
    }
}

async fn lead(world: &World) -> (Locks, Lease) {
    let (locks, _) = world.connect_over(Duration::ZERO, SECOND * 10);
    let lease = locks.lock(LOCK).acquire().await.unwrap();
    world.enter(&lease, 1);
    (locks, lease)
}

#[test]
fn a_fleet_that_arrives_at_once_is_served_at_a_cost_that_hardly_grows() {
    let requests_a_grant = |size| {
        let cost = Mutex::new(0);
        tell(1, async |world| {
            let fleet = Fleet::new(world, size, Duration::ZERO);
            fleet.take_turns(Duration::ZERO, |_| false, async {}).await;
            sleep(SECOND).await;
            assert_eq!(world.server.record(LOCK).tickets, None);
            *cost.locked() = fleet.requests() / size;
        });
        *cost.locked()
    };
    let (small, large) = (requests_a_grant(300), requests_a_grant(FLEET));
    assert!(large <= 32 && large * 3 <= small * 5, "{small} and {large} requests a grant");
}

#[test]
fn a_fleet_waits_cheaply_through_a_stall_and_is_then_served_in_order() {
    for (size, round_trip) in [(300, Duration::ZERO), (FLEET, Duration::from_millis(80))] {
        tell(1, async |world| {
            let (fleet, (locks, leader)) = (Fleet::new(world, size, round_trip), lead(world).await);
            let meanwhile = async {
                fleet.assert_idle().await;
                world.server.stall(SECOND * 6);
                sleep(SECOND * 21).await;
                fleet.assert_idle().await;
                let lock = locks.inspect(LOCK).await.unwrap();
                assert_eq!((lock.waiters.len(), lock.queued), (PLACES, size - PLACES));
                leader.release().await.unwrap();
            };
            fleet.take_turns(GAP, |_| false, meanwhile).await;
            assert!(fleet.most_passed() <= MOST_PASSED, "passed by {}", fleet.most_passed());
        });
    }
}

#[test]
fn dead_tickets_hold_the_living_up_once_however_they_are_spread() {
    for is_dead in [(|number| number < 900) as fn(usize) -> bool, |number| number % 7 == 0] {
        tell(1, async |world| {
            let (fleet, (_locks, leader)) = (Fleet::new(world, FLEET, Duration::ZERO), lead(world).await);
            let freed_at = Mutex::new(Moment::ORIGIN);
            let meanwhile = async {
                leader.release().await.unwrap();
                *freed_at.locked() = clock::now();
            };
            fleet.take_turns(GAP, is_dead, meanwhile).await;
            let mut long = fleet.pauses(*freed_at.locked());
            long.retain(|pause| *pause > SECOND);
            assert!(long.len() <= 2 && long.iter().all(|pause| *pause < SECOND * 21 / 4), "{long:?}");
            assert!(fleet.most_passed() <= MOST_PASSED, "passed by {}", fleet.most_passed());
        });
    }
}

#[test]
fn a_newcomer_waits_out_a_dead_fleet_in_five_seconds() {
    for (seconds_later, wait) in [(0, 5), (2, 3), (20, 0)] {
        tell(2, async |world| {
            let (fleet, (locks, leader)) = (Fleet::new(world, 300, Duration::ZERO), lead(world).await);
            let meanwhile = async {
                leader.release().await.unwrap();
                sleep(SECOND * seconds_later).await;
                // Each request takes up to 24 ms here.
                let lease = timeout(SECOND * wait + SECOND / 5, locks.lock(LOCK).acquire()).await;
                lease.unwrap().unwrap().release().await.unwrap();
                sleep(SECOND).await;
                assert_eq!(world.server.record(LOCK).tickets, None);
            };
            fleet.take_turns(GAP, |_| true, meanwhile).await;
        });
    }
}

#[test]
fn a_fleet_is_served_under_every_kind_of_fault() {
    tell(4, async |world| {
        let fleet = Fleet::new(world, 150, Duration::from_millis(2));
        let trouble = async {
            *world.server.fault_rate.locked() = 3;
            world.server.restart(SECOND * world.server.dice.pick(&[2, 90]));
        };
        let (_locks, leader) = lead(world).await;
        fleet.take_turns(GAP, |number| number % 10 == 0, async { (trouble.await, drop(leader)) }).await;
        assert_eq!(fleet.served.locked().len(), 135);
    });
}

#[test]
fn a_fleet_runs_a_job_once() {
    tell(1, async |world| {
        let fleet = Fleet::new(world, FLEET, Duration::ZERO);
        let job = |(locks, _): &(Locks, _)| {
            locks.lock(LOCK).remember(SECOND * 60).wait(SECOND * 10).once(|_| async {
                sleep(SECOND).await;
                Ok::<_, Error>(())
            })
        };
        let outcomes = join_all(fleet.clients.iter().map(job)).await;
        let count = |wanted| outcomes.iter().filter(|outcome| outcome.as_ref().ok() == Some(&wanted)).count();
        assert_eq!((count(Once::Ran(())), count(Once::Done)), (1, FLEET - 1));
        sleep(SECOND).await;
        assert_eq!(world.server.record(LOCK).tickets, None);
    });
}

#[test]
fn readers_that_keep_coming_back_starve_neither_a_writer_nor_each_other() {
    tell(1, async |world| {
        let (fleet, (writer, _)) = (Fleet::new(world, FLEET, Duration::ZERO), world.connect());
        let read = async |number: usize| {
            for _ in 0..2 {
                fleet
                    .take_turn(number, fleet.clients[number].0.lock(LOCK).shared(), SHARED, SECOND * 3)
                    .await;
            }
        };
        let write = async {
            sleep(SECOND * 2).await;
            fleet.take_turn(FLEET, writer.lock(LOCK), 1, SECOND).await;
        };
        tokio::join!(join_all((0..FLEET).map(read)), write);
        let turn = fleet.served.locked().iter().position(|(number, _)| *number == FLEET).unwrap();
        assert!(turn.abs_diff(FLEET) <= MOST_PASSED, "the writer had turn {turn}");
    });
}

#[test]
fn a_distant_latecomer_gets_into_a_semaphore_that_others_keep_full() {
    tell(2, async |world| {
        let (fleet, (late, _)) =
            (Fleet::new(world, 4, Duration::ZERO), world.connect_over(SECOND / 12, SECOND * 10));
        let regular = async |caller: usize| {
            for _ in 0..4 {
                let length = SECOND * 2 + world.server.dice.millis(4000);
                fleet.take_turn(0, fleet.clients[caller % 4].0.lock(LOCK).limit(200), 200, length).await;
            }
        };
        let latecomer = async {
            sleep(SECOND * 5).await;
            let before = fleet.served.locked().len();
            fleet.take_turn(1, late.lock(LOCK).limit(200), 200, Duration::ZERO).await;
            let others = fleet.served.locked().len() - before;
            assert!(others <= 200, "{others} grants went first");
        };
        tokio::join!(join_all((0..600).map(regular)), latecomer);
    });
}

/// Each waiter reaches the head of the queue at about the time when it gives up.
#[test]
fn a_lock_keeps_changing_hands_in_a_crowd_that_gives_up_and_comes_back() {
    let millis = Duration::from_millis;
    for (size, wait) in [(30, millis(500)), (100, SECOND)] {
        tell(1, async |world| {
            let (fleet, start) = (Fleet::new(world, size, millis(80)), clock::now());
            let body = async |lease: Lease| {
                world.enter(&lease, 1);
                fleet.served.locked().push((0, clock::now()));
                sleep(millis(20)).await;
                Ok::<_, Error>(())
            };
            let keep_asking = async |(locks, _): &(Locks, _)| {
                while clock::now() - start < SECOND * 20 {
                    sleep(world.server.dice.millis(200)).await;
                    drop(locks.lock(LOCK).wait(wait).run(body).await);
                }
            };
            join_all(fleet.clients.iter().map(keep_asking)).await;
            let pauses = fleet.pauses(start);
            assert!(pauses.len() >= 30 && pauses.iter().all(|pause| *pause < SECOND * 2), "{pauses:?}");
        });
    }
}
