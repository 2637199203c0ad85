//! What is stored for a lock: a queue of leases, and who in it holds.

use std::collections::BTreeSet;
use std::iter::repeat_n;
use std::sync::Arc;
use std::time::Duration;

use super::run::RunRecord;
use super::ticket::{Front, PLACES, RUSH, RUSH_TIME};
use super::time::ServerTime;
use crate::error::{Error, LossReason, Result};

pub type Name = Arc<str>;
pub type LeaseId = Arc<str>;

/// How many [slots](LockRecord::slots) make a record full. Writes slow down with its size, and holders must still get to
/// renew. The last lease to join may go past this by its weight, so a heavy caller needs no more room than a light one.
pub const CAPACITY: u32 = 256;

/// The `limit` of a shared lease: more than any semaphore's, and as good as unbounded.
pub const SHARED: u32 = CAPACITY;

/// How long an idle record stays. By then the server's clock has overtaken its token.
pub const LINGER: Duration = Duration::from_mins(1);

/// How long a record stays that can tell of a dead holder.
pub const REPORT_LINGER: Duration = Duration::from_hours(7 * 24);

/// How long an undone join stays barred: longer than TCP keeps retransmitting.
pub const BAR_TERM: Duration = Duration::from_mins(20);

/// Tokens start from the server's time in milliseconds times this, so they outlive their record.
pub const TOKENS_PER_MILLI: i64 = 1000;

/// How the `owner` of a detached lease starts. The rest is the secret in its handle.
pub const HANDLE_OWNER: &str = "handle:";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct LockRecord {
    /// The last token issued.
    pub token: i64,
    /// In arrival order.
    pub leases: Vec<LeaseRecord>,
    pub previous: Option<PreviousRecord>,
    pub last: Option<MarkRecord>,
    pub barred: Vec<Bar>,
    /// The last runs that released the lock before their history had confirmed how they ended.
    pub unrecorded: Vec<RunRecord>,
    /// The leases that the last write released while they were still good.
    pub left: Vec<LeaseId>,
    /// The ids, each followed by a space, of the waiters that have news. A bare id is a grant and nothing
    /// more, and one with a `?` has to read the record. It is one string because a change event gives a
    /// changed string whole, and a changed array as a diff.
    pub wake: String,
    pub tickets: Option<Front>,
    /// How long holders have lately kept the lock while others wanted it. It is only a hint, and zero until one has left.
    pub turn: Duration,
    pub written_at: ServerTime,
    pub purge_at: ServerTime,
}

#[derive(Debug, Clone, PartialEq)]
pub struct LeaseRecord {
    pub id: LeaseId,
    pub token: i64,
    /// The highest-numbered write of its owner that has reached this lease.
    pub seq: i64,
    pub limit: u32,
    /// How many of the `limit` it takes. It is stored that many times in a row, so that a client which knows nothing of
    /// weights counts it rightly.
    pub weight: u32,
    pub holder: Arc<str>,
    pub host: Arc<str>,
    pub pid: u32,
    /// Who may release and extend a fixed or a detached lease. Other leases have none.
    pub owner: Option<Arc<str>>,
    /// Set once the owner is known to have started on its grant.
    pub locked_at: Option<ServerTime>,
    pub renewed_at: ServerTime,
    pub expires_at: ServerTime,
    pub revoked: Option<RevocationRecord>,
    /// When its job was forgotten. If it succeeds, its mark ends then.
    pub forgotten_at: Option<ServerTime>,
    pub waits: Vec<WaitRecord>,
}

/// A call that waits for a lock, as listed in each lease that is not let go meanwhile. See [`deadlock`](super::deadlock).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WaitRecord {
    /// It starts as those of its client's leases do.
    pub id: Arc<str>,
    /// The stored name of the awaited lock, and how the call wants that.
    pub lock: Name,
    pub limit: u32,
    pub weight: u32,
    pub since: ServerTime,
    pub beat: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RevocationRecord {
    pub at: ServerTime,
    pub by: Arc<str>,
    pub note: Option<Arc<str>>,
    /// The holder has [cancelled](super::change::Cancel) its own lease.
    pub is_cancellation: bool,
}

/// The last holder that died, or was revoked or cancelled, instead of releasing.
#[derive(Debug, Clone, PartialEq)]
pub struct PreviousRecord {
    pub holder: Arc<str>,
    pub token: i64,
    pub at: ServerTime,
    pub reason: LossReason,
    pub by: Option<Arc<str>>,
    pub note: Option<Arc<str>>,
}

