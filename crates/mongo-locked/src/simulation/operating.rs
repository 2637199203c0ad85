//! Pauses, triggers and the states of jobs, as an operator meets them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::future::pending;
use tokio::time::sleep;

use super::ticks::{DAY, HOUR, MIDNIGHT, MINUTE, Runs, night, nightly, succeed, until};
use super::{SECOND, World, simulate, tell};
use crate::recipes::history::attempt::Attempt;
use crate::sync::Locking;
use crate::{Error, JobInfo, JobState, Lease, Locks, Once, Pause};

async fn job(locks: &Locks) -> JobInfo {
    locks.jobs("x").next().await.unwrap().unwrap()
}

async fn state_at(world: &World, locks: &Locks, time: Duration) -> JobState {
    until(world, time).await;
    job(locks).await.state
}

fn time(since_midnight: Duration) -> SystemTime {
    SystemTime::UNIX_EPOCH + MIDNIGHT + since_midnight
}

#[test]
fn a_pause_outlasts_a_deploy_and_its_ticks_are_neither_caught_up_nor_reported() {
    tell(5, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        let pod = runs.schedule(nightly(&world.connect().0), succeed);
        until(world, night(1) + HOUR).await;
        assert!(locks.pause("x", Pause::new().note("why")).await.unwrap());
        until(world, night(2) + HOUR).await;
        pod.abort();

        // Longer than a history is kept.
        assert_eq!(state_at(world, &locks, night(200) + HOUR).await, JobState::Paused);
        assert_eq!(
            (job(&locks).await.next_tick, runs.once(nightly(&locks), true).await.unwrap()),
            (None, Once::Paused)
        );
        assert!(locks.unpause("x").await.unwrap());
        assert_eq!(runs.once(nightly(&locks), true).await.unwrap(), Once::Paused);
        // A second pause must not make the first forgotten.
        assert!(locks.pause("x", Pause::new().lasting(SECOND)).await.unwrap());
        assert_eq!(state_at(world, &locks, night(200) + HOUR * 2).await, JobState::Ok);

        let told = Arc::new(AtomicU32::new(0));
        let ears = told.clone();
        let schedule =
            nightly(&locks).schedule().unwrap().on_error(move |_| _ = ears.fetch_add(1, Ordering::Relaxed));
        let body = schedule.run(|lease| {
            runs.add(&lease);
            succeed(lease)
        });
        tokio::select! {
            () = body => {}
            () = until(world, night(201) + HOUR) => {}
        }
        assert_eq!((runs.take(), told.load(Ordering::Relaxed)), (vec![(night(1), 1), (night(201), 1)], 0));
    });
}

#[test]
fn a_pause_ends_by_itself_and_a_tick_at_its_end_runs() {
    tell(5, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        let _pod = runs.schedule(nightly(&world.connect().0), succeed);
        sleep(MINUTE).await;
        assert!(locks.pause("x", Pause::new().until(time(night(3)))).await.unwrap());
        assert_eq!(job(&locks).await.next_tick, Some(time(night(3))));
        assert_eq!(state_at(world, &locks, night(3) + HOUR).await, JobState::Ok);
        assert_eq!(runs.take(), [(night(3), 1)]);
    });
}

#[test]
fn a_pause_holds_a_retry_back_only_while_it_lasts() {
    tell(5, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        let fail_once = |lease: Lease| async move {
            if lease.attempt() == 1 { Err(Error::invalid("no paper")) } else { Ok(()) }
        };
        let _pod = runs.schedule(nightly(&world.connect().0), fail_once);
        assert_eq!(state_at(world, &locks, night(1) + SECOND * 3).await, JobState::Failing);
        locks.pause("x", Pause::new()).await.unwrap();
        sleep(MINUTE * 10).await;
        assert_eq!(runs.take(), [(night(1), 1)]);
        locks.unpause("x").await.unwrap();
        sleep(SECOND * 5).await;
        assert_eq!((runs.take(), job(&locks).await.state), (vec![(night(1), 2)], JobState::Ok));
    });
}

