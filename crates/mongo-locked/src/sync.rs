//! Blocking, for code that has no runtime or must not lean on its caller's.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) trait Locking<T> {
    /// Locks, poisoned or not: no critical section in this crate leaves its data half changed.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locking<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Parks this thread until `future` ends. The engine has its own thread, so this works inside any runtime.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    // Inside a tokio task that has spent its budget, tokio's channels would wait for a yield that never comes.
    pollster::block_on(tokio::task::coop::unconstrained(future))
}