/// The last success of `once`.
#[derive(Debug, Clone, PartialEq)]
pub struct MarkRecord {
    pub holder: Arc<str>,
    pub token: i64,
    pub started_at: ServerTime,
    pub finished_at: ServerTime,
    pub until: ServerTime,
    /// Its job was forgotten during the run, so it stands only for the callers that had arrived by `until`.
    pub is_forgotten: bool,
}

/// Keeps a late copy of an undone join from landing.
#[derive(Debug, Clone, PartialEq)]
pub struct Bar {
    pub id: LeaseId,
    pub until: ServerTime,
}

impl LeaseRecord {
    pub fn is_detached(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.starts_with(HANDLE_OWNER))
    }

    /// Whether the handle with this `owner` may act on the lease now.
    pub fn ensure_detached(&self, name: &str, owner: &str) -> Result<()> {
        match self.owner.as_deref() {
            Some(stored) if stored == owner => Ok(()),
            Some(_) => {
                Err(Error::invalid("handle is not the one that this lease was detached with").about(name))
            }
            None => Err(Error::busy(name, Some(&self.holder)).noting("it has been resumed there")),
        }
    }
}

impl LockRecord {
    /// The queue as it is stored, where a lease has as many slots as its weight.
    pub fn slots(&self) -> impl Iterator<Item = &LeaseRecord> {
        self.leases.iter().flat_map(|lease| repeat_n(lease, lease.weight as usize))
    }

    /// Slot number i is granted when i is under its own limit and that of every slot before it, and either all of these
    /// are shared or none is.
    pub fn granted_slots(&self) -> impl Iterator<Item = &LeaseRecord> {
        let mut lowest = self.leases.first().map_or(0, |first| first.limit);
        self.slots().zip(0..).map_while(move |(lease, place)| {
            lowest = joint_limit(lowest, lease.limit);
            (place < lowest).then_some(lease)
        })
    }

    /// The leases whose slots are all granted. Taking a lease out never undoes a grant, so a grant seen in any image
    /// still stands.
    pub fn holders(&self) -> &[LeaseRecord] {
        let (granted, mut end) = (self.granted_slots().count(), 0);
        let is_granted = |lease: &&LeaseRecord| {
            end += lease.weight as usize;
            end <= granted
        };
        &self.leases[..self.leases.iter().take_while(is_granted).count()]
    }

    pub fn waiters(&self) -> &[LeaseRecord] {
        &self.leases[self.holders().len()..]
    }

    pub fn lease(&self, id: &str) -> Option<&LeaseRecord> {
        self.leases.iter().find(|lease| *lease.id == *id)
    }

    /// Unlike its id, a lease's token stays the same when it is detached and resumed.
    pub fn lease_with(&self, token: i64) -> Option<&LeaseRecord> {
        self.leases.iter().find(|lease| lease.token == token)
    }

    /// The lease with this token, or else why a handle to it on the lock `name` is no good. Its expiry is not looked at.
    pub fn good_lease(&self, name: &str, token: i64) -> Result<&LeaseRecord> {
        match (self.lease_with(token), self.fate_of(token)) {
            (Some(lease), _) if lease.revoked.is_none() => Ok(lease),
            (Some(_), _) => Err(Error::lost(name, LossReason::Revoked)),
            (None, Some(LossReason::Expired)) => Err(Error::lost(name, LossReason::Expired)
                .noting("a detached lease ends when its ttl is over, and a resumed one if its process dies")),
            (None, Some(reason)) => Err(Error::lost(name, reason)),
            (None, None) => Err(Error::lost(name, LossReason::Removed)
                .noting("it has been released, or has ended some time ago")),
        }
    }

    pub fn bars(&self, id: &str) -> bool {
        self.barred.iter().any(|bar| *bar.id == *id)
    }

    pub fn is_granted(&self, id: &str) -> bool {
        self.holders().iter().any(|lease| *lease.id == *id)
    }

    /// Whether a lease with this limit and weight would be granted if it joined now.
    pub fn would_grant(&self, limit: u32, weight: u32) -> bool {
        let lowest = self.leases.iter().map(|lease| lease.limit).fold(limit, joint_limit);
        self.has_room_for(limit) && self.slots().count() + weight as usize <= lowest as usize
    }

    /// Whether a caller could be granted here that the `older` record of the same lock would refuse.
    pub fn is_freer_than(&self, older: &Self) -> bool {
        self.waiters().is_empty() && older.leases.iter().any(|lease| self.lease(&lease.id).is_none())
    }

