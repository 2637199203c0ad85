//! The Node.js addon. It carries calls between the TypeScript in `npm/src` and the core, and decides nothing.
//!
//! Calls and replies cross as JSON, which `npm/src/protocol.ts` describes. That costs no more than reading
//! properties through Node-API, and `JSON.parse` makes its objects in the caller's realm, which under Jest is
//! not the addon's.

mod answer;
mod call;
mod failure;
mod mailbox;
mod options;
mod port;
mod resources;
mod runner;
mod task;

use std::ffi::OsString;

use mongo_locked::{Locks, Schedule};
use serde::Deserialize;

use self::failure::Failure;
use self::options::{CloseOptions, LockOptions};

/// The `mongo-locked` command. It blocks, and returns the exit code.
#[napi_derive::napi(catch_unwind)]
#[must_use]
pub fn run_command_line(args: Vec<String>) -> u8 {
    mongo_locked_cli::run(with_original_bytes(args))
}

/// Node replaces the bytes of an argument that are not UTF-8. The process still has them, at the end of its own.
fn with_original_bytes(args: Vec<String>) -> Vec<OsString> {
    let mut originals = std::env::args_os().rev();
    let restore =
        |arg: String| originals.next().filter(|raw| raw.to_string_lossy() == arg).unwrap_or(arg.into());
    let mut args: Vec<OsString> = args.into_iter().rev().map(restore).collect();
    args.reverse();
    args
}

/// A call whose arguments have to be refused before it has any effect, or before there may be a client.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Check {
    Schedule(String, LockOptions),
    Elect(String, LockOptions),
    Close(CloseOptions),
}

/// What is wrong with the arguments of a call, if anything is.
#[napi_derive::napi(catch_unwind)]
#[must_use]
#[allow(clippy::needless_pass_by_value, reason = "napi hands over owned strings")]
pub fn check(call: String) -> Option<String> {
    let request =
        |name, options: LockOptions| options.apply(Locks::connect_blocking("memory://")?.lock(name));
    let check = || match serde_json::from_str(&call).map_err(Failure::bug)? {
        Check::Schedule(name, options) => Ok(Schedule::new(request(name, options)?).map(drop)?),
        Check::Elect(name, options) => Ok(request(name, options)?.elect().map(drop)?),
        Check::Close(options) => options.read().map(drop),
    };
    check().err().map(|failure| serde_json::json!(failure).to_string())
}

/// A warning about a duration in text, if there is one.
#[napi_derive::napi(catch_unwind)]
#[must_use]
#[allow(clippy::needless_pass_by_value, reason = "napi hands over owned strings")]
pub fn doubt_about_duration(text: String) -> Option<String> {
    mongo_locked::__private::doubt_about_duration(&text)
}
