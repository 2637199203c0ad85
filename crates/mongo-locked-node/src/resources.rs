//! What JavaScript refers to by number. A call's id names its task, and then whatever the call produced.

use std::collections::HashMap;
use std::sync::Arc;

use mongo_locked::{Lease, Locks, Watch};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::answer::Answer;
use crate::failure::{Failure, Result};
use crate::id::Id;
use crate::resource::{Grant, Pages, Resource};
use crate::runner::Runner;
use crate::task::Task;

#[derive(Default)]
pub struct Resources {
    tasks: HashMap<Id, Task>,
    produced: HashMap<Id, Resource>,
}

impl Resources {
    pub fn add_task(&mut self, id: Id, task: Task) {
        self.tasks.insert(id, task);
    }

    /// Puts what a finished call produced in the place of its task, and gives the reply. A call that was
    /// discarded has none.
    pub fn settle(&mut self, id: Id) -> Option<Result<Value>> {
        Some(self.tasks.remove(&id)?.into_outcome().map(|Answer { value, resource }| {
            self.produced.extend(resource.map(|resource| (id, resource)));
            value
        }))
    }

    /// Cancels a call, or lets go of what it produced.
    pub fn discard(&mut self, id: Id) {
        self.tasks.remove(&id);
        self.produced.remove(&id);
    }

    /// As `discard`, but leaves leases to expire, since work that they guard may still be under way. Returns
    /// whether any was held.
    pub fn abandon(&mut self, id: Id) -> bool {
        if let Some(Resource::Fixed(undo)) = self.produced.get_mut(&id) {
            undo.disarm();
        }
        let held = self.leases(id).iter().filter(|lease| lease.view().abandon()).count();
        self.discard(id);
        held > 0
    }

    /// For a Worker that ends. In WebAssembly its engine ends with it.
    #[cfg(not(target_family = "wasm"))]
    pub fn abandon_all(&mut self) {
        for id in self.tasks.keys().chain(self.produced.keys()).copied().collect::<Vec<_>>() {
            self.abandon(id);
        }
    }

    /// JavaScript discards a client once it has closed, or has been collected.
    pub fn client(&self, id: Id) -> Result<Locks> {
        match self.produced.get(&id) {
            Some(Resource::Client(locks)) => Ok(locks.clone()),
            _ => Err(Failure::closed()),
        }
    }

    pub fn pages(&self, id: Id) -> Result<Pages> {
        match self.produced.get(&id) {
            Some(Resource::Pages(pages)) => Ok(pages.clone()),
            _ => Err(Failure::bug("no such list")),
        }
    }

    pub fn states(&self, id: Id) -> Result<Arc<Mutex<Watch>>> {
        match self.produced.get(&id) {
            Some(Resource::States(states)) => Ok(states.clone()),
            _ => Err(Failure::bug("no such watch")),
        }
    }

    pub fn runner(&self, id: Id) -> Result<Runner> {
        match self.produced.get(&id) {
            Some(Resource::Runner(runner)) => Ok(runner.clone()),
            _ => Err(Failure::bug("no such schedule or election")),
        }
    }

    pub fn value(&self, id: Id) -> Option<&str> {
        match self.produced.get(&id) {
            Some(Resource::Value(json)) => Some(json),
            _ => None,
        }
    }

    pub fn leases(&self, id: Id) -> &[Lease] {
        match self.produced.get(&id) {
            Some(Resource::Grant(grant)) => &grant.leases,
            _ => &[],
        }
    }

    pub fn lease(&self, id: Id, index: usize) -> Result<&Lease> {
        self.leases(id).get(index).ok_or_else(|| Failure::bug("no such lease"))
    }

    pub fn take_grant(&mut self, id: Id) -> Result<Grant> {
        match self.produced.remove(&id) {
            Some(Resource::Grant(grant)) => Ok(*grant),
            _ => Err(Failure::bug("no such grant")),
        }
    }
}
