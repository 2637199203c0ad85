//! Scheduled jobs over hours and days, with one planned event each.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{join_all, pending};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::{SECOND, World, simulate, tell};
use crate::sync::Locking;
use crate::{Error, Lease, LockRequest, Locks, Once, Recorded, Run, RunOutcome};

pub(super) const MINUTE: Duration = Duration::from_mins(1);
pub(super) const HOUR: Duration = Duration::from_hours(1);
pub(super) const DAY: Duration = Duration::from_hours(24);

/// The server's clock starts at 08:00 UTC.
pub(super) const MIDNIGHT: Duration = Duration::from_hours(500_000 - 8);

/// The tick and the attempt of each run so far, with ticks counted from that first midnight.
#[derive(Clone, Default)]
pub(super) struct Runs(Arc<Mutex<Vec<(Duration, u32)>>>);

impl Runs {
    pub fn add(&self, lease: &Lease) {
        let tick = lease.tick().unwrap().duration_since(SystemTime::UNIX_EPOCH + MIDNIGHT).unwrap();
        self.0.locked().push((tick, lease.attempt()));
    }

    pub fn take(&self) -> Vec<(Duration, u32)> {
        std::mem::take(&mut self.0.locked())
    }

    pub async fn once(&self, job: LockRequest<String, Recorded>, succeeds: bool) -> Result<Once<()>, Error> {
        let body = |lease| async move {
            self.add(&lease);
            if succeeds { Ok(()) } else { Err(Error::invalid("no paper")) }
        };
        job.once(body).await
    }

    /// Runs a schedule until the task is aborted.
    pub fn schedule<F>(
        &self,
        job: LockRequest<String, Recorded>,
        work: impl Fn(Lease) -> F + Send + 'static,
    ) -> JoinHandle<()>
    where
        F: Future<Output = Result<(), Error>> + Send,
    {
        let (runs, schedule) = (self.clone(), job.schedule().unwrap().on_error(drop));
        let body = move |lease: Lease| {
            runs.add(&lease);
            work(lease)
        };
        tokio::spawn(async move { schedule.run(body).await })
    }
}

pub(super) async fn succeed(_: Lease) -> Result<(), Error> {
    sleep(SECOND).await;
    Ok(())
}

pub(super) async fn until(world: &World, time: Duration) {
    let then = SystemTime::UNIX_EPOCH + MIDNIGHT + time;
    sleep(then.duration_since(world.server.now().into()).unwrap()).await;
}

pub(super) fn nightly(locks: &Locks) -> LockRequest<String, Recorded> {
    locks.lock("x").cron("0 2 * * *")
}

pub(super) fn night(day: u32) -> Duration {
    DAY * day + HOUR * 2
}

#[test]
fn pods_on_unaligned_timers_run_each_tick_once() {
    tell(5, async |world| {
        let runs = Runs::default();
        let pod = async |offset: u32| {
            let (locks, _) = world.connect();
            for period in 0..10 {
                until(world, HOUR * 9 + MINUTE * period + SECOND * offset).await;
                _ = runs.once(locks.lock("x").cron("@every 1m"), true).await.unwrap();
            }
        };
        join_all([1, 21, 41].map(pod)).await;
        assert_eq!(runs.take(), (0..10).map(|period| (HOUR * 9 + MINUTE * period, 1)).collect::<Vec<_>>());
    });
}

#[test]
fn a_call_just_before_a_tick_belongs_to_it() {
    tell(5, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        for (cron, day, early, tick) in [
            ("0 2 * * *", 2, SECOND * 6, night(1)),
            ("0 2 * * *", 3, SECOND * 4, night(3)),
            ("@every 10s", 4, SECOND * 2, night(4).saturating_sub(SECOND * 10)),
            ("@every 10s", 5, SECOND / 2, night(5)),
        ] {
            until(world, night(day).saturating_sub(early)).await;
            _ = runs.once(locks.lock("x").cron(cron), true).await.unwrap();
            assert_eq!(runs.take(), [(tick, 1)]);
        }
    });
}

#[test]
fn a_failed_night_that_is_run_again_at_four_leaves_the_next_night_alone() {
    tell(5, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        until(world, night(1)).await;
        runs.once(nightly(&locks), false).await.unwrap_err();
        until(world, DAY + HOUR * 16).await;
        assert_eq!(runs.once(nightly(&locks), true).await.unwrap(), Once::Ran(()));
        assert_eq!(runs.once(nightly(&locks), true).await.unwrap(), Once::Done);
        until(world, night(2)).await;
        _ = runs.once(nightly(&locks), true).await.unwrap();
        assert_eq!(runs.take(), [(night(1), 1), (night(1), 2), (night(2), 1)]);
    });
}

