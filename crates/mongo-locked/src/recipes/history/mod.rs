//! The history of a lock: the side document that keeps its last runs, and how far its current tick has got.

pub(crate) mod attempt;
pub(super) mod reading;
pub(super) mod recorder;
pub(crate) mod runs;
