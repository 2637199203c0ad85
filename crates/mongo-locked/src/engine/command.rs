//! What callers send to the task that drives their client, and what comes back.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked_core::call::{
    Answer, CallId, Credential, Detach, Operation, Origin, Query, Release, Shutdown, Terms,
};
use mongo_locked_core::error::Result;
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::time::Moment;
use tokio::sync::{Notify, oneshot};

use super::hold::Hold;
use super::telemetry::Pending;

/// Most of these are the method of the core's [`Client`](mongo_locked_core::Client) with the same name.
pub(super) enum Command {
    /// Is answered as soon as the client has connected.
    Connect(Reply),
    /// With a credential, it resumes.
    Acquire(CallId, Name, Terms, Option<Box<Credential>>, Reply),
    Detach(CallId, Name, Detach, Reply),
    Release(CallId, Name, Release, Option<Reply>),
    Abandon(CallId, Name),
    EndHoldAt(CallId, Name, Moment),
    Operate(CallId, Name, Operation, Reply),
    Query(CallId, Query, Option<Duration>, Reply),
    Watch(Name, Arc<Notify>),
    Unwatch(Name, Arc<Notify>),
    Evict(Name),
    Close(Shutdown, oneshot::Sender<()>),
    Warn(String, Option<Origin>),
}

/// An answer, and the report about it that the caller is to emit.
pub(super) type Reply = oneshot::Sender<Box<(Result<Delivery>, Pending)>>;

/// An answer on its way to its caller. A grant has become a [`Hold`], which the actor keeps up to date.
pub(super) enum Delivery {
    Lease(Arc<Hold>),
    Answer(Answer),
    Nothing,
}
