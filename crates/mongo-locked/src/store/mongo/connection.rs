//! Commands to the primary, each with a deadline, on a driver client that can be replaced.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::TryStreamExt;
use mongodb::bson::{Document, doc};
use mongodb::options::{ClientOptions, ReadPreference, ServerAddress};
use mongodb::{Client, Database};

use super::{Topology, failure};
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
    /// As of the last `hello`.
    topology: Mutex<Topology>,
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
        Self {
            options,
            database,
            deadline,
            current: Mutex::default(),
            topology: Mutex::new(Topology::ReplicaSet),
        }
    }

    pub fn topology(&self) -> Topology {
        *self.topology.locked()
    }

    /// Asks the server what it is, and remembers.
    pub async fn hello(&self) -> Result<Document, Failure> {
        // A mongos refuses even this on `local`.
        let hello = self.run_in("admin", doc! { "hello": 1 }).await?;
        *self.topology.locked() = Topology::of(&hello);
        Ok(hello)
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

    pub async fn run_in(&self, database: &str, command: Document) -> Result<Document, Failure> {
        let database = self.database()?.client().database(database);
        self.bounded(database.run_command(command).into_future()).await
    }

    /// Runs a write and waits until it would survive a crash or a failover. Errors of single statements are left
    /// in the reply.
    pub async fn write(&self, mut command: Document) -> Result<Document, Failure> {
        let topology = self.topology();
        if let Some(objection) = topology.objection_to(&self.database) {
            return Err(Failure::certain(Error::incompatible(objection)));
        }
        let mut concern = topology.durable();
        concern.insert("wtimeout", millis(self.deadline / 2));
        command.insert("writeConcern", concern);
        command.insert("maxTimeMS", millis(self.deadline));
        let reply = self.run(command).await?;
        // The reply still says `ok: 1`, and shows a result that may yet be rolled back.
        if let Ok(error) = reply.get_document("writeConcernError") {
            return Err(failure::of_write_concern(error));
        }
        // A standalone server can be restarted as a replica set, or the reverse. The write has then waited for
        // the wrong thing, and its repeat will wait for the right one.
        if !topology.fits(&reply) {
            self.hello().await.map_err(|failure| Failure::doubtful(failure.error))?;
            if self.topology() != topology {
                return Err(Failure::doubtful(Error::unavailable("the kind of deployment has changed")));
            }
        }
        Ok(reply)
    }

    /// Runs a query on majority-committed data.
    pub async fn read(&self, mut command: Document) -> Result<Vec<Document>, Failure> {
        command.insert("readConcern", doc! { "level": "majority" });
        command.insert("maxTimeMS", millis(self.deadline));
        self.collect(command).await
    }

    pub async fn collect(&self, command: Document) -> Result<Vec<Document>, Failure> {
        self.collect_in(&self.database, command).await
    }

    pub async fn collect_in(&self, database: &str, command: Document) -> Result<Vec<Document>, Failure> {
        let database = self.database()?.client().database(database);
        self.bounded(async { database.run_cursor_command(command).await?.try_collect().await }).await
    }

    /// Shows whether the server accepts a query, without reading its results.
    pub async fn open_cursor(&self, command: Document) -> Result<(), Failure> {
        let database = self.database()?;
        self.bounded(database.run_cursor_command(command).into_future()).await.map(drop)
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
