//! One atomic write to a lock, and what it does.
//!
//! [`Change::apply`] is the specification. The memory store runs it, and the MongoDB pipelines are tested
//! against it. Any change may be applied late, twice or not at all.

use std::sync::Arc;
use std::time::Duration;

use super::mark::Memory;
use super::record::{
    BAR_TERM, Bar, CAPACITY, LINGER, LeaseId, LeaseRecord, LockRecord, MarkRecord, PreviousRecord,
    REPORT_LINGER, RevocationRecord, TOKENS_PER_MILLI, WaitRecord, client_of, token_time,
};
use super::run::{RUNS_KEPT, RunRecord};
use super::ticket::Front;
use super::time::{ServerTime, millis};
use crate::error::LossReason;

/// All that one client has to say about one lock. Even an empty change drops the expired leases.
#[derive(Debug, Clone, Default)]
pub struct Change {
    /// Stamped on the leases that join, renew or are swapped, so that an image shows whether this write reached them.
    pub seq: i64,
    pub revoke: Option<Revoke>,
    /// Drops the mark, and cuts short those of the runs under way, as far as their tokens are no higher than this.
    pub forget: Option<i64>,
    pub cancels: Vec<Cancel>,
    pub leaves: Vec<Leave>,
    /// The runs under those leases whose history has not confirmed how they ended.
    pub unrecorded: Vec<RunRecord>,
    /// The ids whose joins or swaps must not land, since a copy of each may still be on its way.
    pub bars: Vec<LeaseId>,
    pub swaps: Vec<Swap>,
    pub renewals: Vec<Renew>,
    pub joins: Vec<Join>,
    pub waits: Vec<Waits>,
    /// How long a holder that leaves has held the lock.
    pub turn: Option<Duration>,
    /// The change has only joins, which are of no use behind more slots than this. So a store may [spare](Self::spared)
    /// the write.
    pub most_slots: Option<usize>,
    /// The client has lately seen the record whole, and expects it to be calm. So a store need not check all of it again.
    pub is_familiar: bool,
}

#[derive(Debug, Clone)]
pub struct Join {
    pub id: LeaseId,
    pub limit: u32,
    pub weight: u32,
    pub holder: Arc<str>,
    pub host: Arc<str>,
    pub pid: u32,
    pub owner: Option<Arc<str>>,
    /// The term if the lease is granted at once.
    pub term: Duration,
    /// The term if it has to wait. Without one, it joins only if it is granted.
    pub waiting_term: Option<Duration>,
    /// Stays out while a success of `once` is remembered.
    pub once: bool,
    /// It may join although other clients have tickets. So may a try,
    /// since it takes only a lock that nobody in the record holds or waits for.
    pub has_turn: bool,
}

#[derive(Debug, Clone)]
pub struct Renew {
    pub id: LeaseId,
    pub term: Duration,
    /// The owner has started on its grant.
    pub holding: bool,
}

/// Detaches or resumes a lease, by giving it a new id in the same place and with the same token.
///
/// No id is ever used again. So of several swaps from one id only the first does anything, and no late write for the old
/// id can renew the lease or take it out.
#[derive(Debug, Clone)]
pub struct Swap {
    pub from: LeaseId,
    pub token: i64,
    pub to: LeaseId,
    /// This may be shorter than what the lease had left.
    pub term: Duration,
    pub keeper: Keeper,
}

/// Who has a lease after a swap.
#[derive(Debug, Clone)]
pub enum Keeper {
    /// Whoever has the handle that this owner stands for.
    Handle {
        owner: Arc<str>,
    },
    Process {
        holder: Arc<str>,
        host: Arc<str>,
        pid: u32,
    },
}

#[derive(Debug, Clone, Default)]
pub struct Leave {
    pub id: LeaseId,
    /// The owner had started on its grant, which the record may not know yet.
    pub started: bool,
    /// The token of the `previous` that this holder was told of, which its successors need not hear.
    pub told_of: Option<i64>,
    /// Marks a success of `once`.
    pub remember: Option<Memory>,
    /// Its caller has to be told if the lease has gone already. A write whose reply cannot show that must miss instead.
    pub expects_lease: bool,
}

#[derive(Debug, Clone)]
pub struct Revoke {
    pub token: i64,
    pub now: bool,
    pub by: Arc<str>,
    pub note: Option<Arc<str>>,
}

/// Ends the lease of a body that was dropped in mid-run. A write of that body may still be on its way, so the lease does
/// not leave. It revokes itself, which stops late renewals, and expires after a margin.
#[derive(Debug, Clone)]
pub struct Cancel {
    pub id: LeaseId,
    pub margin: Duration,
}

