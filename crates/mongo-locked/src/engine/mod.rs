//! The engine is one client. It runs a core [`Client`](mongo_locked_core::Client) on a thread of its own, so a lease
//! stays alive however busy or blocked its holder's executor is.
//!
//! What this file exports is all that a recipe may use: [`Call::take`] gives a [`Guard`] with a [`Lease`] for each name,
//! and the [`Engine`] reads locks, changes side documents and tells the time.

mod actor;
mod call;
mod client;
mod closing;
mod command;
mod connect;
mod deadlock;
mod destination;
#[cfg(not(target_family = "wasm"))]
mod doctor;
mod extensions;
mod guard;
mod handle;
mod hints;
mod hold;
mod info;
mod lease;
mod phase;
mod reentry;
mod scope;
mod seat;
mod settings;
mod take;
pub(crate) mod telemetry;

pub use self::call::{Call, Parent};
pub use self::client::Engine;
pub use self::closing::Close;
#[cfg(test)]
pub(crate) use self::connect::Connected;
pub use self::guard::Guard;
pub(crate) use self::hints::Hints;
pub use self::info::{LeaseInfo, LockInfo, Mark, Previous, Revocation};
pub use self::lease::Lease;
pub(crate) use self::phase::Phase;
pub(crate) use self::scope::enclosing;
pub use self::scope::{outside, outside_blocking};
pub use self::settings::{Settings, Source};
pub(crate) use self::take::Taken;
pub(crate) use crate::transport::prefixed::end_of_prefix;
