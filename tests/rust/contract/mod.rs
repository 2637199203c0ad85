//! One behaviour contract, run against every store.

#![allow(clippy::panic, clippy::unwrap_used, reason = "tests")]

#[macro_use]
mod suite;

use std::pin::pin;

use futures_util::FutureExt;
use mongo_locked::{LockInfo, LossReason};
use mongo_locked_rig::Topology;

use self::suite::place::{Place, SECOND};

contract!(memory: Memory);
contract!(standalone: Standalone);
contract!(replica_set: ReplicaSet);
contract!(sharded: Sharded);

/// The caller is polled so rarely that each grant has run out by the time that it looks.
#[tokio::test]
async fn the_wait_ends_a_call_that_keeps_losing_its_grant() {
    'round: for _ in 0..20 {
        let place = Place::new(Topology::Memory).await;
        let mut call = pin!(place.a.lock("x").max_hold(SECOND / 10).try_acquire());
        let mut token = 0;
        for _try in 0..2 {
            // The engine has a thread of its own, and now and then answers within the poll that asks.
            if let Some(prompt) = call.as_mut().now_or_never() {
                assert!(prompt.unwrap().is_some());
                continue 'round;
            }
            let granted = |lock: &LockInfo| lock.holders.iter().any(|lease| lease.token > token);
            let lease = place.until("x", granted).await.holders.remove(0);
            place.until("x", |lock| lock.now > lease.renewed_at + SECOND).await;
            token = lease.token;
        }
        assert_eq!(call.await.unwrap_err().reason(), Some(LossReason::MaxHold));
        return assert!(place.is_free("x").await);
    }
    panic!("the caller always got its grant in time");
}
