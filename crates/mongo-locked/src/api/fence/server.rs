//! The server that has the application's data, which need not be the one that has the locks.

use mongo_locked_core::wire::Topology;
use mongodb::Collection;
use mongodb::bson::doc;
use mongodb::bson::oid::ObjectId;
use mongodb::error::{Error, ErrorKind, Result, WriteFailure};
use mongodb::options::{Acknowledgment, ReadPreference, WriteConcern};

pub(super) const UNAUTHORIZED: i32 = 13;
pub(super) const NAMESPACE_NOT_FOUND: i32 = 26;
pub(super) const CONFLICTING_OPERATORS: i32 = 40;
pub(super) const NO_SUCH_TRANSACTION: i32 = 251;
pub(super) const DUPLICATE_KEY: i32 = 11000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Server {
    topology: Topology,
    /// No two server processes have the same.
    pub(super) process: Option<ObjectId>,
}

impl Server {
    pub(super) async fn of<T: Send + Sync>(collection: &Collection<T>) -> Result<Self> {
        let database = collection.client().database(&collection.namespace().db);
        let hello = database.run_command(doc! { "hello": 1 });
        let hello = hello.selection_criteria(ReadPreference::Primary.into()).await?;
        let process = hello.get_document("topologyVersion").and_then(|it| it.get_object_id("processId")).ok();
        Ok(Self { topology: Topology::of(&hello), process })
    }

    pub(super) fn is_standalone(self) -> bool {
        self.topology == Topology::Standalone
    }

    /// [`Topology::durable`] in the driver's terms.
    pub(super) fn durable(self) -> WriteConcern {
        let nodes = if self.is_standalone() { Acknowledgment::Nodes(1) } else { Acknowledgment::Majority };
        WriteConcern::builder().w(nodes).journal(true).build()
    }
}

/// The code with which the server refused a command or a write.
pub(super) fn code_of(error: &Error) -> Option<i32> {
    match &*error.kind {
        ErrorKind::Write(WriteFailure::WriteError(error)) => Some(error.code),
        ErrorKind::Command(error) => Some(error.code),
        _ => None,
    }
}
