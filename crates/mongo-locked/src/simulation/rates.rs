//! Rates, judged by when their callers start.

use std::cell::RefCell;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{FutureExt, join_all, poll_immediate};
use mongo_locked_core::rules::time::Moment;
use tokio::time::{sleep, timeout};

use super::{SECOND, World, simulate, tell};
use crate::runtime::clock;
use crate::sync::Locking;
use crate::{ErrorKind, LockRequest, Locks};

const MILLI: Duration = Duration::from_millis(1);

/// When each caller has started, and its weight.
#[derive(Default)]
struct Starts(RefCell<Vec<(Moment, u32)>>);

impl Starts {
    async fn call(&self, request: LockRequest, weight: u32) {
        match request.weight(weight).throttle().await {
            Ok(()) => self.0.borrow_mut().push((clock::now(), weight)),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Unavailable),
        }
    }

    /// Keeps so many callers of each client waiting.
    async fn saturate(&self, clients: &[Locks], callers: usize, rate: &str, length: Duration) {
        let caller = async |locks: &Locks| loop {
            self.call(locks.lock("x").rate(rate), 1).await;
        };
        let each = clients.iter().flat_map(|locks| std::iter::repeat_n(locks, callers));
        drop(timeout(length, join_all(each.map(caller))).await);
    }

    fn most_in(&self, span: Duration) -> u32 {
        let starts = self.0.borrow();
        let from = |index: usize| {
            starts[index..].iter().take_while(|(at, _)| *at - starts[index].0 < span).map(|it| it.1).sum()
        };
        (0..starts.len()).map(from).max().unwrap_or(0)
    }

    fn between(&self, from: Moment, to: Moment) -> usize {
        self.0.borrow().iter().filter(|(at, _)| (from..to).contains(at)).count()
    }
}

fn fleet(world: &World, size: usize, round_trips: &[u32]) -> Vec<Locks> {
    let round_trips = round_trips.iter().cycle().take(size);
    round_trips.map(|millis| world.connect_over(MILLI * *millis, SECOND * 10).0).collect()
}

#[test]
fn a_saturated_rate_is_used_and_never_exceeded_on_any_mix_of_links() {
    for round_trips in [&[0][..], &[80], &[0, 20, 80]] {
        tell(2, async |world| {
            world.server.work_as_measured();
            let (starts, begin) = (Starts::default(), clock::now() + SECOND * 3);
            starts
                .saturate(
                    &fleet(world, 20, round_trips),
                    world.server.dice.pick(&[2, 5]),
                    "100/s",
                    SECOND * 33,
                )
                .await;
            let (used, most) = (starts.between(begin, clock::now()), starts.most_in(SECOND));
            assert!(used >= 2910 && most <= 101, "{round_trips:?}: {used} in all, and {most} in a second");
        });
    }
}

#[test]
fn a_link_that_is_slow_in_one_direction_lets_no_more_through() {
    for delays in [[SECOND, Duration::ZERO], [Duration::ZERO, SECOND], [MILLI * 300; 2]] {
        tell(5, async |world| {
            let [(slow, link), (quick, _)] =
                [(); 2].map(|()| world.connect_over(Duration::ZERO, SECOND * 10));
            *link.lopsided.locked() = delays;
            let (starts, clients) = (Starts::default(), [slow, quick]);
            starts.saturate(&clients, world.server.dice.pick(&[1, 5]), "10/2s", SECOND * 60).await;
            assert!(starts.most_in(SECOND * 2) <= 11, "{delays:?}: {}", starts.most_in(SECOND * 2));
            let call = || clients[0].lock("y").rate("10/2s").wait(Duration::ZERO).throttle();
            timeout(SECOND * 30, call()).await.unwrap().unwrap();
        });
    }
}

