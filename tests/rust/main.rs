//! The tests that can share a process, and with it the servers.
//!
//! At most one test here may set the default client. A test that needs more of the process to itself either starts
//! this program again, as those of `default_client` do, or has a program of its own in `Cargo.toml`.

#![cfg(test)]

mod contract;
mod default_client;
mod ergonomics;
mod errors;
mod fence;
mod host_zone;
mod imports;
mod lazy;
mod oversize;
mod runners;
mod stored;
mod surface;
mod test_store;
mod warnings;