/// Replaces the waits that one client has listed in the lease with this token.
#[derive(Debug, Clone)]
pub struct Waits {
    pub token: i64,
    pub client: Arc<str>,
    pub waits: Vec<WaitRecord>,
}

impl Change {
    /// Whether this change makes a record where there is none.
    pub fn creates(&self) -> bool {
        !self.joins.is_empty() || !self.bars.is_empty()
    }

    /// Whether the change is only joins that tickets keep out, so that a record which has any need not be written at all.
    pub fn only_asks_for_places(&self) -> bool {
        let others =
            self.leaves.len() + self.bars.len() + self.swaps.len() + self.renewals.len() + self.waits.len();
        let has_more =
            self.revoke.is_some() || self.forget.is_some() || !self.cancels.is_empty() || others > 0;
        !has_more && !self.joins.is_empty() && !self.joins.iter().any(Join::passes_tickets)
    }

    /// Whether the change leaves a [calm](LockRecord::is_calm) record calm, and has nothing to add to its past.
    pub fn is_routine(&self) -> bool {
        let is_plain = |leave: &Leave| leave.told_of.is_none() && leave.remember.is_none();
        let ends_lease = self.revoke.is_some() || !self.cancels.is_empty();
        !ends_lease && self.forget.is_none() && self.unrecorded.is_empty() && self.leaves.iter().all(is_plain)
    }

    /// If the write is not worth making to this record, which was read at `now`, the record to answer it with.
    pub fn spared(&self, lock: &LockRecord, now: ServerTime) -> Option<LockRecord> {
        let is_too_late = self.most_slots.is_some_and(|most| lock.slots().count() > most);
        (is_too_late && lock.is_current(now)).then(|| LockRecord { written_at: now, ..lock.clone() })
    }

    /// Adds a renewal. Two of the same lease become one, with the longer term.
    pub fn renew(&mut self, renewal: Renew) {
        match self.renewals.iter_mut().find(|other| other.id == renewal.id) {
            Some(other) => other.term = other.term.max(renewal.term),
            None => self.renewals.push(renewal),
        }
    }

    /// The leases that the write is [expected](Leave::expects_lease) to find.
    pub fn expected_leases(&self) -> impl Iterator<Item = &LeaseId> {
        self.leaves.iter().filter(|leave| leave.expects_lease).map(|leave| &leave.id)
    }

    /// The leave that marks a success. `once` is exclusive, so there is at most one.
    pub fn success(&self) -> Option<(&LeaseId, Memory)> {
        self.leaves.iter().rev().find_map(|leave| Some((&leave.id, leave.remember?)))
    }

    pub fn apply(&self, lock: &mut LockRecord, now: ServerTime) {
        lock.written_at = now;
        if let Some(revoke) = &self.revoke {
            revoke.apply(lock, now);
        }
        if let Some(token) = self.forget {
            forget(lock, token, now);
        }
        for cancel in &self.cancels {
            cancel.apply(lock, now);
        }
        self.keep_unrecorded(lock);
        if let Some(turn) = self.turn.filter(|_| lock.slots().count() > 1) {
            lock.turn = mean_turn(lock.turn, turn);
        }
        // Before the renewals, so that a late one finds nothing to revive.
        self.drop_leases(lock, now);
        self.bar_joins(lock, now);
        for swap in &self.swaps {
            swap.apply(lock, self.seq, now);
        }
        for renewal in &self.renewals {
            renewal.apply(lock, self.seq, now);
        }
        for waits in &self.waits {
            waits.apply(lock);
        }
        for join in &self.joins {
            join.apply(lock, self.seq, now);
        }
        lock.wake = self.wake(lock);
        lock.purge_at = purge_time(lock, now);
    }

    fn wake(&self, lock: &LockRecord) -> String {
        let succeeded = self.success().is_some();
        let with_news = if succeeded { usize::MAX } else { lock.granted_slots().count() };
        let tells_more = succeeded || lock.previous.is_some() || lock.last.is_some();
        let asleep = lock.slots().take(with_news).filter(|lease| lease.locked_at.is_none());
        let end = |lease: &LeaseRecord| if tells_more || lease.revoked.is_some() { "? " } else { " " };
        asleep.flat_map(|lease| [&*lease.id, end(lease)]).collect()
    }

