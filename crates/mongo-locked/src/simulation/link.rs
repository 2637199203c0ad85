//! A simulated server, and a client's unreliable link to it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream::{BoxStream, StreamExt};
use tokio::time::sleep;

use super::Dice;
use crate::runtime::clock;
use crate::sync::Locking;
use crate::transport::memory::MemoryStore;
use crate::transport::{Failure, Notice, Outcome, Shape, Write, Written};
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::rules::record::{LeaseId, LockRecord, Name};
use mongo_locked_core::rules::time::{Moment, ServerTime};

/// How long the real store waits for an answer.
const DEADLINE: Duration = Duration::from_secs(10);

/// Under the margin of the shortest TTL in the simulation.
pub(super) const MAX_SKEW_MS: u64 = 150;

pub(super) struct Server {
    pub store: MemoryStore,
    pub dice: Dice,
    /// Of a hundred requests, about how many go wrong.
    pub fault_rate: Mutex<u64>,
    /// The network copies requests by itself. Otherwise only clients repeat them.
    pub duplicates: bool,
    /// How far the primary's clock is ahead. A failover changes it.
    pub skew: Mutex<Duration>,
    pub departed: Mutex<BTreeSet<LeaseId>>,
    pub violations: Mutex<Vec<String>>,
}

#[derive(Clone)]
pub(crate) struct Link {
    server: Arc<Server>,
    silent_until: Arc<Mutex<Moment>>,
    next_delay: Arc<Mutex<Duration>>,
}

impl Server {
    pub fn new(dice: Dice) -> Self {
        Self {
            store: MemoryStore::starting_at(ServerTime(1_800_000_000_000)),
            fault_rate: Mutex::new(dice.pick(&[0, 3, 10, 30])),
            duplicates: dice.below(2) == 0,
            dice,
            skew: Mutex::default(),
            departed: Mutex::default(),
            violations: Mutex::default(),
        }
    }

    pub fn now(&self) -> ServerTime {
        self.store.now() + *self.skew.locked()
    }

    pub fn record(&self, name: &str) -> LockRecord {
        self.store.read(&[name.into()]).pop().map(|(_, record)| record).unwrap_or_default()
    }

    /// `now` is when the command started, and `stamp` the time that the client put in an insert.
    fn apply(&self, write: &Write, now: ServerTime, stamp: Option<ServerTime>) -> Written {
        self.store.edit(&write.name, |stored| {
            stored.take_if(|record| record.purge_at <= self.now());
            let (change, is_new) = (&write.change, stored.is_none());
            if is_new && !change.creates() {
                return Written::Missing;
            }
            let record = stored.get_or_insert_default();
            change.apply(record, stamp.filter(|_| is_new).unwrap_or(now));

            let mut departed = self.departed.locked();
            departed.extend(change.leaves.iter().map(|leave| leave.id.clone()));
            if let Some(ghost) =
                record.leases.iter().find(|lease| !self.duplicates && departed.contains(&lease.id))
            {
                self.violations.locked().push(format!("the join of {} landed after its leave", ghost.id));
            }
            let vacated = write.shape() == Shape::LastLeave && record.is_idle() && !record.left.is_empty();
            if vacated { Written::Vacated } else { Written::Record(record.clone()) }
        })
    }

    fn goes_wrong(&self) -> bool {
        self.dice.below(500) < *self.fault_rate.locked()
    }

    /// Usually milliseconds, but with a tail that outlasts leases, and even idle records.
    fn latency(&self) -> Duration {
        let most = if self.goes_wrong() { self.dice.pick(&[300, 3000, 40_000, 150_000]) } else { 8 };
        self.dice.millis(most)
    }
}

impl Link {
    pub(super) fn new(server: Arc<Server>) -> Self {
        Self { server, silent_until: Arc::new(Mutex::new(Moment::ORIGIN)), next_delay: Arc::default() }
    }

    pub(super) fn go_silent(&self, duration: Duration) {
        *self.silent_until.locked() = clock::now() + duration;
    }

    pub(super) fn delay_next_write(&self, delay: Duration) {
        *self.next_delay.locked() = delay;
    }

    pub fn store(&self) -> &MemoryStore {
        &self.server.store
    }

    pub async fn write(&self, writes: &[Write]) -> Vec<Outcome> {
        let server = &self.server;
        if server.goes_wrong() {
            return vec![Err(Failure::certain(Error::unavailable("no primary"))); writes.len()];
        }
        // As `insert_stamp` gives it: never early, and at most 53 ms late.
        let inserts =
            server.dice.below(2) == 0 && writes.iter().all(|write| write.shape() == Shape::FirstJoin);
        let stamp = inserts.then(|| server.now() + server.dice.millis(53));
        let deliver = || {
            let (server, writes) = (server.clone(), writes.to_vec());
            let delay = std::mem::take(&mut *self.next_delay.locked());
            async move {
                sleep(delay + server.latency()).await;
                let started = server.now();
                // `$$NOW` stands still while a command is stalled, which `maxTimeMS` bounds.
                sleep(server.latency().min(DEADLINE)).await;
                writes.iter().map(|write| Ok(server.apply(write, started, stamp))).collect::<Vec<Outcome>>()
            }
        };
        if server.duplicates && server.goes_wrong() {
            let (copy, delay) = (deliver(), server.dice.millis(5000));
            tokio::spawn(async move {
                sleep(delay).await;
                copy.await
            });
        }
        let unanswered = || vec![Err(Failure::doubtful(Error::unanswered())); writes.len()];
        self.exchange(deliver()).await.unwrap_or_else(unanswered)
    }

    pub async fn read(&self, names: &[Name]) -> Result<Vec<(Name, LockRecord)>> {
        let (store, names) = (self.store().clone(), names.to_vec());
        self.exchange(async move { store.read(&names) }).await.ok_or_else(Error::unanswered)
    }

    pub fn watch(&self, client: &str) -> BoxStream<'static, Notice> {
        let (server, link) = (self.server.clone(), self.clone());
        // A third of the streams are refused, and the others break now and then or miss events.
        let refused = server.dice.below(3) == 0;
        let notices = self
            .store()
            .watch(client)
            .take_while(move |_| std::future::ready(!refused && !server.goes_wrong()));
        notices.filter(move |_| std::future::ready(!link.loses())).boxed()
    }

    fn loses(&self) -> bool {
        clock::now() < *self.silent_until.locked() || self.server.goes_wrong()
    }

    /// The request goes on by itself after the client has stopped waiting for it.
    async fn exchange<T: Send + 'static>(
        &self,
        request: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let answer = async {
            if !self.loses() {
                let answer = tokio::spawn(request).await.unwrap();
                sleep(self.server.latency()).await;
                if !self.loses() {
                    return answer;
                }
            }
            std::future::pending().await
        };
        tokio::time::timeout(DEADLINE, answer).await.ok()
    }
}
