//! Schedules whose processes are stopped, replaced and killed.

use std::time::{Duration, SystemTime};

use tokio::time::{sleep, timeout};

use super::pods::{Ledger, Pod, Stop, Work};
use super::{SECOND, World, simulate, tell};
use crate::sync::Locking;
use crate::{LockRequest, Locks, Recorded, RunOutcome};

const MILLI: Duration = Duration::from_millis(1);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);

/// The server's clock starts an hour before this.
fn first_tick() -> SystemTime {
    SystemTime::UNIX_EPOCH + HOUR * 500_001
}

fn daily(locks: &Locks) -> LockRequest<String, Recorded> {
    locks.lock("x").cron("0 9 * * *").time_zone("UTC")
}

async fn until(world: &World, time: SystemTime) {
    sleep(time.duration_since(world.server.now().into()).unwrap_or_default()).await;
}

/// Takes out the pod that has the lock, or else the newest, which has the head start.
fn worst(world: &World, pods: &mut Vec<Pod>) -> Pod {
    let leases = world.server.record("x").leases;
    let holder = pods.iter().position(|pod| leases.iter().any(|lease| *lease.holder == pod.name));
    pods.remove(holder.unwrap_or(pods.len() - 1))
}

async fn until_one_has_the_lock(world: &World, pods: &[Pod]) {
    let is_taken = || {
        world.server.record("x").leases.iter().any(|lease| pods.iter().any(|pod| *lease.holder == pod.name))
    };
    while !is_taken() {
        sleep(MILLI * 5).await;
    }
}

/// The seed says how many pods there are and when the first is stopped: from before the tick until its body has begun.
/// Each of the others is stopped once it has taken the tick, at some step of that or during its body.
#[test]
fn a_hundred_rolling_deploys_lose_no_tick() {
    let (seed, interruptions) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    tell(100, async |world| {
        let (dice, ledger, seed) = (&world.server.dice, Ledger::default(), seed.replace(seed.get() + 1));
        let (count, listens) = (3 + seed % 8, dice.below(4) > 0);
        let start = || {
            let work = move || Work { length: MINUTE * 30, listens, fails: false };
            ledger.start(world.connect_over(MILLI * 80, SECOND * 10), daily, work)
        };
        let (mut old, mut new): (Vec<_>, _) = ((0..count).map(|_| start()).collect(), Vec::new());
        until(world, first_tick() - MILLI * 50 + MILLI * 5 * seed).await;
        while !old.is_empty() {
            // A body that does not listen would hold up a plain close until it has succeeded.
            let ways = [Stop::Timeout, Stop::Cancel, Stop::Close, Stop::Grace];
            worst(world, &mut old).stop(dice.pick(&ways[..if listens { 4 } else { 2 }])).await;
            drop(timeout(MINUTE, until_one_has_the_lock(world, &old)).await);
            sleep(dice.millis(dice.pick(&[300, 20_000]))).await;
            // The last replacement may come when nothing runs.
            if old.len() <= 1 {
                new.extend((old.is_empty() || dice.below(2) == 0).then(start));
            }
        }
        sleep(HOUR).await;

        let successes = ledger.bodies().iter().filter(|body| body.result == Some(true)).count();
        assert_eq!((successes, ledger.told()), (1, vec![]), "seed {seed}");
        ledger.audit(world, &[first_tick()]).await;
        let history = world.connect().0.history("x").await.unwrap();
        assert_eq!((history[0].outcome, history[0].attempt), (RunOutcome::Succeeded, 1), "seed {seed}");
        assert!(history[1..].iter().all(|run| run.outcome == RunOutcome::Interrupted), "{history:#?}");
        interruptions.update(|sum| sum + history.len() - 1);
    });
    assert!(interruptions.get() > 400, "{interruptions:?}");
}

#[test]
fn another_process_takes_an_interrupted_run_at_once() {
    tell(10, async |world| {
        let (ledger, work) = (Ledger::default(), || Work { length: HOUR, listens: true, fails: false });
        let mut pods = (0..2).map(|_| ledger.start(world.connect(), daily, work)).collect();
        until(world, first_tick() + MINUTE * 10 + world.server.dice.millis(10_000)).await;
        tokio::spawn(worst(world, &mut pods).stop(Stop::Close));
        sleep(SECOND * 3 / 2).await;
        assert_eq!(ledger.bodies().len(), 2);
    });
}

