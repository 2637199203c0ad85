//! The way to a server, through whichever driver the client has.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use mongo_locked_core::bson::Document;
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::request::Failure;
use mongo_locked_core::rules::time::Moment;
use mongo_locked_core::wire::Server;

use crate::runtime::{self, clock};

/// Sends commands to the primary, each at most once. Dropping a future gives its command up, although that may still
/// take effect.
pub trait Driver: Send + Sync {
    /// A reply with `ok: 0` is a failure.
    fn run<'a>(&'a self, database: &'a str, command: Document) -> BoxFuture<'a, Result<Document, Failure>>;

    /// Runs a command that opens a cursor, and reads it to the end.
    fn query<'a>(
        &'a self,
        database: &'a str,
        command: Document,
    ) -> BoxFuture<'a, Result<Vec<Document>, Failure>>;

    /// Shows whether the server accepts a query, without reading its results.
    fn open_cursor<'a>(&'a self, database: &'a str, command: Document) -> BoxFuture<'a, Result<(), Failure>>;

    /// A collection's change stream. It gives `None` once it is open, and then whenever `heartbeat` has passed without
    /// an event. It ends when it is refused or breaks.
    fn changes(
        &self,
        namespace: [&str; 2],
        pipeline: Vec<Document>,
        heartbeat: Duration,
    ) -> BoxStream<'static, Option<Document>>;

    /// Finds out in the background whether the sockets are dead, and gets rid of them if they are. A live one would
    /// answer within `patience`.
    fn check(&self, patience: Duration);

    /// Ends when the commands that are in flight now can expect no answer.
    fn interrupted(&self) -> BoxFuture<'static, ()> {
        Box::pin(std::future::pending())
    }

    /// As the driver measured it in its handshakes, if it tells.
    fn round_trip(&self) -> Option<Duration> {
        None
    }

    /// Not if its commands need the program's event loop.
    fn works_during_exit(&self) -> bool {
        false
    }

    /// Gives back what the driver has opened for us. A later command opens it again.
    fn close(&self) -> BoxFuture<'_, ()>;
}

/// A driver that belongs to the program around us: Node's.
pub trait HostDriver: Driver {
    /// Makes a client of its own for the `uri`, or finds the application's if there is none.
    fn open(&self, uri: Option<String>, timeout: Duration) -> BoxFuture<'_, Result<Opened>>;
}

/// Where a [`HostDriver`] leads.
#[derive(serde::Deserialize)]
pub struct Opened {
    /// Such as `db1:27017,db2:27017`.
    pub hosts: String,
    /// The one that the application has named, if any.
    pub database: Option<String>,
    /// The URI that the database must agree with. There is none if the application chose the database for its locks.
    pub uri: Option<String>,
}

pub(crate) struct Connection {
    pub driver: Arc<dyn Driver>,
    /// How long connecting and the doctor wait for one command. A driver has no such limit.
    pub deadline: Duration,
}

impl Connection {
    /// Gives up on a command after the deadline, for callers that have no client to do that for them.
    pub async fn bounded<T>(&self, command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let unanswered = || Err(Failure::doubtful(Error::unanswered()));
        runtime::timeout(self.deadline, Box::pin(command)).await.unwrap_or_else(unanswered)
    }
}

impl Server for Connection {
    async fn run(&self, database: &str, command: Document) -> Result<Document, Failure> {
        self.driver.run(database, command).await
    }

    async fn query(&self, database: &str, command: Document) -> Result<Vec<Document>, Failure> {
        self.driver.query(database, command).await
    }

    fn now(&self) -> Moment {
        clock::now()
    }
}
