//! Callers that keep asking for one lock, on a server whose commands cost what they really do. The lock must stay in use.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use mongo_locked_core::rules::record::SHARED;
use tokio::time::sleep;

use super::{SECOND, World, tell};
use crate::runtime::clock;
use crate::sync::Locking;
use crate::{Error, ErrorKind, Lease, Locks};

const MILLI: Duration = Duration::from_millis(1);
const WARM_UP: Duration = Duration::from_secs(2);
const WINDOW: Duration = Duration::from_secs(6);

#[derive(Debug, Clone, Copy)]
struct Crowd {
    clients: usize,
    callers: usize,
    limit: u32,
    turn: Duration,
    wait: Duration,
}

const BRIEF: Crowd = Crowd {
    clients: 20,
    callers: 20,
    limit: 1,
    turn: Duration::from_millis(20),
    wait: Duration::from_millis(100),
};

#[derive(Debug)]
struct Outcome {
    /// The share of the lock's places that was in use.
    usage: f64,
    /// How long after the end of its wait the slowest refusal came.
    most_late: Duration,
    fewest_turns: usize,
}

fn connect(world: &World, count: usize) -> Vec<Locks> {
    world.server.work_as_measured();
    (0..count).map(|_| world.connect_over(Duration::ZERO, SECOND * 10).0).collect()
}

async fn contend(world: &World, Crowd { clients, callers, limit, turn, wait }: Crowd) -> Outcome {
    let (clients, from) = (connect(world, clients), clock::now() + WARM_UP);
    let (used, most_late) = (Cell::new(Duration::ZERO), Cell::new(Duration::ZERO));
    let body = async |lease: Lease| {
        world.enter(&lease, limit);
        let start = clock::now();
        sleep(turn).await;
        used.update(|used| used + (clock::now().min(from + WINDOW) - start.max(from)));
        Ok::<_, Error>(())
    };
    let keep_asking = async |caller: usize| {
        sleep(world.server.dice.millis(500)).await;
        let mut turns = 0;
        while clock::now() < from + WINDOW {
            let asked = clock::now();
            match clients[caller % clients.len()].lock("x").limit(limit).wait(wait).run(body).await {
                Ok(()) => turns += 1,
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Busy, "{error}");
                    most_late.update(|late| late.max(clock::now() - (asked + wait).max(from)));
                    if wait.is_zero() {
                        sleep(MILLI * 25 + world.server.dice.millis(50)).await;
                    }
                }
            }
        }
        turns
    };
    let fewest_turns = join_all((0..callers).map(keep_asking)).await.into_iter().min().unwrap();
    Outcome { usage: used.get().div_duration_f64(WINDOW * limit), most_late: most_late.get(), fewest_turns }
}

#[test]
fn callers_that_wait_briefly_keep_a_mutex_in_use_and_are_refused_promptly() {
    for clients in [12, 20, 40, 100] {
        tell(1, async |world| {
            let outcome = contend(world, Crowd { clients, callers: clients, ..BRIEF }).await;
            assert!(outcome.usage > 0.8 && outcome.most_late < MILLI * 50, "{clients}: {outcome:?}");
        });
    }
}

#[test]
fn tries_keep_a_mutex_in_use() {
    tell(1, async |world| {
        let outcome = contend(world, Crowd { clients: 60, callers: 60, wait: Duration::ZERO, ..BRIEF }).await;
        assert!(outcome.usage > 0.7, "{outcome:?}");
    });
}

#[test]
fn a_semaphore_stays_full_however_its_callers_are_spread() {
    for clients in [10, 20, 100] {
        tell(1, async |world| {
            let crowd = Crowd { clients, callers: 160, limit: 10, turn: MILLI * 100, wait: SECOND * 600 };
            let outcome = contend(world, crowd).await;
            assert!(outcome.usage > 0.85 && outcome.fewest_turns >= 2, "{clients}: {outcome:?}");
        });
    }
}

#[test]
fn a_patient_caller_is_served_among_many_that_are_not() {
    tell(2, async |world| {
        let patient = async {
            let locks = world.connect_over(Duration::ZERO, SECOND * 10).0;
            sleep(WARM_UP).await;
            for _ in 0..8 {
                let asked = clock::now();
                let lease = locks.lock("x").acquire().await.unwrap();
                assert!(clock::now() - asked < SECOND / 2, "{:?}", clock::now() - asked);
                world.enter(&lease, 1);
                lease.release().await.unwrap();
                sleep(SECOND / 4).await;
            }
        };
        tokio::join!(contend(world, Crowd { clients: 40, callers: 40, ..BRIEF }), patient);
    });
}

#[test]
fn one_refusal_does_not_cost_a_client_the_turns_that_its_wait_is_long_enough_for() {
    tell(2, async |world| {
        let workers = Crowd { clients: 2, callers: 2, limit: 1, turn: MILLI * 100, wait: SECOND * 600 };
        let brief = async {
            let [locks, slow] = [(); 2].map(|()| world.connect_over(Duration::ZERO, SECOND * 10).0);
            let ask = || locks.lock("x").wait(MILLI * 300).acquire();
            let lease = slow.lock("x").acquire().await.unwrap();
            assert_eq!(ask().await.unwrap_err().kind(), ErrorKind::Busy);
            lease.release().await.unwrap();
            sleep(SECOND).await;
            for _ in 0..15 {
                ask().await.unwrap().release().await.unwrap();
            }
        };
        tokio::join!(contend(world, workers), brief);
    });
}

#[test]
fn a_steady_stream_of_readers_costs_two_writes_each() {
    tell(2, async |world| {
        let clients = connect(world, 60);
        let body = async |lease: Lease| {
            world.enter(&lease, SHARED);
            sleep(SECOND).await;
            Ok::<_, Error>(())
        };
        let read = async |number: u32| {
            sleep(SECOND * number / 80).await;
            clients[number as usize % clients.len()].lock("x").shared().run(body).await.unwrap();
        };
        join_all((0..400).map(read)).await;
        let requests: usize = world.links.locked().iter().map(|link| link.load().requests).sum();
        assert!(requests <= 400 * 5 / 2, "{requests} requests");
    });
}

#[test]
fn a_deploy_that_raises_a_limit_refuses_nobody_while_there_is_room() {
    tell(2, async |world| {
        let clients = connect(world, 8);
        let keep_asking = async |(locks, limit): (&Locks, u32)| {
            for _ in 0..10 {
                let lease = locks.lock("x").limit(limit).try_acquire().await.unwrap().expect("it was busy");
                world.enter(&lease, limit);
                sleep(world.server.dice.millis(100)).await;
                lease.release().await.unwrap();
            }
        };
        join_all(clients.iter().zip([8, 10].into_iter().cycle()).map(keep_asking)).await;
    });
}
