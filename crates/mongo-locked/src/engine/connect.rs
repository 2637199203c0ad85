//! Connecting on first use.
//!
//! Until a client has connected, its commands come here. The first call starts an attempt, and the others wait for that
//! one in their order. If it fails they all get its error, and the next call starts another.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use mongo_locked_core::Config;
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::rules::timeline::PASS_ON_WINDOW;
use tokio::sync::mpsc;

use super::command::{Command, Delivery};
use super::destination::{Destination, Place};
use super::settings::Settings;
use super::telemetry::Pending;
use crate::runtime::clock::Clock;
use crate::transport::Transport;
use crate::transport::memory::MemoryStore;
use crate::transport::mongo::{Mongo, retrying};
use crate::transport::prefixed::Prefixed;

/// What an attempt gives if it succeeds.
pub(crate) struct Connected {
    pub transport: Arc<dyn Transport>,
    /// With what the attempt has learnt of the deployment.
    pub config: Config,
    pub place: Option<Place>,
    pub warning: Pending,
}

/// Makes one attempt.
pub(super) type Connector = Box<dyn FnMut(Config) -> BoxFuture<'static, Result<Connected>> + Send>;

impl Settings {
    pub(super) async fn connect(self, mut config: Config) -> Result<Connected> {
        let ((destination, place), mut warning) = (self.destination().await?, None);
        let transport: Arc<dyn Transport> = match (destination, self.test_store()) {
            (_, Some(store)) => store.open(&place.database, &self.collection)?,
            (Destination::Memory { name }, None) => {
                Arc::new(MemoryStore::open(&name, &place.database, &self.collection))
            }
            (Destination::Mongo(settings), None) => {
                let mongo;
                (mongo, warning) = retrying(self.timeout, || Box::pin(Mongo::open(&settings))).await?;
                config.round_trip = mongo.round_trip;
                config.pass_on_window = PASS_ON_WINDOW;
                Arc::new(mongo)
            }
        };
        let transport = Prefixed::around(transport, &self.prefix.as_str().into());
        Ok(Connected {
            transport,
            config,
            place: Some(place),
            warning: Pending::warning(warning, self.observer.as_ref()),
        })
    }
}

/// Gives the connection and the commands that have waited for it, or `None` if the client closes or is dropped first.
pub(super) async fn on_first_use(
    mut connector: Connector,
    config: Config,
    clock: &Clock,
    inbox: &mut mpsc::UnboundedReceiver<Command>,
) -> Option<(Connected, Vec<Command>)> {
    let mut waiting = Vec::new();
    loop {
        let mut attempt = pin!(connector(config.clone()));
        let error = loop {
            let is_wanted = waiting.iter().any(|(command, _)| is_call(command));
            tokio::select! {
                biased;
                command = inbox.recv() => match command? {
                    close @ Command::Close(..) => {
                        refuse(waiting.into_iter().map(|(command, _)| command).chain([close]), &Error::closed());
                        return None;
                    }
                    command => waiting.push((command, clock.now())),
                },
                result = &mut attempt, if is_wanted => match result {
                    Ok(connected) => {
                        let commands = waiting.into_iter().map(|(command, since)| after(command, clock.now() - since));
                        return Some((connected, commands.collect()));
                    }
                    Err(error) => break error,
                },
            }
        };
        // A watch is the only command that outlasts the calls before it.
        let is_done = |(command, _): &mut _| !matches!(command, Command::Watch(..) | Command::Unwatch(..));
        refuse(waiting.extract_if(.., is_done).map(|(command, _)| command), &error);
    }
}

/// Answers the calls among `commands`. A `Close` is answered by being dropped.
pub(super) fn refuse(commands: impl IntoIterator<Item = Command>, error: &Error) {
    for command in commands {
        if let Command::Connect(reply)
        | Command::Acquire(.., reply)
        | Command::Operate(.., reply)
        | Command::Query(.., reply) = command
        {
            drop(reply.send(Box::new((Err(error.clone()), Pending::NONE))));
        }
    }
}

/// Has the caller of `connect` emit the warning, so that it comes in that caller's span.
pub(super) fn deliver_warning(warning: Pending, commands: &mut Vec<Command>) {
    let first = commands.iter().position(|command| matches!(command, Command::Connect(_)));
    if let Some(Command::Connect(reply)) = first.map(|index| commands.remove(index)) {
        drop(reply.send(Box::new((Ok(Delivery::Nothing), warning))));
    }
}

fn is_call(command: &Command) -> bool {
    matches!(command, Command::Connect(..) | Command::Acquire(..) | Command::Operate(..) | Command::Query(..))
}

/// Counts the time spent connecting against the call's `wait`.
fn after(mut command: Command, delay: Duration) -> Command {
    match &mut command {
        Command::Acquire(_, _, terms, ..) => terms.waited += delay,
        Command::Query(_, _, Some(wait_left), _) => *wait_left = wait_left.saturating_sub(delay),
        _ => {}
    }
    command
}
