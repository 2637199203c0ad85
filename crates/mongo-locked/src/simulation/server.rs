//! A simulated server. It has a limited capacity, stalls, restarts, and has a clock that a failover changes.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use mongo_locked_core::request::{Form, Outcome, Request, Response, TicketRequest, Write, Written};
use mongo_locked_core::rules::record::{LeaseId, LockRecord, Name};
use mongo_locked_core::rules::side::SideChange;
use mongo_locked_core::rules::time::{Moment, ServerTime};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::dice::Dice;
use crate::runtime::clock;
use crate::sync::Locking;
use crate::transport::memory::MemoryStore;

/// Under the margin of the shortest TTL in the simulation.
pub(super) const MAX_SKEW_MS: u64 = 150;

/// `maxTimeMS` bounds how long `$$NOW` can stand still.
const LONGEST_COMMAND: Duration = Duration::from_mins(1);

pub(super) struct Server {
    pub store: MemoryStore,
    pub dice: Dice,
    /// Of five hundred steps of a request, about how many go wrong.
    pub fault_rate: Mutex<u64>,
    /// The network copies requests by itself. Otherwise only clients repeat them.
    pub duplicates: bool,
    /// How far the primary's clock is ahead.
    pub skew: Mutex<Duration>,
    /// How long the server takes for one lock in a write. It works on one command at a time, and each costs as
    /// much as four more locks.
    pub cost: Mutex<Duration>,
    /// What a read costs, if not as much as any other command.
    read_cost: Mutex<Option<Duration>>,
    /// The longest that a step of a request takes unless it goes wrong, in milliseconds.
    jitter: Mutex<u64>,
    pub violations: Mutex<Vec<String>>,
    /// The next release is answered, and then rolled back.
    pub undoes_release: Mutex<bool>,
    /// Its clients have to poll for notifications, as with MongoDB.
    pub is_polled: Mutex<bool>,
    /// Fires when the server goes down.
    pub crash: Notify,
    down_until: Mutex<Moment>,
    stalled_until: Mutex<Moment>,
    busy_until: Mutex<Moment>,
    departed: Mutex<BTreeSet<LeaseId>>,
}

impl Server {
    pub fn new(dice: Dice) -> Self {
        Self {
            store: MemoryStore::starting_at(
                ServerTime(1_800_000_000_000),
                crate::runtime::clock::Clock::Real,
            ),
            fault_rate: Mutex::new(dice.pick(&[0, 3, 10, 30])),
            duplicates: dice.below(2) == 0,
            dice,
            skew: Mutex::default(),
            cost: Mutex::default(),
            read_cost: Mutex::default(),
            jitter: Mutex::new(8),
            violations: Mutex::default(),
            undoes_release: Mutex::default(),
            is_polled: Mutex::default(),
            crash: Notify::new(),
            down_until: Mutex::new(Moment::ORIGIN),
            stalled_until: Mutex::new(Moment::ORIGIN),
            busy_until: Mutex::new(Moment::ORIGIN),
            departed: Mutex::default(),
        }
    }

    /// As MongoDB on the clients' own machine: a lone write takes a millisecond, and a read a tenth of that.
    pub fn work_as_measured(&self) {
        *self.cost.locked() = Duration::from_micros(200);
        *self.read_cost.locked() = Some(Duration::from_micros(100));
        *self.jitter.locked() = 0;
    }

    pub fn now(&self) -> ServerTime {
        self.store.now() + *self.skew.locked()
    }

    pub fn record(&self, name: &str) -> LockRecord {
        self.store.read(&[name.into()]).pop().map(|(_, record)| record).unwrap_or_default()
    }

    /// Breaks every connection. The commands under way may or may not have been applied.
    pub fn restart(&self, downtime: Duration) {
        extend(&self.down_until, downtime);
        self.crash.notify_waiters();
    }

    pub fn is_down(&self) -> bool {
        clock::now() < *self.down_until.locked()
    }

