//! One client, as a state machine.

mod listener;
mod query;
mod traffic;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use self::listener::Listener;
use self::query::Queries;
use crate::call::{CallId, Credential, Detach, Event, Operation, Query, Release, Shutdown, Terms};
use crate::context::{Config, Context};
use crate::error::{Error, LossReason};
use crate::flow::{BatchItem, Class, Flow, Kind};
use crate::lock::{Forecast, Lock};
use crate::request::{Action, Notice};
use crate::rules::record::Name;
use crate::rules::time::Moment;

/// How many locks a client keeps only to remember their fixed leases. Many of those are never released. The oldest
/// are forgotten, and their leases are then found by owner like anyone else's.
const IDLE_LOCKS: usize = 10_000;

/// All that one client of the locks knows and does.
///
/// A client does nothing by itself. Whoever drives it repeats these steps:
///
/// 1. Give it the time with [`set_time`](Self::set_time), and then any inputs: calls such as
///    [`acquire`](Self::acquire), [`handle_reply`](Self::handle_reply) and [`handle_notice`](Self::handle_notice).
///    Giving it many at once lets them share requests.
/// 2. Carry out what [`poll_action`](Self::poll_action) gives, until that is `None`. This also fires the timers.
/// 3. Pass on what [`poll_event`](Self::poll_event) gives, until that is `None`.
/// 4. Wait for the next input, at most until [`next_timer`](Self::next_timer).
///
/// The model check clones a client to try each next step, and tells its states apart by their `Debug` text. So that text
/// must leave out no field.
#[derive(Debug, Clone)]
pub struct Client {
    context: Context,
    locks: HashMap<Name, Box<FiledLock>>,
    timers: BTreeSet<(Moment, Name)>,
    /// The locks that have a waiter in the record.
    waiting: BTreeSet<Name>,
    /// Those of the `waiting` locks that are worth a stream of notices.
    listening: BTreeSet<Name>,
    /// The locks that only remember fixed leases, oldest first.
    idle: BTreeMap<u64, Name>,
    queries: Queries,
    flow: Flow,
    forecast: Forecast,
    listener: Listener,
    actions: VecDeque<Action>,
    random: fastrand::Rng,
    is_closing: bool,
}

/// A lock, and where it is entered in the client's timers and queues.
#[derive(Debug, Clone, Default)]
struct FiledLock {
    lock: Lock,
    timer: Option<Moment>,
    write: Option<Class>,
    awaits_read: bool,
    awaits_ticket_request: bool,
    idle_key: Option<u64>,
}

/// Calls.
impl Client {
    pub fn new(config: Config) -> Self {
        Self {
            locks: HashMap::new(),
            timers: BTreeSet::new(),
            waiting: BTreeSet::new(),
            listening: BTreeSet::new(),
            idle: BTreeMap::new(),
            queries: Queries::default(),
            flow: Flow::new(&config),
            forecast: Forecast::default(),
            listener: Listener::default(),
            actions: VecDeque::new(),
            random: fastrand::Rng::with_seed(config.seed),
            is_closing: false,
            context: Context::new(config),
        }
    }

    /// The time of the inputs and polls that follow. It must not be later than the moment that a request is sent.
    pub fn set_time(&mut self, now: Moment) {
        self.context.now = now;
    }

