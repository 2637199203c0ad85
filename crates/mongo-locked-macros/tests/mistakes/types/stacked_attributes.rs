#![deny(deprecated)]
include!("../prelude.rs");

#[mongo_locked("account:{from}", crate = stand_in)]
#[mongo_locked("account:{to}", crate = stand_in)]
fn transfer(from: u64, to: u64) {}
