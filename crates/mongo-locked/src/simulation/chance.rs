//! Random calls of every kind, under random faults.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use mongo_locked_core::rules::record::LeaseRecord;
use tokio::time::{sleep, timeout};

use super::calls::NAMES;
use super::link::Link;
use super::server::MAX_SKEW_MS;
use super::{SECOND, World, simulate};
use crate::runtime::clock;
use crate::sync::Locking;
use crate::{Close, ErrorKind, Locks};

/// What a client may send in a second while the server does not answer, with all its callers on two locks.
const MOST_REQUESTS_IN_TROUBLE: u64 = 60;

impl World {
    async fn run(&self) {
        let dice = &self.server.dice;
        *self.server.cost.locked() = Duration::from_micros(dice.pick(&[0, 50, 500]));
        // Now and then there are more clients than a record has places for.
        let (size, crowd) = if dice.below(20) == 0 { (40, 2) } else { (3, dice.pick(&[1, 2, 6])) };
        let (clients, links): (Vec<_>, Vec<_>) = (0..size).map(|_| self.connect_anywhere()).unzip();
        let each = clients.iter().zip(&links).flat_map(|client| std::iter::repeat_n(client, crowd));
        let callers = join_all(each.map(|(locks, link)| self.caller(locks, link, &clients)));
        let finished = timeout(SECOND * 7200, async { tokio::join!(callers, self.visitor(&clients)) }).await;
        self.check(finished.is_ok(), || "a caller starved".to_owned());

        // Once the faults end and the stragglers have landed and expired, every client is quiet and every lock free.
        *self.server.fault_rate.locked() = 0;
        sleep(SECOND * 400).await;
        let requests = || self.links.locked().iter().map(|link| link.load().requests).sum::<usize>();
        let so_far = requests();
        sleep(SECOND * 60).await;
        self.check(requests() == so_far, || "an idle client goes on sending".to_owned());
        let (locks, _) = self.connect();
        for name in NAMES {
            let result = self.hold(locks.lock(name).wait(Duration::ZERO), 1).await;
            let is_free =
                result.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::InvalidArgument);
            self.check(is_free, || format!("no recovery: {result:?}"));
        }
    }

    /// Bursts of calls, with pauses in which records are purged and stragglers land.
    async fn caller(&self, locks: &Locks, link: &Link, others: &[Locks]) {
        let dice = &self.server.dice;
        for _ in 0..6 {
            sleep(dice.millis(dice.pick(&[0, 50, 2000, 2000, 200_000]))).await;
            let (result, ()) = tokio::join!(self.call(locks, others), self.make_trouble(link));
            self.judge(result, false);
        }
    }

    /// A client that closes in the middle of its calls.
    async fn visitor(&self, others: &[Locks]) {
        let (dice, (locks, _)) = (&self.server.dice, self.connect_anywhere());
        let timeout_at = Cell::new(None);
        let calls = join_all((0..4).map(|_| async {
            let result = self.call(&locks, others).await;
            // At the timeout of a close, the calls that wait for the server time out too.
            let is_cut_short = timeout_at.get().is_some_and(|at| clock::now() >= at)
                && result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable);
            if !is_cut_short {
                self.judge(result, true);
            }
        }));
        let close = async {
            sleep(dice.millis(dice.pick(&[10, 100, 3000]))).await;
            let close = Close::new().grace(dice.millis(dice.pick(&[0, 5000]))).release();
            if dice.below(3) == 0 {
                // Its hung bodies' leases are left to expire.
                let (patience, asked_at) = (dice.millis(2000), clock::now());
                timeout_at.set(Some(asked_at + patience));
                locks.close_with(close.timeout(patience)).await;
                return self.check(clock::now() - asked_at <= patience + SECOND / 100, || {
                    "closing overran".to_owned()
                });
            }
            locks.close_with(close).await;
            let mut leases = NAMES.iter().flat_map(|name| self.server.record(name).leases);
            let is_meant_to_stay = |lease: &LeaseRecord| {
                lease.is_detached() || lease.revoked.as_ref().is_some_and(|revoked| revoked.is_cancellation)
            };
            let left = leases.find(|lease| lease.holder == *locks.0.holder() && !is_meant_to_stay(lease));
            self.check(left.is_none() || self.has_faults(), || format!("closing left {left:?}"));
        };
        tokio::join!(calls, close);
    }

    /// Sometimes starts an outage, and then checks that it does not drive the client into a frenzy.
    async fn make_trouble(&self, link: &Link) {
        let dice = &self.server.dice;
        if dice.below(100) >= *self.server.fault_rate.locked() {
            return;
        }
        sleep(dice.millis(dice.pick(&[0, 20, 1000]))).await;
        let (length, before) = (dice.millis(dice.pick(&[500, 8000, 120_000])), link.load().requests);
        *self.server.skew.locked() = dice.millis(MAX_SKEW_MS);
        match dice.below(4) {
            0 => return self.server.stall(length.min(SECOND * 20)),
            1 => self.server.restart(length),
            _ => link.go_silent(length),
        }
        sleep(length).await;
        let (sent, most) = (link.load().requests - before, (length.as_secs() + 2) * MOST_REQUESTS_IN_TROUBLE);
        self.check(sent as u64 <= most, || format!("{sent} requests in an outage of {length:?}"));
    }

    fn connect_anywhere(&self) -> (Locks, Arc<Link>) {
        let dice = &self.server.dice;
        self.connect_over(Duration::from_millis(dice.pick(&[0, 2, 20, 80])), SECOND * dice.pick(&[10, 300]))
    }

    pub fn has_faults(&self) -> bool {
        *self.server.fault_rate.locked() > 0
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

/// Gives the number of grants, and the first violation.
fn play(seed: u64) -> (usize, Option<String>) {
    let (trace, violations) = simulate(seed, World::run);
    if setting("SEED").is_some() {
        println!("{}", trace.join("\n"));
    }
    let grants = trace.iter().filter(|line| line.contains("enters")).count();
    let failure = violations.first().map(|violation| format!("SEED={seed}: {violation}"));
    // A long run shows its findings as it goes.
    (grants, failure.inspect(|failure| println!("{failure}")))
}

#[test]
fn the_guarantees_hold_under_every_seed() {
    let seeds = setting("SEED").map_or(0..setting("SEEDS").unwrap_or(100), |seed| seed..seed + 1);
    let cores = std::thread::available_parallelism().unwrap().get();
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let share = |core| seeds.clone().skip(core).step_by(cores).map(play);
        let threads: Vec<_> =
            (0..cores).map(share).map(|share| scope.spawn(|| share.collect::<Vec<_>>())).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let grants: usize = outcomes.iter().map(|(grants, _)| grants).sum();
    let failures: Vec<_> = outcomes.iter().filter_map(|(_, failure)| failure.as_ref()).collect();
    println!("{} seeds, {grants} grants", outcomes.len());
    assert!(failures.is_empty(), "replay with {failures:#?}");
    assert!(grants > outcomes.len() * 2);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert_eq!(simulate(seed, World::run), simulate(seed, World::run));
    }
}