    /// Writes wait, and reads go on.
    pub fn stall(&self, duration: Duration) {
        extend(&self.stalled_until, duration);
    }

    pub fn goes_wrong(&self) -> bool {
        self.dice.below(500) < *self.fault_rate.locked()
    }

    /// Usually milliseconds, but with a tail that outlasts leases, and even idle records.
    pub fn latency(&self) -> Duration {
        let most = if self.goes_wrong() {
            self.dice.pick(&[300, 3000, 40_000, 150_000])
        } else {
            *self.jitter.locked()
        };
        self.dice.millis(most)
    }

    /// Does what the commands of `wire` do. `stamp` is the time that the client has put in an insert.
    pub async fn execute(&self, request: &Request, stamp: Option<ServerTime>) -> Response {
        let started = self.now();
        let (form, size) = match request {
            Request::Write(Form::Confirmation, writes) => (Form::Confirmation, writes.len() / 16),
            Request::Write(form, writes) => (*form, writes.len()),
            Request::Probe(_) => (Form::Single, 0),
            Request::ChangeSide(changes) => match &changes[..] {
                [(name, change @ SideChange::Rate(_))] => {
                    self.wait_to_write().await;
                    self.work(1).await;
                    return self.store.change_rate(name, change, started);
                }
                _ => (Form::Single, changes.len()),
            },
            Request::Ticket(name, request) => return self.serve_ticket(name, request).await,
            _ => return self.read(request).await,
        };
        self.wait_to_write().await;
        self.work(size).await;
        self.store.execute(request, |write| match form {
            Form::Confirmation => {
                let record = self.record(&write.name);
                Outcome::Checked {
                    is_gone: write.change.leaves.iter().all(|it| record.lease(&it.id).is_none()),
                }
            }
            _ if form.may_roll_back() => self.release(form, write, started, size > 1),
            _ => self.store.edit(&write.name, |stored| {
                let outcome = self.apply(stored, form, write, started, stamp, size > 1);
                self.check_for_ghosts(write, &outcome, stored.as_ref());
                outcome
            }),
        })
    }

    /// Now and then the release goes to a primary that is about to crash, and no other ever hears of it.
    fn release(&self, form: Form, write: &Write, now: ServerTime, is_batch: bool) -> Outcome {
        let is_undone = std::mem::take(&mut *self.undoes_release.locked()) || self.goes_wrong();
        let outcome = self.store.edit(&write.name, |stored| {
            if is_undone {
                return self.apply(&mut stored.clone(), form, write, now, None, is_batch);
            }
            let outcome = self.apply(stored, form, write, now, None, is_batch);
            self.check_for_ghosts(write, &outcome, stored.as_ref());
            outcome
        });
        if let Outcome::Written(written) = outcome { Outcome::Applied(written) } else { outcome }
    }

    /// A batch tells only which writes missed, and a later read has to show the rest.
    pub async fn read_back(&self, writes: &[Write], outcomes: &mut [Outcome]) {
        self.work(writes.len() / 4).await;
        for (write, outcome) in writes.iter().zip(outcomes) {
            if let Outcome::Written(written) | Outcome::Applied(written) = outcome {
                match self.store.read(std::slice::from_ref(&write.name)).pop() {
                    Some((_, record)) => *written = Written::ReadBack(record),
                    None => *outcome = Outcome::Unclear,
                }
            }
        }
    }

    async fn wait_to_write(&self) {
        let stall = *self.stalled_until.locked() - clock::now();
        sleep(self.latency().max(stall).min(LONGEST_COMMAND)).await;
    }

    async fn serve_ticket(&self, name: &Name, request: &TicketRequest) -> Response {
        if !matches!(request, TicketRequest::Look | TicketRequest::List(_)) {
            self.wait_to_write().await;
        }
        self.work(0).await;
        Response::Ticket(self.store.serve_ticket(name, request, self.now()))
    }

    async fn read(&self, request: &Request) -> Response {
        let cost = self.read_cost.locked().unwrap_or(self.cost_of(0));
        self.spend(cost).await;
        self.store.execute(request, |_| Outcome::Unclear)
    }

