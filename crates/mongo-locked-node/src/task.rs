//! A call on the engine's thread, which JavaScript's thread can end at once.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use futures_util::future::{AbortHandle, FutureExt, abortable};
use mongo_locked::internal::spawn;

use crate::error::{ErrorFields, Result};
use crate::id::Id;
use crate::mailbox::{Mailbox, Message};
use crate::product::{Product, Work};

thread_local! {
    static CURRENT: Cell<Option<Id>> = const { Cell::new(None) };
}

/// The call whose work this thread is doing, if any.
pub fn current() -> Option<Id> {
    CURRENT.get()
}

/// Dropping a task drops its work or its answer there and then, so the core hears that the caller's place or
/// grant is given up before it hears of any later call. An abort alone would leave that to the engine's thread,
/// which might run a later `close` first.
pub struct Task {
    stage: Arc<Mutex<Stage>>,
    runner: Option<AbortHandle>,
}

enum Stage {
    Running(Work),
    /// Boxed, so that the many calls that still wait keep no room for it.
    Done(Box<Result<Product>>),
    Gone,
}

impl Task {
    /// Tells `mailbox` when there is an outcome.
    pub fn start(id: Id, work: Result<Work>, mailbox: &Arc<Mailbox>) -> Self {
        let started = work.and_then(|work| {
            let stage = Arc::new(Mutex::new(Stage::Running(work)));
            let (shared, mailbox) = (stage.clone(), mailbox.clone());
            let (advancing, runner) = abortable(poll_fn(move |context| {
                CURRENT.set(Some(id));
                let progress = lock(&shared).advance(context);
                CURRENT.set(None);
                progress.map(|()| mailbox.post(Message::Finished(id)))
            }));
            spawn(advancing.map(drop))?;
            Ok(Self { stage, runner: Some(runner) })
        });
        started.unwrap_or_else(|failure| {
            mailbox.post(Message::Finished(id));
            Self { stage: Arc::new(Mutex::new(Stage::Done(Box::new(Err(failure))))), runner: None }
        })
    }

    pub fn into_outcome(self) -> Result<Product> {
        match self.take() {
            Stage::Done(outcome) => *outcome,
            Stage::Running(_) | Stage::Gone => Err(ErrorFields::bug("the call has not finished")),
        }
    }

    /// This waits for a poll that is under way, so no grant can appear afterwards.
    fn take(&self) -> Stage {
        std::mem::replace(&mut lock(&self.stage), Stage::Gone)
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        drop(self.take());
        self.runner.iter().for_each(AbortHandle::abort);
    }
}

impl Stage {
    fn advance(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Self::Running(work) = self {
            let polled = catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context)));
            let outcome =
                ready!(polled.unwrap_or_else(|_| Poll::Ready(Err(ErrorFields::bug("it panicked")))));
            *self = Self::Done(Box::new(outcome));
        }
        Poll::Ready(())
    }
}

fn lock(stage: &Mutex<Stage>) -> MutexGuard<'_, Stage> {
    stage.lock().unwrap_or_else(PoisonError::into_inner)
}