#[test]
fn a_clock_that_steps_either_way_lets_no_more_through() {
    tell(10, async |world| {
        world.server.work_as_measured();
        let (starts, dice, clients) = (Starts::default(), &world.server.dice, fleet(world, 6, &[0, 20]));
        let steps = async {
            for _ in 0..5 {
                sleep(SECOND * 11).await;
                *world.server.skew.locked() = dice.millis(dice.pick(&[100, 3000]));
            }
        };
        tokio::join!(starts.saturate(&clients, dice.pick(&[2, 50]), "100/s", SECOND * 60), steps);
        assert!(starts.most_in(SECOND) <= 101, "{}", starts.most_in(SECOND));
        assert!(starts.0.borrow().len() > 4500);
    });
}

#[test]
fn no_fault_lets_more_through_whatever_the_weights() {
    let mut total = 0;
    for seed in 0..60 {
        let (_, violations) = simulate(seed, async |world| {
            let (starts, dice) = (Starts::default(), &world.server.dice);
            let (count, burst, heaviest) = (dice.pick(&[5, 20]), dice.pick(&[1, 1, 4]), dice.pick(&[1, 5]));
            let clients = fleet(world, 4, &[0, 2, 20, 80]);
            let caller = async |locks: &Locks| loop {
                let request = locks.lock("x").rate(format!("{count}/2s")).burst(burst);
                let mut call = pin!(starts.call(request, 1 + u32::try_from(dice.below(heaviest)).unwrap()));
                // Some callers give up, and some are paused.
                if timeout(dice.millis(dice.pick(&[500, 20_000])), &mut call).await.is_err()
                    && dice.below(2) == 0
                {
                    sleep(dice.millis(3000)).await;
                    call.await;
                }
                sleep(dice.millis(dice.pick(&[1, 3000]))).await;
            };
            let trouble = async {
                loop {
                    sleep(dice.millis(20_000)).await;
                    world.server.restart(dice.millis(dice.pick(&[100, 15_000])));
                    *world.server.skew.locked() = dice.millis(super::server::MAX_SKEW_MS);
                    sleep(dice.millis(20_000)).await;
                    world.server.stall(dice.millis(5000));
                }
            };
            let callers = join_all(clients.iter().cycle().take(12).map(caller));
            drop(timeout(SECOND * 120, async { tokio::join!(callers, trouble) }).await);
            let most = starts.most_in(SECOND * 2);
            world.check(most <= count + burst, || format!("{most} started, for {count} and {burst}"));
            total += starts.0.borrow().len();
        });
        assert!(violations.is_empty(), "seed {seed}: {violations:#?}");
    }
    assert!(total > 5000, "{total}");
}

#[test]
fn a_back_off_reaches_booked_callers_within_a_second() {
    tell(5, async |world| {
        let (starts, clients) = (Starts::default(), fleet(world, 3, &[0, 80]));
        let back_off = async {
            sleep(SECOND * 5 + world.server.dice.millis(1000)).await;
            let asked = clock::now();
            clients[0].back_off("x", SECOND * 10).await.unwrap();
            clients[0].back_off("x", SECOND).await.unwrap();
            asked
        };
        let ((), asked) = tokio::join!(starts.saturate(&clients, 100, "10/s", SECOND * 30), back_off);
        assert_eq!(starts.between(asked + SECOND, asked + MILLI * 9980), 0);
        assert!(starts.between(asked + SECOND * 10, asked + SECOND * 20) >= 98);
        assert!(starts.most_in(SECOND) <= 11);
    });
}

#[test]
fn a_crowd_costs_a_few_commands_a_second_and_its_end_costs_the_others_half_a_minute() {
    tell(1, async |world| {
        let ((locks, link), order) = (world.connect(), RefCell::new(Vec::new()));
        let call = |index| {
            let order = &order;
            locks
                .lock("x")
                .rate("100/min")
                .throttle()
                .map(move |result| order.borrow_mut().push((index, result)))
        };
        let mut crowd = pin!(join_all((0..10_000).map(call)));
        drop(timeout(SECOND * 120, &mut crowd).await);
        link.go_silent(Duration::MAX);
        assert!(order.borrow().iter().map(|it| it.0).eq(0..200));
        assert!(link.load().requests < 120 * 5 / 2, "{:?}", link.load());

        let successor = world.connect().0.lock("x").rate("100/min").wait(SECOND * 31);
        successor.throttle().await.unwrap();
    });
}

