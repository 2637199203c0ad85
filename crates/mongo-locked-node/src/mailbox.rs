//! The way from the engine's thread to JavaScript's: messages pile up, and one wake-up delivers many.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::Value;

use crate::asks::Asks;
use crate::id::Id;
use crate::wake::Wake;

pub enum Message {
    /// The outcome stays in the call's task, where a cancellation can reach it.
    Finished(Id),
    /// The ask stays among the [`Asks`], for the same reason.
    Asked(Id),
    News(&'static str, Value),
}

#[derive(Default)]
pub struct Mailbox {
    /// `None` while JavaScript expects nothing, and once its thread is going away.
    open: Mutex<Option<Open>>,
    observed: AtomicBool,
    pub asks: Asks,
}

struct Open {
    wake: Wake,
    messages: VecDeque<Message>,
}

impl Mailbox {
    pub fn open(&self, wake: Wake) {
        *self.lock() = Some(Open { wake, messages: VecDeque::new() });
    }

    /// Returns whether it is open.
    pub fn post(&self, message: Message) -> bool {
        let Some(Open { wake, messages }) = &mut *self.lock() else { return false };
        messages.push_back(message);
        // Waking under the lock keeps a Worker from being torn down in the middle of the call.
        if messages.len() == 1 {
            wake.call();
        }
        true
    }

    pub fn is_empty(&self) -> bool {
        self.lock().as_ref().is_none_or(|open| open.messages.is_empty())
    }

    pub fn take(&self) -> VecDeque<Message> {
        self.lock().as_mut().map(|open| std::mem::take(&mut open.messages)).unwrap_or_default()
    }

    /// Returns what was taken and not delivered, to go first after another wake-up.
    pub fn put_back(&self, mut rest: VecDeque<Message>) {
        let Some(Open { wake, messages }) = &mut *self.lock() else { return };
        if messages.is_empty() && !rest.is_empty() {
            wake.call();
        }
        rest.append(messages);
        *messages = rest;
    }

    /// Drops every message until the next `open`.
    pub fn close(&self) {
        let open = self.lock().take();
        drop(open);
        self.asks.clear();
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn with_wake<T>(&self, change: impl FnOnce(&mut Wake) -> T) -> Option<T> {
        self.lock().as_mut().map(|open| change(&mut open.wake))
    }

    /// Whether anyone wants the events that come with every call. The rare ones are always sent.
    pub fn observe(&self, observed: bool) {
        self.observed.store(observed, Ordering::Relaxed);
    }

    pub fn is_observed(&self) -> bool {
        self.observed.load(Ordering::Relaxed)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Open>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}
