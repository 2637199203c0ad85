//! A forked process inherits its parent's memory and none of its threads, so what rests on a thread must know
//! which process it belongs to.

#[cfg(not(target_family = "wasm"))]
pub(crate) use std::process::id as pid;
use std::sync::Mutex;

#[cfg(target_family = "wasm")]
pub(crate) use super::event_loop::pid;
use crate::sync::Locking;

/// The process in which something was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Process(u32);

impl Process {
    pub fn current() -> Self {
        Self(pid())
    }

    pub fn is_current(self) -> bool {
        self == Self::current()
    }
}

/// A global that a forked process makes again.
pub(crate) struct PerProcess<T>(Mutex<Option<(Process, T)>>);

impl<T: Clone> PerProcess<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn get_or_try_init<E>(&self, init: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let mut slot = self.0.locked();
        if let Some((_, value)) = slot.as_ref().filter(|(process, _)| process.is_current()) {
            return Ok(value.clone());
        }
        let value = init()?;
        // Dropping the parent's value could take a lock that one of the parent's threads held at the fork.
        std::mem::forget(slot.replace((Process::current(), value.clone())));
        Ok(value)
    }

    /// Never waits, since a thread of the parent may have held the mutex at the fork.
    pub fn try_get(&self) -> Option<T> {
        let slot = self.0.try_lock().ok()?;
        slot.as_ref().filter(|(process, _)| process.is_current()).map(|(_, value)| value.clone())
    }

    pub fn get_or_default(&self) -> T
    where
        T: Default,
    {
        let Ok(value) = self.get_or_try_init(|| Ok::<_, std::convert::Infallible>(T::default()));
        value
    }
}
