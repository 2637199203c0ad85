//! What is built from the [engine](crate::engine)'s leases, reads and side documents. A recipe uses only what the engine
//! exports, and knows nothing of the faces.

pub(crate) mod begin;
pub(crate) mod elect;
pub mod fixed;
pub(crate) mod history;
pub(crate) mod jobs;
pub mod operate;
mod retry;
pub(crate) mod runner;
mod scan;
pub(crate) mod section;
pub(crate) mod spread;
pub(crate) mod throttle;
pub mod travel;
pub(crate) mod watch;
