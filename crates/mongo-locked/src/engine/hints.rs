//! A watcher's subscription to one lock.

use std::sync::Arc;

use mongo_locked_core::rules::record::Name;
use tokio::sync::Notify;

use super::client::Engine;
use super::command::Command;

/// Says when the holders of a lock may have changed. Hints that come while nobody waits count as one.
pub(crate) struct Hints {
    engine: Engine,
    name: Name,
    bell: Arc<Notify>,
}

impl Hints {
    pub fn new(engine: Engine, name: Name) -> Self {
        let bell = Arc::<Notify>::default();
        engine.send(Command::Watch(name.clone(), bell.clone()));
        Self { engine, name, bell }
    }

    pub async fn next(&self) {
        self.bell.notified().await;
    }
}

impl Drop for Hints {
    fn drop(&mut self) {
        self.engine.send(Command::Unwatch(self.name.clone(), self.bell.clone()));
    }
}
