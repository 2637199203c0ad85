//! A distributed lock on the MongoDB that you already run.
//!
//! ```
//! use mongo_locked::{Error, Locks};
//!
//! # #[tokio::main] async fn main() -> Result<(), Error> {
//! # let uri = "memory://";
//! let locks = Locks::connect(uri).await?;
//! locks
//!     .lock("order:42")
//!     .run(|lease| async move {
//!         println!("only one process at a time gets here, with token {}", lease.token());
//!         Ok::<_, Error>(())
//!     })
//!     .await?;
//! # Ok(()) }
//! ```
//!
//! Start at [`Locks`] and [`LockRequest`], or put [`macro@mongo_locked`] on a function. Leases renew on a
//! thread of this crate's own, so any executor will do, or none: every lock call has a `_blocking` form.
//!
//! # What a lease cannot do
//!
//! It cannot stop a paused process from writing after its lease has run out. Check [`Lease::is_held`]
//! before a side effect, and fence the writes that matter with [`Lease::fenced`]. The database servers'
//! clocks must agree to within a fifth of the TTL, and at most 5 s; the clients' clocks play no part.

#![deny(missing_docs)]

mod api;
mod engine;
mod random;
mod recipes;
mod runtime;
#[cfg(test)]
mod simulation;
mod sync;
#[cfg(feature = "testing")]
pub mod testing;
mod transport;

#[doc = include_str!("api/attribute/manual.md")]
pub use mongo_locked_macros::mongo_locked;

pub use self::api::builder::Builder;
pub use self::api::close::Close;
pub use self::api::duration::parse_duration;
#[cfg(not(target_family = "wasm"))]
pub use self::api::fence::{FenceError, Fenced};
pub use self::api::fixed::{Holder, LockStatus};
pub use self::api::history::Run;
pub use self::api::info::{LeaseInfo, LockInfo, Mark, Previous, Revocation};
pub use self::api::job::Job;
pub use self::api::lease::Lease;
pub use self::api::locks::Locks;
pub use self::api::operate::{List, Revoke};
pub use self::api::request::LockRequest;
pub use self::api::scope::{outside, outside_blocking};
pub use self::api::travel::Handle;
pub use self::recipes::elect::Election;
pub use self::recipes::once::Once;
pub use self::recipes::run_error::RunError;
pub use self::recipes::schedule::Schedule;
pub use self::recipes::value::Shared;
pub use self::recipes::watch::Watch;
pub use mongo_locked_core::error::{Error, ErrorKind, LossReason, Result};
pub use mongo_locked_core::rules::run::RunOutcome;

/// For the macro, the Node addon and the command line. Nothing here is stable.
#[doc(hidden)]
pub mod __private {
    pub use mongo_locked_core::rules::limits::{DEFAULT_TTL, check_ttl};
    pub use mongo_locked_duration::parse_or_seconds;

    pub use crate::api::attribute::{Call, Returns, escape, probes, unfilled_template};
    pub use crate::api::job::JobOptions;
    pub use crate::api::turn::Turn;
    pub use crate::engine::telemetry::Observer;
    pub use crate::recipes::once::{Begun, SharedValue};
    pub use crate::recipes::schedule::Step;
    #[cfg(target_family = "wasm")]
    pub use crate::runtime::run_ready_tasks;
    pub use crate::runtime::{spawn, wait_for};
    pub use crate::sync::block_on;
    pub use crate::transport::manual::ManualStore;
    pub use crate::transport::mongo::connection::{Driver, HostDriver, Opened};
    #[cfg(not(target_family = "wasm"))]
    pub use crate::transport::mongo::doctor::checkup::Checkup;
    pub use crate::transport::mongo::doctor::{Finding, Verdict};
    pub use mongo_locked_core::call::Report;
    pub use mongo_locked_core::rules::mark::Tick;
    pub use mongo_locked_core::rules::schedule::Hindrance;

    /// An error of kind `InvalidArgument`.
    pub fn invalid_argument(message: impl Into<String>) -> crate::Error {
        crate::Error::invalid(message)
    }
}
