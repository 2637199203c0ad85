//! Commands to the primary, each with a deadline, on a driver client that can be replaced.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::TryStreamExt;
use mongodb::bson::{Document, doc};
use mongodb::options::{ClientOptions, ReadPreference, ServerAddress};
use mongodb::{Client, Database};

use super::failure;
use crate::error::Error;
use crate::rules::time::millis;
use crate::store::Failure;
use crate::sync::Locking;

/// More than the engine ever has in flight while the server answers, so a renewal never waits for a socket.
const POOL_SIZE: u32 = 128;

pub(super) struct Connection {
    options: ClientOptions,
    database: String,
    /// How long one command may take. The driver has no such limit.
    deadline: Duration,
    current: Mutex<Option<Database>>,
}

impl Connection {
    pub fn new(mut options: ClientOptions, database: String, timeout: Duration) -> Self {
        // The guarantees rest on these, whatever the URI says.
        options.selection_criteria = Some(ReadPreference::Primary.into());
        options.read_concern = None;
        options.write_concern = None;
        // Every change is safe to repeat, and the engine must know of each copy that was sent.
        options.retry_writes = Some(false);
        options.retry_reads = Some(false);
        options.max_pool_size = Some(POOL_SIZE);
        options.min_pool_size = None;
        options.max_connecting = Some(8);
        // Short enough that the driver's account of why there is no server arrives within the caller's time.
        options.server_selection_timeout = Some((timeout / 2).min(Duration::from_secs(2)));
        options.app_name.get_or_insert_with(|| "mongo-locked".to_owned());
        let deadline = timeout.clamp(Duration::from_secs(2), Duration::from_mins(1));
        Self { options, database, deadline, current: Mutex::default() }
    }

    /// Lets a later client find the set even if the members that the URI names are down by then.
    pub fn remember_members(&mut self, members: impl Iterator<Item = ServerAddress>) {
        if self.options.direct_connection != Some(true) {
            let unknown: Vec<_> = members.filter(|member| !self.options.hosts.contains(member)).collect();
            self.options.hosts.extend(unknown);
        }
    }

    pub fn database(&self) -> Result<Database, Failure> {
        let mut current = self.current.locked();
        if let Some(database) = &*current {
            return Ok(database.clone());
        }
        let client =
            Client::with_options(self.options.clone()).map_err(|error| failure::of_driver(&error))?;
        Ok(current.insert(client.database(&self.database)).clone())
    }

    /// When one socket has gone silent, the whole pool usually has. Finding that out a socket at a time
    /// would take longer than a lease lasts, so the next command starts a new client.
    pub fn disconnect(&self) {
        self.current.locked().take();
    }

    pub async fn run(&self, command: Document) -> Result<Document, Failure> {
        let database = self.database()?;
        self.bounded(database.run_command(command).into_future()).await
    }

    /// Runs a write and waits for a majority to have it. Errors of single statements are left in the reply.
    pub async fn write(&self, mut command: Document) -> Result<Document, Failure> {
        command.insert("writeConcern", doc! { "w": "majority", "wtimeout": millis(self.deadline / 2) });
        command.insert("maxTimeMS", millis(self.deadline));
        let reply = self.run(command).await?;
        // The reply still says `ok: 1`, and shows a result that may yet be rolled back.
        match reply.get_document("writeConcernError") {
            Ok(error) => Err(failure::of_write_concern(error)),
            Err(_) => Ok(reply),
        }
    }

    /// Runs a query on majority-committed data.
    pub async fn read(&self, mut command: Document) -> Result<Vec<Document>, Failure> {
        command.insert("readConcern", doc! { "level": "majority" });
        command.insert("maxTimeMS", millis(self.deadline));
        self.collect(command).await
    }

    pub async fn collect(&self, command: Document) -> Result<Vec<Document>, Failure> {
        let database = self.database()?;
        self.bounded(async { database.run_cursor_command(command).await?.try_collect().await }).await
    }

    /// Dropping the driver's future closes its connection. The command may still take effect.
    async fn bounded<T>(
        &self,
        command: impl Future<Output = mongodb::error::Result<T>>,
    ) -> Result<T, Failure> {
        match tokio::time::timeout(self.deadline, Box::pin(command)).await {
            Ok(result) => result.map_err(|error| failure::of_driver(&error)),
            Err(_) => Err(Failure::doubtful(Error::unanswered())),
        }
    }
}
