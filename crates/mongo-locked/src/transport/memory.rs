//! `memory://`: the pure rules over a map.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::{mpsc, watch};

use super::Transport;
use crate::runtime::{self, clock::Clock};
use crate::sync::Locking;
use futures_util::future::BoxFuture;
use mongo_locked_core::error::Result;
use mongo_locked_core::request::{
    JoinStats, NameRange, Notice, Outcome, Reply, Request, Response, Snapshot, TicketReply, TicketRequest,
    Write, Written,
};
use mongo_locked_core::rules::change::{Change, Revoke};
use mongo_locked_core::rules::record::{LockRecord, Name};
use mongo_locked_core::rules::side::{SideChange, SideKind};
use mongo_locked_core::rules::time::{Moment, ServerTime};
use mongo_locked_core::side_store::SideStore;
use mongo_locked_core::ticket_store::TicketStore;

#[derive(Clone)]
pub(crate) struct MemoryStore {
    state: Arc<Mutex<Contents>>,
    clock: Clock,
    started: (ServerTime, Moment),
}

#[derive(Default)]
struct Contents {
    records: BTreeMap<Name, LockRecord>,
    tickets: TicketStore,
    side_documents: SideStore,
    /// The highest token of any forgotten record. New records start there, so idle ones need not linger.
    token_floor: i64,
    highest_token: i64,
    /// The number of records at which to look for those past their time.
    purge_at_len: usize,
    subscriptions: Vec<Subscription>,
    notifications: watch::Sender<()>,
}

struct Subscription {
    client: String,
    watched: BTreeSet<Name>,
    notices: mpsc::UnboundedSender<Notice>,
}

impl MemoryStore {
    /// The store of this name in this process, or a fresh one for the empty name.
    pub fn open(name: &str, database: &str, collection: &str) -> Self {
        static SHARED: Mutex<BTreeMap<[String; 3], MemoryStore>> = Mutex::new(BTreeMap::new());

        let fresh = || Self::starting_at(ServerTime(0) + runtime::since_1970(), Clock::Real);
        if name.is_empty() {
            return fresh();
        }
        SHARED.locked().entry([name, database, collection].map(str::to_owned)).or_insert_with(fresh).clone()
    }

    pub fn starting_at(time: ServerTime, clock: Clock) -> Self {
        Self { state: Arc::default(), started: (time, clock.now()), clock }
    }

    pub fn with_tokens_above(self, token: i64) -> Self {
        self.state.locked().token_floor = token;
        self
    }

    pub fn highest_token(&self) -> i64 {
        self.state.locked().highest_token
    }

    pub fn now(&self) -> ServerTime {
        self.started.0 + (self.clock.now() - self.started.1)
    }

    /// Revokes every lease that holds the lock, with immediate effect.
    pub fn evict(&self, name: &Name, by: &Arc<str>) {
        for (_, record) in self.read(std::slice::from_ref(name)) {
            for lease in record.holders() {
                let revoke = Some(Revoke { token: lease.token, now: true, by: by.clone(), note: None });
                self.write(&Write { name: name.clone(), change: Change { revoke, ..Change::default() } });
            }
        }
    }

    /// Carries out a request, with `write` for each of its writes.
    pub fn execute(&self, request: &Request, write: impl FnMut(&Write) -> Outcome) -> Response {
        match request {
            Request::Write(_, writes) => {
                Response::Written(writes.iter().map(write).collect(), JoinStats::default())
            }
            Request::Read(names) | Request::Look(names) => Response::Read(self.read(names)),
            Request::Inspect(names) => Response::Snapshots(self.inspect(names)),
            Request::GetSide(kind, names) => Response::Snapshots(self.get_side(*kind, names)),
            Request::ChangeSide(changes) => match &changes[..] {
                [(name, change @ SideChange::Rate(_))] => self.change_rate(name, change, self.now()),
                _ => Response::SideChanged(self.change_side(changes)),
            },
            Request::Scan(range, limit) => Response::Snapshots(self.scan(range, *limit)),
            Request::ScanSide(kind, range, limit) => {
                Response::Snapshots(self.scan_side(*kind, range, *limit))
            }
            Request::Probe(_) => Response::Probed,
            Request::Ticket(name, request) => Response::Ticket(self.serve_ticket(name, request, self.now())),
        }
    }

    pub fn serve_ticket(&self, name: &Name, request: &TicketRequest, now: ServerTime) -> TicketReply {
        let Contents { records, tickets, .. } = &mut *self.state.locked();
        tickets.serve(name, request, records.get_mut(name), now)
    }

    pub fn change_rate(&self, name: &Name, change: &SideChange, now: ServerTime) -> Response {
        let documents = &mut self.state.locked().side_documents;
        documents.change(name, change, now);
        let empty = Snapshot::new(name.clone(), now, Ok(LockRecord::default()));
        Response::Snapshots(vec![Snapshot { side: documents.get(SideKind::Rate, name, now), ..empty }])
    }

