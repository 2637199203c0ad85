//! The object through which JavaScript reaches the core.

use std::cell::RefCell;
use std::collections::VecDeque;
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

/// A batch ends once it has this many bytes for JavaScript to parse. Its callers can then finish with their copies of a
/// shared value before the next ones make theirs, and no batch comes near the 512 MB that V8 allows a string.
const BATCH_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Port {
    pub resources: RefCell<Resources>,
    pub mailbox: Arc<Mailbox>,
    /// The calls that the last batch has answered.
    answered: RefCell<Vec<Id>>,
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

    /// The next batch of messages, as a JSON array.
    pub fn receive(&self) -> serde_json::Result<String> {
        self.answered.borrow_mut().clear();
        let mut messages = self.mailbox.take();
        let batch = self.batch(&mut messages);
        self.mailbox.put_back(messages);
        batch
    }

    fn batch(&self, messages: &mut VecDeque<Message>) -> serde_json::Result<String> {
        let resources = &mut *self.resources.borrow_mut();
        let (mut deliveries, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(message) = messages.pop_front()
        {
            let delivery = match message {
                Message::News(kind, content) => Delivery::News(kind, content),
                Message::Finished(id) => {
                    let Some(outcome) = resources.settle(id) else { continue };
                    self.answered.borrow_mut().push(id);
                    bytes += resources.value(id).map_or(0, str::len);
                    Delivery::Reply(id, outcome)
                }
                Message::Asked(id) => {
                    let Some((link, ask)) = self.mailbox.asks.hand_over(id) else { continue };
                    Delivery::Ask("ask", (id, link, ask))
                }
            };
            let json = serde_json::to_string(&delivery)?;
            bytes += json.len();
            deliveries.push(json);
        }
        Ok(format!("[{}]", deliveries.join(",")))
    }

    /// For a batch that has not reached JavaScript: lets go of what its calls have produced, and gives their ids.
    pub fn recall(&self) -> Vec<Id> {
        let answered = self.answered.take();
        answered.iter().for_each(|id| self.resources.borrow_mut().discard(*id));
        answered
    }

    /// The JSON of the shared value that a call has found.
    pub fn shared_value(&self, call: Id) -> String {
        self.resources.borrow().value(call).unwrap_or_default().to_owned()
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
