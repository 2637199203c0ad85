//! What differs between the native build and WebAssembly. Both of those files give the same names.

#[cfg(target_family = "wasm")]
pub use super::event_loop::*;
#[cfg(not(target_family = "wasm"))]
pub use super::thread::*;
