//! One behaviour contract, run against every store. `sharded.rs` runs it behind a mongos.

#![allow(clippy::panic, clippy::unwrap_used, reason = "tests")]

#[macro_use]
mod suite;

contract!(memory: Memory);
contract!(standalone: Standalone);
contract!(replica_set: ReplicaSet);
