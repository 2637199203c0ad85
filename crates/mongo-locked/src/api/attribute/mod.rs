//! What `#[mongo_locked]` expands to.

mod client;
pub mod escape;
#[expect(missing_docs, clippy::missing_errors_doc, reason = "only the expansion uses it")]
pub(crate) mod invocation;
pub mod probes;
