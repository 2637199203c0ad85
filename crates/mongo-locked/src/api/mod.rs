//! What callers hold. These types validate and convert, and leave the locking to the core.

mod acquire;
pub(crate) mod attribute;
pub(crate) mod builder;
pub(crate) mod close;
#[cfg(not(target_family = "wasm"))]
mod doctor;
pub(crate) mod duration;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod fence;
pub(crate) mod fixed;
mod handle;
pub(crate) mod history;
pub(crate) mod info;
pub(crate) mod job;
pub(crate) mod lease;
pub(crate) mod locks;
pub(crate) mod operate;
pub(crate) mod reentry;
pub(crate) mod request;
pub(crate) mod scope;
mod seat;
mod share;
mod target;
pub(crate) mod travel;
pub(crate) mod turn;