    /// Explains a semaphore that is busy although it may have free slots.
    pub fn clash_of_limits(&self, limit: u32) -> Option<String> {
        let is_semaphore = |limit| limit != 1 && limit != SHARED;
        let clashes = |lease: &&LeaseRecord| {
            joint_limit(limit, lease.limit) < limit && (is_semaphore(limit) || is_semaphore(lease.limit))
        };
        let other = self.leases.iter().filter(clashes).min_by_key(|lease| joint_limit(limit, lease.limit))?;
        let asks =
            |limit| if limit == SHARED { "is shared".to_owned() } else { format!("has limit {limit}") };
        let rule = match joint_limit(limit, other.limit) {
            0 => "shared callers and others take turns",
            _ => "the lower limit applies",
        };
        let waits =
            if self.waiters().iter().any(|lease| lease.id == other.id) { "the earlier waiter " } else { "" };
        Some(format!(
            "this caller {} and {waits}{:?} {}, and {rule}",
            asks(limit),
            other.holder,
            asks(other.limit)
        ))
    }

    pub fn has_room_for(&self, limit: u32) -> bool {
        self.slots().count() < room_for(limit) as usize
    }

    /// Whether `client` has a place to wait in, or can take one.
    pub fn has_place_for(&self, client: &str) -> bool {
        self.leases.len() < PLACES || waiting_clients(self.leases.iter(), client) < PLACES
    }

    /// Whether too many clients besides `client` have only just started.
    pub fn is_in_a_rush(&self, client: &str, now: ServerTime) -> bool {
        let is_new = |lease: &&LeaseRecord| lease.locked_at > Some(now.earlier_by(RUSH_TIME));
        self.leases.len() >= RUSH && other_clients(self.leases.iter().filter(is_new), client) >= RUSH
    }

    /// Whether the record holds nothing besides its token.
    pub fn is_idle(&self) -> bool {
        let has_past = self.previous.is_some() || self.last.is_some() || !self.barred.is_empty();
        self.leases.is_empty() && self.tickets.is_none() && self.unrecorded.is_empty() && !has_past
    }

    /// Whether no lease has expired or been revoked.
    pub fn is_calm(&self, now: ServerTime) -> bool {
        self.leases.iter().all(|lease| lease.expires_at > now && lease.revoked.is_none())
    }

    /// The latest reading of the server's clock in the record. A stalled write leaves an old one in `written_at`.
    pub fn latest_time(&self) -> ServerTime {
        self.leases.iter().map(|lease| lease.renewed_at).fold(self.written_at, ServerTime::max)
    }

    /// Whether a majority read that gave this record by `now` shows as well as a write would that the lock is busy. A
    /// deposed primary has had no write confirmed so lately, since an election takes longer.
    pub fn is_current(&self, now: ServerTime) -> bool {
        const RECENT: Duration = Duration::from_secs(1);

        now < self.latest_time() + RECENT && self.leases.iter().all(|lease| lease.expires_at > now)
    }

    /// Why the lease with this token is gone, if the record still says.
    pub fn fate_of(&self, token: i64) -> Option<LossReason> {
        self.previous.as_ref().filter(|previous| previous.token == token).map(|previous| previous.reason)
    }
}

/// How many slots can be granted while leases with these two limits both hold.
pub fn joint_limit(one: u32, other: u32) -> u32 {
    if (one == SHARED) == (other == SHARED) { one.min(other) } else { 0 }
}

/// How long these leases keep a lock, if each holds its share of it for one `turn`.
pub fn time_for(leases: &[LeaseRecord], turn: Duration) -> Duration {
    leases.iter().map(|lease| turn.saturating_mul(lease.weight) / lease.limit).sum()
}

/// How many slots make a record full for a lease with this limit. Readers leave the last one, or a crowd of them could
/// keep a writer out of the queue for ever.
pub fn room_for(limit: u32) -> u32 {
    if limit == SHARED { CAPACITY - 1 } else { CAPACITY }
}

/// When a token was issued, to within a millisecond for each thousand that were issued at once.
pub fn token_time(token: i64) -> ServerTime {
    ServerTime(token / TOKENS_PER_MILLI)
}

/// The client that made a lease, going by its id.
pub fn client_of(id: &str) -> &str {
    id.split_once('-').map_or(id, |(client, _)| client)
}

/// How many clients besides `client` have a lease that is not known to have started.
pub fn waiting_clients<'a>(leases: impl Iterator<Item = &'a LeaseRecord>, client: &str) -> usize {
    other_clients(leases.filter(|lease| lease.locked_at.is_none()), client)
}

fn other_clients<'a>(leases: impl Iterator<Item = &'a LeaseRecord>, client: &str) -> usize {
    leases.map(|lease| client_of(&lease.id)).filter(|other| *other != client).collect::<BTreeSet<_>>().len()
}
