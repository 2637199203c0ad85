//! `#[mongo_locked]`, used as an application would. One binary, so that the tests share one server.
//!
//! These files are also what shows that the expansion is clean under pedantic clippy.

#![cfg(test)]

mod auto_traits;
mod escapes;
mod exits;
mod jobs;
mod keys;
mod lists;
mod names;
mod neighbours;
mod returns;
mod runtimes;
mod scene;
mod shapes;
