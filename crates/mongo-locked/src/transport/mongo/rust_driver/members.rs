//! What the driver has learnt of the deployment, kept for the driver client that may replace it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use mongodb::event::EventHandler;
use mongodb::event::sdam::{SdamEvent, TopologyDescription};
use mongodb::options::{ClientOptions, ServerAddress};
use mongodb::{ServerInfo, ServerType};
use tokio::sync::Notify;

use crate::sync::Locking;

#[derive(Default)]
pub(super) struct Members(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// As of the last time that one of them took writes.
    servers: Vec<ServerAddress>,
    primary: Option<ServerAddress>,
    round_trip: Duration,
}

impl Members {
    /// Follows every driver client that is made from `options`. `on_failover` fires when another member has become
    /// the primary, since a request to a frozen primary would otherwise wait for its whole deadline.
    pub fn follow(options: &mut ClientOptions, on_failover: Arc<Notify>) -> Arc<Self> {
        let members = Arc::new(Self::default());
        let (learner, theirs) = (members.clone(), options.sdam_event_handler.take());
        options.sdam_event_handler = Some(EventHandler::callback(move |event| {
            if let SdamEvent::TopologyDescriptionChanged(change) = &event
                && learner.learn(&change.new_description)
            {
                on_failover.notify_waiters();
            }
            forward(event, theirs.as_ref());
        }));
        members
    }

    /// A new driver client knows only the hosts in its options, which may all have been replaced by now.
    pub fn add_to(&self, options: &mut ClientOptions) {
        if options.direct_connection != Some(true) && options.load_balanced != Some(true) {
            let mut servers = self.0.locked().servers.clone();
            servers.retain(|server| !options.hosts.contains(server));
            options.hosts.extend(servers);
        }
    }

    /// To a server that takes writes.
    pub fn round_trip(&self) -> Duration {
        self.0.locked().round_trip
    }

    /// Returns whether the primary has changed.
    fn learn(&self, topology: &TopologyDescription) -> bool {
        let (servers, mut known) = (topology.servers(), self.0.locked());
        if topology.has_writable_server() {
            known.servers = servers.keys().copied().cloned().collect();
            let writable = servers.values().filter(|server| server.server_type() != ServerType::RsSecondary);
            known.round_trip =
                writable.filter_map(ServerInfo::average_round_trip_time).max().unwrap_or_default();
        }
        let primary = servers.iter().find(|(_, server)| server.server_type() == ServerType::RsPrimary);
        primary.is_some_and(|(new, _)| known.primary.replace((*new).clone()).is_some_and(|old| old != **new))
    }
}

/// The application's own options may have had a handler.
fn forward(event: SdamEvent, handler: Option<&EventHandler<SdamEvent>>) {
    match handler.cloned() {
        Some(EventHandler::Callback(callback)) => callback(event),
        Some(EventHandler::AsyncCallback(callback)) => drop(tokio::spawn(callback(event))),
        Some(EventHandler::TokioMpsc(sender)) => drop(tokio::spawn(async move { sender.send(event).await })),
        _ => {}
    }
}
