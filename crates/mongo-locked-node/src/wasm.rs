//! The addon's exports in WebAssembly. `npm/src/bridge/wasm.ts` adds what Node-API gives the native ones.

#![allow(
    clippy::cast_possible_truncation,
    reason = "ids are whole numbers, which JavaScript has only as floats"
)]

use wasm_bindgen::prelude::{JsError, wasm_bindgen};

use crate::port;
use crate::wake::Wake;

#[wasm_bindgen]
#[derive(Default)]
pub struct Port(port::Port);

#[wasm_bindgen]
impl Port {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        self.0.mailbox.open(Wake);
    }

    pub fn close(&self) {
        self.0.mailbox.close();
    }

    pub fn send(&self, id: f64, call: &str, observed: bool) {
        self.0.send(id as i64, call, observed);
    }

    pub fn receive(&self) -> Result<String, JsError> {
        Ok(self.0.receive()?)
    }

    #[wasm_bindgen(js_name = sharedValue)]
    pub fn shared_value(&self, call: f64) -> String {
        self.0.shared_value(call as i64)
    }

    pub fn answer(&self, ask: f64, answer: String) {
        self.0.mailbox.asks.answer(ask as i64, answer);
    }

    pub fn discard(&self, id: f64) {
        self.0.resources.borrow_mut().discard(id as i64);
    }

    #[wasm_bindgen(js_name = isHeld)]
    pub fn is_held(&self, section: f64, index: u32) -> bool {
        self.0.is_held(section as i64, index)
    }

    #[wasm_bindgen(js_name = stopReason)]
    pub fn stop_reason(&self, section: f64, index: u32) -> Option<String> {
        self.0.stop_reason(section as i64, index)
    }

    #[wasm_bindgen(js_name = callSync)]
    pub fn call_sync(&self, call: &str) -> String {
        self.0.call_sync(call)
    }
}

/// Gives the milliseconds until it is to be called again at the latest.
#[wasm_bindgen(js_name = runReadyTasks)]
pub fn run_ready_tasks() -> Option<f64> {
    mongo_locked::internal::run_ready_tasks().map(crate::mailbox::milliseconds)
}
