//! The API under every face, for those that are crates of their own: the Node addon and the command line. Nothing here
//! is stable.

pub use mongo_locked_core::call::Report;

pub use crate::api::lease::lease_of;
pub use crate::api::locks::engine_of;
pub use crate::engine::telemetry::Observer;
pub use crate::engine::{Call, Engine, Guard, Lease, Parent, Settings, Source};
pub use crate::recipes::begin::begin;
pub use crate::recipes::elect::elect;
pub use crate::recipes::history::attempt::{Attempt, overrun};
pub use crate::recipes::history::runs::history;
pub use crate::recipes::jobs::forget::forget;
pub use crate::recipes::jobs::listing::{JobReport, job_reports, jobs};
pub use crate::recipes::jobs::schedule::schedule;
pub use crate::recipes::jobs::steer;
pub use crate::recipes::jobs::value::share_result;
pub use crate::recipes::runner::drain::drain;
pub use crate::recipes::runner::{Runner, Step};
pub use crate::recipes::section::{Begun, Section, SharedValue, remember};
pub use crate::recipes::spread::spread;
pub use crate::recipes::throttle::{Turn, back_off, throttle};
pub use crate::recipes::watch::watch;
pub use crate::recipes::{fixed, operate, travel};
#[cfg(target_family = "wasm")]
pub use crate::runtime::run_ready_tasks;
pub use crate::runtime::{spawn, wait_for};
pub use crate::sync::block_on;
pub use crate::transport::manual::ManualStore;
pub use crate::transport::mongo::connection::{Driver, HostDriver, Opened};
#[cfg(not(target_family = "wasm"))]
pub use crate::transport::mongo::doctor::checkup::Checkup;
pub use crate::transport::mongo::doctor::{Finding, Verdict};
