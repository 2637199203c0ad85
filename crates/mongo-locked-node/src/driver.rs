//! Node's driver, as the engine sees it. Each command is an *ask*, which `npm/src/driver/link.ts` answers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use futures_util::stream::{self, BoxStream, StreamExt};
use mongo_locked::internal::{Driver, HostDriver, Opened};
use mongo_locked::{Error, ErrorKind};
use mongo_locked_core::bson::Document;
use mongo_locked_core::request::Failure;
use mongo_locked_core::wire::failure::of_server;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::mpsc;

use crate::asks::Ask;
use crate::document::{Incoming, Outgoing};
use crate::id::Id;
use crate::mailbox::{Mailbox, Message, milliseconds};

/// Why the driver has no result.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Fault {
    /// The server has refused, with this code.
    Server(i32, String),
    Unsent(String),
    /// The command may have reached the server.
    Unconfirmed(String),
    /// Only a person can help, as with a certificate.
    Lasting(String),
    Invalid(String),
    NotConfigured(String),
    Unauthorized(String),
    Incompatible(String),
    Closed(String),
}

/// Dropping it before it has an answer cancels the ask.
struct Asking {
    id: Id,
    mailbox: Arc<Mailbox>,
    answers: mpsc::UnboundedReceiver<String>,
    is_over: bool,
}

impl Asking {
    async fn next<T: DeserializeOwned>(&mut self) -> Result<T, Failure> {
        let gone = || Fault::Closed("the thread that had the client has ended".to_owned());
        let answer = self.answers.recv().await.ok_or_else(gone)?;
        let answer: Result<T, Fault> = serde_json::from_str(&answer)
            .map_err(|error| Fault::Unconfirmed(format!("an unreadable reply: {error}")))?;
        Ok(answer?)
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        let was_handed_over = self.mailbox.asks.withdraw(self.id);
        if was_handed_over && !self.is_over {
            self.mailbox.post(Message::News("cancel", self.id.into()));
        }
    }
}

/// The way to one of JavaScript's links, which has the number of its client.
pub struct NodeDriver {
    pub link: Id,
    pub mailbox: Arc<Mailbox>,
}

impl NodeDriver {
    fn start(&self, ask: Ask) -> Asking {
        let (id, answers) = self.mailbox.asks.add(self.link, ask);
        if !self.mailbox.post(Message::Asked(id)) {
            self.mailbox.asks.withdraw(id);
        }
        Asking { id, mailbox: self.mailbox.clone(), answers, is_over: false }
    }

    async fn ask<T: DeserializeOwned>(&self, ask: Ask) -> Result<T, Failure> {
        let mut asking = self.start(ask);
        let answer = asking.next().await;
        asking.is_over = true;
        answer
    }
}

impl Driver for NodeDriver {
    fn run<'a>(&'a self, database: &'a str, command: Document) -> BoxFuture<'a, Result<Document, Failure>> {
        let ask = Ask::Run { database: database.to_owned(), command: Outgoing(command) };
        self.ask(ask).map_ok(|Incoming(reply)| reply).boxed()
    }

    fn query<'a>(
        &'a self,
        database: &'a str,
        command: Document,
    ) -> BoxFuture<'a, Result<Vec<Document>, Failure>> {
        let ask = Ask::Query { database: database.to_owned(), command: Outgoing(command) };
        self.ask(ask).map_ok(|found: Vec<Incoming>| found.into_iter().map(|found| found.0).collect()).boxed()
    }

    fn open_cursor<'a>(&'a self, database: &'a str, command: Document) -> BoxFuture<'a, Result<(), Failure>> {
        self.ask(Ask::OpenCursor { database: database.to_owned(), command: Outgoing(command) }).boxed()
    }

    fn changes(
        &self,
        namespace: [&str; 2],
        pipeline: Vec<Document>,
        heartbeat: Duration,
    ) -> BoxStream<'static, Option<Document>> {
        let [database, collection] = namespace.map(str::to_owned);
        let (pipeline, heartbeat) = (pipeline.into_iter().map(Outgoing).collect(), milliseconds(heartbeat));
        let asking = self.start(Ask::Changes { database, collection, pipeline, heartbeat });
        let changes = stream::unfold(asking, |mut asking| async move {
            let event: Option<Incoming> = asking.next().await.ok()?;
            Some((event.map(|event| event.0), asking))
        });
        changes.boxed()
    }

    fn check(&self, patience: Duration) {
        self.mailbox.post(Message::News("check", json!([self.link, milliseconds(patience)])));
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.ask::<()>(Ask::Close).map(drop).boxed()
    }
}

impl HostDriver for NodeDriver {
    fn open(&self, uri: Option<String>, timeout: Duration) -> BoxFuture<'_, mongo_locked::Result<Opened>> {
        self.ask(Ask::Open { uri, timeout: milliseconds(timeout) }).err_into().boxed()
    }
}

impl Drop for NodeDriver {
    fn drop(&mut self) {
        self.mailbox.post(Message::News("unlink", self.link.into()));
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        let certain = |kind, message| Self::certain(Error::new(kind, message));
        match fault {
            Fault::Server(code, message) => of_server(code, &message),
            Fault::Unsent(cause) => Self::certain(Error::unavailable(cause)),
            Fault::Unconfirmed(cause) => Self::doubtful(Error::unavailable(cause)),
            Fault::Lasting(message) => Self::certain(Error::new(ErrorKind::Unavailable, message).lasting()),
            Fault::Invalid(message) => certain(ErrorKind::InvalidArgument, message),
            Fault::NotConfigured(message) => certain(ErrorKind::NotConfigured, message),
            Fault::Unauthorized(message) => certain(ErrorKind::Unauthorized, message),
            Fault::Incompatible(message) => certain(ErrorKind::Incompatible, message),
            // It may have closed with this command on its way.
            Fault::Closed(message) => Self::doubtful(Error::new(ErrorKind::Closed, message)),
        }
    }
}
