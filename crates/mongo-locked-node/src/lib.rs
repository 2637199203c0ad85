//! The Node.js addon. It carries calls between the TypeScript in `npm/src` and the core, and decides nothing.
//!
//! Calls and replies cross as JSON, which `npm/src/protocol.ts` describes. That costs no more than reading
//! properties through Node-API, and `JSON.parse` makes its objects in the caller's realm, which under Jest is
//! not the addon's.

mod call;
mod failure;
mod mailbox;
mod options;
mod port;
mod resources;

/// The `mongo-locked` command. It blocks, and returns the exit code.
#[napi_derive::napi(catch_unwind)]
#[must_use]
pub fn run_command_line(args: Vec<String>) -> u8 {
    mongo_locked_cli::run(args.into_iter().map(Into::into))
}
