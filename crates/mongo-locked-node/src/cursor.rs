//! Lists, watches, jobs, schedules, elections and spreads, which JavaScript drives one item at a time.

use std::sync::Arc;

use futures_util::stream::{BoxStream, StreamExt};
use mongo_locked::internal::{self, Call, Engine, Runner, Step};
use mongo_locked::{Error, RunError};
use mongo_locked_spec::{Method, Spec};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{ErrorFields, Result};
use crate::product::{Cursor, Product, Resource};
use crate::section::{granted, since_1970};

/// The most items of a list that cross at once.
const PAGE: usize = 500;
/// A job may carry the output of two runs.
const JOBS_PAGE: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CursorKind {
    List,
    Watch,
    Jobs,
    Schedule,
    Elect,
    Spread(GivenPartitions),
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum GivenPartitions {
    Count(usize),
    Names(Vec<String>),
}

/// The `name` of a list or of the jobs is a prefix. There is no `engine` if the client has closed.
pub fn open(engine: Result<Engine>, kind: CursorKind, name: String, spec: Spec) -> Result<Cursor> {
    match kind {
        CursorKind::List => Ok(pages(internal::operate::list(&engine?, &name), PAGE)),
        CursorKind::Jobs => Ok(pages(internal::jobs(&engine?, &name), JOBS_PAGE)),
        // One state at a time, so that a slow reader skips those that are out of date.
        CursorKind::Watch => Ok(pages(internal::watch(&engine?, &name), 1)),
        CursorKind::Schedule => steps(engine, Method::Schedule, name, spec, internal::schedule),
        CursorKind::Elect => steps(engine, Method::Elect, name, spec, internal::elect),
        CursorKind::Spread(given) => steps(engine, Method::Spread, name, spec, |call| match given {
            GivenPartitions::Count(count) => internal::spread(call, count.into()),
            GivenPartitions::Names(names) => internal::spread(call, names.into()),
        }),
    }
}

fn pages(items: BoxStream<'static, mongo_locked::Result<impl Serialize + 'static>>, size: usize) -> Cursor {
    let items = items.map(|item| serde_json::to_value(item?).map_err(ErrorFields::bug)).boxed();
    Cursor::Pages(Arc::new(items.ready_chunks(size).into()))
}

fn steps(
    engine: Result<Engine>,
    method: Method,
    name: String,
    spec: Spec,
    start: impl FnOnce(Call) -> mongo_locked::Result<Runner>,
) -> Result<Cursor> {
    // A bad option is thrown at once, even by a client that has closed.
    let engine = engine
        .map_err(|closed| spec.validate(method).map_or_else(|bad| Error::from(bad).into(), |_| closed))?;
    Ok(Cursor::Steps(start(Call::new(&engine, method, vec![name], spec)?)?))
}

pub async fn next(cursor: Cursor) -> Result<Product> {
    match cursor {
        Cursor::Pages(pages) => Product::new(pages.lock().await.next().await.unwrap_or_default()),
        Cursor::Steps(runner) => match runner.step().await {
            Step::Run(section) => granted(section, Method::Run),
            Step::Start(partition, runner) => {
                Product::keeping(json!({ "partition": partition }), Resource::Cursor(Cursor::Steps(runner)))
            }
            Step::Report(RunError { error, tick, attempt, is_final, .. }) => {
                let error =
                    error.downcast_ref::<Error>().map_or_else(|| ErrorFields::bug(&error), Into::into);
                Product::new(
                    json!({ "error": error, "tick": tick.map(since_1970), "attempt": attempt, "final": is_final }),
                )
            }
            Step::Note(_) | Step::Again => Product::new("again"),
            Step::End => Product::new("end"),
        },
    }
}
