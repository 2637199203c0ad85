//! MongoDB, through the Rust driver or Node's. The commands themselves come from [`mongo_locked_core::wire`].

mod connect;
pub(crate) mod connection;
pub(crate) mod doctor;
mod index;
mod open;
mod retry;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod rust_driver;
mod settings;
mod stream;
#[cfg(test)]
mod tests;
pub(crate) mod uri;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, StreamExt};
use mongo_locked_core::bson::Document;
use mongo_locked_core::error::Error;
use mongo_locked_core::request::{Failure, Notice, Outcome, Reply, Request, Response, Written};
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::wire::{Collection, Server, Topology};

use self::connection::Connection;
pub(crate) use self::retry::retrying;
pub(crate) use self::settings::{MongoSettings, Route};
use super::Transport;

pub(crate) struct Mongo {
    pub locks: Collection<Connection>,
    /// How long a `hello` took at connect.
    pub round_trip: Duration,
    /// What the server said of itself at connect.
    hello: Document,
    create_indexes: bool,
}

impl Transport for Mongo {
    fn send(self: Arc<Self>, request: Request) -> BoxFuture<'static, Reply> {
        Box::pin(async move {
            // The requests that led to a probe may have met a stalled server, or dead sockets.
            if let Request::Probe(timeout) = &request {
                self.connection().driver.check(*timeout);
            }
            let reply = tokio::select! {
                biased;
                reply = self.locks.execute(&request) => reply,
                () = self.connection().driver.interrupted() => {
                    Err(Failure::doubtful(Error::unavailable("the connections were dead, or the primary has changed")))
                }
            };
            // If the whole collection was dropped, its index went with it.
            if let (Request::Write(_, writes), Ok(Response::Written(outcomes, _))) = (&request, &reply)
                && writes.iter().zip(outcomes).any(|(write, outcome)| {
                    matches!(outcome, Outcome::Written(Written::Missing)) && !write.change.renewals.is_empty()
                })
            {
                self.restore_index();
            }
            reply
        })
    }

    fn listen(self: Arc<Self>, client: &str, watched: Vec<Name>) -> BoxStream<'static, Notice> {
        self.watch(client, &watched).unwrap_or_else(|| futures_util::stream::empty().boxed())
    }

    fn close(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move { self.connection().driver.close().await })
    }

    fn works_during_exit(&self) -> bool {
        self.connection().driver.works_during_exit()
    }
}

impl Mongo {
    fn connection(&self) -> &Connection {
        &self.locks.server
    }

    /// Runs a command of connect's or the doctor's.
    async fn run(&self, command: Document) -> Result<Document, Failure> {
        self.run_in(&self.locks.database, command).await
    }

    async fn run_in(&self, database: &str, command: Document) -> Result<Document, Failure> {
        self.connection().bounded(self.connection().run(database, command)).await
    }

    async fn query(&self, command: Document) -> Result<Vec<Document>, Failure> {
        self.query_in(&self.locks.database, command).await
    }

    async fn query_in(&self, database: &str, command: Document) -> Result<Vec<Document>, Failure> {
        self.connection().bounded(self.connection().query(database, command)).await
    }

    /// `None` where polling is all there is, or quicker: a standalone server has no change streams, and
    /// events take seconds to pass a mongos.
    fn watch(&self, client: &str, watched: &[Name]) -> Option<BoxStream<'static, Notice>> {
        let (driver, namespace) = (&self.connection().driver, [&*self.locks.database, &*self.locks.name]);
        let notices =
            || stream::watch(&**driver, namespace, client, watched).take_until(driver.interrupted());
        (self.locks.topology() == Topology::ReplicaSet).then(|| notices().boxed())
    }
}
