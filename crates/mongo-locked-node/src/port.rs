//! The object through which JavaScript reaches the core.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use crate::asks::Ask;
use crate::async_call::AsyncCall;
use crate::error::{ErrorFields, Result};
use crate::id::Id;
use crate::mailbox::{Mailbox, Message};
use crate::resources::Resources;
use crate::section::stop_reason;
use crate::sync_call::SyncCall;
use crate::task::Task;

/// A batch ends once it has this many bytes for JavaScript to parse. Its callers can then finish with their copies of a
/// shared value before the next ones make theirs, and no batch comes near the 512 MB that V8 allows a string.
const BATCH_BYTES: usize = 4 << 20;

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
        let work = serde_json::from_str::<AsyncCall>(call)
            .map_err(ErrorFields::bug)
            .and_then(|call| call.prepare(id, resources, &self.mailbox));
        resources.add_task(id, Task::start(id, work, &self.mailbox));
    }

    pub fn call_sync(&self, call: &str) -> String {
        let call = serde_json::from_str::<SyncCall>(call).map_err(ErrorFields::bug);
        json!(call.and_then(|call| call.perform(&mut self.resources.borrow_mut(), &self.mailbox))).to_string()
    }

    /// The next batch of messages, as a JSON array.
    pub fn receive(&self) -> serde_json::Result<String> {
        let mut messages = self.mailbox.take();
        let batch = self.batch(&mut messages);
        self.mailbox.put_back(messages);
        batch
    }

    fn batch(&self, messages: &mut VecDeque<Message>) -> serde_json::Result<String> {
        let resources = &mut *self.resources.borrow_mut();
        resources.start_batch();
        let (mut deliveries, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(message) = messages.pop_front()
        {
            let delivery = match message {
                Message::News(kind, content) => Delivery::News(kind, content),
                Message::Finished(id) => {
                    let Some(outcome) = resources.settle(id) else { continue };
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

    /// The JSON of the shared value that a call has found.
    pub fn shared_value(&self, call: Id) -> String {
        self.resources.borrow().value(call).unwrap_or_default().to_owned()
    }

    pub fn is_held(&self, section: Id, index: u32) -> bool {
        self.resources.borrow().lease(section, index as usize).is_ok_and(|lease| lease.is_held())
    }

    /// Why the work under the lease should stop, if it should.
    pub fn stop_reason(&self, section: Id, index: u32) -> Option<String> {
        let resources = self.resources.borrow();
        resources
            .lease(section, index as usize)
            .ok()
            .and_then(stop_reason)
            .map(|reason| json!(reason).to_string())
    }
}
