//! What a line sends, and when. Each write carries all that the line has to say.

use std::time::Duration;

use super::lobby::window;
use super::parties::{Caller, Holder, Leaver, Waiter};
use super::{Attempt, Context, Line};
use crate::engine::lanes::Lane;
use crate::engine::{HOST, Key};
use crate::rules::change::{Change, Join, Leave, Renew};
use crate::rules::time::Moment;
use crate::store::Write;

const TRIES_PER_WRITE: usize = 32;

impl Line {
    /// The lane for the write that is due, if one is.
    pub fn lane(&self, now: Moment) -> Option<Lane> {
        if self.awaited.is_some() || self.trouble.as_ref().is_some_and(|trouble| now < trouble.retry_at) {
            return None;
        }
        let entrants = self.entrants();
        // Refilling the window can ride on a later write, which keeps a busy lock at one write a grant.
        let entry_due = !entrants.is_empty()
            && (self.lobby.has_newcomer || self.waiters.is_empty() || self.lobby.trying().next().is_some());
        let holder_due = self.live_holders().any(|holder| holder.renew_at <= now);
        let waiter_due = self.waiters.iter().any(|waiter| waiter.write_at() <= now);
        if !(entry_due || holder_due || waiter_due || !self.leavers.is_empty() || self.sweep_at() <= now) {
            return None;
        }
        let joins = !entrants.is_empty() || self.waiters.iter().any(|waiter| waiter.place.is_none());
        let renews = self.live_holders().next().is_some() || !self.waiters.is_empty();
        Some(match (&entrants[..], &self.leavers[..]) {
            (_, []) if renews && !joins => {
                if holder_due {
                    Lane::Renew
                } else {
                    Lane::Wait
                }
            }
            _ if holder_due => Lane::Urgent,
            ([entrant], []) if self.looks_idle() && !entrant.terms.once => Lane::Join,
            ([], [leaver]) if !renews && self.leaves_alone(leaver) => Lane::Leave,
            _ => Lane::Other,
        })
    }

    pub fn plan(&mut self, attempt: Attempt, context: &mut Context) -> Write {
        let uncontended = match &self.leavers[..] {
            [] => self.looks_idle(),
            [leaver] => self.leaves_alone(leaver),
            _ => false,
        };
        let mut change = Change { seq: attempt.seq, ..Change::default() };
        for holder in self.live_holders() {
            change.renewals.push(Renew {
                id: holder.hold.id.clone(),
                term: holder.term(context.now),
                holding: true,
            });
        }
        // A repeated join renews as well, so that the image shows this write if the first copy landed.
        for waiter in &self.waiters {
            // On a link too slow for the short term, a granted waiter would block the queue and never start.
            let granted = self.view.as_ref().is_some_and(|view| view.record.is_granted(&waiter.id));
            let term = if granted { waiter.caller.holding_term() } else { waiter.caller.waiting_term() };
            change.renewals.push(Renew { id: waiter.id.clone(), term, holding: false });
        }
        let keys: Vec<Key> = self.entrants().iter().map(|caller| caller.key).collect();
        for caller in self.lobby.take(keys) {
            self.waiters.push(Waiter {
                caller,
                id: context.new_lease_id(),
                first_sent: attempt.sent,
                place: None,
            });
        }
        self.lobby.has_newcomer = false;
        change.joins = self.waiters.iter().filter(|waiter| waiter.place.is_none()).map(join).collect();
        self.loose_joins.extend(change.joins.iter().map(|join| (join.id.clone(), attempt.seq)));
        change.leaves = self.leavers.iter().map(|leaver| self.leave(leaver)).collect();
        for leaver in &mut self.leavers {
            leaver.sent_in = Some((leaver.sent_in.map_or(attempt.seq, |(first, _)| first), attempt.seq));
        }
        (self.last_seq, self.awaited) = (attempt.seq, Some(attempt.seq));
        Write { name: self.name.clone(), change, uncontended }
    }

    /// How many locks may share a command with this one.
    pub fn batch_limit(&self) -> usize {
        self.trouble.as_ref().map_or(usize::MAX, |trouble| trouble.batch_limit)
    }

    /// The shortest term that is at stake.
    pub fn shortest_term(&self) -> Duration {
        let holders = self.live_holders().map(|holder| holder.hold.term().length());
        holders
            .chain(self.waiters.iter().map(|waiter| waiter.caller.holding_term()))
            .min()
            .unwrap_or(Duration::MAX)
    }

    pub(super) fn live_holders(&self) -> impl Iterator<Item = &Holder> {
        self.holders.iter().filter(|holder| !holder.is_lost)
    }

    /// The callers that the next write would take from the lobby, in arrival order.
    fn entrants(&self) -> Vec<&Caller> {
        let has_room = |limit| self.view.as_ref().is_none_or(|view| view.record.has_room_for(limit));
        let places = self.lobby.patient().zip(self.waiters.len()..);
        let fitting = places.take_while(|(caller, place)| {
            *place < window(caller.terms.limit) && has_room(caller.terms.limit)
        });
        let tries = self.lobby.trying().take(TRIES_PER_WRITE.saturating_sub(self.waiters.len()));
        let mut entrants: Vec<&Caller> = fitting.map(|(caller, _)| caller).chain(tries).collect();
        entrants.sort_by_key(|caller| caller.key);
        entrants
    }

    fn looks_idle(&self) -> bool {
        self.holders.is_empty()
            && self.waiters.is_empty()
            && self.view.as_ref().is_none_or(|view| view.record.is_idle())
    }

    fn leaves_alone(&self, leaver: &Leaver) -> bool {
        let plain = leaver.has_nothing_to_tell() && leaver.told_of().is_none();
        self.alone && plain && !self.has_loose_join(&leaver.id) && leaver.sent_in.is_none()
    }

    fn leave(&self, leaver: &Leaver) -> Leave {
        let bar = self.has_loose_join(&leaver.id);
        Leave { id: leaver.id.clone(), bar, told_of: leaver.told_of(), remember: leaver.remember }
    }
}

fn join(Waiter { caller, id, .. }: &Waiter) -> Join {
    Join {
        id: id.clone(),
        limit: caller.terms.limit,
        holder: caller.terms.holder.clone(),
        host: HOST.clone(),
        pid: std::process::id(),
        owner: caller.terms.owner.clone(),
        term: caller.holding_term(),
        waiting_term: (!caller.is_try).then(|| caller.waiting_term()),
        once: caller.terms.once,
    }
}
