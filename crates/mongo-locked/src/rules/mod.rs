//! The rules of the lock as pure functions: no I/O, and time is always an argument.

pub(crate) mod change;
pub(crate) mod duration;
pub(crate) mod limits;
pub(crate) mod record;
pub(crate) mod time;
pub(crate) mod timeline;
