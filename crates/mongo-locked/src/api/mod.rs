//! The Rust face: builders that fill in a `Spec`, and the loops that call Rust bodies. It has no lock logic.

pub(crate) mod attribute;
mod blocking;
pub(crate) mod builder;
pub(crate) mod duration;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod fence;
mod jobs;
pub(crate) mod kinds;
pub(crate) mod lease;
pub(crate) mod locks;
pub(crate) mod once;
pub(crate) mod request;
pub(crate) mod runners;
pub(crate) mod share;
pub(crate) mod stream;
mod take;
mod throttle;
