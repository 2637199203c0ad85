//! What JavaScript refers to by number. A call's id names its task, and then whatever the call produced.

use std::collections::HashMap;

use mongo_locked::internal::{Engine, Lease};
use serde_json::Value;

use crate::error::{ErrorFields, Result};
use crate::id::Id;
use crate::product::{Cursor, OpenSection, Product, Resource};
use crate::task::Task;

#[derive(Default)]
pub struct Resources {
    tasks: HashMap<Id, Task>,
    produced: HashMap<Id, Resource>,
    /// The calls that the latest batch has answered.
    answered: Vec<Id>,
}

impl Resources {
    pub fn add_task(&mut self, id: Id, task: Task) {
        self.tasks.insert(id, task);
    }

    pub fn add(&mut self, id: Id, resource: Resource) {
        self.produced.insert(id, resource);
    }

    pub fn start_batch(&mut self) {
        self.answered.clear();
    }

    /// For a batch that has not reached JavaScript: lets go of what its calls have produced, and gives their ids.
    pub fn recall(&mut self) -> Vec<Id> {
        let answered = std::mem::take(&mut self.answered);
        for id in &answered {
            self.discard(*id);
        }
        answered
    }

    /// Puts what a finished call produced in the place of its task, and gives the reply. A call that was
    /// discarded has none.
    pub fn settle(&mut self, id: Id) -> Option<Result<Value>> {
        let task = self.tasks.remove(&id)?;
        self.answered.push(id);
        Some(task.into_outcome().map(|Product { value, resource }| {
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
        let held = self.leases(id).iter().filter(|lease| lease.abandon()).count();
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
    pub fn client(&self, id: Id) -> Result<Engine> {
        match self.produced.get(&id) {
            Some(Resource::Client(engine)) => Ok(engine.clone()),
            _ => Err(ErrorFields::closed()),
        }
    }

    pub fn cursor(&self, id: Id) -> Result<&Cursor> {
        match self.produced.get(&id) {
            Some(Resource::Cursor(cursor)) => Ok(cursor),
            _ => Err(ErrorFields::bug("no such cursor")),
        }
    }

    pub fn value(&self, id: Id) -> Option<&str> {
        match self.produced.get(&id) {
            Some(Resource::Value(json)) => Some(json),
            _ => None,
        }
    }

    fn leases(&self, id: Id) -> &[Lease] {
        match self.produced.get(&id) {
            Some(Resource::Section(open)) => open.section.leases(),
            _ => &[],
        }
    }

    pub fn leases_of_all(&self, sections: &[Id]) -> Vec<Lease> {
        sections.iter().flat_map(|section| self.leases(*section)).cloned().collect()
    }

    pub fn lease(&self, id: Id, index: usize) -> Result<&Lease> {
        self.leases(id).get(index).ok_or_else(|| ErrorFields::bug("no such lease"))
    }

    /// Whether the caller of a section or a turn may start now. A turn is over if so.
    pub fn start_in_time(&mut self, id: Id) -> bool {
        match self.produced.get(&id) {
            Some(Resource::Section(open)) => open.section.is_in_time(),
            Some(Resource::Turn(turn)) => turn.is_now() && self.produced.remove(&id).is_some(),
            _ => false,
        }
    }

    pub fn take(&mut self, id: Id) -> Option<Resource> {
        self.produced.remove(&id)
    }

    pub fn take_section(&mut self, id: Id) -> Result<OpenSection> {
        match self.produced.remove(&id) {
            Some(Resource::Section(open)) => Ok(*open),
            _ => Err(ErrorFields::bug("no such section")),
        }
    }
}
