//! Processes that share partitions, as they come and go.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{AbortHandle, FutureExt, LocalBoxFuture, abortable};
use futures_util::stream::StreamExt;
use mongo_locked_core::request::{Outcome, Request, Response};
use mongo_locked_core::rules::side::{SideDocument, SideKind};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::sleep;

use super::link::Link;
use super::{SECOND, World, simulate, tell};
use crate::sync::Locking;
use crate::{Error, Locks, Partitions, Spread};

const TTL: Duration = Duration::from_secs(10);

/// The bodies borrow the world, so they run beside the story and are not spawned.
struct Fleet<'a> {
    world: &'a World,
    started: &'a Cell<usize>,
    runs: UnboundedSender<LocalBoxFuture<'a, ()>>,
}

struct Process {
    locks: Locks,
    link: Arc<Link>,
    spread: Spread,
    run: AbortHandle,
}

impl Fleet<'_> {
    fn start(&self, partitions: impl Into<Partitions>) -> Process {
        let Self { world, started, .. } = *self;
        let (locks, link) = world.connect_over(Duration::from_millis(world.server.dice.pick(&[0, 80])), TTL);
        let spread = locks.lock("x").ttl(TTL).spread(partitions).unwrap().on_error(drop);
        let (running, run) = abortable(spread.run(move |lease, partition| async move {
            assert_eq!(lease.name(), format!("x/{partition}"));
            world.enter(&lease, 1);
            started.set(started.get() + 1);
            lease.lost().await;
            sleep(world.server.dice.millis(50)).await;
            Ok::<_, Error>(())
        }));
        self.runs.send(running.map(drop).boxed_local()).unwrap();
        Process { locks, link, spread, run }
    }
}

impl Process {
    fn kill(self) {
        self.link.go_silent(Duration::MAX);
        self.run.abort();
    }
}

async fn with_fleet(world: &World, story: impl AsyncFnOnce(&Fleet)) {
    let started = Cell::new(0);
    let (runs, mut inbox) = unbounded_channel();
    let fleet = Fleet { world, started: &started, runs };
    let runs = futures_util::stream::poll_fn(|context| inbox.poll_recv(context));
    tokio::select! {
        biased;
        () = runs.for_each_concurrent(None, |run| run) => {}
        () = story(&fleet) => {}
    }
}

fn owned(processes: &[Process]) -> BTreeSet<String> {
    processes.iter().flat_map(|process| process.spread.owned()).collect()
}

#[track_caller]
fn assert_even(processes: &[Process], partitions: usize) {
    let loads: Vec<_> = processes.iter().map(|process| process.spread.owned().len()).collect();
    let least = partitions / processes.len();
    assert!(loads.iter().all(|load| (least..=least + 1).contains(load)), "{loads:?}");
    assert_eq!(owned(processes).len(), partitions);
}

#[test]
fn a_process_that_joins_stops_or_dies_is_evened_out_in_time_with_the_fewest_moves() {
    tell(5, async |world| {
        with_fleet(world, async |fleet| {
            let mut processes: Vec<_> = (0..3).map(|_| fleet.start(64)).collect();
            sleep(SECOND * 4).await;
            assert_even(&processes, 64);
            for way in 0..4 {
                fleet.started.set(0);
                processes.push(fleet.start(64));
                sleep(SECOND * 3).await;
                assert_even(&processes, 64);
                assert_eq!(fleet.started.replace(0), 16);

                let leaver = processes.remove(0);
                let leaving = async {
                    match way {
                        0 => leaver.spread.stop().await,
                        1 => leaver.locks.drain().await,
                        2 => leaver.locks.close().await,
                        _ => return leaver.kill(),
                    }
                    assert!(leaver.spread.owned().is_empty());
                };
                tokio::join!(leaving, sleep(SECOND * 3 + if way == 3 { TTL } else { Duration::ZERO }));
                assert_even(&processes, 64);
                assert_eq!(fleet.started.get(), 16);
            }
        })
        .await;
    });
}

