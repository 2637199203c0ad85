//! Random calls of every kind, under random faults.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use mongo_locked_core::rules::record::SHARED;
use mongo_locked_core::rules::time::Moment;
use mongo_locked_core::rules::timeline::margin;
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::server::MAX_SKEW_MS;
use super::world::Tenant;
use super::{SECOND, World, simulate};
use crate::runtime::clock;
use crate::sync::Locking;
use crate::{Error, ErrorKind, Lease, LockRequest, Locks, LossReason, Revoke};

const NAMES: [&str; 2] = ["x", "y"];

/// Revocations spare the fixed leases of this lock, so their releases have a right answer.
const UNREVOKED: &str = "y";

/// What a client may send in a second while the server does not answer, with all its callers on two locks.
const MOST_REQUESTS_IN_TROUBLE: u64 = 60;

/// The calls.
impl World {
    async fn call(&self, locks: &Locks, others: &[Locks]) -> Result<(), Error> {
        let dice = &self.server.dice;
        let (name, ttl) = (dice.pick(&NAMES), SECOND * dice.pick(&[1, 3, 30]));
        let wait = dice.pick(&[Duration::ZERO, SECOND / 50, SECOND * 2, Duration::MAX]);
        let request =
            locks.lock(name).ttl(ttl).wait(wait).max_hold(dice.pick(&[SECOND, Duration::MAX, Duration::MAX]));
        match dice.below(16) {
            0..4 => self.hold(request, 1).await,
            4 | 5 => self.hold(request.shared(), SHARED).await,
            6 | 7 => self.hold(request.limit(2), 2).await,
            8 => self.run_once(request).await,
            9 => timeout(dice.millis(dice.pick(&[30, 200])), self.hold(request, 1)).await.unwrap_or(Ok(())),
            10 => {
                self.hold_both(locks.lock_all(dice.pick(&[["x", "y"], ["y", "x"]])).ttl(ttl).wait(wait)).await
            }
            11 => self.reenter(request, locks).await,
            12 | 13 => self.hold_fixed(locks, others, name, ttl).await,
            14 => locks.get_lock_status(name).await.map(drop),
            _ => match self.server.record(name).leases.first() {
                Some(lease) if name != UNREVOKED || lease.owner.is_none() => {
                    locks.revoke(name, Revoke::token(lease.token)).await.map(drop)
                }
                _ => Ok(()),
            },
        }
    }

    async fn run_once(&self, request: LockRequest) -> Result<(), Error> {
        let asked_at = self.server.now();
        let body = |lease: Lease| async move {
            self.enter(&lease, 1);
            let last = self.server.record(lease.name()).last;
            let remembered =
                last.filter(|mark| mark.until > self.server.now() + SECOND / 4 && mark.until > asked_at);
            self.check(remembered.is_none(), || format!("{lease:?} ran a job that was done"));
            self.work(&lease).await
        };
        request.remember(SECOND * 3).once(body).await.map(drop)
    }

    async fn hold_both(&self, request: LockRequest<Vec<String>>) -> Result<(), Error> {
        let body = |leases: Vec<Lease>| async move {
            for lease in &leases {
                self.enter(lease, 1);
            }
            self.work(&leases[0]).await
        };
        request.run(body).await
    }

    async fn reenter(&self, request: LockRequest, locks: &Locks) -> Result<(), Error> {
        let body = |outer: Lease| async move {
            self.enter(&outer, 1);
            let refusal = locks.lock(outer.name()).try_acquire().await.map_err(|error| error.kind());
            self.check(refusal.as_ref().err() == Some(&ErrorKind::Reentered), || {
                format!("re-entry gave {refusal:?}")
            });
            let token = outer.token();
            let inner = |inner: Lease| async move {
                self.check(inner.token() == token, || format!("{inner:?} is not its outer body's lease"));
                self.work(&inner).await
            };
            locks.lock(outer.name()).reentrant().run(inner).await?;
            self.work(&outer).await
        };
        request.run(body).await
    }

