//! Options as JavaScript sends them. Their types have been checked there, and the library checks their ranges.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use mongo_locked::internal::{Settings, Source};
use mongo_locked::{Close, Holder, Pause, parse_duration};
use mongo_locked_spec::{Defaults, Reentry, Rule, Spec, Value};
use serde::Deserialize;

use crate::driver::NodeDriver;
use crate::error::{ErrorFields, Result};
use crate::id::Id;
use crate::mailbox::Mailbox;

#[derive(Deserialize)]
#[serde(untagged)]
pub enum GivenDuration {
    Milliseconds(f64),
    Text(String),
}

impl GivenDuration {
    pub fn read(&self, argument: &str) -> Result<Duration> {
        match self {
            Self::Milliseconds(ms) => Duration::try_from_secs_f64(*ms)
                .map(|thousandfold| thousandfold / 1000)
                .map_err(|_| ErrorFields::invalid(format!("{argument} is out of range: {ms:e} ms"))),
            Self::Text(text) => {
                parse_duration(text).map_err(|error| ErrorFields::invalid(format!("{argument}: {error}")))
            }
        }
    }

    pub fn read_or_forever(&self, argument: &str) -> Result<Duration> {
        match self {
            Self::Text(text) if text.trim().eq_ignore_ascii_case("forever") => Ok(Duration::MAX),
            _ => self.read(argument),
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum ProcessId {
    Number(u32),
    Text(String),
}

impl From<ProcessId> for Holder {
    fn from(id: ProcessId) -> Self {
        match id {
            ProcessId::Number(pid) => pid.into(),
            ProcessId::Text(name) => name.into(),
        }
    }
}

/// The options of a call, by their names in JavaScript. The [`Spec`] knows which there are.
#[derive(Default, Deserialize)]
pub struct CallOptions(BTreeMap<String, serde_json::Value>);

impl CallOptions {
    pub fn read(self) -> Result<Spec> {
        let mut spec = Spec::default();
        for (name, given) in self.0 {
            let option = in_snake_case(&name);
            let unknown = || ErrorFields::bug(format!("no option {name} takes this value"));
            let value = value_of(&name, &Spec::rule(&option).ok_or_else(unknown)?, given)?;
            spec.set(&option, value).ok_or_else(unknown)?;
        }
        Ok(spec)
    }
}

fn value_of(name: &str, rule: &Rule, given: serde_json::Value) -> Result<Value> {
    Ok(match rule {
        Rule::Flag => Value::Flag(typed(given)?),
        Rule::Count(range) => Value::Count(u32::deserialize(&given).map_err(|_| {
            ErrorFields::invalid(format!("{name} must be {} to {}, not {given}", range.start(), range.end()))
        })?),
        Rule::Duration(_) => Value::Duration(typed::<GivenDuration>(given)?.read(name)?),
        Rule::DurationOrForever(_) => Value::Duration(typed::<GivenDuration>(given)?.read_or_forever(name)?),
        Rule::Text | Rule::Label | Rule::Rate => Value::Text(typed(given)?),
        Rule::Reentry if given == "wait" => Value::Reentry(Reentry::Wait),
        Rule::Reentry => Value::Reentry(if typed(given)? { Reentry::Enter } else { Reentry::Refuse }),
    })
}

fn typed<T: serde::de::DeserializeOwned>(given: serde_json::Value) -> Result<T> {
    serde_json::from_value(given).map_err(ErrorFields::bug)
}

fn in_snake_case(name: &str) -> String {
    let mut snake = String::with_capacity(name.len() + 1);
    for letter in name.chars() {
        snake.extend(letter.is_ascii_uppercase().then_some('_'));
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConnectOptions {
    database: Option<String>,
    collection: Option<String>,
    holder: Option<String>,
    timeout: Option<GivenDuration>,
    create_indexes: Option<bool>,
    prefix: Option<String>,
    max_jobs: Option<u32>,
    #[serde(default)]
    defaults: CallOptions,
}

impl ConnectOptions {
    pub fn read(self) -> Result<Settings> {
        let (usual, Spec { ttl, wait, max_hold, .. }) = (Settings::default(), self.defaults.read()?);
        Ok(Settings {
            database: self.database,
            collection: self.collection.unwrap_or(usual.collection),
            max_jobs: self.max_jobs,
            holder: self.holder,
            timeout: self.timeout.map_or(Ok(usual.timeout), |timeout| timeout.read("timeout"))?,
            create_indexes: self.create_indexes.unwrap_or(usual.create_indexes),
            prefix: self.prefix.unwrap_or(usual.prefix),
            defaults: Defaults {
                ttl: ttl.unwrap_or(usual.defaults.ttl),
                wait: wait.unwrap_or(usual.defaults.wait),
                max_hold: max_hold.unwrap_or(usual.defaults.max_hold),
            },
            ..usual
        })
    }
}

/// The URI, the options, and whether JavaScript has a link to Node's driver. Without a URI, that leads to the
/// application's client.
#[derive(Deserialize)]
pub struct GivenSettings(Option<String>, ConnectOptions, bool);

impl GivenSettings {
    pub fn read(self, link: Id, mailbox: &Arc<Mailbox>) -> Result<Settings> {
        let Self(uri, options, has_link) = self;
        // First, since JavaScript keeps the link until this is dropped.
        let host_driver = has_link.then(|| Arc::new(NodeDriver { link, mailbox: mailbox.clone() }) as _);
        Ok(Settings { source: uri.map(Source::Uri), host_driver, ..options.read()? })
    }
}

#[derive(Deserialize)]
pub struct CloseOptions {
    grace: Option<GivenDuration>,
    timeout: Option<GivenDuration>,
    #[serde(default)]
    release: bool,
}

impl CloseOptions {
    /// The grace and the timeout.
    pub fn times(&self) -> Result<[Option<Duration>; 2]> {
        let read = |time: &Option<GivenDuration>, name| {
            time.as_ref().map(|time| time.read_or_forever(name)).transpose()
        };
        Ok([read(&self.grace, "grace")?, read(&self.timeout, "timeout")?])
    }

    pub fn read(&self) -> Result<Close> {
        let [grace, timeout] = self.times()?;
        let close = if self.release { Close::new().release() } else { Close::new() };
        let close = grace.map_or(close, |grace| close.grace(grace));
        Ok(timeout.map_or(close, |timeout| close.timeout(timeout)))
    }
}

#[derive(Deserialize)]
pub struct PauseOptions {
    note: Option<String>,
    /// A number counts from 1970, and text from now.
    until: Option<GivenDuration>,
}

impl PauseOptions {
    pub fn read(self) -> Result<Pause> {
        let pause = self.note.into_iter().fold(Pause::new(), Pause::note);
        Ok(match self.until {
            None => pause,
            Some(date @ GivenDuration::Milliseconds(_)) => pause.until(UNIX_EPOCH + date.read("until")?),
            Some(text) => pause.lasting(text.read_or_forever("until")?),
        })
    }
}
