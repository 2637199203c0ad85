//! A call that has waited for a lock for some time, and the leases that it keeps meanwhile.

use std::sync::Arc;

use mongo_locked_core::call::Terms;
use mongo_locked_core::rules::record::{Name, WaitRecord};
use mongo_locked_core::rules::time::{Moment, ServerTime};

use super::turns::with_dependents;
use crate::engine::call::{Call, Parent};
use crate::engine::client::Engine;
use crate::engine::lease::Lease;

pub(super) struct Wait {
    pub engine: Engine,
    pub id: Arc<str>,
    /// Its stored name.
    pub lock: Name,
    limit: u32,
    weight: u32,
    began: Moment,
    leases: Arc<[Lease]>,
    parents: Box<[Parent]>,
}

/// A lease that lists waits.
#[derive(Clone)]
pub(super) struct Kept {
    pub engine: Engine,
    pub name: Name,
    pub token: i64,
    /// There is none if another process holds it.
    pub lease: Option<Lease>,
}

impl Wait {
    pub fn new(call: &Call, name: &str, leases: Arc<[Lease]>, began: Moment) -> Self {
        let (engine, Terms { limit, weight, .. }) = (call.engine.clone(), call.terms());
        let (id, lock) = (engine.unique_id(), engine.stored_name(name).into());
        Self { engine, id, lock, limit, weight, began, leases, parents: call.parents.clone() }
    }

    /// As of now, and only in the collection where the awaited lock is.
    pub fn kept(&self) -> impl Iterator<Item = Kept> {
        let store = self.engine.store();
        let own =
            with_dependents(&self.leases).into_iter().filter(move |lease| lease.engine().store() == store);
        let own = own.map(|lease| Kept {
            engine: lease.engine().clone(),
            name: lease.name.clone(),
            token: lease.token(),
            lease: Some(lease),
        });
        own.chain(self.parents.iter().filter(move |parent| parent.store == store).filter_map(|parent| {
            let name = self.engine.own_name(&parent.lock)?;
            Some(Kept { engine: self.engine.clone(), name, token: parent.token, lease: None })
        }))
    }

    /// `now` is the server's time.
    pub fn record(&self, now: ServerTime) -> WaitRecord {
        let Self { limit, weight, .. } = *self;
        let since = now.earlier_by(self.engine.now() - self.began);
        WaitRecord { id: self.id.clone(), lock: self.lock.clone(), limit, weight, since, beat: 0 }
    }
}
