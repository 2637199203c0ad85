//! One task for all of a client's long waits. In each round it reads who waits for whom, fails the waits that it must, and
//! lists the others in the leases that they keep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use mongo_locked_core::call::{Operation, Query};
use mongo_locked_core::error::Error;
use mongo_locked_core::rules::change::Waits;
use mongo_locked_core::rules::deadlock::{Graph, Suspicions};
use mongo_locked_core::rules::record::{Name, WaitRecord};
use mongo_locked_core::rules::side::SideKind;
use tokio::sync::{Notify, oneshot};

use super::wait::{Kept, Wait};
use crate::engine::client::Engine;
use crate::sync::Locking;

/// The pause between two rounds: after one that has written something, usually, and while every awaited lock has a crowd,
/// whose clients must not all read it often.
const SHORT_PAUSE: Duration = Duration::from_millis(50);
const USUAL_PAUSE: Duration = Duration::from_millis(500);
const LONG_PAUSE: Duration = Duration::from_secs(2);

/// A lease lists only this many of a client's waits, the oldest first. The others take their places as those end.
const MOST_LISTED: usize = 16;

/// A round follows a chain of waits through at most this many locks.
const LONGEST_CHAIN: usize = 64;

/// A client's long waits, in the order in which they came.
#[derive(Default)]
struct Registry {
    state: Mutex<RegistryState>,
    has_news: Notify,
}

#[derive(Default)]
struct RegistryState {
    waits: BTreeMap<u64, (Arc<Wait>, oneshot::Sender<String>)>,
    entered: u64,
    has_task: bool,
}

/// Dropping it ends the wait.
pub(super) struct Entry(Arc<Registry>, u64);

/// `verdict` is told of the cycle if this wait is the one to fail.
pub(super) fn enter(wait: Wait, verdict: oneshot::Sender<String>) -> Entry {
    let engine = wait.engine.clone();
    let registry = engine.state::<Registry>();
    let (number, had_task) = {
        let mut state = registry.state.locked();
        let number = state.entered;
        state.entered += 1;
        state.waits.insert(number, (Arc::new(wait), verdict));
        (number, std::mem::replace(&mut state.has_task, true))
    };
    if had_task {
        registry.has_news.notify_one();
    } else {
        let (records, listed, suspicions) = Default::default();
        engine.spawn(
            Detector { engine: engine.clone(), registry: registry.clone(), records, listed, suspicions }
                .run(),
        );
    }
    Entry(registry, number)
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.state.locked().waits.remove(&self.1);
    }
}

/// For each lease, by its lock's stored name and its token, the client's waits that keep it.
type Listings<Waits = Vec<WaitRecord>> = BTreeMap<(String, i64), (Kept, Waits)>;

struct Detector {
    engine: Engine,
    registry: Arc<Registry>,
    /// The waits as they are to be stored.
    records: BTreeMap<Arc<str>, WaitRecord>,
    /// What the server has confirmed. It is `None` where a write has failed.
    listed: Listings<Option<Vec<WaitRecord>>>,
    suspicions: Suspicions,
}

impl Detector {
    async fn run(mut self) {
        while self.has_work() {
            let graph = self.explore().await;
            self.judge(&graph);
            let has_written = self.list().await;
            let has_crowds = graph.0.values().all(|(record, _)| record.tickets.is_some());
            self.engine.sleep(SHORT_PAUSE).await;
            if !has_written {
                tokio::select! {
                    biased;
                    () = self.registry.has_news.notified() => {}
                    () = self.engine.sleep(if has_crowds { LONG_PAUSE } else { USUAL_PAUSE }) => {}
                }
            }
        }
    }

    fn has_work(&self) -> bool {
        let mut state = self.registry.state.locked();
        state.has_task = !state.waits.is_empty() || !self.listed.is_empty();
        state.has_task
    }

    fn waits(&self) -> Vec<Arc<Wait>> {
        self.registry.state.locked().waits.values().map(|(wait, _)| wait.clone()).collect()
    }

