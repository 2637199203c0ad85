//! The one way in for a call that takes a lock.

use mongo_locked_core::error::Result;
use mongo_locked_spec::Method;

use super::section::{Begun, Section};
use super::{jobs, travel};
use crate::engine::Call;

/// Does all that comes before the body, for any method but those of a fixed lease and of a runner. Busy is an error.
///
/// Every pending call holds this future, so what it awaits only rarely is boxed.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would keep room for two copies of the call")]
pub fn begin(call: Call) -> impl Future<Output = Result<Begun>> {
    async move {
        if call.method.resumes() {
            return Box::pin(travel::resume(call)).await.map(Begun::Entered);
        }
        let _under_way = call.admit()?;
        match call.method {
            Method::Once => Box::pin(jobs::once(&call)).await,
            _ => Section::enter(&call).await.map(Begun::Entered),
        }
    }
}