    /// Takes a fixed lease, may extend or overrun it, and has any client release it twice.
    async fn hold_fixed(
        &self,
        locks: &Locks,
        others: &[Locks],
        name: &str,
        ttl: Duration,
    ) -> Result<(), Error> {
        let dice = &self.server.dice;
        let any_client = || others.get(dice.pick(&[0, 1, 2, 9, 9, 9])).unwrap_or(locks);
        let trusted_from_now = || clock::now() + ttl.saturating_sub(margin(ttl));
        let (owner, until) =
            (format!("owner{}", dice.below(u64::MAX)), Rc::new(Cell::new(trusted_from_now())));
        if !locks.acquire_lock(name, ttl, &*owner).await? {
            return Ok(());
        }
        let stored = self.server.record(name).leases.into_iter().find(|lease| *lease.holder == owner);
        self.check(stored.is_some(), || format!("{owner} was granted no lease"));
        let (token, inside_until) = (stored.map_or(0, |lease| lease.token), until.clone());
        let is_inside = Box::new(move || clock::now() < inside_until.get());
        self.admit(Tenant { name: name.to_owned(), token, limit: 1, is_inside });

        let (overruns, has_right_answer) = (dice.below(4) == 0, name == UNREVOKED && !self.server.duplicates);
        sleep(if overruns { ttl + SECOND } else { dice.millis(500) }).await;
        if dice.below(2) == 0 {
            let extended_until = trusted_from_now();
            let is_extended = any_client().extend_lock(name, ttl, &*owner).await?;
            let was_due = has_right_answer && clock::now() < until.get();
            self.check(is_extended || !was_due, || format!("{owner} could not extend"));
            until.set(if is_extended { extended_until } else { Moment::ORIGIN });
        }
        let trusted_until = until.replace(Moment::ORIGIN);
        let is_released = any_client().release_lock(name, &*owner).await?;
        let was_due = has_right_answer && clock::now() < trusted_until;
        self.check(is_released || !was_due, || format!("{owner} could not release"));
        let is_released_again = any_client().release_lock(name, &*owner).await?;
        // A release that had to be repeated cannot tell who took the lease out.
        self.check(!is_released_again || self.has_faults(), || format!("{owner} released twice"));
        Ok(())
    }

    fn judge(&self, result: Result<(), Error>, is_closing: bool) {
        self.log(&format!("returns {result:?}"));
        let Err(error) = result else { return };
        self.check(error.kind() != ErrorKind::Busy || error.holder().is_some(), || {
            format!("nobody holds: {error}")
        });
        let is_expected = matches!(error.reason(), Some(LossReason::MaxHold | LossReason::Revoked))
            || matches!(error.kind(), ErrorKind::Busy | ErrorKind::InvalidArgument)
            || (is_closing && error.kind() == ErrorKind::Closed);
        self.check(is_expected || self.has_faults(), || format!("without any fault: {error}"));
    }
}

/// The run.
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
        let calls = join_all((0..4).map(|_| async { self.judge(self.call(&locks, others).await, true) }));
        let close = async {
            sleep(dice.millis(dice.pick(&[10, 100, 3000]))).await;
            locks.close().await;
            let mut leases = NAMES.iter().flat_map(|name| self.server.record(name).leases);
            let left = leases.find(|lease| lease.holder == locks.0.holder);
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

    fn has_faults(&self) -> bool {
        *self.server.fault_rate.locked() > 0
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

#[test]
fn the_guarantees_hold_under_every_seed() {
    let seeds = setting("SEED").map_or(0..setting("SEEDS").unwrap_or(100), |seed| seed..seed + 1);
    let (mut grants, mut failures) = (0, Vec::new());
    for seed in seeds.clone() {
        let (trace, violations) = simulate(seed, World::run);
        if setting("SEED").is_some() {
            println!("{}", trace.join("\n"));
        }
        failures.extend(violations.first().map(|violation| format!("SEED={seed}: {violation}")));
        grants += trace.iter().filter(|line| line.contains("enters")).count();
    }
    println!("{} seeds, {grants} grants", seeds.clone().count());
    assert!(failures.is_empty(), "replay with {failures:#?}");
    assert!(grants > seeds.count() * 2);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert_eq!(simulate(seed, World::run), simulate(seed, World::run));
    }
}