/// The body begins once, whenever the stop comes. If it is then cut short, that is reported.
#[test]
fn a_single_attempt_is_used_only_by_a_body_that_began() {
    let (seed, cut_short) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    tell(100, async |world| {
        let (ledger, seed) = (Ledger::default(), seed.replace(seed.get() + 1));
        let start = || {
            let work = || Work { length: MINUTE, listens: true, fails: false };
            ledger.start(world.connect_over(MILLI * 80, SECOND * 10), |locks| daily(locks).attempts(1), work)
        };
        let leaving = start();
        until(world, first_tick() + MILLI * 4 * seed).await;
        leaving.stop(world.server.dice.pick(&[Stop::Close, Stop::Cancel])).await;
        let _replacement = start();
        sleep(HOUR).await;

        let [body] = ledger.bodies()[..] else { panic!("seed {seed}: {:?}", ledger.bodies()) };
        assert_eq!(ledger.told().is_empty(), body.result.is_some(), "seed {seed}: {:?}", ledger.told());
        ledger.audit(world, &[first_tick()]).await;
        cut_short.update(|sum| sum + u32::from(body.result.is_none()));
    });
    assert!((10..90).contains(&cut_short.get()), "{cut_short:?}");
}

#[test]
fn a_last_attempt_that_dies_and_ticks_that_are_missed_are_reported() {
    tell(5, async |world| {
        let (ledger, work) = (Ledger::default(), || Work { length: MINUTE, listens: false, fails: false });
        let start = || ledger.start(world.connect(), |locks| daily(locks).attempts(1), work);
        let mut pods = vec![start(), start()];
        until(world, first_tick() + SECOND * 10).await;
        worst(world, &mut pods).stop(Stop::Kill).await;
        sleep(MINUTE).await;
        assert!(
            matches!(&ledger.told()[..], [death] if death.contains("ended as died")),
            "{:?}",
            ledger.told()
        );

        worst(world, &mut pods).stop(Stop::Close).await;
        until(world, first_tick() + HOUR * 73).await;
        let _back = start();
        sleep(HOUR * 48).await;
        let told = ledger.told();
        let missed = "the ticks from 2027-01-16T09:00:00Z to 2027-01-17T09:00:00Z were missed";
        assert!(told.len() == 3 && told[2].contains(missed), "{told:?}");
    });
}

#[test]
fn a_process_that_starts_across_a_tick_raises_no_false_alarm() {
    tell(5, async |world| {
        let (ledger, work) =
            (Ledger::default(), || Work { length: SECOND / 10, listens: false, fails: false });
        let _old = ledger.start(world.connect(), daily, work);
        until(world, first_tick() - SECOND / 5).await;
        let (locks, link) = world.connect();
        link.delay_next_reply(SECOND * 3 / 5);
        let _new = ledger.start((locks, link), daily, work);
        sleep(HOUR * 25).await;
        assert_eq!((ledger.bodies().len(), ledger.told()), (2, vec![]));
    });
}

#[test]
fn no_stop_kill_or_fault_ends_a_tick_in_silence() {
    for seed in 0..std::env::var("SEEDS").map_or(60, |seeds| seeds.parse().unwrap()) {
        let (_, violations) = simulate(seed, async |world| {
            let (dice, ledger) = (&world.server.dice, Ledger::default());
            let attempts = dice.pick(&[1, 3]);
            let start = || {
                let dice = dice.clone();
                let work = move || {
                    let (listens, fails) = (dice.below(2) == 0, dice.below(4) == 0);
                    Work { length: dice.millis(50_000), listens, fails }
                };
                let job =
                    |locks: &Locks| locks.lock("x").cron("* * * * *").ttl(SECOND * 6).attempts(attempts);
                ledger.start(world.connect(), job, work)
            };
            let faults = std::mem::take(&mut *world.server.fault_rate.locked());
            until(world, first_tick() - SECOND * 30).await;
            let mut pods: Vec<_> = (0..3).map(|_| start()).collect();
            sleep(SECOND).await;
            *world.server.fault_rate.locked() = faults;
            while SystemTime::from(world.server.now()) < first_tick() + MINUTE * 8 {
                sleep(dice.millis(60_000)).await;
                let how = dice.pick(&[Stop::Close, Stop::Grace, Stop::Timeout, Stop::Cancel, Stop::Kill]);
                worst(world, &mut pods).stop(how).await;
                pods.push(start());
            }
            *world.server.fault_rate.locked() = 0;
            sleep(MINUTE * 3).await;
            ledger.audit(world, &(0..8).map(|tick| first_tick() + MINUTE * tick).collect::<Vec<_>>()).await;
        });
        assert!(violations.is_empty(), "seed {seed}: {}", violations[0]);
    }
}
