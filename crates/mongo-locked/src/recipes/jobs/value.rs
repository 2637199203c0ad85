//! One computation, shared: the caller that runs it stores its result, and the others get that.
//!
//! The value is saved before the release makes the mark, and both carry the lease's token. So a caller can tell
//! whether the value that it reads is the one of the mark that stands for it.

use std::sync::Arc;

use mongo_locked_core::call::Query;
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::request::Snapshot;
use mongo_locked_core::rules::mark::Yield;
use mongo_locked_core::rules::record::MarkRecord;
use mongo_locked_core::rules::side::{SideChange, SideDocument, SideKind, ValueRecord};
use mongo_locked_spec::limits::MAX_VALUE_BYTES;

use super::marks::Marks;
use super::tick::tick_of_call;
use crate::engine::Call;
use crate::recipes::history::attempt::Attempt;
use crate::recipes::history::reading::displaced;
use crate::recipes::section::{Begun, Section, SharedValue};

/// Reads first, so that a caller whose value is there writes nothing.
pub(super) async fn once(call: &Call) -> Result<Begun> {
    call.engine.ensure_open(call.name())?;
    let (mut tick, mut told_of) = (None, None);
    loop {
        let Snapshot { now, record, side, .. } =
            call.engine.read(Query::GetSide(SideKind::Value, call.name().clone()), call.wait_left()).await?;
        if let Some(timetable) = call.timetable.as_ref().filter(|_| tick.is_none()) {
            tick = Some(tick_of_call(timetable, now)?);
        }
        let mut marks = Marks::new(&call.spec, tick);
        let stands =
            |mark: &MarkRecord| marks.yields_to.is_some_and(|yields_to| yields_to.is_met_by(mark, now));
        let mark = record?.last.filter(stands).map(|mark| mark.token).or(told_of);
        let value = side.and_then(SideDocument::into_value);
        if let Some(ValueRecord { token, json: Some(json) }) = value.filter(|value| Some(value.token) == mark)
        {
            return Ok(Begun::Done(Some(SharedValue { token, json })));
        }
        // A mark without its value was made by a caller that does not share, and is of no use to this one.
        marks.yields_to = mark.map(Yield::Except).or(marks.yields_to);
        match marks.enter(call).await? {
            Ok(section) => {
                if let Some(tick) = tick {
                    Attempt::uncounted(tick, section.lease().server_clock).attach_to(section.lease());
                }
                return Ok(Begun::Entered(section));
            }
            Err(token) => told_of = Some(token),
        }
    }
}

/// Finishes a job that shares its result, given as JSON or as the reason why it has none. It fails as
/// [`Section::finish`] does, and with `InvalidArgument` for a result that cannot be stored.
pub async fn share_result(section: Section, json: Result<String, String>) -> Result<()> {
    let lease = section.lease().clone();
    let json: Arc<str> = match json {
        Ok(json) if json.len() <= MAX_VALUE_BYTES => json.into(),
        refused => {
            let cause =
                refused.map_or_else(|cause| cause, |json| format!("{}, not {}", too_long(), json.len()));
            let error = Error::invalid(format!("the result cannot be shared: {cause}")).about(lease.name());
            return section.failing(error.to_string()).finish(false).await.and(Err(error));
        }
    };
    // The result of a run that is lost or interrupted is for its own caller alone.
    let Some(keep) = section.memory() else { return section.finish(true).await };
    let value = ValueRecord { token: lease.token(), json: Some(json) };
    let change = SideChange::Value { value, keep, is_contested: false };
    let cause = match lease.engine().change_side(&lease.name, change).await {
        Ok(true) => return section.finish(true).await,
        Ok(false) => displaced(lease.name()),
        Err(error) => error,
    };
    lease
        .engine()
        .warn(format!("a result was not shared, so the next caller will compute it again: {cause}"));
    section.unmarked().finish(true).await
}

pub(crate) fn too_long() -> String {
    format!("its JSON must be at most {MAX_VALUE_BYTES} bytes long")
}
