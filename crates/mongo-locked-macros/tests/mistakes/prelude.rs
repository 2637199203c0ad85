// trybuild compiles dependencies afresh, which for the library means minutes for the driver. So the cases that
// get as far as type checking have the library's real probes, and only the signatures of the rest.
// The `compile_fail` examples in the attribute's manual check the same refusals against the whole library.

#[allow(unused_imports)]
use mongo_locked_macros::mongo_locked;

// The probes import `Error` and `Stream` from two crates, which this makes the items below.
extern crate self as futures_util;
extern crate self as mongo_locked_core;

use error::Error;

pub mod error {
    pub struct Error;
}

pub trait Stream {}

#[path = "../../../mongo-locked/src/api/attribute/escape.rs"]
mod escape;
#[path = "../../../mongo-locked/src/api/attribute/probes.rs"]
mod probes;

#[diagnostic::do_not_recommend]
impl probes::CarriesLockError for () {
    fn carry(_: Error) {}
}

#[allow(unused)]
mod stand_in {
    pub mod __private {
        use std::time::Duration;

        use crate::Error;
        pub(crate) use crate::escape;
        pub(crate) use crate::probes::{self, FailureCheck, Returns, SendPart};

        pub struct Invocation {
            pub names: Vec<String>,
            pub mistake: Option<Error>,
            pub locks: Option<()>,
            pub spec: Spec,
            pub cancel_on_loss: bool,
        }

        #[derive(Default)]
        pub struct Spec {
            pub ttl: Option<Duration>,
        }

        impl Invocation {
            pub fn body<B, F: FnOnce(()) -> B>(body: F) -> F {
                body
            }

            pub async fn run<T, Packed, F: Future<Output = T>>(
                self,
                _: Returns<T>,
                _: impl FnOnce(()) -> F,
                _: FailureCheck<T>,
                _: SendPart<T, Packed>,
            ) -> Result<T, Error> {
                Err(Error)
            }

            pub fn run_blocking<T>(self, _: Returns<T>, _: impl FnOnce(()) -> T, _: &FailureCheck<T>) -> Result<T, Error> {
                Err(Error)
            }
        }
    }
}

fn main() {}
