//! Where the locks are: the options that every command takes.

use std::time::Duration;

use mongo_locked::{Builder, Locks};

use crate::durations::duration;
use crate::exit::{self, Exit, Outcome};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Place {
    /// The connection string [default: `MONGO_LOCKED_URI`, which stays out of `ps`]
    #[arg(long, global = true)]
    uri: Option<String>,
    /// The database [default: the one in the URI, or else `mongo_locked`]
    #[arg(long, global = true, value_name = "NAME")]
    database: Option<String>,
    /// The collection
    #[arg(long, global = true, value_name = "NAME", default_value = "locks")]
    collection: String,
    /// How long to try to reach MongoDB [default: 10s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

impl Place {
    pub fn builder(&self) -> Outcome<Builder> {
        let Some(uri) = self.uri() else {
            let message = "there is no MongoDB URI: set MONGO_LOCKED_URI, or give --uri";
            return Err(Exit::new(exit::NOT_CONFIGURED, message));
        };
        let mut builder = Locks::builder().uri(uri).collection(&self.collection);
        if let Some(database) = &self.database {
            builder = builder.database(database);
        }
        if let Some(timeout) = self.timeout {
            builder = builder.timeout(timeout);
        }
        Ok(builder)
    }

    /// A command that takes a lock must take it where other processes can see it.
    pub fn contender(&self) -> Outcome<Builder> {
        if self.uri().is_some_and(|uri| uri.trim().starts_with("memory://")) {
            let source = if self.uri.is_some() { "--uri" } else { "MONGO_LOCKED_URI" };
            let message = format!(
                "{source} is a memory:// URI, and a lock there would keep out no other process. \
                 Give it the URI of a server, such as mongodb://localhost:27017/app"
            );
            return Err(Exit::new(exit::USAGE, message));
        }
        self.builder()
    }

    /// An operator who looks in the wrong place must not leave a collection there.
    pub fn visitor(&self) -> Outcome<Builder> {
        Ok(self.builder()?.only_looking())
    }

    fn uri(&self) -> Option<String> {
        self.uri
            .clone()
            .or_else(|| std::env::var("MONGO_LOCKED_URI").ok())
            .filter(|uri| !uri.trim().is_empty())
    }
}
