//! A process's list of partitions.

use std::collections::HashSet;
use std::sync::Arc;

use mongo_locked_core::error::{Error, Result};
use mongo_locked_spec::limits::{MAX_PARTITIONS, MAX_VALUE_BYTES, quoted};

use crate::engine::Call;

/// The partitions of a [`Spread`](crate::Spread): a number, for those from `"0"` up, or a list of names.
#[derive(Debug, Clone)]
pub struct Partitions(Given);

#[derive(Debug, Clone)]
enum Given {
    Count(usize),
    Names(Vec<String>),
}

impl From<usize> for Partitions {
    fn from(count: usize) -> Self {
        Self(Given::Count(count))
    }
}

impl<S: Into<String>> FromIterator<S> for Partitions {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        Self(Given::Names(names.into_iter().map(Into::into).collect()))
    }
}

impl<S: Into<String>> From<Vec<S>> for Partitions {
    fn from(names: Vec<S>) -> Self {
        names.into_iter().collect()
    }
}

impl<S: Into<String>, const N: usize> From<[S; N]> for Partitions {
    fn from(names: [S; N]) -> Self {
        names.into_iter().collect()
    }
}

/// A list that is valid.
pub(super) struct List {
    /// The same in every process that has this list.
    pub id: String,
    pub names: Arc<[String]>,
    pub json: Arc<str>,
}

impl List {
    pub fn new(Partitions(given): Partitions, call: &Call) -> Result<Self> {
        let names = match given {
            Given::Count(count) => {
                check_count(count).map(|()| (0..count).map(|index| index.to_string()).collect())?
            }
            Given::Names(names) => check_count(names.len()).map(|()| names)?,
        };
        let mut seen = HashSet::new();
        for name in &names {
            if name.trim().is_empty() {
                return Err(Error::invalid("partitions must not have an empty name"));
            }
            if !seen.insert(name) {
                return Err(Error::invalid(format!("partitions has {} twice", quoted(name))));
            }
            let checked = call.engine.checked_name(&lock_of(call.name(), name));
            checked.map_err(|error| {
                Error::invalid(format!("the lock of the partition {}: {error}", quoted(name)))
            })?;
        }
        let json = serde_json::Value::from(&names[..]).to_string();
        if json.len() > MAX_VALUE_BYTES {
            return Err(Error::invalid(format!(
                "partitions must be at most {MAX_VALUE_BYTES} bytes long as JSON"
            )));
        }
        let id = format!("{}-{:08x}", names.len(), crc32fast::hash(json.as_bytes()));
        Ok(Self { id, names: names.into(), json: json.into() })
    }
}

/// No partition has the empty name, so that gives the lock of the members.
pub(super) fn lock_of(spread: &str, partition: &str) -> String {
    format!("{spread}/{partition}")
}

fn check_count(count: usize) -> Result<()> {
    if (1..=MAX_PARTITIONS).contains(&count) {
        return Ok(());
    }
    Err(Error::invalid(format!("partitions must number 1 to {MAX_PARTITIONS}, not {count}")))
}