#[test]
fn a_trigger_is_taken_by_one_within_five_seconds_and_lapses_without_a_taker() {
    tell(10, async |world| {
        *world.server.is_polled.locked() = true;
        let ((locks, _), runs) = (world.connect(), Runs::default());
        let start =
            || runs.schedule(nightly(&world.connect_over(SECOND * 80 / 1000, SECOND * 10).0), succeed);
        let pods = [(); 3].map(|()| start());
        sleep(SECOND * 10 + world.server.dice.millis(2000)).await;
        locks.pause("x", Pause::new()).await.unwrap();
        for _ in 0..3 {
            assert!(locks.trigger("x").await.unwrap());
            sleep(SECOND * 5).await;
            assert_eq!(runs.take().len(), 1);
        }
        pods.iter().for_each(tokio::task::JoinHandle::abort);
        for (delay, expected) in [(50, 1), (61, 0)] {
            locks.trigger("x").await.unwrap();
            sleep(SECOND * delay).await;
            let pod = start();
            sleep(MINUTE).await;
            pod.abort();
            assert_eq!(runs.take().len(), expected);
        }
    });
}

#[test]
fn a_thousand_idle_schedules_send_less_than_a_command_a_second() {
    tell(1, async |world| {
        *world.server.is_polled.locked() = true;
        let ((locks, link), runs) = (world.connect(), Runs::default());
        let _tasks: Vec<_> = (0..1000)
            .map(|job| runs.schedule(locks.lock(format!("{job}")).cron("@daily"), succeed))
            .collect();
        sleep(MINUTE).await;
        let before = link.load().requests;
        sleep(HOUR * 2).await;
        assert!((3000..4000).contains(&(link.load().requests - before)), "{:?}", link.load());
    });
}

#[test]
fn a_job_is_overdue_when_its_processes_are_gone_or_a_run_hangs() {
    tell(5, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        let pod = runs.schedule(nightly(&world.connect().0), succeed);
        assert_eq!(state_at(world, &locks, HOUR * 9).await, JobState::New);
        assert_eq!(state_at(world, &locks, night(1) + HOUR).await, JobState::Ok);
        pod.abort();
        assert_eq!(state_at(world, &locks, night(2) + SECOND * 55).await, JobState::Ok);
        assert_eq!(state_at(world, &locks, night(2) + SECOND * 65).await, JobState::Overdue);

        assert!(locks.retire("x").await.unwrap());
        assert!(locks.jobs("").next().await.is_none() && !locks.retire("x").await.unwrap());

        let _pod = runs.schedule(locks.lock("x").cron("0 * * * *"), |_| pending());
        assert_eq!(state_at(world, &locks, night(2) + MINUTE * 119).await, JobState::Running);
        assert_eq!(state_at(world, &locks, night(2) + MINUTE * 121).await, JobState::Overdue);
    });
}

#[test]
fn a_triggered_run_makes_up_for_a_tick_that_was_missed() {
    tell(5, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        until(world, night(1)).await;
        _ = runs.once(nightly(&locks), true).await.unwrap();
        until(world, night(2) + HOUR).await;
        let pod = runs.schedule(nightly(&locks).catch_up(MINUTE), succeed);
        assert_eq!(state_at(world, &locks, night(2) + HOUR * 2).await, JobState::Overdue);
        locks.trigger("x").await.unwrap();
        assert_eq!(state_at(world, &locks, night(2) + HOUR * 3).await, JobState::Ok);
        pod.abort();
        assert_eq!(state_at(world, &locks, night(3) + HOUR).await, JobState::Overdue);
    });
}

