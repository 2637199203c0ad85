//! Telling JavaScript that it has messages, from any thread.

use napi::Status;
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode, UnknownReturnValue};

/// Weak, so it keeps Node alive only when told to.
pub type Callback = ThreadsafeFunction<(), UnknownReturnValue, (), Status, false, true>;

pub struct Wake(pub Callback);

impl Wake {
    pub fn call(&self) {
        self.0.call((), ThreadsafeFunctionCallMode::NonBlocking);
    }
}
