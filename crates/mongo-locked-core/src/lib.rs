//! The lock logic of [mongo-locked](https://docs.rs/mongo-locked), as a state machine. It has no thread, clock,
//! socket or driver, so the same code runs natively, in WebAssembly and in virtual time. Nothing here is stable.
//!
//! Read it in this order:
//!
//! 1. [`rules`]: what is stored for a lock, and what one write does to it.
//! 2. `claim`: the states that one call goes through, from queued to holding and gone.
//! 3. `lock`: how all of a client's claims on one lock share one write.
//! 4. `flow`: when writes are sent, batched and repeated.
//! 5. [`Client`]: the machine as a whole, and how to drive it.
//! 6. [`wire`]: the MongoDB commands that carry out a [`Request`](request::Request). It uses only [`request`], [`rules`] and
//!    [`error`], and no other module uses BSON.

#![allow(
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    clippy::return_self_not_must_use,
    reason = "the only caller is mongo-locked"
)]

pub mod call;
mod claim;
mod client;
mod context;
mod crowds;
pub mod error;
mod flow;
mod lock;
pub mod request;
pub mod rules;
pub mod side_store;
#[cfg(test)]
mod testing;
pub mod ticket_store;
pub mod wire;

#[cfg(not(feature = "mongodb"))]
pub use bson;
#[cfg(feature = "mongodb")]
pub use mongodb::bson;

pub use self::client::Client;
pub use self::context::Config;
pub use self::flow::backoff::Backoff;
pub use self::request::Action;
