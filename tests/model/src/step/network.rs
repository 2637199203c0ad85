//! Packets arrive: requests at the server, and replies and notices at the clients.

use mongo_locked_core::error::Error;
use mongo_locked_core::request::{
    Failure, Form, JoinStats, Notice, Outcome, Request, Response, Seq, Write, Written,
};
use mongo_locked_core::rules::change::Leave;
use mongo_locked_core::rules::record::LockRecord;
use mongo_locked_core::rules::time::ServerTime;

use super::Step;
use crate::caller::lock_name;
use crate::mistake::Mistake;
use crate::moves::PacketId;
use crate::server::{Version, waits_for_disk};
use crate::shared::Shared;
use crate::world::{Content, Link, Packet, Timing};

/// How the server treats a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Usual,
    LateReply,
    Stalled,
    Stale,
}

impl Step<'_> {
    pub(super) fn packet(&mut self, (client, index): PacketId) -> &mut Packet {
        &mut self.world.processes[client].packets[index]
    }

    pub(super) fn deliver(&mut self, (client, index): PacketId, service: Service) {
        let packet = self.world.processes[client].packets.remove(index);
        let Content::Request(request) = &packet.content else { return self.receive(client, &packet) };
        let (request, began) = &**request;
        let content = self.serve(client, request, *began, service);

        let is_durable = waits_for_disk(self.setup.topology, &self.setup.write_concern());
        let waits = match request {
            Request::Read(_) | Request::Look(_) => false,
            Request::Write(form, _) if form.may_roll_back() => false,
            _ => is_durable,
        };
        let timing = match service {
            _ if self.world.server.is_stalled && waits => Timing::Unflushed,
            Service::LateReply => Timing::Late,
            _ => self.world.processes[client].timing_of_news(),
        };
        let reply = Packet { timing, content, ..packet };
        // The server and the other clients cannot tell when in this second a reply arrives, so one order is enough.
        if timing == Timing::Prompt {
            self.receive(client, &reply);
        } else {
            self.world.processes[client].packets.push(reply);
        }
    }

    /// The client cannot tell whether the request has landed, or will.
    pub(super) fn fail(&mut self, client: usize, awaited: Option<Seq>) {
        if let Some(seq) = awaited {
            let failure = Failure::doubtful(Error::unavailable("connection reset"));
            self.drive(client, |client| client.handle_reply(seq, Err(failure)));
        }
    }

    fn serve(&mut self, client: usize, request: &Request, began: ServerTime, service: Service) -> Content {
        let server = &self.world.server;
        let response = match request {
            Request::Write(Form::Confirmation, writes) => {
                let is_there =
                    |leave: &Leave| server.latest().as_ref().is_some_and(|it| it.lease(&leave.id).is_some());
                let is_gone = self.setup.mistake == Some(Mistake::ReleaseNotRepeated)
                    || !writes[0].change.leaves.iter().any(is_there);
                Response::Written(vec![Outcome::Checked { is_gone }], JoinStats::default())
            }
            Request::Write(form, writes) => {
                let now = if service == Service::Stalled { began } else { server.clock(self.world.now) };
                match self.write(client, *form, &writes[0], now) {
                    Some(Outcome::Written(written)) if form.may_roll_back() => {
                        Response::Written(vec![Outcome::Applied(written)], JoinStats::default())
                    }
                    Some(outcome) => Response::Written(vec![outcome], JoinStats::default()),
                    None => return Content::ReadBack,
                }
            }
            Request::Read(_) | Request::Look(_) => {
                let stale = server.deposed.as_ref().filter(|_| service == Service::Stale);
                let record = record_in(stale.unwrap_or(server.read(self.setup.topology)));
                let is_outdated = |record: &LockRecord| {
                    matches!(request, Request::Look(_))
                        && server.latest().as_ref().is_none_or(|it| it.is_freer_than(record))
                };
                let record = record.filter(|record| !is_outdated(record));
                Response::Read(Vec::from_iter(record.map(|record| (lock_name(), record))))
            }
            Request::Probe(_) => Response::Probed,
            other => unreachable!("no caller of the model leads to {other:?}"),
        };
        Content::Reply(Shared::new(response))
    }

    /// `None` if a read has to show what the write did.
    fn write(&mut self, client: usize, form: Form, write: &Write, now: ServerTime) -> Option<Outcome> {
        let (mut change, mut now, server) = (write.change.clone(), now, &mut self.world.server);
        let is_batched = self.setup.is_batched && !matches!(form, Form::Single | Form::Release);
        if is_batched && !server.matches(form, &change) {
            return Some(Outcome::Missed);
        }
        if let Some(mistake) = self.setup.mistake {
            mistake.alter_write(client, server.latest().as_deref(), &mut change, &mut now);
        }
        let wake = |version: &Version| version.as_ref().map(|record| record.wake.clone()).unwrap_or_default();
        let before = wake(server.latest());
        let outcome = server.write(&change, now);
        let after = wake(server.latest());
        if after != before {
            self.notify(&after);
        }
        match form {
            _ if !is_batched => Some(outcome),
            Form::Leave => Some(Outcome::Written(Written::Vacated)),
            _ => None,
        }
    }

    /// A change stream shows only what is durable.
    fn notify(&mut self, wake: &str) {
        let (is_stalled, sent) = (self.world.server.is_stalled, self.world.now);
        for (client, process) in self.world.processes.iter_mut().enumerate() {
            if process.is_listening && wake.contains(&format!("c{client}-")) {
                let timing = if is_stalled { Timing::Unflushed } else { process.timing_of_news() };
                process.packets.push(Packet {
                    awaited: None,
                    sent,
                    timing,
                    content: Content::Notice(wake.into()),
                });
            }
        }
    }

    fn receive(&mut self, client: usize, packet: &Packet) {
        let link = &mut self.world.processes[client].link;
        if *link == Link::Paused {
            *link = Link::Sound;
        }
        let response = match &packet.content {
            Content::Notice(wake) => {
                return self
                    .drive(client, |client| client.handle_notice(Notice::Wake(lock_name(), wake.clone())));
            }
            Content::Reply(response) => Response::clone(response),
            Content::ReadBack => {
                let record = record_in(self.world.server.read(self.setup.topology));
                Response::Written(
                    vec![Outcome::Written(record.map_or(Written::Missing, Written::ReadBack))],
                    JoinStats::default(),
                )
            }
            Content::Request(_) => unreachable!("requests go to the server"),
        };
        if let Some(seq) = packet.awaited {
            self.drive_after(client, self.world.now - packet.sent, |client| {
                client.handle_reply(seq, Ok(response));
            });
        }
    }
}

fn record_in(version: &Version) -> Option<LockRecord> {
    version.as_deref().cloned()
}
