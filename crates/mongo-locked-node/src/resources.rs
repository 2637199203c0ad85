//! What JavaScript refers to by number. A call's id names its task, and then whatever the call produced.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::stream::ReadyChunks;
use mongo_locked::__private::Turn;
use mongo_locked::{Lease, List, Locks, Watch};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::answer::Answer;
use crate::failure::{Failure, Result};
use crate::runner::Runner;
use crate::task::Task;

pub type Id = i64;
pub type Pages = Arc<Mutex<ReadyChunks<List>>>;

pub enum Resource {
    Task(Task),
    Client(Locks),
    Pages(Pages),
    States(Arc<Mutex<Watch>>),
    Runner(Runner),
    /// A fixed lease that JavaScript has not yet accepted.
    Fixed(Undo),
    /// Boxed, since every entry of the table is as large as the largest kind.
    Grant(Box<Grant>),
}

/// The leases of one call. Dropping it releases them.
pub struct Grant {
    /// First, so that it acts before the leases are dropped. It does nothing once they have ended.
    pub undo: Undo,
    pub leases: Vec<Lease>,
    /// Present if a body runs under them.
    pub turn: Option<Turn>,
}

/// Takes a call's success back when dropped, since a signal can cancel the call before JavaScript has heard of that.
#[derive(Default)]
pub struct Undo(Option<Box<dyn FnOnce() + Send>>);

impl Undo {
    pub fn new(undo: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(undo)))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        if let Some(undo) = self.0.take() {
            undo();
        }
    }
}

#[derive(Default)]
pub struct Resources(HashMap<Id, Resource>);

impl Resources {
    pub fn insert(&mut self, id: Id, resource: Resource) {
        self.0.insert(id, resource);
    }

    /// Puts what a finished call produced in the place of its task, and gives the reply. A call that was
    /// discarded has none.
    pub fn settle(&mut self, id: Id) -> Option<Result<Value>> {
        let Resource::Task(task) = self.0.remove(&id)? else { return None };
        Some(task.into_outcome().map(|Answer { value, resource }| {
            self.0.extend(resource.map(|resource| (id, resource)));
            value
        }))
    }

    /// Cancels a call, or lets go of what it produced.
    pub fn discard(&mut self, id: Id) {
        self.0.remove(&id);
    }

    /// As `discard`, but leaves leases to expire, since work that they guard may still be under way. Returns
    /// whether any was held.
    pub fn abandon(&mut self, id: Id) -> bool {
        if let Some(Resource::Fixed(undo)) = self.0.get_mut(&id) {
            undo.0 = None;
        }
        let held = self.leases(id).iter().filter(|lease| lease.view().abandon()).count();
        self.discard(id);
        held > 0
    }

    /// For a Worker that ends. In WebAssembly its engine ends with it.
    #[cfg(not(target_family = "wasm"))]
    pub fn abandon_all(&mut self) {
        for id in self.0.keys().copied().collect::<Vec<_>>() {
            self.abandon(id);
        }
    }

    /// JavaScript discards a client once it has closed, or has been collected.
    pub fn client(&self, id: Id) -> Result<Locks> {
        match self.0.get(&id) {
            Some(Resource::Client(locks)) => Ok(locks.clone()),
            _ => Err(Failure::closed()),
        }
    }

    pub fn pages(&self, id: Id) -> Result<Pages> {
        match self.0.get(&id) {
            Some(Resource::Pages(pages)) => Ok(pages.clone()),
            _ => Err(Failure::bug("no such list")),
        }
    }

    pub fn states(&self, id: Id) -> Result<Arc<Mutex<Watch>>> {
        match self.0.get(&id) {
            Some(Resource::States(states)) => Ok(states.clone()),
            _ => Err(Failure::bug("no such watch")),
        }
    }

    pub fn runner(&self, id: Id) -> Result<Runner> {
        match self.0.get(&id) {
            Some(Resource::Runner(runner)) => Ok(runner.clone()),
            _ => Err(Failure::bug("no such schedule or election")),
        }
    }

    pub fn leases(&self, id: Id) -> &[Lease] {
        match self.0.get(&id) {
            Some(Resource::Grant(grant)) => &grant.leases,
            _ => &[],
        }
    }

    pub fn lease(&self, id: Id, index: usize) -> Result<&Lease> {
        self.leases(id).get(index).ok_or_else(|| Failure::bug("no such lease"))
    }

    pub fn take_grant(&mut self, id: Id) -> Result<Grant> {
        match self.0.remove(&id) {
            Some(Resource::Grant(grant)) => Ok(*grant),
            _ => Err(Failure::bug("no such grant")),
        }
    }
}

/// Why the work under `lease` should stop, if it should by now.
pub fn ending(lease: &Lease) -> Option<Failure> {
    lease.lost().now_or_never().map(|reason| Failure::ending(lease, reason))
}
