//! The object through which JavaScript reaches the core.

use std::cell::RefCell;
use std::sync::Arc;

use mongo_locked::Lease;
use serde::Serialize;
use serde_json::{Value, json};

use crate::asks::Ask;
use crate::call::Call;
use crate::failure::{Failure, Result};
use crate::id::Id;
use crate::mailbox::{Mailbox, Message};
use crate::resource::ending;
use crate::resources::Resources;
use crate::task::Task;

#[derive(Default)]
pub struct Port {
    pub resources: RefCell<Resources>,
    pub mailbox: Arc<Mailbox>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Delivery {
    Reply(Id, Result<Value>),
    News(&'static str, Value),
    Ask(&'static str, (Id, Id, Ask)),
}

impl Port {
    /// Starts a call. The engine has one thread, so calls reach the core in this order.
    pub fn send(&self, id: Id, call: &str, observed: bool) {
        self.mailbox.observe(observed);
        let resources = &mut *self.resources.borrow_mut();
        let work = serde_json::from_str::<Call>(call)
            .map_err(Failure::bug)
            .and_then(|call| call.prepare(id, resources, &self.mailbox));
        resources.add_task(id, Task::start(id, work, &self.mailbox));
    }

    /// The messages so far.
    pub fn receive(&self) -> serde_json::Result<String> {
        let resources = &mut *self.resources.borrow_mut();
        let deliver = |message| match message {
            Message::News(kind, content) => Some(Delivery::News(kind, content)),
            Message::Finished(id) => resources.settle(id).map(|outcome| Delivery::Reply(id, outcome)),
            Message::Asked(id) => {
                self.mailbox.asks.hand_over(id).map(|(link, ask)| Delivery::Ask("ask", (id, link, ask)))
            }
        };
        serde_json::to_string(&self.mailbox.take().into_iter().filter_map(deliver).collect::<Vec<_>>())
    }

    pub fn is_held(&self, grant: Id, index: u32) -> bool {
        self.resources.borrow().lease(grant, index as usize).is_ok_and(Lease::is_held)
    }

    pub fn holds_with_others(&self, grant: Id, index: u32) -> bool {
        self.resources.borrow().lease(grant, index as usize).is_ok_and(|lease| !lease.is_exclusive())
    }

    /// Why the work under the lease should stop, if it should.
    pub fn ending(&self, grant: Id, index: u32) -> Option<String> {
        let resources = self.resources.borrow();
        resources.lease(grant, index as usize).ok().and_then(ending).map(|ending| json!(ending).to_string())
    }
}