    fn cost_of(&self, locks: usize) -> Duration {
        *self.cost.locked() * (u32::try_from(locks).unwrap() + 4)
    }

    async fn work(&self, locks: usize) {
        self.spend(self.cost_of(locks)).await;
    }

    /// Waits for the server's turn. It does the work even if the client has given up.
    async fn spend(&self, cost: Duration) {
        let done_at = self.busy_until.locked().max(clock::now()) + cost;
        *self.busy_until.locked() = done_at;
        sleep(done_at - clock::now()).await;
    }

    /// `now` is when the command started.
    fn apply(
        &self,
        stored: &mut Option<LockRecord>,
        form: Form,
        write: &Write,
        now: ServerTime,
        stamp: Option<ServerTime>,
        is_batch: bool,
    ) -> Outcome {
        let change = &write.change;
        stored.take_if(|record| record.purge_at <= self.now());
        let is_kept_out =
            stored.as_ref().is_some_and(|record| record.tickets.is_some()) && change.only_asks_for_places();
        if is_kept_out && (!is_batch || matches!(form, Form::Join(_))) {
            return if is_batch { Outcome::Missed } else { Outcome::KeptOut };
        }
        if let Some(record) =
            stored.as_ref().and_then(|record| change.spared(record, self.now()).filter(|_| !is_batch))
        {
            return Outcome::Written(Written::ReadBack(record));
        }
        let takes_shortcut = is_batch || self.dice.below(2) == 0;
        let misses = match (form, &*stored) {
            (Form::Join(_), Some(_)) if stamp.is_some() => true,
            // The client has expected old names, and its one statement makes no document.
            (Form::Join(_), None) if is_batch && stamp.is_none() => self.goes_wrong(),
            (Form::Join(_), Some(record)) if is_batch => {
                !record.leases.is_empty() || record.bars(&change.joins[0].id)
            }
            (Form::Leave, record) if takes_shortcut => {
                let leases = record.as_ref().map_or(&[][..], |record| &record.leases);
                let own = leases.iter().find(|own| own.id == change.leaves[0].id && own.revoked.is_none());
                let leaves_queue = is_batch && self.dice.below(2) == 0;
                own.is_none() || (leases.len() > 1 && !leaves_queue)
            }
            (Form::General, record) if is_batch => change
                .expected_leases()
                .any(|id| record.as_ref().is_none_or(|record| record.lease(id).is_none())),
            _ => false,
        };
        if misses {
            return Outcome::Missed;
        }
        if stored.is_none() && !change.creates() {
            return Outcome::Written(Written::Missing);
        }
        let record = stored.get_or_insert_default();
        let vacates = form == Form::Leave && takes_shortcut;
        if vacates && record.leases.len() == 1 {
            // That shortcut does not look at the expiry.
            record.leases[0].expires_at = ServerTime(i64::MAX);
        }
        change.apply(record, stamp.unwrap_or(now));
        Outcome::Written(if vacates { Written::Vacated } else { Written::Exact(record.clone()) })
    }

    /// A client can bar only the copies of a join that it knows of.
    fn check_for_ghosts(&self, write: &Write, outcome: &Outcome, record: Option<&LockRecord>) {
        let (Outcome::Written(Written::Exact(_) | Written::Vacated), Some(record)) = (outcome, record) else {
            return;
        };
        let mut departed = self.departed.locked();
        departed.extend(write.change.leaves.iter().map(|leave| leave.id.clone()));
        if let Some(ghost) =
            record.leases.iter().find(|lease| !self.duplicates && departed.contains(&lease.id))
        {
            self.violations.locked().push(format!("the join of {} landed after its leave", ghost.id));
        }
    }
}

/// A second outage never cuts the first one short.
pub(super) fn extend(until: &Mutex<Moment>, duration: Duration) {
    let mut until = until.locked();
    *until = (*until).max(clock::now() + duration);
}
