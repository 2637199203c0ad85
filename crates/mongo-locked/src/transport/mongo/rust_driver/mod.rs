//! The Rust driver, with a client that is replaced when its sockets are found dead.

mod failure;
mod members;
mod options;
#[cfg(feature = "batteries-without-aws")]
mod roots;
mod tls;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::request::Failure;
use mongo_locked_core::wire;
use mongodb::Client;
use mongodb::bson::{Document, RawDocument, RawDocumentBuf, doc};
use mongodb::options::{ClientOptions, ReadPreference};
use tokio::sync::Notify;
use tokio::time::timeout;

use self::members::Members;
pub(crate) use self::options::DriverOptions;
#[cfg(test)]
pub(crate) use self::options::knows_option;
use super::connection::Driver;
use crate::sync::Locking;

/// More than the client's window, its probe and its change stream, so that a renewal never waits for a socket.
const POOL_SIZE: u32 = 48;

/// How long closing waits for the server to end the sessions. It forgets them by itself after half an hour.
const GOODBYE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct RustDriver(Arc<DriverState>);

struct DriverState {
    options: ClientOptions,
    driver: Mutex<Option<Client>>,
    members: Arc<Members>,
    /// Fires when the requests in flight can expect no answer.
    interruption: Arc<Notify>,
    /// Held while a check is under way.
    checking: tokio::sync::Mutex<()>,
}

impl RustDriver {
    pub fn start(options: &DriverOptions, timeout: Duration) -> Result<Self> {
        let mut options = options.0.clone();
        tls::check_files(&mut options)?;
        let key_file = tls::key_file(&options).map(Path::to_owned);
        #[cfg(feature = "batteries-without-aws")]
        let options = roots::with_system_roots(options)?;
        let driver = Self::new(options, timeout);
        driver.driver().map_err(|failure| tls::blame_key_file(failure.error, key_file.as_deref()))?;
        Ok(driver)
    }

    fn new(mut options: ClientOptions, call_timeout: Duration) -> Self {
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
        let (driver, checking) = (Mutex::default(), tokio::sync::Mutex::default());
        Self(Arc::new(DriverState { options, driver, members, interruption, checking }))
    }

    fn driver(&self) -> Result<Client, Failure> {
        let mut driver = self.0.driver.locked();
        match &*driver {
            Some(driver) => Ok(driver.clone()),
            None => Ok(driver.insert(self.new_driver()?).clone()),
        }
    }

    /// Finds out in the background whether the sockets are dead, and replaces them if they are.
    ///
    /// When one socket has gone silent the whole pool usually has, and finding that out a socket at a time would take
    /// longer than a lease lasts. The evidence is a new driver client that gets an answer while the old one, with a
    /// `head_start`, gets none. A server that is slow or frozen gives no such evidence.
    fn challenge(&self, head_start: Duration) {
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
    async fn shut_down(&self) {
        let Some(driver) = self.0.driver.locked().take() else { return };
        self.0.interruption.notify_waiters();
        if timeout(GOODBYE, driver.clone().shutdown()).await.is_err() {
            discard(driver).await;
        }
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
impl Driver for RustDriver {
    fn run<'a>(&'a self, database: &'a str, command: Document) -> BoxFuture<'a, Result<Document, Failure>> {
        Box::pin(async move {
            let (database, raw) = (self.driver()?.database(database), raw(&command)?);
            drop(command);
            let reply = database.run_raw_command(raw).as_raw().await;
            decode(&reply.map_err(|error| failure::of_driver(&error))?)
        })
    }

    fn query<'a>(
        &'a self,
        database: &'a str,
        command: Document,
    ) -> BoxFuture<'a, Result<Vec<Document>, Failure>> {
        Box::pin(async move {
            let (database, command) = (self.driver()?.database(database), raw(&command)?);
            let found =
                async { database.run_raw_cursor_command(command).await?.with_type().try_collect().await };
            let found: Vec<RawDocumentBuf> = found.await.map_err(|error| failure::of_driver(&error))?;
            found.iter().map(|document| decode(document)).collect()
        })
    }

    fn open_cursor<'a>(&'a self, database: &'a str, command: Document) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move {
            let cursor = self.driver()?.database(database).run_raw_cursor_command(raw(&command)?).await;
            cursor.map(drop).map_err(|error| failure::of_driver(&error))
        })
    }

    fn changes(
        &self,
        [database, collection]: [&str; 2],
        pipeline: Vec<Document>,
        heartbeat: Duration,
    ) -> BoxStream<'static, Option<Document>> {
        let collection = self.driver().map(|driver| driver.database(database).collection::<()>(collection));
        let open = async move {
            let events = collection.ok()?.watch().pipeline(pipeline).max_await_time(heartbeat).await.ok()?;
            let events = stream::unfold(events.with_type::<RawDocumentBuf>(), |mut events| async move {
                let event = events.is_alive().then(|| events.next_if_any())?.await.ok()?;
                Some((event.and_then(|event| decode(&event).ok()), events))
            });
            Some(stream::iter([None]).chain(events))
        };
        stream::once(open).filter_map(std::future::ready).flatten().boxed()
    }

    fn check(&self, patience: Duration) {
        self.challenge(patience / 3);
    }

    fn interrupted(&self) -> BoxFuture<'static, ()> {
        self.0.interruption.clone().notified_owned().boxed()
    }

    fn round_trip(&self) -> Option<Duration> {
        Some(self.0.members.round_trip())
    }

    fn works_during_exit(&self) -> bool {
        true
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.shut_down().boxed()
    }
}

fn raw(command: &Document) -> Result<RawDocumentBuf, Failure> {
    RawDocumentBuf::try_from(command)
        .map_err(|error| Failure::certain(Error::invalid(format!("cannot encode the command: {error}"))))
}

fn decode(reply: &RawDocument) -> Result<Document, Failure> {
    Document::try_from(reply).map_err(|_| wire::failure::unexpected("a command"))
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