    /// How long the calls that follow try to reach the server.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.context.config.timeout = timeout;
    }

    pub fn report_transitions(&mut self, wanted: bool) {
        self.context.reports_transitions = wanted;
    }

    /// Makes a claim on a lock. The answer is a grant, a mark or an error.
    pub fn acquire(&mut self, call: CallId, name: &Name, terms: Terms) {
        self.start(call, name, |lock, context| lock.acquire(call, terms, context));
    }

    /// Makes a claim on a detached lease, whose limit and weight stay. The answer is a grant or an error.
    pub fn resume(&mut self, call: CallId, name: &Name, credential: Credential, terms: Terms) {
        self.start(call, name, |lock, context| lock.resume(call, credential, terms, context));
    }

    pub fn detach(&mut self, claim: CallId, name: &Name, detach: &Detach) {
        self.upsert(name, |lock, context| lock.detach(claim, detach, context));
    }

    /// Starts or stops giving [`Event::Changed`] for a lock.
    pub fn watch(&mut self, name: &Name, is_watched: bool) {
        if !self.is_closing {
            self.listener.set_watched(name, is_watched);
            self.upsert(name, |lock, context| lock.set_watched(is_watched, context));
        }
    }

    /// Releases a holder, or withdraws a caller that has not heard of a grant.
    pub fn release(&mut self, claim: CallId, name: &Name, release: Release) {
        self.upsert(name, |lock, context| lock.release(claim, release, context));
    }

    /// Stops renewing without releasing, so the lease stays until it expires.
    pub fn abandon(&mut self, claim: CallId, name: &Name) {
        self.update(name, |lock, context| lock.step_one(claim, context, |state, _| state.abandon()));
    }

    /// The holder has found by its own clock that its deadline has passed, so no renewal can revive its lease.
    pub fn lose(&mut self, claim: CallId, name: &Name, reason: LossReason) {
        self.update(name, |lock, context| {
            lock.step_one(claim, context, |state, cx| state.lose(reason, cx));
        });
    }

    /// Starts a `max_hold` that was [deferred](Terms::defers_max_hold).
    pub fn end_hold_at(&mut self, claim: CallId, name: &Name, end: Moment) {
        self.update(name, |lock, context| lock.step_one(claim, context, |state, _| state.end_hold_at(end)));
    }

    pub fn operate(&mut self, call: CallId, name: &Name, operation: Operation) {
        self.start(call, name, |lock, context| lock.operate(call, operation, context));
    }

    /// A client that is closing still serves side documents, since the bodies that it waits for have their ends to record.
    /// A query that is a step of a call with a `wait` says how much of that is left.
    pub fn query(&mut self, call: CallId, query: Query, wait_left: Option<Duration>) {
        if self.is_closing && matches!(query, Query::Inspect(_) | Query::Scan(..) | Query::ScanSide(..)) {
            return self.context.answer(call, Err(Error::closed()));
        }
        self.queries.start(call, query, self.context.give_up_after(wait_left), &mut self.flow);
    }

    /// Refuses waiting callers and new calls, and ends every watch. It may be called again to go further.
    pub fn close(&mut self, shutdown: Shutdown) {
        self.is_closing = true;
        self.listener.watched.clear();
        if shutdown == Shutdown::Abrupt {
            self.queries.time_out(self.context.now);
        }
        self.update_all(|lock, context| lock.close(shutdown, context));
        self.confirm_releases();
    }

    /// From now on, a release is confirmed as soon as it has been applied.
    pub fn confirm_releases(&mut self) {
        if !std::mem::replace(&mut self.context.is_ending, true) {
            self.update_all(Lock::confirm_releases);
        }
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing
    }

    /// Whether closing has nothing left to wait for: no body runs, and every release has landed or had its time.
    pub fn has_closed(&self) -> bool {
        let mut locks = self.locks.values();
        self.is_closing
            && self.queries.is_empty()
            && !locks.any(|entry| entry.lock.delays_closing(self.context.now))
    }

    /// Whether a release, a withdrawal from a queue or a change to a side document has yet to reach the disk. This looks at every lock.
    pub fn is_letting_go(&self) -> bool {
        self.queries.has_changes()
            || self.locks.values().any(|entry| entry.lock.is_letting_go(self.context.now))
    }

    /// The locks with a release that has been answered and may not be on disk.
    pub fn unconfirmed_releases(&self) -> BTreeSet<&Name> {
        self.locks
            .iter()
            .filter(|(_, entry)| entry.lock.has_unconfirmed_release())
            .map(|(name, _)| name)
            .collect()
    }

    /// Whether the client has no request in flight and no timer.
    pub fn is_quiet(&self) -> bool {
        self.timers.is_empty() && self.queries.is_empty() && self.flow.is_quiet()
    }

    fn start(&mut self, call: CallId, name: &Name, start: impl FnOnce(&mut Lock, &mut Context)) {
        if self.is_closing {
            return self.context.answer(call, Err(Error::closed().about(name)));
        }
        self.upsert(name, start);
    }
}

/// Outputs, and the filing of locks.
impl Client {
    pub fn poll_action(&mut self) -> Option<Action> {
        if self.actions.is_empty() {
            self.fire_timers();
            self.send_requests();
            let wants_notices = !self.listening.is_empty();
            let action = self.listener.adjust(wants_notices, self.is_closing, &mut self.context);
            if matches!(action, Some(Action::StopListening)) {
                self.poll_everything();
            }
            self.actions.extend(action);
        }
        self.actions.pop_front()
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.context.events.pop_front()
    }

