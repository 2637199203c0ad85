//! All that one client has going on one lock. A line does no I/O: the actor asks it what to send
//! ([`plan`]), and tells it what came back ([`replies`]) and what time it is ([`timers`]). The line
//! [`answers`] its callers.
//!
//! A caller starts in the [`Lobby`], in memory. It becomes a [`Waiter`] when its join is sent, a [`Holder`]
//! when it is granted, and a [`Leaver`] until the server confirms that its lease is gone.

mod answers;
mod lobby;
mod parties;
mod plan;
mod replies;
mod timers;

use std::time::Duration;

use tokio::sync::oneshot;

use self::lobby::Lobby;
use self::parties::{Caller, Holder, Leaver, Waiter};
use super::telemetry::Telemetry;
use super::{Answer, Key, Terms};
use crate::error::{Error, LossReason, Result};
use crate::rules::record::{LeaseId, LockRecord, Name};
use crate::rules::time::{ClockSample, Moment};

pub(super) type Reply = oneshot::Sender<Result<()>>;

/// What every line of a client shares.
pub(super) struct Context {
    pub now: Moment,
    /// Whether the store is pushing notices.
    pub listening: bool,
    timeout: Duration,
    telemetry: Telemetry,
    client: String,
    leases_made: u64,
}

/// One send of one command. The client numbers them in order.
#[derive(Debug, Clone, Copy)]
pub(super) struct Attempt {
    pub seq: i64,
    pub sent: Moment,
}

pub(super) struct Line {
    name: Name,
    lobby: Lobby,
    waiters: Vec<Waiter>,
    holders: Vec<Holder>,
    leavers: Vec<Leaver>,
    /// The copies of joins, by lease and `seq`, that have had no definite answer and so may still land.
    loose_joins: Vec<(LeaseId, i64)>,
    /// The newest record, kept only while someone waits.
    view: Option<Box<View>>,
    /// The last record held one lease and nothing else.
    alone: bool,
    last_seq: i64,
    /// The write that the line waits for before it sends another.
    awaited: Option<i64>,
    trouble: Option<Box<Trouble>>,
    poll_at: Moment,
    /// A notice came while a write was in flight, so that write's image may be too old.
    woken_in_flight: bool,
}

struct View {
    record: LockRecord,
    seen_by: Attempt,
    clock: ClockSample,
    /// When the lock last changed hands.
    moved_at: Moment,
}

/// Since the last success, writes have failed or gone unanswered.
struct Trouble {
    error: Error,
    failures: u32,
    retry_at: Moment,
    batch_limit: usize,
}

impl Context {
    pub fn new(client: String, timeout: Duration, telemetry: Telemetry, now: Moment) -> Self {
        Self { now, listening: false, timeout, telemetry, client, leases_made: 0 }
    }

    pub fn client(&self) -> &str {
        &self.client
    }

    fn new_lease_id(&mut self) -> LeaseId {
        self.leases_made += 1;
        format!("{}-{:x}", self.client, self.leases_made).into()
    }
}

impl Line {
    pub fn new(name: Name) -> Self {
        Self {
            name,
            lobby: Lobby::default(),
            waiters: Vec::new(),
            holders: Vec::new(),
            leavers: Vec::new(),
            loose_joins: Vec::new(),
            view: None,
            alone: false,
            last_seq: 0,
            awaited: None,
            trouble: None,
            poll_at: Moment::NEVER,
            woken_in_flight: false,
        }
    }

    pub fn acquire(&mut self, key: Key, terms: Terms, answer: oneshot::Sender<Answer>, context: &Context) {
        self.lobby.arrive(Caller::new(key, terms, answer, context), self.waiters.len());
    }

    pub fn release(
        &mut self,
        key: Key,
        remember: Option<Duration>,
        reply: Option<(Duration, Reply)>,
        context: &Context,
    ) {
        if let Some(holder) = take(&mut self.holders, |holder| holder.key == key) {
            self.leavers.push(holder.leave(remember, context));
            self.pass_on(context);
        } else if let Some(waiter) = take(&mut self.waiters, |waiter| waiter.caller.key == key) {
            self.withdraw(waiter, context);
        } else {
            self.lobby.remove(key);
        }
        let leaver = self.leavers.iter_mut().find(|leaver| leaver.key == key && leaver.held.is_some());
        if let (Some(leaver), Some((patience, reply))) = (leaver, reply) {
            leaver.replies.push((context.now + patience, reply));
        }
    }

    pub fn forget(&mut self, key: Key) {
        if let Some(holder) = take(&mut self.holders, |holder| holder.key == key) {
            holder.hold.end(LossReason::Released);
            self.loose_joins.retain(|(id, _)| *id != holder.hold.id);
        }
    }

    pub fn close(&mut self, context: &mut Context) {
        self.refuse_callers(&Error::closed(), context);
        for holder in &self.holders {
            if holder.has_body { holder.hold.signal_closing() } else { holder.hold.end(LossReason::Closed) }
        }
    }

    pub fn wake(&mut self, wake: &str, context: &Context) {
        self.grant_named(wake, context);
        self.poll_at = context.now;
        self.woken_in_flight = self.awaited.is_some();
    }

    pub fn has_queued_waiter(&self) -> bool {
        self.waiters.iter().any(|waiter| waiter.place.is_some())
    }

    pub fn delays_closing(&self, now: Moment) -> bool {
        self.holders.iter().any(|holder| holder.has_body)
            || self.leavers.iter().any(|leaver| now < leaver.awaited_until)
    }

    pub fn is_finished(&self) -> bool {
        !self.has_callers() && self.holders.is_empty() && self.leavers.is_empty()
    }

    fn has_callers(&self) -> bool {
        !self.lobby.is_empty() || !self.waiters.is_empty()
    }

    /// Takes a waiter's lease out of the queue, if it is or may come to be there.
    fn withdraw(&mut self, waiter: Waiter, context: &Context) -> Caller {
        if waiter.place.is_some() || self.has_loose_join(&waiter.id) {
            self.leavers.push(Leaver::of_waiter(&waiter, context));
        }
        waiter.caller
    }

    fn refuse_callers(&mut self, error: &Error, context: &Context) {
        let error = error.clone().about(&self.name);
        for waiter in std::mem::take(&mut self.waiters) {
            self.withdraw(waiter, context).answer(Err(error.clone()));
        }
        for caller in self.lobby.take_all() {
            caller.answer(Err(error.clone()));
        }
    }

    fn has_loose_join(&self, id: &LeaseId) -> bool {
        self.loose_joins.iter().any(|(loose, _)| loose == id)
    }

    /// Why the server has not answered.
    fn unavailable(&self) -> Error {
        self.trouble
            .as_ref()
            .map_or_else(Error::unanswered, |trouble| trouble.error.clone())
            .about(&self.name)
    }
}

fn take<T>(items: &mut Vec<T>, wanted: impl Fn(&T) -> bool) -> Option<T> {
    items.iter().position(wanted).map(|index| items.remove(index))
}
