//! Telling JavaScript that it has messages, through the module's host.

use wasm_bindgen::prelude::wasm_bindgen;

#[wasm_bindgen(raw_module = "./wasm-host.js")]
extern "C" {
    fn wake();
}

pub struct Wake;

impl Wake {
    #[expect(clippy::unused_self, reason = "the native one has a callback")]
    pub fn call(&self) {
        wake();
    }
}
