//! A driver client that is replaced when its sockets are found dead.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use mongo_locked_core::Config;
use mongo_locked_core::bson::{Document, doc};
use mongo_locked_core::error::Error;
use mongo_locked_core::request::Failure;
use mongo_locked_core::rules::time::Moment;
use mongo_locked_core::wire::{self, Server};
use mongodb::Client;
use mongodb::bson::RawDocumentBuf;
use mongodb::options::{ClientOptions, ReadPreference};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::failure;
use super::members::Members;
use crate::runtime::clock;
use crate::sync::Locking;

/// More than the client's window, its probe and its change stream, so that a renewal never waits for a socket.
const POOL_SIZE: u32 = 48;

/// How long closing waits for the server to end the sessions. It forgets them by itself after half an hour.
const GOODBYE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Connection(Arc<Shared>);

struct Shared {
    options: ClientOptions,
    /// How long connecting and the doctor wait for one command. The driver has no such limit.
    deadline: Duration,
    driver: Mutex<Option<Client>>,
    members: Arc<Members>,
    /// Fires when the requests in flight can expect no answer.
    interruption: Arc<Notify>,
    /// Held while a check is under way.
    checking: tokio::sync::Mutex<()>,
}

impl Connection {
    pub fn new(mut options: ClientOptions, call_timeout: Duration) -> Self {
        // The guarantees rest on these, whatever the URI says.
        options.selection_criteria = Some(ReadPreference::Primary.into());
        options.read_concern = None;
        options.write_concern = None;
        // Every change is safe to repeat, and the client must know of each copy that was sent.
        options.retry_writes = Some(false);
        options.retry_reads = Some(false);
        options.max_pool_size = Some(POOL_SIZE);
        options.min_pool_size = None;
        options.max_connecting = Some(POOL_SIZE / 2);
        // Firewalls and load balancers drop idle sockets without a word.
        options.max_idle_time.get_or_insert(Duration::from_mins(3));
        // Short enough that the driver's account of why there is no server arrives within the caller's time.
        options.server_selection_timeout = Some((call_timeout / 2).min(Duration::from_secs(2)));
        options.app_name.get_or_insert_with(|| "mongo-locked".to_owned());
        let interruption = Arc::new(Notify::new());
        let members = Members::follow(&mut options, interruption.clone());
        let deadline = Config::request_deadline(call_timeout);
        let (driver, checking) = (Mutex::default(), tokio::sync::Mutex::default());
        Self(Arc::new(Shared { options, deadline, driver, members, interruption, checking }))
    }

    pub fn driver(&self) -> Result<Client, Failure> {
        let mut driver = self.0.driver.locked();
        match &*driver {
            Some(driver) => Ok(driver.clone()),
            None => Ok(driver.insert(self.new_driver()?).clone()),
        }
    }

    /// As the driver measured it in its handshakes.
    pub fn round_trip(&self) -> Duration {
        self.0.members.round_trip()
    }

    pub fn interrupted(&self) -> impl Future<Output = ()> + use<> {
        self.0.interruption.clone().notified_owned()
    }

    /// Finds out in the background whether the sockets are dead, and replaces them if they are.
    ///
    /// When one socket has gone silent the whole pool usually has, and finding that out a socket at a time would take
    /// longer than a lease lasts. The evidence is a new driver client that gets an answer while the old one, with a
    /// `head_start`, gets none. A server that is slow or frozen gives no such evidence.
    pub fn check(&self, head_start: Duration) {
        let this = self.clone();
        tokio::spawn(async move {
            let (Ok(_only_check), Ok(old)) = (this.0.checking.try_lock(), this.driver()) else { return };
            let mut rival = None;
            let challenge = async {
                tokio::time::sleep(head_start).await;
                answers(this.new_driver().ok().map(|driver| &*rival.insert(driver))).await;
            };
            // A new client has to connect and log in, which takes about ten round trips.
            let is_dead = tokio::select! {
                biased;
                () = answers(Some(&old)) => false,
                outcome = timeout(Duration::from_secs(2) + head_start * 10, challenge) => outcome.is_ok(),
            };
            let loser = match rival {
                Some(rival) if is_dead => this.replace(rival),
                rival => rival,
            };
            if let Some(loser) = loser {
                discard(loser).await;
            }
        });
    }