#[test]
fn a_changed_schedule_applies_at_once_and_invents_no_missed_tick() {
    tell(5, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        until(world, night(1)).await;
        _ = runs.once(nightly(&locks), true).await.unwrap();

        until(world, DAY + HOUR * 14).await;
        let later = runs.schedule(locks.lock("x").cron("0 3 * * *"), succeed);
        sleep(MINUTE).await;
        later.abort();
        _ = runs.once(locks.lock("x").cron("@every 2s"), true).await.unwrap();
        assert_eq!(runs.take(), [(night(1), 1), (DAY + HOUR * 14 + MINUTE, 1)]);
    });
}

#[test]
fn a_slower_schedule_does_not_take_a_later_tick_s_failure_for_a_success() {
    tell(1, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        let hourly = || locks.lock("x").cron("@hourly");
        until(world, night(1) + HOUR).await;
        runs.once(hourly(), false).await.unwrap_err();
        assert_eq!(runs.once(nightly(&locks), true).await.unwrap(), Once::Failed);
        _ = runs.once(hourly(), true).await.unwrap();
        assert_eq!(runs.once(nightly(&locks), true).await.unwrap(), Once::Done);
    });
}

#[test]
fn another_process_tries_again_after_a_failure_and_after_a_death() {
    tell(10, async |world| {
        let runs = Runs::default();
        let mut pods = Vec::new();
        for (locks, link) in (0..3).map(|_| world.connect_over(SECOND * 80 / 1000, SECOND * 10)) {
            let job = nightly(&locks);
            pods.push(runs.schedule(job, move |lease| {
                let (locks, link) = (locks.clone(), link.clone());
                async move {
                    match lease.attempt() {
                        // The process that fails does not stay to try again.
                        1 => drop(tokio::spawn(sleep(SECOND).then(move |()| locks.close()))),
                        2 => {
                            link.go_silent(DAY);
                            pending::<()>().await;
                        }
                        _ => return Ok(()),
                    }
                    Err(Error::invalid("no paper"))
                }
            }));
        }
        until(world, night(1) + MINUTE * 3).await;

        let history = world.connect().0.history("x").await.unwrap();
        let [third, second, first] = &history[..] else { panic!("{history:?}") };
        let outcomes = [first, second, third].map(|run| run.outcome);
        assert_eq!(outcomes, [RunOutcome::Failed, RunOutcome::Died, RunOutcome::Succeeded]);
        assert!(first.holder != second.holder && second.holder != third.holder);
        let delay = second.started_at.duration_since(first.finished_at.unwrap()).unwrap();
        assert!((SECOND * 10..SECOND * 11).contains(&delay), "{delay:?}");
        let delay = third.started_at.duration_since(second.started_at).unwrap();
        assert!((SECOND * 89..SECOND * 92).contains(&delay), "{delay:?}");
    });
}

#[test]
fn a_tick_that_always_fails_gets_its_attempts_and_no_more() {
    tell(10, async |world| {
        let runs = Runs::default();
        let fail = |_| async { Err(Error::invalid("no paper")) };
        let _pods =
            [(); 3].map(|()| runs.schedule(nightly(&world.connect().0).retry_delay(Duration::ZERO), fail));
        until(world, night(2) + HOUR).await;
        assert_eq!(runs.take(), [1, 2].map(|day| [1, 2, 3].map(|attempt| (night(day), attempt))).concat());
    });
}

#[test]
fn retry_delays_grow_up_to_an_hour_and_a_quarter_of_the_gap() {
    tell(1, async |world| {
        for (cron, start, delays) in
            [("0 2 * * *", 1, [10, 60, 360, 2160, 3600]), ("@every 10m", 3, [10, 60, 150, 150, 150])]
        {
            until(world, night(start).saturating_sub(SECOND)).await;
            let (locks, fail) = (world.connect().0, |_| async { Err(Error::invalid("no paper")) });
            let pod = Runs::default().schedule(locks.lock(cron).cron(cron).attempts(6), fail);
            sleep(SECOND * (delays.iter().sum::<u32>() + 10)).await;
            pod.abort();
            let runs = locks.history(cron).await.unwrap();
            let gap = |pair: &[Run]| pair[0].started_at.duration_since(pair[1].started_at).unwrap().as_secs();
            assert_eq!(runs.windows(2).rev().map(gap).collect::<Vec<_>>(), delays.map(u64::from));
        }
    });
}

