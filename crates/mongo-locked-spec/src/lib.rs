//! What a call of [mongo-locked](https://docs.rs/mongo-locked) may ask for. Nothing here is stable.
//!
//! A [`Spec`] has the options of one call, whichever language made it. This is a crate so that the macro can refuse at
//! compile time exactly what the library refuses at run time.

#![allow(
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    reason = "the only callers are the other crates of mongo-locked"
)]

pub mod cron;
pub mod duration;
mod invalid;
pub mod limits;
mod method;
mod option;
mod rate;
mod spec;
#[cfg(test)]
mod tests;
mod validate;

pub use self::invalid::Invalid;
pub use self::method::{Defaults, Method};
pub use self::option::{Reentry, Rule, Value};
pub use self::rate::Rate;
pub use self::spec::Spec;