    /// Takes out the leases that expired or leave, and records what became of them.
    fn drop_leases(&self, lock: &mut LockRecord, now: ServerTime) {
        let previous = lock.previous.as_ref().map(|previous| previous.token);
        if self.leaves.iter().any(|leave| leave.told_of.is_some() && leave.told_of == previous) {
            lock.previous = None;
        }
        lock.left.clear();
        let leaves = |lease: &LeaseRecord| self.leaves.iter().any(|leave| leave.id == lease.id);
        // A waiter starts on its grant before the record knows of that, so only its own leave can say that it has not.
        // But such a doubt must not hide a holder that is known to have died.
        let holders = lock.holders().iter().filter(|_| previous.is_none());
        let holders: Vec<i64> = holders.map(|lease| lease.token).collect();
        let may_have_started = |lease: &LeaseRecord| {
            let has_started = self.leaves.iter().any(|leave| leave.started && leave.id == lease.id);
            lease.locked_at.is_some() || has_started || (!leaves(lease) && holders.contains(&lease.token))
        };
        for lease in lock.leases.extract_if(.., |lease| lease.expires_at <= now || leaves(lease)) {
            if lease.expires_at > now && lease.revoked.is_none() {
                if let Some((_, remember)) = self.success().filter(|(id, _)| **id == lease.id) {
                    lock.last = Some(mark(&lease, remember, now));
                }
                lock.left.push(lease.id);
            } else if may_have_started(&lease) {
                lock.previous = Some(as_previous(lease));
            }
        }
    }

    fn keep_unrecorded(&self, lock: &mut LockRecord) {
        lock.unrecorded.retain(|old| !self.unrecorded.iter().any(|run| run.token == old.token));
        lock.unrecorded.extend_from_slice(&self.unrecorded);
        lock.unrecorded.drain(..lock.unrecorded.len().saturating_sub(RUNS_KEPT));
    }

    fn bar_joins(&self, lock: &mut LockRecord, now: ServerTime) {
        lock.barred.retain(|bar| bar.until > now && !self.bars.contains(&bar.id));
        lock.barred.extend(self.bars.iter().map(|id| Bar { id: id.clone(), until: now + BAR_TERM }));
        lock.barred.drain(..lock.barred.len().saturating_sub(CAPACITY as usize));
    }
}

impl Revoke {
    fn apply(&self, lock: &mut LockRecord, now: ServerTime) {
        lock.last.take_if(|mark| mark.token == self.token);
        let is_granted = lock.granted_slots().any(|lease| lease.token == self.token);
        for lease in lock.leases.iter_mut().filter(|lease| lease.token == self.token) {
            // Its owner may have started on the grant without having said so yet.
            if is_granted {
                lease.locked_at.get_or_insert(now);
            }
            let first = || RevocationRecord {
                at: now,
                by: self.by.clone(),
                note: self.note.clone(),
                is_cancellation: false,
            };
            lease.revoked.get_or_insert_with(first);
            if self.now {
                lease.expires_at = now;
            }
        }
    }
}

impl Cancel {
    /// What an operator reads on the lease, and so does a client that takes it for any other revocation.
    pub const NOTE: &str = "its body was cancelled";

    fn apply(&self, lock: &mut LockRecord, now: ServerTime) {
        for lease in lock.leases.iter_mut().filter(|lease| lease.id == self.id && lease.expires_at > now) {
            let (by, note) = (lease.holder.clone(), Some(Self::NOTE.into()));
            lease.revoked.get_or_insert(RevocationRecord { at: now, by, note, is_cancellation: true });
            lease.locked_at.get_or_insert(now);
            lease.expires_at = lease.expires_at.min(now + self.margin);
        }
    }
}

impl Swap {
    fn apply(&self, lock: &mut LockRecord, seq: i64, now: ServerTime) {
        if lock.bars(&self.to) {
            return;
        }
        let is_meant = |lease: &&mut LeaseRecord| lease.id == self.from && lease.token == self.token;
        for lease in lock.leases.iter_mut().filter(is_meant).filter(|lease| lease.revoked.is_none()) {
            (lease.id, lease.seq, lease.owner) = (self.to.clone(), seq, None);
            (lease.renewed_at, lease.expires_at) = (now, now + self.term);
            lease.locked_at.get_or_insert(now);
            match self.keeper.clone() {
                Keeper::Handle { owner } => lease.owner = Some(owner),
                Keeper::Process { holder, host, pid } => {
                    (lease.holder, lease.host, lease.pid) = (holder, host, pid);
                }
            }
        }
    }
}

impl Renew {
    fn apply(&self, lock: &mut LockRecord, seq: i64, now: ServerTime) {
        for lease in lock.leases.iter_mut().filter(|lease| lease.id == self.id) {
            // Even if it is revoked: its owner may have started just before, and its successor must hear of that.
            if self.holding {
                lease.locked_at.get_or_insert(now);
            }
            if lease.revoked.is_none() {
                // A stalled renewal can land after a newer one, with the older time at which it began.
                lease.seq = lease.seq.max(seq);
                lease.renewed_at = lease.renewed_at.max(now);
                lease.expires_at = lease.expires_at.max(now + self.term);
            }
        }
    }
}

