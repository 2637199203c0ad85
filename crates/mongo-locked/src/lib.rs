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
#[allow(missing_docs, clippy::missing_errors_doc, reason = "much of it is public only for `internal`")]
mod engine;
#[doc(hidden)]
pub mod internal;
mod random;
#[allow(missing_docs, clippy::missing_errors_doc, reason = "much of it is public only for `internal`")]
mod recipes;
mod rfc3339;
mod runtime;
#[cfg(test)]
mod simulation;
mod sync;
#[cfg(feature = "testing")]
pub mod testing;
mod transport;

#[doc = include_str!("api/attribute/manual.md")]
pub use mongo_locked_macros::mongo_locked;

pub use mongo_locked_core::error::{Error, ErrorKind, LossReason, Result};
pub use mongo_locked_core::rules::job::JobState;
pub use mongo_locked_core::rules::run::RunOutcome;

pub use self::api::builder::Builder;
pub use self::api::duration::parse_duration;
#[cfg(not(target_family = "wasm"))]
pub use self::api::fence::{FenceError, Fenced};
pub use self::api::kinds::{Handle, Keeps, Plain, Recorded, Target};
pub use self::api::lease::Lease;
pub use self::api::locks::Locks;
pub use self::api::once::Once;
pub use self::api::request::LockRequest;
pub use self::api::runners::{Election, Schedule, Spread};
pub use self::api::share::Shared;
pub use self::api::stream::LockStream;
pub use self::engine::{Close, LeaseInfo, LockInfo, Mark, Previous, Revocation, outside, outside_blocking};
pub use self::recipes::fixed::{Holder, LockStatus};
pub use self::recipes::history::runs::Run;
pub use self::recipes::jobs::listing::{JobInfo, PauseInfo};
pub use self::recipes::jobs::steer::Pause;
pub use self::recipes::operate::Revoke;
pub use self::recipes::runner::error::RunError;
pub use self::recipes::spread::partitions::Partitions;

/// What the macro expands to. Nothing here is stable.
#[doc(hidden)]
pub mod __private {
    pub use mongo_locked_spec::{Reentry, Spec};

    pub use crate::api::attribute::invocation::{Invocation, unfilled_template};
    pub use crate::api::attribute::probes::Returns;
    pub use crate::api::attribute::{escape, probes};
}
