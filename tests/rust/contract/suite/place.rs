//! What the cases share.

use std::time::Duration;

use futures_util::future::join_all;
use mongo_locked::{Builder, Error, ErrorKind, Lease, LockInfo, LockRequest, Locks};
use mongo_locked_rig::Topology;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::JoinHandle;

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_hours(1);

/// No test lasts from one tick of this period to the next.
pub const AGES: Duration = Duration::from_hours(3650 * 24);

/// Short, but long enough to be renewed on a loaded machine.
pub const SHORT_TTL: Duration = Duration::from_secs(2);

/// Three clients of one fresh collection, labelled `a`, `b` and `c`.
pub struct Place {
    pub a: Locks,
    pub b: Locks,
    pub c: Locks,
    uri: String,
}

impl Place {
    pub async fn new(topology: Topology) -> Self {
        let uri = topology.fresh_uri();
        Self { a: connect(&uri, "a").await, b: connect(&uri, "b").await, c: connect(&uri, "c").await, uri }
    }

    /// For a further client, with settings of its own.
    pub fn builder(&self) -> Builder {
        builder(&self.uri)
    }

    /// So many more clients.
    pub async fn crowd(&self, size: usize) -> Vec<Locks> {
        join_all((0..size).map(|_| connect(&self.uri, "crowd"))).await
    }

    /// Waits until the lock looks a certain way.
    pub async fn until(&self, name: &str, condition: impl Fn(&LockInfo) -> bool) -> LockInfo {
        loop {
            let lock = self.c.inspect(name).await.unwrap();
            if condition(&lock) {
                return lock;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Starts to acquire, and returns once the caller has its place at the end of the queue.
    pub async fn queue(&self, name: &str, request: LockRequest) -> JoinHandle<Lease> {
        let before = self.c.inspect(name).await.unwrap().waiters.len();
        let waiter = tokio::spawn(async { request.acquire().await.unwrap() });
        self.until(name, |lock| lock.waiters.len() > before).await;
        waiter
    }

    pub async fn is_free(&self, name: &str) -> bool {
        match self.c.lock(name).try_acquire().await.unwrap() {
            Some(lease) => lease.release().await.is_ok(),
            None => false,
        }
    }
}

fn builder(uri: &str) -> Builder {
    Locks::builder().uri(uri).timeout(SECOND * 30)
}

async fn connect(uri: &str, label: &str) -> Locks {
    builder(uri).holder(label).connect().await.unwrap()
}

/// Cases take turns on the cluster. A moving chunk stops writes, and under another case's load it does so for
/// longer than a short lease or a waiter can last.
pub async fn take_turn(topology: Topology) -> Option<MutexGuard<'static, ()>> {
    static CLUSTER: Mutex<()> = Mutex::const_new(());
    if topology == Topology::Sharded { Some(CLUSTER.lock().await) } else { None }
}

pub fn kind<T>(result: Result<T, Error>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

pub async fn token(lease: Lease) -> Result<i64, Error> {
    std::future::ready(Ok(lease.token())).await
}