impl Waits {
    fn apply(&self, lock: &mut LockRecord) {
        for lease in lock.leases.iter_mut().filter(|lease| lease.token == self.token) {
            lease.waits.retain(|wait| client_of(&wait.id) != &*self.client);
            lease.waits.extend_from_slice(&self.waits);
        }
    }
}

impl Join {
    pub fn passes_tickets(&self) -> bool {
        self.has_turn || self.waiting_term.is_none()
    }

    fn apply(&self, lock: &mut LockRecord, seq: i64, now: ServerTime) {
        let repeated = lock.lease(&self.id).is_some() || lock.bars(&self.id);
        let done = self.once && lock.last.as_ref().is_some_and(|mark| mark.until > now);
        if repeated || done {
            return;
        }
        let (granted, client) = (lock.would_grant(self.limit, self.weight), client_of(&self.id));
        let has_place = if granted {
            self.passes_tickets() || !lock.is_in_a_rush(client, now)
        } else {
            lock.has_room_for(self.limit) && lock.has_place_for(client)
        };
        if !has_place {
            // From here on, the rest of a crowd is kept out without a write.
            lock.tickets = lock.tickets.or(self.waiting_term.map(|_| Front::default()));
            return;
        }
        if lock.tickets.is_some() && !self.passes_tickets() {
            return;
        }
        let Some(term) = (if granted { Some(self.term) } else { self.waiting_term }) else { return };
        lock.token = (lock.token + 1).max(now.0.saturating_mul(TOKENS_PER_MILLI));
        lock.leases.push(LeaseRecord {
            id: self.id.clone(),
            token: lock.token,
            seq,
            limit: self.limit,
            weight: self.weight,
            holder: self.holder.clone(),
            host: self.host.clone(),
            pid: self.pid,
            owner: self.owner.clone(),
            locked_at: granted.then_some(now),
            renewed_at: now,
            expires_at: now + term,
            revoked: None,
            forgotten_at: None,
            waits: Vec::new(),
        });
    }
}

/// In whole milliseconds. The latest turn counts as much as all before it.
fn mean_turn(earlier: Duration, latest: Duration) -> Duration {
    let earlier = if earlier.is_zero() { latest } else { earlier };
    Duration::from_millis(millis(earlier).midpoint(millis(latest)).max(1).unsigned_abs())
}

fn forget(lock: &mut LockRecord, token: i64, now: ServerTime) {
    lock.last.take_if(|mark| mark.token <= token);
    for lease in lock.leases.iter_mut().filter(|lease| lease.token <= token) {
        lease.forgotten_at.get_or_insert(now);
    }
}

fn mark(lease: &LeaseRecord, remember: Memory, now: ServerTime) -> MarkRecord {
    let started_at = lease.locked_at.unwrap_or(now);
    MarkRecord {
        holder: lease.holder.clone(),
        token: lease.token,
        started_at,
        finished_at: now,
        until: lease.forgotten_at.into_iter().fold(remember.end(started_at), ServerTime::min),
        is_forgotten: lease.forgotten_at.is_some(),
    }
}

fn as_previous(lease: LeaseRecord) -> PreviousRecord {
    let (reason, at, by, note) = match lease.revoked {
        Some(revoked) if revoked.is_cancellation => (LossReason::Cancelled, revoked.at, None, None),
        Some(revoked) => (LossReason::Revoked, revoked.at, Some(revoked.by), revoked.note),
        None => (LossReason::Expired, lease.expires_at, None, None),
    };
    PreviousRecord { holder: lease.holder, token: lease.token, at, reason, by, note }
}

fn purge_time(lock: &LockRecord, now: ServerTime) -> ServerTime {
    // A lease is kept as long as a `previous` is. If its holder dies, it may be days before a write turns it into one.
    let reports = lock.leases.iter().map(|lease| lease.expires_at).chain(lock.previous.iter().map(|p| p.at));
    let others = lock.last.iter().map(|mark| mark.until).chain(lock.barred.iter().map(|bar| bar.until));
    let others = others.chain(lock.unrecorded.iter().map(RunRecord::kept_until));
    let idle = now.max(token_time(lock.token)) + LINGER;
    reports.map(|at| at + REPORT_LINGER).chain(others.map(|at| at + LINGER)).fold(idle, ServerTime::max)
}

#[cfg(test)]
mod tests;