#[test]
fn every_is_a_tick_in_each_period() {
    tell(5, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        for half in 0..20 {
            until(world, HOUR * 9 + MINUTE * (10 + half * 30)).await;
            _ = runs.once(locks.lock("x").every(HOUR).history(), true).await.unwrap();
        }
        assert_eq!(runs.take(), (9..19).map(|hour| (HOUR * hour, 1)).collect::<Vec<_>>());

        let daily = || locks.lock("y").every(DAY).history();
        for (time, succeeds) in [(night(1), false), (night(1) + HOUR * 14, true), (night(2), true)] {
            until(world, time).await;
            drop(runs.once(daily(), succeeds).await);
        }
        assert_eq!(runs.take(), [(DAY, 1), (DAY, 2), (DAY * 2, 1)]);
    });
}

/// Version 0.1 left the same mark for `every` as `remember` does for half of the period.
#[test]
fn a_mark_for_half_a_period_stands_until_its_end_and_no_longer() {
    tell(5, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        until(world, HOUR * 10 + MINUTE * 50).await;
        _ = locks.lock("x").remember(HOUR / 2).once(succeed).await.unwrap();
        for (minutes, expected) in
            [(55, Once::Done), (65, Once::Done), (110, Once::Ran(())), (115, Once::Done)]
        {
            until(world, HOUR * 10 + MINUTE * minutes).await;
            assert_eq!(runs.once(locks.lock("x").every(HOUR).history(), true).await.unwrap(), expected);
        }
    });
}

#[test]
fn the_history_tells_of_last_night_for_ninety_days() {
    tell(1, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        for day in 1..=25 {
            until(world, night(day)).await;
            drop(runs.once(nightly(&locks), day <= 2).await);
        }
        for time in [DAY * 25 + HOUR * 14, night(25 + 90)] {
            until(world, time).await;
            let history = locks.history("x").await.unwrap();
            assert_eq!(
                (history[0].outcome, history[0].error.as_deref()),
                (RunOutcome::Failed, Some("no paper"))
            );
            let success = (RunOutcome::Succeeded, Some(SystemTime::UNIX_EPOCH + MIDNIGHT + night(2)));
            assert_eq!((history.len(), (history[20].outcome, history[20].tick)), (21, success));
        }
        sleep(HOUR).await;
        assert_eq!(locks.history("x").await.unwrap(), []);
    });
}

#[test]
fn after_downtime_only_the_latest_tick_runs_and_only_within_catch_up() {
    tell(5, async |world| {
        let ((locks, _), runs) = (world.connect(), Runs::default());
        let visit = async |time, job| {
            until(world, time).await;
            let pod = runs.schedule(job, succeed);
            sleep(MINUTE).await;
            pod.abort();
            runs.take()
        };
        assert_eq!(visit(HOUR * 9, nightly(&locks)).await, [], "a new name waits");
        assert_eq!(visit(night(3) + HOUR * 2, nightly(&locks).catch_up(HOUR)).await, []);
        assert_eq!(visit(night(3) + HOUR * 3, nightly(&locks)).await, [(night(3), 1)]);
        assert_eq!(visit(night(4) + SECOND, nightly(&locks).catch_up(Duration::ZERO)).await, []);
        let in_time = night(5).saturating_sub(SECOND);
        assert_eq!(visit(in_time, nightly(&locks).catch_up(Duration::ZERO)).await, [(night(5), 1)]);
    });
}

#[test]
fn after_a_long_run_only_the_latest_tick_runs() {
    tell(5, async |world| {
        for (start, catch_up, expected) in [(9, DAY, [0, 2, 5]), (10, SECOND * 10, [0, 3, 6])] {
            until(world, (HOUR * start).saturating_sub(SECOND)).await;
            let (runs, work) = (Runs::default(), |_| async {
                sleep(SECOND * 155).await;
                Ok(())
            });
            let job = || world.connect().0.lock(format!("x{start}")).cron("* * * * *").catch_up(catch_up);
            let pods = [(); 2].map(|()| runs.schedule(job(), work));
            sleep(MINUTE * 7).await;
            pods.iter().for_each(JoinHandle::abort);
            assert_eq!(runs.take(), expected.map(|minute| (HOUR * start + MINUTE * minute, 1)));
        }
    });
}