    pub fn next_timer(&self) -> Option<Moment> {
        let of_locks = self.timers.first().map(|(at, _)| *at);
        [of_locks, self.queries.next_timer(), self.flow.next_timer(), self.listener.next_timer()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn handle_notice(&mut self, notice: Notice) {
        if let Notice::Wake(name, wake) = notice {
            return self.update(&name, |lock, context| {
                lock.on_wake(&wake, context);
                lock.show_notice_to_watch(context);
            });
        }
        self.listener.on_change(matches!(notice, Notice::Listening), self.random.f64(), &mut self.context);
        self.poll_everything();
    }

    /// Before the notices began, or since they stopped, any waiter may have missed its news.
    fn poll_everything(&mut self) {
        for name in self.waiting.clone() {
            self.update(&name, |lock, context| lock.on_wake("", context));
        }
        for name in self.listener.watched.clone() {
            self.update(&name, |lock, context| lock.poll_watch(context));
        }
    }

    fn fire_timers(&mut self) {
        while let Some((_, name)) = self.timers.first().filter(|(at, _)| *at <= self.context.now).cloned() {
            self.update(&name, |_, _| {});
        }
        self.queries.on_time(&mut self.flow, &mut self.context);
        self.time_out_requests();
    }

    /// As [`update`](Self::update), for an input that counts even if the client does not have the lock yet.
    fn upsert(&mut self, name: &Name, input: impl FnOnce(&mut Lock, &mut Context)) {
        let new = || Box::new(FiledLock { lock: Lock::new(name.clone()), ..FiledLock::default() });
        self.locks.entry(name.clone()).or_insert_with(new);
        self.update(name, input);
    }

    /// In order, so that a run does not depend on the order of a hash map.
    fn update_all(&mut self, input: impl Fn(&mut Lock, &mut Context)) {
        for name in self.locks.keys().cloned().collect::<BTreeSet<_>>() {
            self.update(&name, &input);
        }
    }

    /// The only way to change a lock: gives it an input, and then files it by what it wants next.
    fn update(&mut self, name: &Name, input: impl FnOnce(&mut Lock, &mut Context)) {
        let Some(entry) = self.locks.get_mut(name) else { return };
        let (lock, now) = (&mut entry.lock, self.context.now);
        input(lock, &mut self.context);
        lock.on_time(&mut self.context);

        let timer = lock.next_timer(now);
        if timer != entry.timer {
            entry.timer.map(|at| self.timers.remove(&(at, name.clone())));
            self.timers.extend(timer.map(|at| (at, name.clone())));
            entry.timer = timer;
        }
        // A lock whose class changes stays in the old queue too, and is skipped there.
        let write = lock.next_write(now);
        if let Some(class) = write.filter(|_| write != entry.write) {
            self.flow.queue(class).push_back(BatchItem::Lock(name.clone()));
        }
        entry.write = write;
        if !entry.awaits_read && lock.read_at().is_some_and(|at| at <= now) {
            entry.awaits_read = true;
            self.flow.queue(Kind::Read.into()).push_back(BatchItem::Lock(name.clone()));
        }
        let is_ticket_due = lock.ticket_request_at().is_some_and(|at| at <= now);
        if is_ticket_due && !entry.awaits_ticket_request {
            self.flow.queue(Kind::Ticket.into()).push_back(BatchItem::Lock(name.clone()));
        }
        entry.awaits_ticket_request = is_ticket_due;
        for (set, belongs) in
            [(&mut self.waiting, lock.has_waiter()), (&mut self.listening, lock.wants_notices())]
        {
            if belongs {
                set.insert(name.clone());
            } else {
                set.remove(name);
            }
        }

        entry.idle_key.take().map(|key| self.idle.remove(&key));
        if lock.is_empty() {
            self.remove(name);
        } else if lock.is_idle() {
            let key = self.idle.last_key_value().map_or(0, |(last, _)| last + 1);
            entry.idle_key = Some(key);
            self.idle.insert(key, name.clone());
        }
        if self.idle.len() > IDLE_LOCKS
            && let Some((_, oldest)) = self.idle.pop_first()
        {
            self.remove(&oldest);
        }
    }

    fn remove(&mut self, name: &Name) {
        if let Some(at) = self.locks.remove(name).and_then(|entry| entry.timer) {
            self.timers.remove(&(at, name.clone()));
        }
    }
}