#[test]
fn a_slower_expression_or_a_caller_that_is_late_in_its_period_is_not_overdue() {
    tell(5, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        for day in 1..4 {
            assert!(day == 1 || state_at(world, &locks, DAY * day + HOUR * 13).await == JobState::Ok);
            until(world, DAY * day + HOUR * 14).await;
            _ = runs.once(locks.lock("x").every(DAY).history(), true).await.unwrap();
        }
        assert_eq!(state_at(world, &locks, DAY * 5 + MINUTE * 2).await, JobState::Overdue);

        _ = runs.once(locks.lock("x").cron("@hourly"), true).await.unwrap();
        let _pod = runs.schedule(locks.lock("x").cron("0 23 * * *"), succeed);
        assert_eq!(state_at(world, &locks, DAY * 5 + HOUR * 22).await, JobState::Ok);
    });
}

#[test]
fn retiring_a_job_that_is_live_loses_neither_the_job_nor_its_pause() {
    tell(5, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        let _pod = runs.schedule(nightly(&world.connect().0), succeed);
        sleep(MINUTE).await;
        locks.pause("x", Pause::new()).await.unwrap();
        locks.retire("x").await.unwrap();
        sleep(SECOND * 5).await;
        assert_eq!(job(&locks).await.state, JobState::Paused);
        until(world, night(2)).await;
        assert_eq!(runs.take(), []);
    });
}

#[test]
fn a_history_keeps_its_last_failure() {
    tell(1, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        for day in 1..=25 {
            until(world, night(day)).await;
            drop(runs.once(nightly(&locks), day > 2).await);
        }
        let JobInfo { state, last_failure, .. } = job(&locks).await;
        assert_eq!((state, last_failure.unwrap().tick), (JobState::Ok, Some(time(night(2)))));
    });
}

/// Here requests are lost, late and repeated. No counted run starts within a pause, and no trigger runs twice.
#[test]
fn no_fault_gets_a_run_past_a_pause_or_doubles_a_trigger() {
    let (mut all_triggered, mut all_pauses) = (0, 0);
    for seed in 0..20 {
        let (_, violations) = simulate(seed, async |world| {
            *world.server.is_polled.locked() = true;
            let (dice, operator) = (&world.server.dice, world.connect().0);
            let (started, runs) = (Arc::new(Mutex::new(Vec::new())), Runs::default());
            let pods = [(); 3].map(|()| {
                let (started, dice) = (started.clone(), dice.clone());
                runs.schedule(
                    world.connect().0.lock("x").ttl(SECOND * 3).cron("@every 10s").attempts(1),
                    move |lease| {
                        let attempt = Attempt::of(&lease.inner).unwrap();
                        started.locked().push((attempt.is_triggered, lease.tick().unwrap()));
                        let length = dice.millis(2000);
                        async move {
                            sleep(length).await;
                            Ok(())
                        }
                    },
                )
            });
            let (mut pauses, mut triggers) = (Vec::new(), 0);
            for _ in 0..12 {
                sleep(dice.millis(20_000)).await;
                let is_paused = operator.pause("x", Pause::new()).await.unwrap_or(false);
                let from = SystemTime::from(world.server.now());
                triggers += usize::from(!matches!(operator.trigger("x").await, Ok(false)));
                sleep(dice.millis(30_000)).await;
                pauses
                    .extend(is_paused.then(|| from..SystemTime::from(world.server.now().earlier_by(SECOND))));
                while operator.unpause("x").await.is_err() {}
            }
            pods.iter().for_each(tokio::task::JoinHandle::abort);
            let started = started.locked();
            let ticks: Vec<_> =
                started.iter().filter(|(is_triggered, _)| !is_triggered).map(|(_, tick)| *tick).collect();
            assert_eq!(ticks.iter().collect::<BTreeSet<_>>().len(), ticks.len(), "seed {seed}");
            assert!(
                !ticks.iter().any(|tick| pauses.iter().any(|pause| pause.contains(tick))),
                "seed {seed}: {ticks:?} {pauses:?}"
            );
            assert!(started.len() - ticks.len() <= triggers, "seed {seed}");
            all_triggered += started.len() - ticks.len();
            all_pauses += pauses.len();
        });
        assert_eq!(violations, [""; 0], "seed {seed}");
    }
    assert!(all_triggered > 150 && all_pauses > 150, "{all_triggered} {all_pauses}");
}
