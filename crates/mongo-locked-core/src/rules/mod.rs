//! The rules of the lock as pure functions: no I/O, and time is always an argument.

pub mod change;
pub mod deadlock;
pub mod history;
pub mod job;
pub mod mark;
mod operating;
pub mod rate;
pub mod record;
pub mod run;
pub mod schedule;
pub mod secrets;
pub mod side;
pub mod ticket;
pub mod time;
pub mod timeline;