    /// Reads the awaited locks, then those that their holders wait for, and so on. One that cannot be read is left out.
    async fn explore(&self) -> Graph {
        let mut graph = Graph::default();
        let mut asked: BTreeSet<Name> = self.waits().iter().map(|wait| wait.lock.clone()).collect();
        let mut unread = asked.clone();
        for _ in 0..LONGEST_CHAIN {
            let read = async |lock: Name| {
                let mut engines =
                    [&self.engine].into_iter().chain(self.listed.values().map(|(kept, _)| &kept.engine));
                let (engine, name) = engines.find_map(|engine| Some((engine, engine.own_name(&lock)?)))?;
                // Inspecting would read all of the lock's tickets too.
                let snapshot = engine.read(Query::GetSide(SideKind::History, name), None).await.ok()?;
                Some((lock, (snapshot.record.ok()?, snapshot.now)))
            };
            graph.0.extend(join_all(unread.into_iter().map(read)).await.into_iter().flatten());
            unread = graph.unread();
            unread.retain(|lock| asked.insert(lock.clone()));
            if unread.is_empty() {
                break;
            }
        }
        graph
    }

    fn judge(&mut self, graph: &Graph) {
        let verdict = self.suspicions.judge(graph, &self.engine.config().id, self.engine.now());
        for (id, cycle) in verdict.to_fail {
            let entry =
                self.registry.state.locked().waits.extract_if(.., |_, (wait, _)| wait.id == id).next();
            entry.map(|(_, (_, verdict))| verdict.send(cycle));
        }
        let mut earlier = std::mem::take(&mut self.records);
        for wait in self.waits() {
            let new = || graph.0.get(&wait.lock).map(|(_, now)| wait.record(*now));
            self.records
                .extend(earlier.remove(&wait.id).or_else(new).map(|record| (wait.id.clone(), record)));
        }
        // A beat proves something only if it is sent after the one before it has landed.
        if self.listed.values().all(|(_, waits)| waits.is_some()) {
            for id in verdict.to_beat {
                self.records.entry(id).and_modify(|record| record.beat = record.beat.wrapping_add(1));
            }
        }
    }

    /// Brings the leases' lists up to date, and returns whether any has changed.
    async fn list(&mut self) -> bool {
        let mut wanted = self.listings();
        self.listed.retain(|_, (kept, _)| kept.lease.as_ref().is_none_or(|lease| lease.is_held()));
        for (key, (kept, _)) in &self.listed {
            wanted.entry(key.clone()).or_insert_with(|| (kept.clone(), Vec::new()));
        }
        wanted.retain(|key, (_, waits)| {
            self.listed.get(key).and_then(|(_, listed)| listed.as_ref()) != Some(waits)
        });
        let client: Arc<str> = self.engine.config().id.as_str().into();
        let write = |(kept, waits): &(Kept, Vec<WaitRecord>)| {
            let (kept, waits) =
                (kept.clone(), Waits { token: kept.token, client: client.clone(), waits: waits.clone() });
            async move { kept.engine.operate(&kept.name, Operation::ListWaits(waits)).await }
        };
        let outcomes = join_all(wanted.values().map(write)).await;
        let has_written = outcomes.iter().any(Result::is_ok);
        for ((key, (kept, waits)), outcome) in wanted.into_iter().zip(outcomes) {
            if waits.is_empty() && !outcome.as_ref().is_err_and(Error::is_transient) {
                self.listed.remove(&key);
            } else {
                self.listed.insert(key, (kept, outcome.ok().map(|_| waits)));
            }
        }
        has_written
    }

    fn listings(&self) -> Listings {
        let mut listings = Listings::new();
        for wait in self.waits() {
            let Some(record) = self.records.get(&wait.id) else { continue };
            for kept in wait.kept() {
                let key = (kept.engine.stored_name(&kept.name), kept.token);
                let (_, waits) = listings.entry(key).or_insert_with(|| (kept, Vec::new()));
                if waits.len() < MOST_LISTED && waits.last() != Some(record) {
                    waits.push(record.clone());
                }
            }
        }
        listings
    }
}
