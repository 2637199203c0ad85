//! Runs with one planned fault each, for what chance seldom lines up.

use futures_util::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::{SECOND, tell};
use crate::sync::Locking;
use crate::{Error, Lease, LockRequest, Once};

/// Returns once the caller's join has been answered.
async fn queue(request: LockRequest) -> JoinHandle<Lease> {
    let waiter = tokio::spawn(request.acquire().map(Result::unwrap));
    sleep(SECOND / 16).await;
    waiter
}

#[test]
fn a_late_insert_never_brings_an_old_token() {
    tell(20, async |world| {
        let ((late, link), (prompt, _)) = (world.connect(), world.connect());
        link.delay_next_write(SECOND * 90);
        let cut_off = async {
            sleep(SECOND / 100).await;
            link.go_silent(SECOND * 95);
            sleep(SECOND).await;
            world.hold(prompt.lock("x"), 1).await
        };
        drop(tokio::join!(world.hold(late.lock("x").ttl(SECOND * 600), 1), cut_off));
        assert!(!world.tenants.locked().is_empty());
    });
}

#[test]
fn a_release_starts_the_next_waiter_of_its_client_before_the_leave_lands() {
    tell(20, async |world| {
        let ((a, link), (b, _)) = (world.connect(), world.connect());
        let holder = a.lock("x").acquire().await.unwrap();
        let (next, rival) = (queue(a.lock("x")).await, queue(b.lock("x")).await);
        let last = queue(a.lock("x")).await;
        link.delay_next_write(SECOND / 2);
        drop(holder);
        drop(next.await.unwrap());
        assert_eq!(world.server.record("x").leases.len(), 4);

        let rival = rival.await.unwrap();
        assert!(!last.is_finished());
        drop(rival);
        assert!(last.await.unwrap().is_held());
    });
}

#[test]
fn a_release_in_an_outage_leaves_the_next_waiter_waiting() {
    tell(20, async |world| {
        let (a, link) = world.connect();
        let holder = a.lock("x").acquire().await.unwrap();
        let next = queue(a.lock("x")).await;
        link.go_silent(SECOND * 20);
        sleep(SECOND / 2).await;
        drop(holder);
        sleep(SECOND * 15).await;
        assert!(!next.is_finished());
        assert!(next.await.unwrap().is_held());
    });
}

#[test]
fn a_waiting_job_learns_of_a_success_in_its_own_client() {
    tell(20, async |world| {
        let (a, link) = world.connect();
        let job = || {
            a.lock("x").remember(SECOND * 60).wait_forever().once(|_| async {
                sleep(SECOND / 20).await;
                link.delay_next_write(SECOND / 2);
                Ok::<_, Error>(())
            })
        };
        let (first, second) = tokio::join!(job(), job());
        assert_eq!((first.unwrap(), second.unwrap()), (Once::Ran(()), Once::Done));
    });
}

/// Under some of the seeds the client has no change stream, and its polls before and after show the same holder.
#[test]
fn a_watcher_sees_the_end_of_a_lease_that_came_and_went_between_two_polls() {
    tell(20, async |world| {
        let ((watching, _), (holding, _)) = (world.connect(), world.connect());
        let _staying = holding.lock("x").shared().acquire().await.unwrap();
        let mut states = watching.watch("x");
        sleep(SECOND / 2).await;
        let passing = holding.lock("x").shared().acquire().await.unwrap();
        assert_eq!(states.next().await.unwrap().unwrap().holders.len(), 2);
        // The hint from the first poll is used up here.
        timeout(SECOND / 20, states.next()).await.unwrap_err();
        passing.release().await.unwrap();
        assert_eq!(timeout(SECOND, states.next()).await.unwrap().unwrap().unwrap().holders.len(), 1);
    });
}

#[test]
fn a_release_that_a_failover_undoes_is_repeated_soon_after_it() {
    tell(20, async |world| {
        let (a, _) = world.connect();
        let lease = a.lock("x").ttl(SECOND * 600).acquire().await.unwrap();
        *world.server.undoes_release.locked() = true;
        lease.release().await.unwrap();
        world.server.restart(SECOND * 12);
        sleep(SECOND * 12).await;
        assert_eq!(world.server.record("x").leases.len(), 1);
        sleep(SECOND * 3 / 2).await;
        let record = world.server.record("x");
        assert!(record.leases.is_empty() && record.previous.is_none(), "{record:?}");
    });
}

#[test]
fn a_client_is_never_refused_for_its_own_lease_that_has_come_back() {
    tell(20, async |world| {
        let (a, _) = world.connect();
        let lease = a.lock("x").acquire().await.unwrap();
        *world.server.undoes_release.locked() = true;
        lease.release().await.unwrap();
        assert!(a.lock("x").try_acquire().await.unwrap().is_some());
    });
}

#[test]
fn closing_waits_until_a_release_that_was_undone_has_landed() {
    tell(20, async |world| {
        let (a, _) = world.connect();
        let lease = a.lock("x").acquire().await.unwrap();
        *world.server.undoes_release.locked() = true;
        lease.release().await.unwrap();
        world.server.restart(SECOND * 3);
        a.close().await;
        assert!(world.server.record("x").leases.is_empty());
    });
}

#[test]
fn a_caller_does_not_wait_for_the_confirmation_of_an_earlier_release() {
    tell(20, async |world| {
        let (a, link) = world.connect();
        a.lock("x").acquire().await.unwrap().release().await.unwrap();
        link.delay_next_write(SECOND * 5);
        sleep(SECOND * 6 / 10).await;
        assert!(timeout(SECOND / 5, a.lock("x").acquire()).await.is_ok());
    });
}