    /// Ends the sessions and closes the sockets. A later command starts a new driver client.
    pub async fn close(&self) {
        let Some(driver) = self.0.driver.locked().take() else { return };
        self.0.interruption.notify_waiters();
        if timeout(GOODBYE, driver.clone().shutdown()).await.is_err() {
            discard(driver).await;
        }
    }

    /// Gives up on a command after the deadline, for callers that have no client to do that for them.
    pub async fn bounded<T>(&self, command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let unanswered = |_| Err(Failure::doubtful(Error::unanswered()));
        timeout(self.0.deadline, Box::pin(command)).await.unwrap_or_else(unanswered)
    }

    /// Shows whether the server accepts a query, without reading its results.
    pub async fn open_cursor(&self, database: &str, command: Document) -> Result<(), Failure> {
        let database = self.driver()?.database(database);
        database
            .run_raw_cursor_command(raw(&command)?)
            .await
            .map(drop)
            .map_err(|error| failure::of_driver(&error))
    }

    fn new_driver(&self) -> Result<Client, Failure> {
        let mut options = self.0.options.clone();
        self.0.members.add_to(&mut options);
        Client::with_options(options).map_err(|error| failure::of_driver(&error))
    }

    /// Gives the driver client that is not in use afterwards, which is the new one if the connection has closed.
    fn replace(&self, new: Client) -> Option<Client> {
        let mut driver = self.0.driver.locked();
        if driver.is_none() {
            return Some(new);
        }
        self.0.interruption.notify_waiters();
        driver.replace(new)
    }
}

/// Dropping one of the driver's futures closes its socket. The command may still take effect.
impl Server for Connection {
    async fn run(&self, database: &str, command: Document) -> Result<Document, Failure> {
        let (database, raw) = (self.driver()?.database(database), raw(&command)?);
        drop(command);
        let reply = Box::pin(database.run_raw_command(raw).as_raw()).await;
        wire::decode(reply.map_err(|error| failure::of_driver(&error))?.as_bytes())
    }

    async fn query(&self, database: &str, command: Document) -> Result<Vec<Document>, Failure> {
        let (database, command) = (self.driver()?.database(database), raw(&command)?);
        let found = async { database.run_raw_cursor_command(command).await?.with_type().try_collect().await };
        let found: Vec<RawDocumentBuf> = Box::pin(found).await.map_err(|error| failure::of_driver(&error))?;
        found.iter().map(|document| wire::decode(document.as_bytes())).collect()
    }

    fn now(&self) -> Moment {
        clock::now()
    }
}

/// The driver's `bson` may be another version than the core's, so documents cross as bytes.
fn raw(command: &Document) -> Result<RawDocumentBuf, Failure> {
    RawDocumentBuf::from_bytes(wire::encode(command)?)
        .map_err(|error| Failure::certain(Error::invalid(error.to_string())))
}

/// Ends when the server has answered through this driver client, and never if it fails to.
async fn answers(driver: Option<&Client>) {
    if let (Some(driver), Ok(ping)) = (driver, raw(&doc! { "hello": 1 }))
        && driver.database("admin").run_raw_command(ping).await.is_ok()
    {
        return;
    }
    std::future::pending::<()>().await;
}

/// Closes a driver client without a word to the server.
async fn discard(driver: Client) {
    // Shutting down would end the pooled sessions, and wait for ever on a dead socket. So none is left in the pool.
    let mut sessions = Vec::new();
    for _ in 0..POOL_SIZE * 2 {
        sessions.push(driver.start_session().await);
    }
    drop(timeout(GOODBYE, driver.shutdown().immediate(true)).await);
}