#[test]
fn callers_that_give_up_leave_their_slots_to_those_behind() {
    tell(2, async |world| {
        let (starts, (locks, _)) = (Starts::default(), world.connect());
        // Twice as many come as the rate allows.
        let caller = async |index| {
            sleep(MILLI * 50 * index).await;
            drop(timeout(SECOND * 2, starts.call(locks.lock("x").rate("10/s"), 1)).await);
        };
        join_all((0..1200).map(caller)).await;
        assert!(starts.0.borrow().len() >= 600, "{}", starts.0.borrow().len());
    });
}

#[test]
fn a_wait_that_cannot_be_met_is_refused_at_once_even_beyond_what_is_booked() {
    tell(2, async |world| {
        let (locks, _) = world.connect();
        let request = || locks.lock("x").rate("1/min");
        let mut crowd = pin!(join_all((0..25).map(|_| request().throttle())));
        drop(timeout(SECOND, &mut crowd).await);
        let error = timeout(SECOND, request().wait(SECOND * 20 * 60).throttle()).await.unwrap().unwrap_err();
        assert!((23..=25).contains(&(error.retry_after().unwrap().as_secs() / 60)), "{error}");

        let mut patient = pin!(request().wait(SECOND * 26 * 60).throttle());
        assert!(poll_immediate(&mut patient).await.is_none());
        assert!(tokio::join!(crowd, patient).1.is_ok());
    });
}

#[test]
fn callers_that_have_booked_fail_in_an_outage() {
    tell(2, async |world| {
        let (locks, _) = world.connect_over(Duration::ZERO, SECOND * 10);
        let calls = join_all((0..10).map(|_| locks.lock("x").rate("1/2s").throttle()));
        let (results, ()) =
            tokio::join!(calls, sleep(SECOND * 3).map(|()| world.server.restart(SECOND * 60)));
        let kinds: Vec<_> =
            results.iter().map(|result| result.as_ref().err().map(crate::Error::kind)).collect();
        assert_eq!((&kinds[..2], &kinds[2..]), (&[None; 2][..], &[Some(ErrorKind::Unavailable); 8][..]));
    });
}

#[test]
fn slots_that_nobody_uses_are_given_back() {
    tell(3, async |world| {
        let (locks, link) = world.connect_over(Duration::ZERO, SECOND * 10);
        // Its reply comes too late for its slot, which is all that the rate has for a minute.
        link.delay_next_reply(MILLI * 400);
        locks.lock("heavy").rate("1000/min").weight(1000).wait(SECOND * 5).throttle().await.unwrap();

        let request = |locks: &Locks| locks.lock("x").rate("1/h");
        request(&locks).throttle().await.unwrap();
        drop(timeout(SECOND, join_all((0..5).map(|_| request(&locks).throttle()))).await);
        sleep(SECOND).await;
        let closing = async |seconds: u64| {
            let locks = world.connect().0;
            let close = sleep(SECOND + world.server.dice.millis(1000 * seconds)).then(|()| locks.close());
            assert!(tokio::join!(request(&locks).throttle(), close).0.is_err());
        };
        join_all([0, 0, 3, 3, 3].map(closing)).await;
        sleep(SECOND).await;
        let error = request(&world.connect().0).wait(SECOND).throttle().await.unwrap_err();
        assert_eq!(error.retry_after().unwrap().as_secs() / 60, 59);

        // A process that dies with a backlog costs one slot.
        let mut backlog = pin!(join_all((0..50).map(|_| request(&locks).throttle())));
        drop(timeout(SECOND, &mut backlog).await);
        link.go_silent(Duration::MAX);
        let error = request(&world.connect().0).wait(SECOND).throttle().await.unwrap_err();
        assert_eq!(error.retry_after().unwrap().as_secs() / 60, 119);
    });
}
