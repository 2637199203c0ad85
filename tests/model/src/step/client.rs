//! Drives one real client, as the engine does, and passes what it says on to its callers.

use mongo_locked_core::call::{Answer, Event, Report, Traced};
use mongo_locked_core::error::Result;
use mongo_locked_core::request::{Notice, Seq};
use mongo_locked_core::rules::time::Moment;
use mongo_locked_core::rules::timeline::{Deadline, Term};
use mongo_locked_core::{Action, Client};

use super::Step;
use crate::caller::{Role, Stage, caller_of};
use crate::guarantees::{LOST_STAYS_LOST, NO_SPINNING, ONCE, STARTS_HELD, TOKENS_RISE};
use crate::mistake::Mistake;
use crate::shared::Shared;
use crate::time::{Second, duration, moment, second_of};
use crate::world::{Content, Link, Packet, Timing};

/// Far more than a client needs in a run.
const MOST_REQUESTS: Seq = 100;

impl Step<'_> {
    pub(super) fn call(&mut self, caller: usize) {
        let (who, past) = (self.setup.callers[caller], &self.world.past);
        let token = past.handle.filter(|_| who.role.resumes()).unwrap_or(past.token);
        self.world.stages[caller] = Stage::Calling;
        self.drive(who.client, |client| who.role.call(client, caller, self.setup.ttl, token));
    }

    pub(super) fn let_go(&mut self, caller: usize) {
        let who = self.setup.callers[caller];
        self.world.past.has_succeeded |= who.role == Role::Once;
        self.world.stages[caller] = Stage::LettingGo { token: self.world.belief(caller) };
        self.drive(who.client, |client| who.role.let_go(client, caller));
    }

    pub(super) fn drive(&mut self, index: usize, input: impl FnOnce(&mut Client)) {
        self.drive_after(index, 0, input);
    }

    /// Gives a client an input that has taken `delay` to come.
    pub(super) fn drive_after(&mut self, index: usize, delay: Second, input: impl FnOnce(&mut Client)) {
        let Some(mut client) = self.world.processes[index].client.as_deref().cloned() else { return };
        client.set_time(moment(self.world.now));
        input(&mut client);
        while let Some(action) = client.poll_action() {
            self.expect(!matches!(action, Action::Send(MOST_REQUESTS.., _)), NO_SPINNING);
            self.carry_out(index, &mut client, action);
        }
        while let Some(event) = client.poll_event() {
            self.on_event(event, delay);
        }
        // Every input sets the time, so states need not differ by it.
        client.set_time(Moment::ORIGIN);
        self.world.processes[index].client = Some(Shared::new(client));
    }

    fn carry_out(&mut self, index: usize, client: &mut Client, action: Action) {
        let (now, process) = (self.world.now, &mut self.world.processes[index]);
        match action {
            Action::Send(..) if process.link == Link::CutOff => {}
            Action::Send(seq, request) => {
                let content = Content::Request(Shared::new((request, self.world.server.clock(now))));
                process.packets.push(Packet {
                    awaited: Some(seq),
                    sent: now,
                    timing: Timing::Prompt,
                    content,
                });
            }
            Action::Cancel(seq) => {
                for packet in &mut process.packets {
                    packet.awaited.take_if(|awaited| *awaited == seq);
                }
            }
            Action::Listen(_) if self.setup.has_change_streams() && process.link == Link::Sound => {
                process.is_listening = true;
                client.handle_notice(Notice::Listening);
            }
            // The client polls for as long as it has heard nothing of its stream.
            Action::Listen(_) | Action::StopListening => process.is_listening = false,
        }
    }

    fn on_event(&mut self, event: Event, delay: Second) {
        let (Event::Answer { call, .. } | Event::Renewed(call, _) | Event::Lost(call, _)) = event else {
            return;
        };
        let Some(caller) = caller_of(call) else { return };
        let excess = if self.setup.mistake == Some(Mistake::DeadlineFromReply) { delay } else { 0 };
        let end = |deadline: Deadline| second_of(deadline.at()) + excess;
        self.world.stages[caller] = match (self.world.stages[caller], event) {
            (Stage::Calling, Event::Answer { answer: Ok(Answer::Granted(grant)), .. }) => {
                self.hold(caller, grant.token, end(grant.deadline))
            }
            // A fixed lease comes with no deadline. It must last its whole term from the write that confirmed it.
            (
                Stage::Calling,
                Event::Answer { report: Some(Traced { report: Report::Acquired { token, .. }, .. }), .. },
            ) => {
                let term = Term::new(moment(self.world.now - delay), duration(self.setup.ttl));
                self.hold(caller, token, second_of(term.trusted_until()))
            }
            (Stage::Calling, Event::Answer { answer, .. }) => {
                self.expect(!matches!(answer, Ok(Answer::Marked(_))) || self.world.past.has_succeeded, ONCE);
                Stage::Done
            }
            (Stage::LettingGo { token }, Event::Answer { answer, .. }) => {
                self.on_let_go(caller, token, &answer)
            }
            (Stage::Holding { token, until }, Event::Renewed(_, deadline)) => {
                self.expect(self.world.now < until, LOST_STAYS_LOST);
                Stage::Holding { token, until: end(deadline) }
            }
            (Stage::Holding { .. }, Event::Lost(..)) => Stage::Lost,
            (stage, _) => stage,
        };
    }

    fn hold(&mut self, caller: usize, token: i64, until: Second) -> Stage {
        let (role, past) = (self.setup.callers[caller].role, self.world.past.clone());
        match role {
            // Leases that may be held together may also start in any order.
            Role::Share { .. } => self.expect(token > past.exclusive_token, TOKENS_RISE),
            _ if role.resumes() => self.expect(token == past.token, TOKENS_RISE),
            _ => self.expect(token > past.token, TOKENS_RISE),
        }
        self.expect(self.world.now < until, STARTS_HELD);
        self.expect(role != Role::Once || !past.is_marked, ONCE);
        self.world.past.token = past.token.max(token);
        if !matches!(role, Role::Share { .. }) {
            self.world.past.exclusive_token = token;
        }
        Stage::Holding { token, until }
    }

    fn on_let_go(&mut self, caller: usize, token: Option<i64>, answer: &Result<Answer>) -> Stage {
        let (role, past) = (self.setup.callers[caller].role, &mut self.world.past);
        match answer {
            Ok(Answer::Done(true)) if role.detaches() => past.handle = past.handle.or(token),
            Ok(Answer::Released(None)) if role == Role::Once => past.is_marked = true,
            Ok(Answer::Released(None) | Answer::Done(true)) => {
                past.released.extend(token.map(|token| (self.setup.callers[caller].client, token)));
            }
            _ => {}
        }
        Stage::Done
    }

    fn expect(&mut self, holds: bool, guarantee: &'static str) {
        if !holds {
            self.world.past.broken = Some(guarantee);
        }
    }
}
