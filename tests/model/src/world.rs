//! One state of everything: the clients, their callers, the network and the server.

use std::time::Duration;

use mongo_locked_core::request::{Request, Response, Seq};
use mongo_locked_core::rules::time::ServerTime;
use mongo_locked_core::{Client, Config};

use crate::caller::Stage;
use crate::server::Server;
use crate::setup::Setup;
use crate::shared::Shared;
use crate::time::{Second, TIMEOUT, duration};

#[derive(Debug, Clone, PartialEq, Hash)]
pub struct World {
    pub now: Second,
    pub faults_left: u8,
    pub server: Server,
    pub processes: Vec<Process>,
    /// One for each of the setup's callers.
    pub stages: Vec<Stage>,
    pub past: Past,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Process {
    /// `None` once its callers are done and it has nothing left to do. Many different pasts end in that state.
    pub client: Option<Shared<Client>>,
    pub link: Link,
    pub is_listening: bool,
    /// All that is on its way from the client or to it, oldest first.
    pub packets: Vec<Packet>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Link {
    Sound,
    /// Every request is lost.
    CutOff,
    /// The process does nothing. If it never wakes, it has crashed.
    Paused,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Packet {
    /// The request that it belongs to, while the client waits for that one's reply.
    pub awaited: Option<Seq>,
    pub sent: Second,
    pub timing: Timing,
    pub content: Content,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Timing {
    /// It arrives within the second.
    Prompt,
    /// It arrives at any time, or never.
    Late,
    /// It is the reply to a write, and waits for the journal.
    Unflushed,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub enum Content {
    /// With the server's clock at the send, which is the `$$NOW` of a command that began at once and then stalled.
    Request(Shared<(Request, ServerTime)>),
    Reply(Shared<Response>),
    /// The read that follows a batch's write.
    ReadBack,
    /// A change event's `wake`.
    Notice(String),
}

/// What the guarantees need to know of all that has happened.
#[derive(Debug, Clone, Default, PartialEq, Hash)]
pub struct Past {
    /// The highest token of any grant.
    pub token: i64,
    /// The same for the leases that exclude all others.
    pub exclusive_token: i64,
    /// The token of the lease that has been detached.
    pub handle: Option<i64>,
    /// A job of `once` has run to its end.
    pub has_succeeded: bool,
    /// Its runner has been told that the success is marked.
    pub is_marked: bool,
    /// The leases whose holders have been told that they are released and that are still on disk, each with its client.
    pub released: Vec<(usize, i64)>,
    /// A guarantee that an event has broken.
    pub broken: Option<&'static str>,
}

impl Process {
    /// Time must be able to pass while a paused process has news waiting.
    pub fn timing_of_news(&self) -> Timing {
        if self.link == Link::Paused { Timing::Late } else { Timing::Prompt }
    }
}

impl Content {
    pub fn is_write(&self) -> bool {
        matches!(self, Self::Request(request) if matches!(request.0, Request::Write(..)))
    }
}

impl World {
    pub fn new(setup: &Setup) -> Self {
        let process = |index| {
            let config = Config {
                id: format!("c{index}"),
                host: "".into(),
                pid: 0,
                timeout: duration(TIMEOUT),
                round_trip: Duration::ZERO,
                seed: 1,
                random: || 0,
                pass_on_window: mongo_locked_core::rules::timeline::PASS_ON_WINDOW,
            };
            let client = Some(Shared::new(Client::new(config)));
            Process { client, link: Link::Sound, is_listening: false, packets: Vec::new() }
        };
        Self {
            now: 0,
            faults_left: setup.faults,
            server: Server::default(),
            processes: (0..setup.clients()).map(process).collect(),
            stages: vec![Stage::Idle; setup.callers.len()],
            past: Past::default(),
        }
    }

    /// The token of the lease that this caller believes it holds.
    pub fn belief(&self, caller: usize) -> Option<i64> {
        match self.stages[caller] {
            Stage::Holding { token, until } if self.now < until => Some(token),
            _ => None,
        }
    }
}
