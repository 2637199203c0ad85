//! A year of irregular schedules on three pods, with failures, crashes, outages and downtime.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::future::pending;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::{SECOND, World, tell};
use crate::{Error, Lease};

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// Saturday, 16 January 2027, in seconds since 1970. The server's clock starts on the morning before.
const FIRST_DAY: u64 = 1_800_057_600;

/// The days, from that one, on which Paris changes its clocks: 28 March and 31 October.
const SPRING: u64 = 71;
const AUTUMN: u64 = 288;

const SCHEDULES: [(&str, &str); 3] =
    [("0,5 9 * * mon-fri", "Europe/Paris"), ("30 2 * * *", "Europe/Paris"), ("0 0 31 * *", "UTC")];

/// The ticks of each schedule, worked out without a calendar library.
fn due_ticks() -> [Vec<u64>; 3] {
    let in_paris = |day, time| {
        FIRST_DAY + day * DAY + time - if (SPRING..AUTUMN).contains(&day) { 2 * HOUR } else { HOUR }
    };
    let weekdays = (0..365).filter(|day| day % 7 >= 2);
    let mornings = weekdays.flat_map(|day| [9 * HOUR, 9 * HOUR + 5 * MINUTE].map(|time| in_paris(day, time)));
    // Half past two does not exist in spring, so the job runs as the clocks jump. In autumn it takes the first of two.
    let nights = (0..365).map(|day| match day {
        SPRING => FIRST_DAY + day * DAY + HOUR,
        AUTUMN => FIRST_DAY + day * DAY + 30 * MINUTE,
        _ => in_paris(day, 2 * HOUR + 30 * MINUTE),
    });
    let thirty_firsts = [15, 74, 135, 196, 227, 288, 349].map(|day| FIRST_DAY + day * DAY);
    [mornings.collect(), nights.collect(), thirty_firsts.to_vec()]
}

struct Year<'a> {
    world: &'a World,
    /// How often each tick of each schedule has run to its end under the lock.
    successes: RefCell<BTreeMap<(usize, u64), u32>>,
    crashes: Cell<u32>,
    retries: Cell<u32>,
    is_up: watch::Sender<bool>,
}

impl Year<'_> {
    /// One pod, which starts again after each crash and each downtime.
    async fn pod(&self) {
        let mut is_up = self.is_up.subscribe();
        loop {
            drop(is_up.wait_for(|is_up| *is_up).await);
            let ((locks, link), crash) = (self.world.connect_over(SECOND / 50, SECOND * 10), Notify::new());
            let schedules = SCHEDULES.iter().enumerate().map(async |(number, (cron, zone))| {
                let schedule = locks
                    .lock(*cron)
                    .cron(*cron)
                    .time_zone(*zone)
                    .attempts(5)
                    .schedule()
                    .unwrap()
                    .on_error(drop);
                schedule.run(|lease| self.work(number, lease, &crash)).await;
            });
            let mut schedules: FuturesUnordered<_> = schedules.collect();
            tokio::select! {
            biased;
                           _ = schedules.next() => panic!("a schedule has ended"),
                           () = crash.notified() => self.crashes.update(|crashes| crashes + 1),
                           _ = is_up.wait_for(|is_up| !is_up) => {}
                       }
            link.go_silent(Duration::MAX);
            drop(locks.close());
        }
    }

    async fn work(&self, schedule: usize, lease: Lease, crash: &Notify) -> Result<(), Error> {
        let dice = &self.world.server.dice;
        self.world.enter(&lease, 1);
        self.retries.update(|retries| retries + u32::from(lease.attempt() > 1));
        sleep(dice.millis(15_000)).await;
        match dice.below(10) {
            _ if !lease.is_held() => return Err(Error::invalid("the lease was lost")),
            _ if lease.attempt() > 2 => {}
            0 => return Err(Error::invalid("the job failed")),
            1 => {
                crash.notify_one();
                pending::<()>().await;
            }
            _ => {}
        }
        let tick = lease.tick().unwrap().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
        *self.successes.borrow_mut().entry((schedule, tick)).or_default() += 1;
        Ok(())
    }

    /// Returns how many outages and downtimes there were. They come around the ticks, where they matter.
    async fn faults(&self) -> (u32, u32) {
        let (server, mut counts) = (&self.world.server, (0, 0));
        let until = |time| {
            sleep(
                (SystemTime::UNIX_EPOCH + Duration::from_secs(time))
                    .duration_since(server.now().into())
                    .unwrap_or_default(),
            )
        };
        let [mornings, nights, _] = due_ticks();
        let mut ticks = [mornings, nights.clone()].concat();
        ticks.sort_unstable();
        for tick in ticks {
            match server.dice.below(12) {
                0 | 1 => {
                    until(tick - MINUTE + server.dice.below(80)).await;
                    server.restart(server.dice.millis(100_000));
                    counts.0 += 1;
                }
                2 if nights.contains(&tick) => {
                    until(tick - 2 * HOUR).await;
                    self.is_up.send_replace(false);
                    until(tick + 2 * HOUR).await;
                    self.is_up.send_replace(true);
                    counts.1 += 1;
                }
                _ => {}
            }
        }
        until(FIRST_DAY + 364 * DAY + 20 * HOUR).await;
        counts
    }
}

#[test]
fn a_year_of_irregular_schedules_runs_each_tick_once() {
    tell(1, async |world| {
        // After that morning's ticks, which a new name would wait for.
        sleep(SECOND * 3600).await;
        let (successes, crashes, retries) = Default::default();
        let year = Year { world, successes, crashes, retries, is_up: watch::Sender::new(true) };
        let mut pods: FuturesUnordered<_> = (0..3).map(|_| year.pod()).collect();
        let (outages, downtimes) = tokio::select! {
        biased;
                   _ = pods.next() => panic!("a pod has ended"),
                   counts = year.faults() => counts,
               };
        let due = due_ticks()
            .into_iter()
            .enumerate()
            .flat_map(|(schedule, ticks)| ticks.into_iter().map(move |tick| (schedule, tick)));
        let (due, mut successes): (Vec<_>, _) = (due.collect(), year.successes.take());
        for tick in &due {
            assert_eq!(successes.remove(tick), Some(1), "{tick:?}");
        }
        assert_eq!(successes, BTreeMap::new());
        let (crashes, retries) = (year.crashes.get(), year.retries.get());
        println!(
            "{} ticks, {crashes} crashes, {outages} outages, {downtimes} downtimes, {retries} retries",
            due.len()
        );
        assert!(crashes > 50 && outages > 100 && downtimes > 10);
    });
}
