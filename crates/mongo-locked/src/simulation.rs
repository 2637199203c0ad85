//! A deterministic simulation of the engine.

use futures_util::stream::BoxStream;

use crate::error::Result;
use crate::rules::record::{LockRecord, Name};
use crate::store::memory::MemoryStore;
use crate::store::{Notice, Outcome, Write};

pub(crate) struct Link(MemoryStore);

impl Link {
    pub fn store(&self) -> &MemoryStore {
        &self.0
    }

    pub async fn write(&self, writes: &[Write]) -> Vec<Outcome> {
        writes.iter().map(|write| Ok(self.0.write(write))).collect()
    }

    pub async fn read(&self, names: &[Name]) -> Result<Vec<(Name, LockRecord)>> {
        Ok(self.0.read(names))
    }

    pub fn watch(&self, client: &str) -> BoxStream<'static, Notice> {
        self.0.watch(client)
    }
}
