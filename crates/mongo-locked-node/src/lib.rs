//! The Node.js addon, natively and as WebAssembly. It carries calls between the TypeScript in `npm/src` and the core, and
//! decides nothing.
//!
//! Calls and replies cross as JSON, which `npm/src/bridge/protocol.ts` describes. That costs no more than reading
//! properties through Node-API, and `JSON.parse` makes its objects in the caller's realm, which under Jest is
//! not the addon's.

mod asks;
mod async_call;
mod cursor;
mod document;
mod driver;
mod error;
mod events;
mod id;
mod mailbox;
mod options;
mod port;
mod product;
mod resources;
mod section;
mod sync_call;
mod task;
#[cfg_attr(not(target_family = "wasm"), path = "wake/native.rs")]
#[cfg_attr(target_family = "wasm", path = "wake/wasm.rs")]
mod wake;

/// What JavaScript sees. Both forms have the same functions.
#[cfg_attr(not(target_family = "wasm"), path = "native.rs")]
#[cfg_attr(target_family = "wasm", path = "wasm.rs")]
#[allow(clippy::needless_pass_by_value, reason = "the bindings hand over owned strings")]
#[allow(clippy::must_use_candidate, clippy::missing_errors_doc, reason = "the only caller is JavaScript")]
pub mod exports;
