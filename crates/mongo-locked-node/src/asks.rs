//! What the engine asks of Node's driver, kept until `npm/src/driver/link.ts` has answered.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use tokio::sync::mpsc;

use crate::document::Outgoing;
use crate::id::Id;

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Ask {
    Open {
        uri: Option<String>,
        timeout: f64,
    },
    Run {
        database: String,
        command: Outgoing,
    },
    Query {
        database: String,
        command: Outgoing,
    },
    OpenCursor {
        database: String,
        command: Outgoing,
    },
    /// The only one with more than one answer.
    Changes {
        database: String,
        collection: String,
        pipeline: Vec<Outgoing>,
        heartbeat: f64,
    },
    Close,
}

/// The asks whose answers are still wanted.
#[derive(Default)]
pub struct Asks {
    made: AtomicI64,
    wanted: Mutex<HashMap<Id, Wanted>>,
}

struct Wanted {
    /// With the number of its link. It stays here until JavaScript comes for it, so that one which was given up while the
    /// event loop was blocked is never sent.
    ask: Option<(Id, Ask)>,
    answers: mpsc::UnboundedSender<String>,
}

impl Asks {
    /// Gives the ask's number, and the channel on which its answers come.
    pub fn add(&self, link: Id, ask: Ask) -> (Id, mpsc::UnboundedReceiver<String>) {
        let (id, (sender, answers)) = (self.made.fetch_add(1, Ordering::Relaxed), mpsc::unbounded_channel());
        self.lock().insert(id, Wanted { ask: Some((link, ask)), answers: sender });
        (id, answers)
    }

    /// Returns whether JavaScript had already come for it.
    pub fn withdraw(&self, id: Id) -> bool {
        let wanted = self.lock().remove(&id);
        wanted.is_some_and(|wanted| wanted.ask.is_none())
    }

    pub fn hand_over(&self, id: Id) -> Option<(Id, Ask)> {
        self.lock().get_mut(&id)?.ask.take()
    }

    pub fn answer(&self, id: Id, answer: String) {
        self.lock().get(&id).map(|wanted| wanted.answers.send(answer));
    }

    pub fn clear(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Id, Wanted>> {
        self.wanted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