    fn write(&self, Write { name, change }: &Write) -> Written {
        let mut state = self.state.locked();
        let mut record = match state.records.remove(name) {
            Some(record) => record,
            None if change.creates() => LockRecord { token: state.token_floor, ..LockRecord::default() },
            None => return Written::Missing,
        };
        change.apply(&mut record, self.now());
        state.keep(name, &record);
        Written::Exact(record)
    }

    fn inspect(&self, names: &[Name]) -> Vec<Snapshot> {
        let (state, now) = (self.state.locked(), self.now());
        names.iter().map(|name| state.snapshot(name, now)).collect()
    }

    fn get_side(&self, kind: SideKind, names: &[Name]) -> Vec<Snapshot> {
        let (state, now) = (self.state.locked(), self.now());
        let snapshot = |name: &Name| Snapshot {
            side: state.side_documents.get(kind, name, now),
            ..Snapshot::new(name.clone(), now, Ok(state.records.get(name).cloned().unwrap_or_default()))
        };
        names.iter().map(snapshot).collect()
    }

    fn change_side(&self, changes: &[(Name, SideChange)]) -> Vec<Result<bool>> {
        let (mut state, now) = (self.state.locked(), self.now());
        if changes.iter().any(|(_, change)| change.kind() == SideKind::Notification) {
            state.notifications.send_replace(());
        }
        changes.iter().map(|(name, change)| Ok(state.side_documents.change(name, change, now))).collect()
    }

    fn scan_side(&self, kind: SideKind, names: &NameRange, limit: u32) -> Vec<Snapshot> {
        let (state, now) = (self.state.locked(), self.now());
        let snapshot = |(name, side)| Snapshot {
            side: Some(side),
            ..Snapshot::new(name, now, Ok(LockRecord::default()))
        };
        state.side_documents.scan(kind, names, now).take(limit as usize).map(snapshot).collect()
    }

    pub fn read(&self, names: &[Name]) -> Vec<(Name, LockRecord)> {
        let state = self.state.locked();
        names.iter().filter_map(|name| Some((name.clone(), state.records.get(name)?.clone()))).collect()
    }

    fn scan(&self, (start, end): &NameRange, limit: u32) -> Vec<Snapshot> {
        let (state, now) = (self.state.locked(), self.now());
        let range = (start.as_ref().map(String::as_str), end.as_ref().map(String::as_str));
        let records = state.records.range::<str, _>(range).take(limit as usize);
        records.map(|(name, _)| state.snapshot(name, now)).collect()
    }

    /// Runs `edit` on a stored record, or its absence, and keeps the result even if it is idle.
    #[cfg(test)]
    pub fn edit<T>(&self, name: &Name, edit: impl FnOnce(&mut Option<LockRecord>) -> T) -> T {
        let mut state = self.state.locked();
        let mut record = state.records.remove(name);
        let result = edit(&mut record);
        if let Some(record) = record {
            state.wake(name, &record);
            state.records.insert(name.clone(), record);
        }
        result
    }
}

impl Transport for MemoryStore {
    fn send(self: Arc<Self>, request: Request) -> BoxFuture<'static, Reply> {
        Box::pin(async move { Ok(self.execute(&request, |write| Outcome::Written(self.write(write)))) })
    }

    fn listen(self: Arc<Self>, client: &str, watched: Vec<Name>) -> BoxStream<'static, Notice> {
        let (notices, mut receiver) = mpsc::unbounded_channel();
        let subscription =
            Subscription { client: client.to_owned(), watched: watched.into_iter().collect(), notices };
        self.state.locked().subscriptions.push(subscription);
        let wakes = stream::poll_fn(move |context| receiver.poll_recv(context));
        stream::iter([Notice::Listening]).chain(wakes).boxed()
    }

    fn notifications(&self) -> Option<watch::Receiver<()>> {
        Some(self.state.locked().notifications.subscribe())
    }
}

impl Contents {
    fn snapshot(&self, name: &Name, now: ServerTime) -> Snapshot {
        let snapshot =
            Snapshot::new(name.clone(), now, Ok(self.records.get(name).cloned().unwrap_or_default()));
        let tickets = snapshot.live_tickets().map(|selection| self.tickets.select(name, &selection));
        Snapshot { tickets: tickets.unwrap_or_default(), ..snapshot }
    }

    fn keep(&mut self, name: &Name, record: &LockRecord) {
        self.wake(name, record);
        self.highest_token = self.highest_token.max(record.token);
        if record.is_idle() {
            self.token_floor = self.token_floor.max(record.token);
            return;
        }
        self.records.insert(name.clone(), record.clone());
        if self.records.len() >= self.purge_at_len {
            self.records.retain(|_, other| other.purge_at > record.written_at);
            self.purge_at_len = self.records.len() * 2;
        }
    }

    fn wake(&mut self, name: &Name, record: &LockRecord) {
        self.subscriptions.retain(|Subscription { client, watched, notices }| {
            if record.wake.contains(client) || watched.contains(name) {
                notices.send(Notice::Wake(name.clone(), record.wake.clone())).is_ok()
            } else {
                !notices.is_closed()
            }
        });
    }
}
