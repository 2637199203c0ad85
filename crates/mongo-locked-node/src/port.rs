//! The object through which JavaScript reaches the core.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use mongo_locked::Lease;
use napi::{CleanupEnvHook, Env};
use napi_derive::napi;
use serde::Serialize;
use serde_json::Value;

use crate::call::Call;
use crate::failure::{Failure, Result};
use crate::mailbox::{Mailbox, Message, Wake};
use crate::resources::{Id, Resource, Resources, ending};
use crate::task::Task;

#[napi]
#[derive(Default)]
pub struct Port {
    resources: Rc<RefCell<Resources>>,
    mailbox: Arc<Mailbox>,
    teardown: Cell<Option<CleanupEnvHook<()>>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Delivery {
    Reply(Id, Result<Value>),
    Event(&'static str, Value),
}

#[napi]
#[allow(clippy::needless_pass_by_value, reason = "napi hands over owned strings")]
impl Port {
    #[napi(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Until `close`, `wake` is called when there is something to `receive`.
    #[napi(catch_unwind)]
    pub fn open(&self, env: Env, wake: Wake) -> napi::Result<()> {
        let (resources, mailbox) = (self.resources.clone(), self.mailbox.clone());
        // The engine outlives a Worker. Hooks run last in, first out, so this runs before Node frees `wake`.
        self.teardown.set(Some(env.add_env_cleanup_hook((), move |()| {
            mailbox.close();
            resources.borrow_mut().abandon_all();
        })?));
        self.mailbox.open(wake);
        Ok(())
    }

    #[napi(catch_unwind)]
    pub fn close(&self, env: Env) -> napi::Result<()> {
        self.mailbox.close();
        self.teardown.take().map_or(Ok(()), |hook| env.remove_env_cleanup_hook(hook))
    }

    /// Starts a call. The engine has one thread, so calls reach the core in this order.
    #[napi(catch_unwind)]
    pub fn send(&self, id: Id, call: String, observed: bool) {
        self.mailbox.observe(observed);
        let resources = &mut *self.resources.borrow_mut();
        let work = serde_json::from_str::<Call>(&call)
            .map_err(Failure::bug)
            .and_then(|call| call.prepare(resources, &self.mailbox));
        resources.insert(id, Resource::Task(Task::start(id, work, &self.mailbox)));
    }

    /// The replies and events so far.
    #[napi(catch_unwind)]
    pub fn receive(&self) -> napi::Result<String> {
        let resources = &mut *self.resources.borrow_mut();
        let deliver = |message| match message {
            Message::Event(name, fields) => Some(Delivery::Event(name, fields)),
            Message::Finished(id) => resources.settle(id).map(|outcome| Delivery::Reply(id, outcome)),
        };
        to_json(&self.mailbox.take().into_iter().filter_map(deliver).collect::<Vec<_>>())
    }

    #[napi(catch_unwind)]
    pub fn discard(&self, id: Id) {
        self.resources.borrow_mut().discard(id);
    }

    #[napi(catch_unwind)]
    pub fn abandon(&self, grant: Id) -> bool {
        self.resources.borrow_mut().abandon(grant)
    }

    #[napi(catch_unwind)]
    pub fn is_held(&self, grant: Id, index: u32) -> bool {
        self.resources.borrow().lease(grant, index as usize).is_ok_and(Lease::is_held)
    }

    #[napi(catch_unwind)]
    pub fn holds_with_others(&self, grant: Id, index: u32) -> bool {
        self.resources.borrow().lease(grant, index as usize).is_ok_and(|lease| !lease.is_exclusive())
    }

    #[napi(catch_unwind)]
    pub fn ending(&self, grant: Id, index: u32) -> napi::Result<Option<String>> {
        let resources = self.resources.borrow();
        resources.lease(grant, index as usize).ok().and_then(ending).as_ref().map(to_json).transpose()
    }

    #[napi(catch_unwind)]
    pub fn keep_alive(&self, env: Env, alive: bool) -> napi::Result<()> {
        self.mailbox.keep_alive(env, alive)
    }
}

fn to_json(value: &impl Serialize) -> napi::Result<String> {
    serde_json::to_string(value).map_err(|error| napi::Error::from_reason(error.to_string()))
}
