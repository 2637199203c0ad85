//! Requests as MongoDB commands, and their replies as responses.
//!
//! A [`Collection`] needs only a [`Server`], which sends one command. Its futures need no runtime, and they neither
//! wait nor retry: the [`Client`](crate::Client) times out and repeats whole requests.

mod batch;
mod clock;
pub mod document;
pub mod failure;
mod pipeline;
mod rate;
mod read;
mod side;
mod side_format;
mod single;
mod tickets;
mod topology;
mod update;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use self::topology::{Commit, Topology};
use crate::bson::{Document, doc};
use crate::error::Error;
use crate::request::{Failure, Reply, Request, Response};
use crate::rules::record::Name;
use crate::rules::side::SideChange;
use crate::rules::time::{ClockSample, Moment, ServerTime, millis};

/// A way to the primary. It must not repeat a command by itself, since the client has to know of every copy.
pub trait Server {
    /// Runs a command. A reply with `ok: 0` is a failure.
    fn run(&self, database: &str, command: Document) -> impl Future<Output = Result<Document, Failure>>;

    /// Runs a command that opens a cursor, and reads it to the end.
    fn query(
        &self,
        database: &str,
        command: Document,
    ) -> impl Future<Output = Result<Vec<Document>, Failure>>;

    /// The client's clock.
    fn now(&self) -> Moment;
}

/// The collection that the locks are in.
pub struct Collection<S> {
    pub server: S,
    pub database: String,
    pub name: String,
    /// What a write waits for if its form may roll back.
    pub releases: Commit,
    /// How long the server may work on one command.
    deadline: Duration,
    /// As of the last `hello`.
    topology: Mutex<Topology>,
    /// The last reading of the server's clock, for the times in an insert.
    clock: Mutex<Option<ClockSample>>,
    /// The server's time in a recent reply, and when that came. Only speed depends on it.
    rough_clock: Mutex<(ServerTime, Moment)>,
}

impl<S: Server> Collection<S> {
    /// Call [`hello`](Self::hello) before any request.
    pub fn new(server: S, database: String, name: String, deadline: Duration) -> Self {
        Self {
            server,
            database,
            name,
            releases: Commit::Applied,
            deadline,
            topology: Mutex::new(Topology::ReplicaSet),
            clock: Mutex::default(),
            rough_clock: Mutex::new((ServerTime::default(), Moment::NEVER)),
        }
    }

    pub async fn execute(&self, request: &Request) -> Reply {
        Ok(match request {
            Request::Write(form, writes) => {
                let (outcomes, joins) = self.write(*form, writes).await?;
                Response::Written(outcomes, joins)
            }
            Request::Read(names) => Response::Read(self.records(names, Commit::Durable).await?),
            Request::Look(names) => Response::Read(self.look(names).await?),
            Request::Inspect(names) => Response::Snapshots(self.inspect(names).await?),
            Request::GetSide(kind, names) => Response::Snapshots(self.get_side(*kind, names).await?),
            Request::ChangeSide(changes) => match &changes[..] {
                [(name, SideChange::Rate(change))] => {
                    Response::Snapshots(vec![self.change_rate(name, change).await?])
                }
                _ => Response::SideChanged(self.change_side(changes).await?),
            },
            Request::Scan(range, limit) => Response::Snapshots(self.scan(range, *limit).await?),
            Request::ScanSide(kind, range, limit) => {
                Response::Snapshots(self.scan_side(*kind, range, *limit).await?)
            }
            Request::Probe(timeout) => {
                // No lock has the empty name.
                let nothing = doc! { "q": { "_id": "" }, "u": { "$unset": { "wake": 1 } } };
                self.durably_within(doc! { "update": &self.name, "updates": [nothing] }, *timeout).await?;
                Response::Probed
            }
            Request::Ticket(name, request) => Response::Ticket(self.serve_ticket(name, request).await?),
        })
    }

    pub fn topology(&self) -> Topology {
        *locked(&self.topology)
    }

    /// Asks the server what it is, and remembers.
    pub async fn hello(&self) -> Result<Document, Failure> {
        // A mongos refuses even this on `local`.
        let hello = self.server.run("admin", doc! { "hello": 1 }).await?;
        *locked(&self.topology) = Topology::of(&hello);
        if let Some(time) = document::time(&hello, "localTime") {
            self.set_rough_time(time);
        }
        Ok(hello)
    }

    pub async fn server_time(&self) -> Result<ServerTime, Failure> {
        document::time(&self.hello().await?, "localTime").ok_or_else(|| failure::unexpected("hello"))
    }

    fn rough_time(&self) -> ServerTime {
        let (time, received) = *locked(&self.rough_clock);
        time + (self.server.now() - received)
    }

    fn set_rough_time(&self, time: ServerTime) {
        *locked(&self.rough_clock) = (time, self.server.now());
    }

    fn max_time(&self) -> i64 {
        millis(self.deadline)
    }

    /// Runs a write. Errors of single statements are left in the reply.
    async fn run_write(&self, mut command: Document, commit: Commit) -> Result<Document, Failure> {
        if commit == Commit::Durable {
            return self.durably_within(command, self.deadline).await;
        }
        command.extend(doc! { "writeConcern": { "w": 1 }, "maxTimeMS": self.max_time() });
        self.server.run(&self.database, command).await
    }

    /// Waits until the write would survive a crash or a failover.
    async fn durably_within(&self, mut command: Document, deadline: Duration) -> Result<Document, Failure> {
        let topology = self.topology();
        if let Some(objection) = topology.objection_to(&self.database) {
            return Err(Failure::certain(Error::incompatible(objection)));
        }
        let mut concern = topology.durable();
        // Soon enough that a lack of a majority is reported as such before the client gives up.
        concern.insert("wtimeout", millis(self.deadline / 2));
        command.insert("writeConcern", concern);
        command.insert("maxTimeMS", millis(deadline));
        let reply = self.server.run(&self.database, command).await?;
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
}

fn strings<'a>(names: impl IntoIterator<Item = &'a Name>) -> Vec<&'a str> {
    names.into_iter().map(|name| &**name).collect()
}

/// Poisoned or not: no critical section here leaves its data half changed.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
