//! Can locks live here? `mongo-locked doctor` shows every check, and `connect` refuses a place that fails one,
//! so the two cannot disagree. Nothing here changes anything.

pub(super) mod admission;
mod arrays;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod checkup;
#[cfg(not(target_family = "wasm"))]
mod clocks;
mod collection;
mod finding;
mod indexes;
#[cfg(not(target_family = "wasm"))]
mod privileges;
mod topology;

pub use self::finding::{Finding, Verdict};
