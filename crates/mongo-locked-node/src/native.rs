//! The addon's exports through Node-API. The methods of `Port` are described in port.rs.

use std::cell::Cell;
use std::ffi::OsString;
use std::rc::Rc;

use napi::{CleanupEnvHook, Env};
use napi_derive::napi;

use crate::port;
use crate::wake::{Callback, Wake};

#[napi]
#[derive(Default)]
pub struct Port {
    port: Rc<port::Port>,
    teardown: Cell<Option<CleanupEnvHook<()>>>,
}

#[napi]
impl Port {
    #[napi(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Until `close`, `wake` is called when there is something to `receive`.
    #[napi(catch_unwind, ts_args_type = "wake: () => void")]
    pub fn open(&self, env: Env, wake: Callback) -> napi::Result<()> {
        let port = self.port.clone();
        // The engine outlives a Worker. Hooks run last in, first out, so this runs before Node frees `wake`.
        self.teardown.set(Some(env.add_env_cleanup_hook((), move |()| {
            port.mailbox.close();
            port.resources.borrow_mut().abandon_all();
        })?));
        self.port.mailbox.open(Wake(wake));
        Ok(())
    }

    #[napi(catch_unwind)]
    pub fn close(&self, env: Env) -> napi::Result<()> {
        self.port.mailbox.close();
        self.teardown.take().map_or(Ok(()), |hook| env.remove_env_cleanup_hook(hook))
    }

    #[napi(catch_unwind)]
    #[allow(deprecated, reason = "the suggested clone has no effect on the event loop")]
    pub fn keep_alive(&self, env: Env, alive: bool) -> napi::Result<()> {
        let set = |Wake(callback): &mut Wake| if alive { callback.refer(&env) } else { callback.unref(&env) };
        self.port.mailbox.with_wake(set).unwrap_or(Ok(()))
    }

    #[napi(catch_unwind)]
    pub fn send(&self, id: i64, call: String, observed: bool) {
        self.port.send(id, &call, observed);
    }

    #[napi(catch_unwind)]
    pub fn receive(&self) -> napi::Result<String> {
        self.port.receive().map_err(|error| napi::Error::from_reason(error.to_string()))
    }

    #[napi(catch_unwind)]
    pub fn shared_value(&self, call: i64) -> String {
        self.port.shared_value(call)
    }

    #[napi(catch_unwind)]
    pub fn answer(&self, ask: i64, answer: String) {
        self.port.mailbox.asks.answer(ask, answer);
    }

    #[napi(catch_unwind)]
    pub fn discard(&self, id: i64) {
        self.port.resources.borrow_mut().discard(id);
    }

    #[napi(catch_unwind)]
    pub fn is_held(&self, section: i64, index: u32) -> bool {
        self.port.is_held(section, index)
    }

    #[napi(catch_unwind)]
    pub fn stop_reason(&self, section: i64, index: u32) -> Option<String> {
        self.port.stop_reason(section, index)
    }

    #[napi(catch_unwind)]
    pub fn call_sync(&self, call: String) -> String {
        self.port.call_sync(&call)
    }
}

/// The `mongo-locked` command. It blocks, and returns the exit code.
#[napi(catch_unwind)]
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
