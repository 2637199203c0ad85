//! One random call of any kind, with the checks that are particular to it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use mongo_locked_core::rules::record::{LockRecord, SHARED};
use mongo_locked_core::rules::time::Moment;
use mongo_locked_core::rules::timeline::margin;
use tokio::time::{sleep, timeout};

use super::world::Tenant;
use super::{SECOND, World};
use crate::runtime::clock;
use crate::sync::Locking;
use crate::{Error, ErrorKind, Lease, LockRequest, Locks, LossReason, Revoke};

pub(super) const NAMES: [&str; 2] = ["x", "y"];

/// Revocations spare the fixed leases of this lock, so their releases have a right answer.
const UNREVOKED: &str = "y";

impl World {
    pub async fn call(&self, locks: &Locks, others: &[Locks]) -> Result<(), Error> {
        let dice = &self.server.dice;
        let (name, ttl) = (dice.pick(&NAMES), SECOND * dice.pick(&[1, 3, 30]));
        let wait = dice.pick(&[Duration::ZERO, SECOND / 50, SECOND * 2, Duration::MAX]);
        let request =
            locks.lock(name).ttl(ttl).wait(wait).max_hold(dice.pick(&[SECOND, Duration::MAX, Duration::MAX]));
        match dice.below(22) {
            0..4 => self.hold(request, 1).await,
            4 | 5 => self.hold(request.shared(), SHARED).await,
            6 | 7 => self.hold(request.limit(2), 2).await,
            8 => self.run_once(request).await,
            9 => timeout(dice.millis(dice.pick(&[30, 200])), self.hold(request, 1)).await.unwrap_or(Ok(())),
            10 => {
                self.hold_both(locks.lock_all(dice.pick(&[["x", "y"], ["y", "x"]])).ttl(ttl).wait(wait)).await
            }
            11 => self.reenter(request, locks).await,
            12 | 13 => self.hold_fixed(locks, others, name, ttl, dice.pick(&[Duration::ZERO, wait])).await,
            15 | 16 => self.hold(request.limit(3).weight(dice.pick(&[1, 2, 3])), 3).await,
            17 | 18 => self.travel(request, locks, others).await,
            19 => self.stand(locks.lock(name).ttl(ttl)).await,
            20 => self.follow(locks, name).await,
            14 => locks.get_lock_status(name).await.map(drop),
            _ => match self.server.record(name).leases.first() {
                Some(lease) if name != UNREVOKED || lease.owner.is_none() => {
                    self.revoked.locked().push((name.to_owned(), lease.token));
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
        wait: Duration,
    ) -> Result<(), Error> {
        let dice = &self.server.dice;
        let any_client = || others.get(dice.pick(&[0, 1, 2, 9, 9, 9])).unwrap_or(locks);
        let trusted_from_now = || clock::now() + ttl.saturating_sub(margin(ttl));
        let (owner, until) =
            (format!("owner{}", dice.below(u64::MAX)), Rc::new(Cell::new(trusted_from_now())));
        if !locks.lock(name).ttl(ttl).wait(wait).acquire_lock(&*owner).await? {
            return Ok(());
        }
        let stored = self.server.record(name).leases.into_iter().find(|lease| *lease.holder == owner);
        self.check(stored.is_some(), || format!("{owner} was granted no lease"));
        if let Some(lease) = stored.as_ref().filter(|_| !wait.is_zero()) {
            self.check(lease.locked_at.is_some_and(|at| lease.expires_at - at >= ttl), || {
                format!("{owner} has a short term")
            });
            until.set(
                clock::now() + (lease.expires_at - self.server.store.now()).saturating_sub(margin(ttl) * 2),
            );
        }
        let (token, inside_until) = (stored.map_or(0, |lease| lease.token), until.clone());
        let is_inside = Box::new(move || clock::now() < inside_until.get());
        self.admit(Tenant { name: name.to_owned(), token, limit: 1, weight: 1, is_inside });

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

    async fn travel(&self, request: LockRequest, locks: &Locks, others: &[Locks]) -> Result<(), Error> {
        let (limit, weight) = self.server.dice.pick(&[(1, 1), (1, 1), (3, 2)]);
        let lease = request.limit(limit).weight(weight).acquire().await?;
        self.enter(&lease, limit);
        let grant = (lease.name().to_owned(), lease.token());
        let result = self.pass_around(lease, limit, locks, others).await;
        // A client that closes releases what it has resumed. A revoked lease is merely gone, too, once the lock has moved on.
        let may_be_gone = locks.0.is_closed() || self.revoked.locked().contains(&grant);
        let is_gone = result.as_ref().is_err_and(|error| error.reason() == Some(LossReason::Removed));
        if is_gone && may_be_gone { Ok(()) } else { result }
    }

    /// Passes a lease on a few times, and each time several clients race for it. Some give up at once.
    async fn pass_around(
        &self,
        lease: Lease,
        limit: u32,
        locks: &Locks,
        others: &[Locks],
    ) -> Result<(), Error> {
        let (dice, handle) = (&self.server.dice, lease.detach(SECOND * 30).await?);
        let resume = async |locks: &Locks| -> Result<(), Error> {
            let request = locks
                .resume(&handle)
                .ttl(SECOND * dice.pick(&[3, 30]))
                .wait(dice.pick(&[Duration::ZERO, SECOND]));
            let patience = dice.pick(&[dice.millis(100), Duration::MAX, Duration::MAX]);
            let Ok(lease) = timeout(patience, request.acquire()).await else { return Ok(()) };
            let lease = lease?;
            self.enter_resumed(&lease, limit);
            self.work(&lease).await.unwrap_or_default();
            let again = lease.detach(SECOND * 30).await?;
            self.check(again == handle, || "a handle has changed".to_owned());
            Ok(())
        };
        for _ in 0..2 {
            let racers = [0, 1, 2].map(|index| resume(others.get(dice.pick(&[index, 9])).unwrap_or(locks)));
            let mut errors = join_all(racers).await.into_iter().filter_map(Result::err);
            errors.find(|error| error.kind() != ErrorKind::Busy).map_or(Ok(()), Err)?;
        }
        // A racer that gave up may still be putting the lease back.
        locks
            .resume(&handle)
            .wait(SECOND * 5)
            .run(async |lease| {
                self.enter_resumed(&lease, limit);
                Ok(())
            })
            .await
    }

    /// Stands for election for a while.
    async fn stand(&self, request: LockRequest) -> Result<(), Error> {
        let (dice, election) = (&self.server.dice, &request.elect()?.on_error(drop));
        let lead = |lease: Lease| async move {
            self.enter(&lease, 1);
            self.check(election.is_leader(), || format!("{lease:?} does not lead"));
            timeout(dice.millis(dice.pick(&[100, 10_000])), lease.lost())
                .await
                .map(drop)
                .or(self.work(&lease).await)
        };
        tokio::join!(election.run(lead), async {
            sleep(dice.millis(dice.pick(&[20, 6000]))).await;
            election.stop().await;
            self.check(!election.is_leader(), || "a candidate that has stopped leads".to_owned());
        });
        Ok(())
    }

    /// Watches for a while. Without faults, the last state is never more than a second out of date.
    async fn follow(&self, locks: &Locks, name: &str) -> Result<(), Error> {
        let tokens = |record: LockRecord| {
            let live = record.holders().iter().filter(|lease| lease.expires_at > self.server.now());
            live.map(|lease| lease.token).collect::<Vec<_>>()
        };
        let (mut states, mut shown) = (locks.watch(name), None);
        for _ in 0..12 {
            let before = (self.server.record(name).token, tokens(self.server.record(name)));
            match timeout(SECOND, states.next()).await {
                Ok(Some(lock)) => shown = Some(lock?.holders.iter().map(|lease| lease.token).collect()),
                Ok(None) => break,
                Err(_) => {
                    let is_steady =
                        before == (self.server.record(name).token, tokens(self.server.record(name)));
                    let is_stale = is_steady && shown.as_ref() != Some(&before.1) && !self.has_faults();
                    self.check(!is_stale, || format!("a watcher of {name} sees {shown:?}, not {before:?}"));
                }
            }
        }
        Ok(())
    }

    pub fn judge(&self, result: Result<(), Error>, is_closing: bool) {
        self.log(&format!("returns {result:?}"));
        let Err(error) = result else { return };
        self.check(error.kind() != ErrorKind::Busy || error.holder().is_some(), || {
            format!("nobody holds: {error}")
        });
        let is_expected = matches!(error.reason(), Some(LossReason::MaxHold | LossReason::Revoked))
            || (is_closing && error.reason() == Some(LossReason::Closed))
            || matches!(error.kind(), ErrorKind::Busy | ErrorKind::InvalidArgument)
            || (is_closing && error.kind() == ErrorKind::Closed);
        self.check(is_expected || self.has_faults(), || format!("without any fault: {error}"));
    }
}