#[test]
fn a_success_in_an_outage_that_outlasts_its_lease_is_not_repeated() {
    tell(10, async |world| {
        let runs = Runs::default();
        let _pods = [SECOND * 10, SECOND * 300].map(|timeout| {
            let server = world.server.clone();
            runs.schedule(nightly(&world.connect_over(Duration::ZERO, timeout).0), move |_| {
                server.restart(MINUTE * 2);
                async { Ok(()) }
            })
        });
        until(world, night(1) + HOUR).await;
        assert_eq!(runs.take(), [(night(1), 1)]);
    });
}

#[test]
fn a_thousand_schedules_in_three_processes_are_each_tried_by_one() {
    tell(1, async |world| {
        let (runs, pods) = (Runs::default(), [(); 3].map(|()| world.connect_over(SECOND / 100, SECOND * 10)));
        let start = |locks: &Locks| {
            (0..1000)
                .map(|job| runs.schedule(locks.lock(format!("{job}")).cron("@hourly"), succeed))
                .collect::<Vec<_>>()
        };
        sleep(MINUTE).await;
        let mut tasks: Vec<_> = pods.iter().map(|(locks, _)| start(locks)).collect();
        until(world, HOUR * 9 + MINUTE).await;
        let writes: usize = pods.iter().map(|(_, link)| link.load().writes).sum();
        assert_eq!((runs.take().len(), writes), (1000, 2000), "a join and a leave for each");

        // Whoever has the head start, the last one left runs them all.
        tasks.drain(..2).flatten().for_each(|task| task.abort());
        until(world, HOUR * 10 + SECOND * 3).await;
        assert_eq!(runs.take().len(), 1000);
    });
}

#[test]
fn a_slow_reading_of_the_clock_does_not_make_the_next_tick_late() {
    tell(5, async |world| {
        let ((locks, link), runs) = (world.connect_over(Duration::ZERO, SECOND * 10), Runs::default());
        until(world, HOUR * 9).await;
        locks.history("x").await.unwrap();
        link.delay_next_reply(SECOND * 9 / 10);
        let _pod = runs.schedule(locks.lock("x").cron("* * * * *"), succeed);
        until(world, HOUR * 9 + MINUTE + SECOND / 4).await;
        assert_eq!(runs.take().len(), 1);
    });
}

#[test]
fn an_idle_schedule_sends_less_than_a_command_a_minute() {
    tell(1, async |world| {
        for (cron, gap) in [("@every 2m", 2), ("@every 3m", 3), ("@daily", 24 * 60)] {
            let ((locks, link), runs) = (world.connect(), Runs::default());
            let pod = runs.schedule(locks.lock(cron).cron(cron), succeed);
            while runs.take().is_empty() {
                sleep(SECOND * 10).await;
            }
            sleep(SECOND * 5).await;
            let before = link.load().requests;
            sleep((MINUTE * gap).saturating_sub(SECOND * 20)).await;
            assert!(link.load().requests - before < 25.min(gap as usize), "{cron}: {:?}", link.load());
            pod.abort();
        }
    });
}

/// Here requests are lost, late and repeated, so a tick may be missed. None may have too much.
#[test]
fn no_fault_gives_a_tick_an_attempt_twice_or_too_many() {
    let mut total = 0;
    for seed in 0..30 {
        let (_, violations) = simulate(seed, async |world| {
            let runs = Runs::default();
            let job = || world.connect().0.lock("x").ttl(SECOND * 3).cron("@every 10s").attempts(2);
            let pods = [(); 3].map(|()| {
                let dice = world.server.dice.clone();
                runs.schedule(job().retry_delay(SECOND), move |_| {
                    let (length, fails) = (dice.millis(4000), dice.below(2) == 0);
                    async move {
                        sleep(length).await;
                        if fails { Err(Error::invalid("no paper")) } else { Ok(()) }
                    }
                })
            });
            let caller = job().wait(SECOND * 5);
            for _ in 0..100 {
                drop(runs.once(caller.clone(), false).await);
                sleep(world.server.dice.millis(6000)).await;
            }
            pods.iter().for_each(JoinHandle::abort);
            let runs = runs.take();
            assert!(
                runs.is_sorted_by(|a, b| a < b) && runs.iter().all(|run| run.1 <= 2),
                "seed {seed}: {runs:?}"
            );
            total += runs.len();
        });
        assert_eq!(violations, [""; 0], "seed {seed}");
    }
    assert!(total > 1000, "{total}");
}
