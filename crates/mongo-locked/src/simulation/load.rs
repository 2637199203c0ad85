//! Thousands of locks on a distant link or a struggling server. Trouble must cost no lease, and must not add load.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::{SECOND, World, tell};
use crate::runtime::clock;
use crate::sync::Locking;
use crate::{Lease, Locks};

const FAR: Duration = Duration::from_millis(80);
const TIMEOUT: Duration = Duration::from_secs(10);

/// A server that takes 5,000 writes a second at best.
fn limit_capacity(world: &World) {
    *world.server.cost.locked() = Duration::from_micros(200);
}

async fn hold_many(locks: &Locks, count: usize, ttl: Duration) -> Vec<Lease> {
    let acquire =
        |number| async move { locks.lock(format!("held{number}")).ttl(ttl).acquire().await.unwrap() };
    join_all((0..count).map(acquire)).await
}

fn lost(leases: &[Lease]) -> usize {
    leases.iter().filter(|lease| !lease.is_held()).count()
}

async fn timed<T>(work: impl Future<Output = T>) -> Duration {
    let start = clock::now();
    work.await;
    clock::now() - start
}

#[test]
fn a_stall_loses_no_lease_and_repeats_few_writes() {
    tell(2, async |world| {
        limit_capacity(world);
        let (locks, link) = world.connect_over(Duration::ZERO, TIMEOUT);
        let leases = hold_many(&locks, 2000, SECOND * 30).await;
        sleep(SECOND * 6).await;
        let before = link.load().writes;
        world.server.stall(SECOND * 12);
        join_all((0..2000).map(|number| locks.lock(format!("new{number}")).try_acquire())).await;
        sleep(SECOND * 2).await;
        assert!(link.load().writes - before < 8000, "{:?}", link.load());
        sleep(SECOND * 30).await;
        assert_eq!(lost(&leases), 0);
    });
}

#[test]
fn a_restart_loses_no_lease() {
    tell(2, async |world| {
        limit_capacity(world);
        let (locks, link) = world.connect_over(FAR, TIMEOUT);
        let leases = hold_many(&locks, 2000, SECOND * 30).await;
        sleep(SECOND * 8).await;
        let before = link.load().requests;
        world.server.restart(SECOND * 12);
        sleep(SECOND * 40).await;
        assert_eq!(lost(&leases), 0);
        assert!(link.load().requests - before < 400, "{:?}", link.load());
    });
}

#[test]
fn a_few_waiters_do_not_slow_a_crowd_of_releases() {
    tell(2, async |world| {
        let ((locks, _), (rival, _)) = (world.connect_over(FAR, TIMEOUT), world.connect());
        let release_all = async |waiters: usize| {
            let leases = hold_many(&locks, 3000, SECOND * 60).await;
            let wait = |number| tokio::spawn(rival.lock(format!("held{}", number * 200)).acquire());
            let _waiters: Vec<_> = (0..waiters).map(wait).collect();
            sleep(SECOND).await;
            timed(join_all(leases.into_iter().map(|lease| async { lease.release().await.unwrap() }))).await
        };
        let (plain, with_waiters) = (release_all(0).await, release_all(15).await);
        assert!(with_waiters <= plain + FAR * 5, "{with_waiters:?} against {plain:?}");
    });
}

#[test]
fn busy_names_do_not_hold_up_a_free_one() {
    tell(2, async |world| {
        limit_capacity(world);
        let ((locks, _), (rival, _)) = (world.connect_over(FAR, TIMEOUT), world.connect());
        let _leases = hold_many(&rival, 2000, SECOND * 60).await;
        let tries = join_all((0..2000).map(|number| locks.lock(format!("held{number}")).try_acquire()));
        let free = timed(async { locks.lock("free").acquire().await.unwrap() });
        let (tries, free) = tokio::join!(biased; tries, free);
        assert!(tries.iter().all(|outcome| matches!(outcome, Ok(None))));
        assert!(free < SECOND * 2, "{free:?}");
    });
}

#[test]
fn the_rate_recovers_from_broken_connections() {
    tell(1, async |world| {
        limit_capacity(world);
        let ((locks, _), cycles) = (world.connect_over(FAR / 4, TIMEOUT), Cell::new(0));
        let caller = async |number: usize| {
            while locks.lock(format!("own{number}")).acquire().await.unwrap().release().await.is_ok() {
                cycles.set(cycles.get() + 1);
            }
        };
        let rate_after = async |pause| {
            sleep(pause).await;
            cycles.set(0);
            sleep(SECOND * 2).await;
            cycles.get()
        };
        let reset = async {
            let before = rate_after(SECOND).await;
            world.server.restart(Duration::ZERO);
            (before, rate_after(SECOND * 3).await)
        };
        tokio::select! {
            _ = join_all((0..500).map(caller)) => panic!("every release failed"),
            (before, after) = reset => assert!(after * 10 >= before * 8, "{after} against {before}"),
        }
    });
}

#[test]
fn tries_do_not_hold_up_renewals() {
    tell(1, async |world| {
        limit_capacity(world);
        let (locks, _) = world.connect_over(FAR, TIMEOUT);
        let leases = hold_many(&locks, 2000, SECOND * 10).await;
        let keep_trying =
            async |lease: &Lease| while locks.lock(lease.name()).try_acquire().await.unwrap().is_none() {};
        assert!(timeout(SECOND * 20, join_all(leases.iter().map(keep_trying))).await.is_err());
        assert_eq!(lost(&leases), 0);
    });
}

#[test]
fn a_ttl_of_eight_round_trips_is_enough() {
    tell(5, async |world| {
        for round_trip in [FAR * 3 / 2, SECOND / 4, SECOND] {
            let (locks, _) = world.connect_over(round_trip, TIMEOUT);
            let leases = hold_many(&locks, 50, round_trip * 8).await;
            sleep(round_trip * 100).await;
            assert_eq!(lost(&leases), 0, "at {round_trip:?}");
        }
    });
}

#[test]
fn a_server_with_more_callers_than_it_can_serve_keeps_its_leases() {
    tell(1, async |world| {
        *world.server.cost.locked() = Duration::from_millis(1);
        let clients: Vec<_> = (0..5).map(|_| world.connect_over(FAR / 4, TIMEOUT).0).collect();
        let (leases, cycles) = (hold_many(&clients[0], 500, SECOND * 30).await, Cell::new(0));
        let caller = async |number: usize| loop {
            if let Ok(lease) = clients[number % 5].lock(format!("own{number}")).acquire().await {
                let is_released = lease.release().await.is_ok();
                cycles.set(cycles.get() + usize::from(is_released));
            }
        };
        let _: Result<Vec<()>, _> = timeout(SECOND * 40, join_all((0..3000).map(caller))).await;
        assert_eq!(lost(&leases), 0);
        // The server has time for 20,000 cycles, at two writes each.
        assert!(cycles.get() > 10_000, "{}", cycles.get());
    });
}
