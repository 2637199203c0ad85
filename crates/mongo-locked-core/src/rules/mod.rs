//! The rules of the lock as pure functions: no I/O, and time is always an argument.

pub mod change;
pub mod limits;
pub mod record;
pub mod ticket;
pub mod time;
pub mod timeline;
