//! Fixed leases: taken like any other, then left to stand without renewal, and found again by their owner.

use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;

use super::telemetry::Event;
use super::{Engine, Terms};
use crate::clock;
use crate::error::{ErrorKind, Result};
use crate::rules::change::{Change, Leave, Renew};
use crate::rules::record::{LeaseId, Name};
use crate::rules::time::Moment;
use crate::rules::timeline::margin;
use crate::store::Written;
use crate::sync::Locking;

/// The fixed leases that this client took, by name and owner. Knowing one saves its release a round trip,
/// and keeps a late release off a successor that has the same owner.
pub(super) struct FixedLeases(LruCache<(Name, Arc<str>), Known>);

impl FixedLeases {
    /// Many are never released. The oldest are forgotten, and then found by their owner like anyone else's.
    const CAPACITY: usize = 10_000;
}

impl Default for FixedLeases {
    fn default() -> Self {
        Self(LruCache::unbounded())
    }
}

#[derive(Clone)]
struct Known {
    id: LeaseId,
    token: i64,
    told_of: Option<i64>,
    /// A copy of the join may still be on its way.
    bar: bool,
    /// How long it had been held, and when.
    held: (Duration, Moment),
    trusted_until: Moment,
}

impl Engine {
    pub async fn acquire_fixed(&self, name: Name, owner: Arc<str>, terms: Terms) -> Result<bool> {
        let (ticket, hold) =
            match self.acquire(name.clone(), Terms { owner: Some(owner.clone()), ..terms }).await {
                Ok(Some(grant)) => grant,
                Err(error) if error.kind() != ErrorKind::Busy => return Err(error),
                Ok(None) | Err(_) => return Ok(false),
            };
        ticket.forget();
        let told_of = hold.previous.as_ref().map(|previous| previous.token);
        let known = Known {
            id: hold.id.clone(),
            token: hold.token,
            told_of,
            bar: hold.join_repeated,
            held: (Duration::ZERO, clock::now()),
            trusted_until: hold.deadline(),
        };
        let leases = &mut self.fixed.locked().0;
        leases.put((name, owner), known);
        if leases.len() > FixedLeases::CAPACITY {
            leases.pop_lru();
        }
        Ok(true)
    }

    pub async fn release_fixed(&self, name: Name, owner: Arc<str>) -> Result<bool> {
        let key = (name, owner);
        let known = self.fixed.locked().0.peek(&key).cloned();
        let released = self.release_known_or_found(&key.0, &key.1, known.as_ref()).await?;
        // Unless the owner has taken the lock again meanwhile.
        let leases = &mut self.fixed.locked().0;
        if leases.peek(&key).map(|now| now.token) == known.map(|then| then.token) {
            leases.pop(&key);
        }
        Ok(released)
    }

    pub async fn extend_fixed(&self, name: Name, owner: Arc<str>, term: Duration) -> Result<bool> {
        let key = (name, owner);
        let known = self.fixed.locked().0.peek(&key).cloned();
        let Some(Known { id, .. }) = self.find_fixed(&key.0, &key.1, known.as_ref()).await? else {
            return Ok(false);
        };
        let (sent, renewal) = (clock::now(), Renew { id: id.clone(), term, holding: true });
        let (written, _) =
            self.write(&key.0, Change { renewals: vec![renewal], ..Change::default() }, false).await?;
        let extended =
            written.record().and_then(|record| record.lease(&id)).is_some_and(|l| l.revoked.is_none());
        if let Some(known) = self.fixed.locked().0.get_mut(&key).filter(|known| extended && known.id == id) {
            known.trusted_until = known.trusted_until.max(sent + term.saturating_sub(margin(term)));
        }
        Ok(extended)
    }

    async fn release_known_or_found(&self, name: &Name, owner: &str, known: Option<&Known>) -> Result<bool> {
        if let Some(known) = known.filter(|known| clock::now() < known.trusted_until) {
            let (released, written) = self.leave_fixed(name, known, true).await?;
            let was_lost = written.record().is_none_or(|record| record.fate_of(known.token).is_some());
            if released || was_lost {
                return Ok(released);
            }
        }
        match self.find_fixed(name, owner, known).await? {
            Some(found) => Ok(self.leave_fixed(name, &found, false).await?.0),
            None => Ok(false),
        }
    }

    /// Resolves an owner to one lease, so that a late copy of what follows cannot touch another.
    async fn find_fixed(&self, name: &Name, owner: &str, known: Option<&Known>) -> Result<Option<Known>> {
        let record = self.sweep(name).await?;
        // Whoever overran or was revoked means the lease that it had, not its successor's.
        let lapsed = known
            .filter(|known| clock::now() >= known.trusted_until || record.fate_of(known.token).is_some());
        let mut leases = record.holders().iter().filter(|lease| lease.owner.as_deref() == Some(owner));
        Ok(leases.find(|lease| lapsed.is_none_or(|lapsed| lapsed.id == lease.id)).map(|lease| Known {
            id: lease.id.clone(),
            token: lease.token,
            told_of: record.previous.as_ref().map(|previous| previous.token),
            // Only the client that joined knows whether a copy of the join is still on its way.
            bar: known.is_none_or(|known| known.bar || known.id != lease.id),
            held: (record.written_at - lease.locked_at.unwrap_or(record.written_at), clock::now()),
            trusted_until: Moment::ORIGIN,
        }))
    }

    async fn leave_fixed(&self, name: &Name, lease: &Known, uncontended: bool) -> Result<(bool, Written)> {
        let leave = Leave { id: lease.id.clone(), bar: lease.bar, told_of: lease.told_of, remember: None };
        let change = Change { leaves: vec![leave], ..Change::default() };
        let (written, only_copy) = self.write(name, change, uncontended).await?;
        let released = written.loss_of(&lease.id, lease.token, only_copy).is_none();
        if released {
            let held = lease.held.0 + (clock::now() - lease.held.1);
            self.telemetry.report(Event::Released { lock: name, token: lease.token, held });
        }
        Ok((released, written))
    }
}
