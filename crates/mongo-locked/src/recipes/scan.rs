//! Reading everything under a prefix, a page at a time.

use std::ops::Bound;

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use mongo_locked_core::error::Result;
use mongo_locked_core::request::Snapshot;
use mongo_locked_core::rules::side::SideKind;
use mongo_locked_spec::limits;

use crate::engine::{Engine, end_of_prefix};

const PAGE: u32 = 500;

/// The locks whose names start with `prefix`, or their side documents of one kind, in order. An error is the last item.
pub(super) fn pages(
    engine: &Engine,
    side: Option<SideKind>,
    prefix: &str,
) -> BoxStream<'static, Result<Vec<Snapshot>>> {
    if !prefix.is_empty()
        && let Err(invalid) = limits::check_text("prefix", prefix)
    {
        return stream::iter([Err(invalid.into())]).boxed();
    }
    let (engine, end) = (engine.clone(), end_of_prefix(prefix));
    let pages = stream::try_unfold(Some(Bound::Included(prefix.to_owned())), move |start| {
        let (engine, end) = (engine.clone(), end.clone());
        async move {
            let Some(start) = start else { return Ok(None) };
            let page = engine.scan(side, (start, end), PAGE).await?;
            let next = page.get(PAGE as usize - 1).map(|last| Bound::Excluded(last.name.to_string()));
            Ok(Some((page, next)))
        }
    });
    pages.boxed()
}

/// The items of each page in turn, and then any error that has ended the pages.
pub(super) fn items<T: Send + 'static>(
    pages: impl Stream<Item = Result<Vec<Result<T>>>> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    pages.flat_map(|page| stream::iter(page.unwrap_or_else(|error| vec![Err(error)]))).fuse().boxed()
}
