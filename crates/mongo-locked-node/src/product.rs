//! What a call gives back: JSON for JavaScript, and perhaps a resource that stays here for JavaScript to refer to.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, ReadyChunks};
use mongo_locked::internal::{Engine, Runner, Section, Turn};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::error::{ErrorFields, Result};

pub struct Product {
    pub value: Value,
    pub resource: Option<Resource>,
}

pub type Work = BoxFuture<'static, Result<Product>>;

pub enum Resource {
    Client(Engine),
    Cursor(Cursor),
    /// The JSON of a shared value. It is no part of the reply, since JavaScript may have it from another call.
    Value(Arc<str>),
    /// A fixed lease that JavaScript has not yet accepted.
    Fixed(Undo),
    /// Boxed, since every entry of the table is as large as the largest kind.
    Section(Box<OpenSection>),
    /// Leave to go, which JavaScript may get to too late.
    Turn(Box<Turn>),
}

/// What JavaScript reads with `next`, again and again.
#[derive(Clone)]
pub enum Cursor {
    /// A list, a watch or the jobs.
    Pages(Arc<Mutex<ReadyChunks<BoxStream<'static, Result<Value>>>>>),
    /// A schedule, an election or a spread.
    Steps(Runner),
}

/// The leases of one call, from when JavaScript is told of them. Dropping it releases them.
pub struct OpenSection {
    /// First, so that it acts before the leases are dropped. It does nothing once they have ended.
    pub undo: Undo,
    pub section: Section,
    pub has_body: bool,
}

impl Product {
    pub fn new(value: impl Serialize) -> Result<Self> {
        Ok(Self { value: serde_json::to_value(value).map_err(ErrorFields::bug)?, resource: None })
    }

    pub fn keeping(value: impl Serialize, resource: Resource) -> Result<Self> {
        Ok(Self { resource: Some(resource), ..Self::new(value)? })
    }
}

/// The work of a call that produces only JSON.
pub fn plain<T: Serialize, E>(work: impl Future<Output = std::result::Result<T, E>> + Send + 'static) -> Work
where
    ErrorFields: From<E>,
{
    work.map(|result| Product::new(result?)).boxed()
}

/// Takes a call's success back when dropped, since a signal can cancel the call before JavaScript has heard of that.
pub struct Undo(Option<Box<dyn FnOnce() + Send>>);

impl Undo {
    pub fn new(undo: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(undo)))
    }

    /// Lets the success stand.
    pub fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        if let Some(undo) = self.0.take() {
            undo();
        }
    }
}
