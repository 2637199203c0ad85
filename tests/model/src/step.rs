//! Carries out one move.

mod client;
mod network;

use mongo_locked_core::request::Notice;

use crate::caller::{Role, Stage};
use crate::moves::{Fault, Move};
use crate::setup::Setup;
use crate::time::{Skew, moment};
use crate::world::{Content, Link, Packet, Timing, World};

struct Step<'a> {
    setup: &'a Setup,
    world: World,
}

pub fn next(setup: &Setup, world: &World, next: Move) -> World {
    let mut step = Step { setup, world: world.clone() };
    step.make(next);
    step.forget_what_cannot_matter();
    step.world
}

impl Step<'_> {
    fn make(&mut self, next: Move) {
        match next {
            Move::Tick => {
                self.world.now += 1;
                (0..self.world.processes.len()).for_each(|client| self.fire_timers(client));
            }
            Move::Call(caller) => self.call(caller),
            Move::LetGo(caller) => self.let_go(caller),
            Move::Deliver(id) => self.deliver(id, network::Service::Usual),
            Move::DeliverStalled(id) => self.deliver(id, network::Service::Stalled),
            Move::ReadStale(id) => self.deliver(id, network::Service::Stale),
            Move::Recover(client) => {
                self.world.processes[client].link = Link::Sound;
                self.fire_timers(client);
            }
            Move::Flush => self.flush(),
            Move::RollBack { kept, skew } => self.crash(kept, skew),
            Move::Fault(fault) => {
                self.world.faults_left -= 1;
                self.inject(fault);
            }
        }
    }

    fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::Delay(id) => self.packet(id).timing = Timing::Late,
            Fault::DelayReply(id) => self.deliver(id, network::Service::LateReply),
            Fault::Reset(id) => {
                self.packet(id).timing = Timing::Late;
                let awaited = self.packet(id).awaited.take();
                self.fail(id.0, awaited);
            }
            Fault::Repeat(id) => {
                let copy = Packet { awaited: None, timing: Timing::Late, ..self.packet(id).clone() };
                self.world.processes[id.0].packets.push(copy);
                self.deliver(id, network::Service::Usual);
            }
            Fault::Stall(id) => {
                self.world.server.is_stalled = true;
                self.deliver(id, network::Service::Usual);
            }
            Fault::Crash { skew } => self.crash(0, skew),
            Fault::Pause(client) => self.world.processes[client].link = Link::Paused,
            Fault::CutOff(client) => self.world.processes[client].link = Link::CutOff,
            Fault::Cancel(caller) => {
                self.world.stages[caller] = Stage::Done;
                self.drive(self.setup.callers[caller].client, |client| Role::cancel(client, caller));
            }
        }
    }

    fn fire_timers(&mut self, client: usize) {
        let process = &self.world.processes[client];
        let timer = process.client.as_ref().and_then(|client| client.next_timer());
        if process.link != Link::Paused && timer.is_some_and(|at| at <= moment(self.world.now)) {
            self.drive(client, |_| {});
        }
    }

    fn flush(&mut self) {
        let server = &mut self.world.server;
        server.recover(server.unflushed.len());
        for process in &mut self.world.processes {
            let timing = process.timing_of_news();
            for packet in process.packets.iter_mut().filter(|packet| packet.timing == Timing::Unflushed) {
                packet.timing = timing;
            }
        }
    }

    /// The writes that waited for the journal fail, and the change streams break.
    fn crash(&mut self, kept: usize, skew: Skew) {
        let server = &mut self.world.server;
        server.deposed = self.setup.has_change_streams().then(|| server.durable.clone());
        server.recover(kept);
        server.set_skew(skew);
        for client in 0..self.world.processes.len() {
            let process = &mut self.world.processes[client];
            let unflushed: Vec<_> =
                process.packets.extract_if(.., |it| it.timing == Timing::Unflushed).collect();
            // A paused client would find these out by its timeouts.
            if process.link != Link::Paused {
                if std::mem::take(&mut process.is_listening) {
                    self.drive(client, |client| client.handle_notice(Notice::Stopped));
                }
                for packet in unflushed {
                    self.fail(client, packet.awaited);
                }
            }
        }
    }

    /// Lets states merge that differ only in what can have no effect any more.
    fn forget_what_cannot_matter(&mut self) {
        let World { processes, stages, past, server, .. } = &mut self.world;
        past.released
            .retain(|(_, token)| server.durable.as_ref().is_some_and(|it| it.lease_with(*token).is_some()));
        for (index, process) in processes.iter_mut().enumerate() {
            let mut own =
                self.setup.callers.iter().zip(&*stages).filter(|(caller, _)| caller.client == index);
            if own.all(|(_, stage)| *stage == Stage::Done)
                && process.client.as_ref().is_some_and(|it| it.is_quiet())
            {
                (process.client, process.is_listening) = (None, false);
            }
            let has_client = process.client.is_some();
            process.packets.retain(|packet| match &packet.content {
                Content::Notice(_) => has_client,
                content => packet.awaited.is_some() || content.is_write(),
            });
        }
    }
}
