//! Where the locks are: the options that every command takes.

use std::time::Duration;

use mongo_locked::internal::{Engine, Settings, Source};

use crate::durations::duration;
use crate::exit::{self, Exit, Outcome};
use crate::show;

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
    fn settings(&self) -> Outcome<Settings> {
        let Some(uri) = self.uri() else {
            let message = "there is no MongoDB URI: set MONGO_LOCKED_URI, or give --uri";
            return Err(Exit::new(exit::NOT_CONFIGURED, message));
        };
        let defaults = Settings::default();
        Ok(Settings {
            source: Some(Source::Uri(uri)),
            database: self.database.clone(),
            collection: self.collection.clone(),
            timeout: self.timeout.unwrap_or(defaults.timeout),
            releases_durably: true,
            observer: Some(show::warnings()),
            ..defaults
        })
    }

    pub fn contender(&self) -> Outcome<Engine> {
        Ok(Engine::new(self.contender_settings()?)?)
    }

    /// A command that takes a lock must take it where other processes can see it.
    pub fn contender_settings(&self) -> Outcome<Settings> {
        if self.uri().is_some_and(|uri| uri.trim().starts_with("memory://")) {
            let source = if self.uri.is_some() { "--uri" } else { "MONGO_LOCKED_URI" };
            let message = format!(
                "{source} is a memory:// URI, and a lock there would keep out no other process. \
                 Give it the URI of a server, such as mongodb://localhost:27017/app"
            );
            return Err(Exit::new(exit::USAGE, message));
        }
        self.settings()
    }

    /// The client of a command that takes no lock.
    pub fn visitor(&self) -> Outcome<Engine> {
        Ok(Engine::new(self.visitor_settings()?)?)
    }

    /// The same, for a command whose work is signed with the user's name.
    pub fn operator(&self) -> Outcome<Engine> {
        Ok(Engine::new(Settings { holder: Some(user_at_host()), ..self.visitor_settings()? })?)
    }

    /// An operator who looks in the wrong place must not leave a collection there.
    pub fn visitor_settings(&self) -> Outcome<Settings> {
        Ok(Settings { only_looks: true, create_indexes: false, ..self.settings()? })
    }

    fn uri(&self) -> Option<String> {
        self.uri
            .clone()
            .or_else(|| std::env::var("MONGO_LOCKED_URI").ok())
            .filter(|uri| !uri.trim().is_empty())
    }
}

/// `user@host`, which tells the next operator more than the id of a process that is gone.
fn user_at_host() -> String {
    let variables = ["SUDO_USER", "USER", "LOGNAME", "USERNAME"].into_iter();
    let user = variables.filter_map(|name| std::env::var(name).ok()).find(|user| !user.is_empty());
    let host = gethostname::gethostname().to_string_lossy().into_owned();
    user.map_or_else(|| host.clone(), |user| format!("{user}@{host}"))
}
