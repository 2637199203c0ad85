//! Running a job once across processes. A caller yields to the mark of an earlier success, and its own release leaves one.

pub(crate) mod forget;
pub(crate) mod listing;
mod marks;
mod roster;
pub(crate) mod schedule;
pub mod steer;
mod tick;
pub(crate) mod value;

use mongo_locked_core::error::Result;

use self::marks::Marks;
use super::section::Begun;
use crate::engine::Call;

/// All that `once` does before its body.
pub(super) async fn once(call: &Call) -> Result<Begun> {
    match &call.timetable {
        _ if call.spec.share => value::once(call).await,
        Some(timetable) => tick::once(call, timetable).await,
        None => Ok(Marks::new(&call.spec, None).enter(call).await?.map_or(Begun::Done(None), Begun::Entered)),
    }
}
