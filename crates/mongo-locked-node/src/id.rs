//! The numbers by which the two sides refer to things.

/// JavaScript numbers its calls, and the addon its asks.
pub type Id = i64;
