//! The way from the engine's thread to JavaScript's: messages pile up, and one wake-up delivers them all.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mongo_locked::__private::{Observer, Report};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode, UnknownReturnValue};
use napi::{Env, Status};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::resources::Id;

/// Weak, so it keeps Node alive only when told to.
pub type Wake = ThreadsafeFunction<(), UnknownReturnValue, (), Status, false, true>;

pub enum Message {
    /// The outcome stays in the call's task, where a cancellation can reach it.
    Finished(Id),
    Event(&'static str, Value),
}

#[derive(Default)]
pub struct Mailbox {
    /// `None` while JavaScript expects nothing, and once its thread is going away.
    open: Mutex<Option<Open>>,
    observed: AtomicBool,
}

struct Open {
    wake: Wake,
    messages: Vec<Message>,
}

impl Mailbox {
    pub fn open(&self, wake: Wake) {
        *self.lock() = Some(Open { wake, messages: Vec::new() });
    }

    pub fn post(&self, message: Message) {
        // Waking under the lock keeps a Worker from being torn down in the middle of the call.
        if let Some(Open { wake, messages }) = &mut *self.lock() {
            messages.push(message);
            if messages.len() == 1 {
                wake.call((), ThreadsafeFunctionCallMode::NonBlocking);
            }
        }
    }

    pub fn take(&self) -> Vec<Message> {
        self.lock().as_mut().map(|open| std::mem::take(&mut open.messages)).unwrap_or_default()
    }

    /// Drops every message until the next `open`.
    pub fn close(&self) {
        let open = self.lock().take();
        drop(open);
    }

    #[expect(deprecated, reason = "the suggested clone has no effect on the event loop")]
    pub fn keep_alive(&self, env: Env, alive: bool) -> napi::Result<()> {
        match &mut *self.lock() {
            Some(open) if alive => open.wake.refer(&env),
            Some(open) => open.wake.unref(&env),
            None => Ok(()),
        }
    }

    /// Whether anyone wants the events that come with every call. The rare ones are always sent.
    pub fn observe(&self, observed: bool) {
        self.observed.store(observed, Ordering::Relaxed);
    }

    pub fn observer(self: &Arc<Self>) -> Observer {
        let mailbox = self.clone();
        Arc::new(move |report| {
            let routine =
                matches!(report, Report::Acquired { .. } | Report::Busy { .. } | Report::Released { .. });
            let is_wanted = !routine || mailbox.observed.load(Ordering::Relaxed);
            if is_wanted && let Some(event) = describe(report) {
                mailbox.post(event);
            }
        })
    }

    fn lock(&self) -> MutexGuard<'_, Option<Open>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn describe(report: &Report) -> Option<Message> {
    let ms = |duration: &Duration| duration.as_secs_f64() * 1000.0;
    let (name, fields) = match report {
        Report::Acquired { lock, token, waited } => {
            ("acquired", json!({ "lock": **lock, "token": token, "waited": ms(waited) }))
        }
        Report::Busy { lock, holder, waited } => {
            ("busy", json!({ "lock": **lock, "holder": holder.as_deref(), "waited": ms(waited) }))
        }
        Report::Released { lock, token, held } => {
            ("released", json!({ "lock": **lock, "token": token, "held": ms(held) }))
        }
        Report::Lost { lock, token, held, reason } => {
            ("lost", json!({ "lock": **lock, "token": token, "held": ms(held), "reason": reason }))
        }
        Report::RenewalFailed { lock, token, error } => {
            ("renewalFailed", json!({ "lock": **lock, "token": token, "error": Failure::from(error) }))
        }
        Report::Warning { message } => ("warning", json!({ "message": message })),
        Report::Transition { .. } => return None,
    };
    Some(Message::Event(name, fields))
}
