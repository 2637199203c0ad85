//! The contract on two shards, with the collection sharded and its chunks moving.

#![allow(clippy::panic, clippy::unwrap_used, reason = "tests")]

#[macro_use]
mod suite;

contract!(sharded: Sharded);
