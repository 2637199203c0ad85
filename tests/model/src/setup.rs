//! The small configurations that are checked.

use mongo_locked_core::bson::Document;
use mongo_locked_core::wire::Topology;

use crate::caller::{Caller, Role};
use crate::mistake::Mistake;
use crate::time::{MARGIN, Second, Skew, TTL};

#[derive(Debug, Clone)]
pub struct Setup {
    pub name: &'static str,
    pub callers: Vec<Caller>,
    pub topology: Topology,
    /// Each write goes as if it shared a command with other locks, so a later read has to show what it did.
    pub is_batched: bool,
    pub ttl: Second,
    /// The most faults in one run.
    pub faults: u8,
    /// The seconds in which a caller may call or let go.
    pub moments: Vec<Second>,
    /// The second from which nothing more goes wrong.
    pub horizon: Second,
    pub mistake: Option<Mistake>,
}

pub fn all() -> Vec<Setup> {
    use Role::{Detach, Fixed, Once, Relay, Resume, Revoke, Share, Try, Wait, WaitBriefly};
    use Topology::{ReplicaSet, Standalone};
    let (light, heavy) = (Share { limit: 3, weight: 1 }, Share { limit: 3, weight: 2 });
    let lower = Share { limit: 2, weight: 1 };
    vec![
        Setup::new("mutex", ReplicaSet, &[&[Wait], &[Wait]]),
        Setup::new("mutex-batched", Standalone, &[&[Wait], &[Wait]]).batched(),
        Setup::new("tries", Standalone, &[&[Try], &[WaitBriefly]]),
        Setup { moments: vec![0], ..Setup::new("neighbours", ReplicaSet, &[&[Wait, Wait], &[Wait]]) },
        Setup { moments: vec![0], ..Setup::new("weights", ReplicaSet, &[&[heavy], &[light], &[heavy]]) },
        Setup { moments: vec![0], ..Setup::new("limits", Standalone, &[&[heavy], &[lower], &[light]]) },
        Setup::new("resume", Standalone, &[&[Detach], &[Resume], &[Relay]]),
        Setup::new("resume-queue", ReplicaSet, &[&[Wait], &[Detach], &[Resume]]).batched(),
        Setup::new("fixed", ReplicaSet, &[&[Fixed], &[Fixed]]),
        Setup { ttl: 2 * TTL, ..Setup::new("long-terms", Standalone, &[&[Fixed], &[Wait]]) },
        Setup::new("once", Standalone, &[&[Once], &[Once]]),
        Setup::new("revoke", ReplicaSet, &[&[Revoke], &[Wait], &[Wait]]),
    ]
}

pub fn named(name: &str) -> Setup {
    all().into_iter().find(|setup| setup.name == name).unwrap_or_else(|| panic!("no setup is named {name}"))
}

impl Setup {
    /// `clients` has the roles of each client's callers.
    fn new(name: &'static str, topology: Topology, clients: &[&[Role]]) -> Self {
        let callers = clients.iter().enumerate();
        let callers = callers
            .flat_map(|(client, roles)| roles.iter().map(move |&role| Caller { client, role }))
            .collect();
        Self {
            name,
            callers,
            topology,
            is_batched: false,
            ttl: TTL,
            faults: 1,
            moments: vec![0, 5],
            horizon: 7,
            mistake: None,
        }
    }

    fn batched(self) -> Self {
        Self { is_batched: true, ..self }
    }

    pub fn clients(&self) -> usize {
        self.callers.last().map_or(0, |last| last.client + 1)
    }

    pub fn has_change_streams(&self) -> bool {
        self.topology == Topology::ReplicaSet
    }

    /// How far apart two primaries' clocks may be.
    pub fn spread(&self) -> Skew {
        Skew::from(MARGIN) + Skew::from(self.mistake == Some(Mistake::ClocksBeyondMargin))
    }

    pub fn write_concern(&self) -> Document {
        self.mistake.and_then(Mistake::write_concern).unwrap_or_else(|| self.topology.durable())
    }
}
