//! What is known about a lock. All times are the database server's.

use std::collections::BTreeSet;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use mongo_locked_core::Config;
use mongo_locked_core::error::{LossReason, Result};
use mongo_locked_core::request::Snapshot;
use mongo_locked_core::rules::record::{LeaseRecord, MarkRecord, PreviousRecord, SHARED};
use mongo_locked_core::rules::time::ServerTime;

use super::client::Engine;
use crate::rfc3339;

/// A lock as [`Locks::inspect`](crate::Locks::inspect) found it. It serializes as the command line's JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LockInfo {
    /// The name of the lock.
    pub name: String,
    /// When it was read.
    #[serde(with = "rfc3339")]
    pub now: SystemTime,
    /// The granted leases. One that has [`expired`](LeaseInfo::expired) is dead, and stays until the next write drops it.
    pub holders: Vec<LeaseInfo>,
    /// The leases in the queue, in order. A client with many callers waiting shows only its first few.
    pub waiters: Vec<LeaseInfo>,
    /// How many more clients wait behind those, since a lock's document has places for only 12. One that has died is
    /// counted for up to a minute.
    pub queued: usize,
    /// The last holder that died or was revoked, until a successor has released.
    pub previous: Option<Previous>,
    /// The last success of [`once`](crate::LockRequest::once).
    pub last: Option<Mark>,
    /// How many of the `queued` are ahead of this process, if it is among them.
    #[doc(hidden)]
    #[serde(skip)]
    pub queued_ahead: Option<usize>,
}

/// A holder or a waiter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
#[expect(clippy::struct_excessive_bools, reason = "they are facts about a lease, and not its states")]
pub struct LeaseInfo {
    /// Its label.
    pub holder: String,
    /// The host name of its process.
    pub host: String,
    /// The id of its process.
    pub pid: u32,
    /// Its token, which names it to [`revoke`](crate::Locks::revoke).
    pub token: i64,
    /// When it started on its grant. A waiter has none, nor has a holder in its first moments after waiting.
    #[serde(with = "rfc3339::optional")]
    pub locked_at: Option<SystemTime>,
    /// When it last renewed.
    #[serde(with = "rfc3339")]
    pub renewed_at: SystemTime,
    /// When it expires unless it renews.
    #[serde(with = "rfc3339")]
    pub expires_at: SystemTime,
    /// Whether it is [shared](crate::LockRequest::shared).
    pub shared: bool,
    /// The [`limit`](crate::LockRequest::limit) that it gave, which is 1 for a mutex. A shared lease has none.
    pub limit: Option<u32>,
    /// How much of that limit it takes: its [`weight`](crate::LockRequest::weight).
    pub weight: u32,
    /// Whether it had expired when it was read, and so blocks nobody.
    pub expired: bool,
    /// Whether it is [detached](crate::Lease::detach), and waits to be resumed.
    pub detached: bool,
    /// Whether it is a [fixed lease](crate::Locks::acquire_lock), which does not renew.
    pub fixed: bool,
    /// Set if it has been revoked and has not yet let go. The lease of a body that was cancelled revokes itself.
    pub revoked: Option<Revocation>,
    /// The locks that calls inside its body have waited for, for a second or more.
    #[serde(default)]
    pub waiting_for: Vec<String>,
}

/// Who revoked a lease, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Revocation {
    /// When.
    #[serde(with = "rfc3339")]
    pub at: SystemTime,
    /// The label of the client that revoked it.
    pub by: String,
    /// The reason given.
    pub note: Option<String>,
}

/// A holder that died, or was revoked or cancelled, instead of releasing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Previous {
    /// Its label.
    pub holder: String,
    /// Its token.
    pub token: i64,
    /// When it expired, or was revoked or cancelled.
    #[serde(with = "rfc3339")]
    pub at: SystemTime,
    /// [`Expired`](LossReason::Expired), [`Revoked`](LossReason::Revoked) or [`Cancelled`](LossReason::Cancelled).
    pub reason: LossReason,
    /// The label of the client that revoked it.
    pub by: Option<String>,
    /// The reason given for revoking it.
    pub note: Option<String>,
}

/// A success of [`once`](crate::LockRequest::once).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Mark {
    /// The label of the holder that ran the job.
    pub holder: String,
    /// Its token. Revoking that clears the mark.
    pub token: i64,
    /// When the job started.
    #[serde(with = "rfc3339")]
    pub started_at: SystemTime,
    /// When it ended.
    #[serde(with = "rfc3339")]
    pub finished_at: SystemTime,
    /// From when it may run again.
    #[serde(with = "rfc3339")]
    pub until: SystemTime,
}

impl LockInfo {
    pub(crate) fn new(
        Snapshot { name, now, record, tickets, .. }: Snapshot,
        reader: &Engine,
    ) -> Result<Self> {
        let Config { pid, host, .. } = reader.config();
        let (record, info) = (record?, |lease| LeaseInfo::new(lease, now, reader));
        Ok(Self {
            name: name.to_string(),
            now: now.into(),
            holders: record.holders().iter().map(info).collect(),
            waiters: record.waiters().iter().map(info).collect(),
            previous: record.previous.as_ref().map(Previous::new),
            last: record.last.as_ref().map(Mark::new),
            queued: tickets.len(),
            queued_ahead: tickets.iter().position(|ticket| ticket.pid == *pid && ticket.host == *host),
        })
    }
}

impl LeaseInfo {
    fn new(lease: &LeaseRecord, now: ServerTime, reader: &Engine) -> Self {
        let awaited = lease.waits.iter().map(|wait| reader.own_name(&wait.lock).unwrap_or(wait.lock.clone()));
        Self {
            waiting_for: awaited.collect::<BTreeSet<_>>().iter().map(ToString::to_string).collect(),
            holder: lease.holder.to_string(),
            host: lease.host.to_string(),
            pid: lease.pid,
            token: lease.token,
            locked_at: lease.locked_at.map(Into::into),
            renewed_at: lease.renewed_at.into(),
            expires_at: lease.expires_at.into(),
            shared: lease.limit == SHARED,
            limit: (lease.limit != SHARED).then_some(lease.limit),
            weight: lease.weight,
            expired: lease.expires_at <= now,
            detached: lease.is_detached(),
            fixed: lease.owner.is_some() && !lease.is_detached(),
            revoked: lease.revoked.as_ref().map(|revoked| Revocation {
                at: revoked.at.into(),
                by: revoked.by.to_string(),
                note: revoked.note.as_deref().map(str::to_owned),
            }),
        }
    }
}

impl Previous {
    pub(super) fn new(previous: &PreviousRecord) -> Self {
        Self {
            holder: previous.holder.to_string(),
            token: previous.token,
            at: previous.at.into(),
            reason: previous.reason,
            by: previous.by.as_deref().map(str::to_owned),
            note: previous.note.as_deref().map(str::to_owned),
        }
    }
}

impl Mark {
    fn new(mark: &MarkRecord) -> Self {
        Self {
            holder: mark.holder.to_string(),
            token: mark.token,
            started_at: mark.started_at.into(),
            finished_at: mark.finished_at.into(),
            until: mark.until.into(),
        }
    }
}