#[test]
fn processes_that_join_together_follow_one_line_of_plans() {
    tell(30, async |world| {
        with_fleet(world, async |fleet| {
            let mut processes = vec![fleet.start(12)];
            sleep(SECOND * 2).await;
            for _ in 0..3 {
                processes.push(fleet.start(12));
                sleep(world.server.dice.millis(40)).await;
            }
            let mut seen = BTreeMap::new();
            for _ in 0..3000 {
                sleep(Duration::from_millis(1)).await;
                let read = Request::GetSide(SideKind::Value, vec!["x/".into()]);
                let Response::Snapshots(mut found) = world.server.store.execute(&read, |_| Outcome::Unclear)
                else {
                    panic!()
                };
                let plan = found.remove(0).side.and_then(SideDocument::into_value).unwrap();
                assert_eq!(*seen.entry(plan.token).or_insert(plan.json.clone()), plan.json);
            }
            assert_even(&processes, 12);
        })
        .await;
    });
}

#[test]
fn a_deploy_with_another_list_covers_every_partition_that_a_process_names() {
    tell(3, async |world| {
        with_fleet(world, async |fleet| {
            let mut processes = vec![fleet.start(["a", "b", "c", "d"]), fleet.start(["d", "c", "b", "a"])];
            for expected in ["abcd", "abcdef", "cdef"] {
                sleep(SECOND * 3).await;
                assert_eq!(owned(&processes).into_iter().collect::<String>(), expected);
                assert_even(&processes, expected.len());
                processes.push(fleet.start(["c", "d", "e", "f"]));
                processes.remove(0).spread.stop().await;
            }
        })
        .await;
    });
}

#[test]
fn two_hundred_processes_share_and_one_more_stands_by() {
    tell(1, async |world| {
        with_fleet(world, async |fleet| {
            let mut processes: Vec<_> = (0..200).map(|_| fleet.start(400)).collect();
            sleep(SECOND * 8).await;
            assert_even(&processes, 400);
            processes.push(fleet.start(400));
            sleep(SECOND).await;
            processes.remove(0).spread.stop().await;
            sleep(SECOND * 3).await;
            assert_even(&processes, 400);
        })
        .await;
    });
}

#[test]
fn an_idle_process_sends_under_two_commands_a_second() {
    tell(1, async |world| {
        with_fleet(world, async |fleet| {
            let (locks, link) = world.connect();
            let spread = locks.lock("x").spread(200).unwrap();
            let idle = spread.run(async |lease, _| {
                lease.lost().await;
                Ok::<_, Error>(())
            });
            fleet.runs.send(idle.boxed_local()).unwrap();
            sleep(SECOND * 60).await;
            let before = link.load().requests;
            sleep(SECOND * 100).await;
            assert!(link.load().requests - before < 150 && spread.owned().len() == 200);
        })
        .await;
    });
}

#[test]
fn no_partition_has_two_bodies_under_any_fault_and_all_are_even_afterwards() {
    for seed in 0..12 {
        let (_, violations) = simulate(seed, async |world| {
            with_fleet(world, async |fleet| {
                let (dice, mut processes) = (&world.server.dice, BTreeMap::new());
                for _ in 0..20 {
                    let place = dice.below(4);
                    match (processes.insert(place, fleet.start(8)), dice.below(4)) {
                        (None, _) => {}
                        (Some(old), 0) => old.kill(),
                        (Some(old), _) => drop(old.spread.stop()),
                    }
                    sleep(dice.millis(dice.pick(&[100, 5000]))).await;
                    match dice.below(8) {
                        0 => world.server.restart(dice.millis(20_000)),
                        1 => world.server.stall(dice.millis(10_000)),
                        2 => processes[&place].link.go_silent(dice.millis(20_000)),
                        _ => *world.server.skew.locked() = dice.millis(super::server::MAX_SKEW_MS),
                    }
                }
                *world.server.fault_rate.locked() = 0;
                sleep(SECOND * 240).await;
                assert_even(&processes.into_values().collect::<Vec<_>>(), 8);
            })
            .await;
        });
        assert!(violations.is_empty(), "seed {seed}: {violations:#?}");
    }
}
