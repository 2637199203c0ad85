//! A client's ticket for one lock, from the draw until it has been returned. [`crate::rules::ticket`] has the idea.
//!
//! A ticket sends one request at a time, in rounds. A round starts with a *look* at the lock's record, and does whichever
//! of these the [`Sight`] of it calls for:
//!
//! 1. *Cover*: put the counter right if it has passed this ticket over, or renew the vouch if the record is full.
//! 2. *Renew* the ticket, unless the vouch does that.
//! 3. *Count* the live tickets ahead, if the record has room.
//!
//! The ticket is then *called*, and its callers join, or it sleeps until the next round. Once they have joined or given up,
//! the ticket is *returned*, and the counter is *advanced* to the first ticket that is still live.

use std::time::Duration;

use super::poll::View;
use super::sight::{Ahead, Sight};
use crate::claim::Attempt;
use crate::context::Context;
use crate::flow::backoff::Backoff;
use crate::request::{Seq, TicketReply, TicketRequest};
use crate::rules::record::LockRecord;
use crate::rules::ticket::{self, CounterEdit, LONG_TERM, MAX_LEAD, SHORT_TERM, Vouch};
use crate::rules::time::{ClockSample, Moment, ServerTime};

/// A thousand tickets that fail together must not come back faster than they would have looked.
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(4) };

/// A ticket that has less than this to live is renewed, which leaves it time to sleep.
const RENEWAL_LEAD: Duration = Duration::from_millis(3500);

pub(super) struct Ticket {
    stage: Stage,
    /// When the request of this stage is to be sent. It is `None` while that is in flight.
    due_at: Option<Moment>,
    failures: u32,
    /// Zero until it has been drawn.
    number: i64,
    /// The `limit` of the first caller.
    limit: u32,
    renewed_at: ServerTime,
    /// When the ticket is renewed even if it is vouched for.
    renew_by: ServerTime,
    /// From the last write that told the time.
    pub clock: ClockSample,
    sight: Sight,
    /// Set once no caller needs the ticket.
    ending: Option<Ending>,
}

#[derive(Clone, Copy)]
enum Stage {
    Draw,
    Look,
    Cover(Vouch),
    Renew,
    Count,
    /// The writes after this request carry the callers' joins.
    Called(Seq),
    Return,
    FindFirst,
    AdvanceTo(i64),
    Done,
}

#[derive(Clone, Copy)]
struct Ending {
    has_entered: bool,
    /// By then the ticket can hold nobody up, returned or not.
    give_up_at: Moment,
}

impl Ticket {
    /// For a caller with this limit, which the record in `view` keeps out.
    pub fn new(limit: u32, view: &View, context: &Context) -> Self {
        Self {
            stage: Stage::Draw,
            due_at: Some(context.now),
            failures: 0,
            number: 0,
            limit,
            renewed_at: ServerTime::default(),
            renew_by: ServerTime::default(),
            clock: view.clock,
            sight: Sight::new(&view.record, &context.config.id, limit, view.clock.earliest_at(context.now)),
            ending: None,
        }
    }

    pub fn is_called(&self) -> bool {
        matches!(self.stage, Stage::Called(_))
    }

    pub fn is_ending(&self) -> bool {
        self.ending.is_some()
    }

    pub fn is_done(&self, now: Moment) -> bool {
        matches!(self.stage, Stage::Done) || self.ending.is_some_and(|ending| now >= ending.give_up_at)
    }

    /// When the ticket wants its next request to be sent.
    pub fn request_at(&self) -> Option<Moment> {
        self.due_at.filter(|_| !matches!(self.stage, Stage::Called(_) | Stage::Done))
    }

    pub fn give_up_at(&self) -> Option<Moment> {
        self.ending.map(|ending| ending.give_up_at)
    }

    pub fn take_request(&mut self, context: &Context) -> TicketRequest {
        let (number, now, counter) = (self.number, self.server_time(context), self.sight.counter);
        self.due_at = None;
        match self.stage {
            Stage::Draw => TicketRequest::Edit(CounterEdit::Draw(now)),
            Stage::Look | Stage::Called(_) | Stage::Done => TicketRequest::Look,
            Stage::Cover(vouch) => TicketRequest::Edit(CounterEdit::Cover { number, vouch }),
            Stage::Renew => {
                let (host, pid) = (context.config.host.clone(), context.config.pid);
                TicketRequest::Renew { number, host, pid, purge_at: ticket::purge_time(now) }
            }
            Stage::Count => TicketRequest::List(counter.live_tickets(number - 1, now, Ahead::LIMIT)),
            Stage::Return => TicketRequest::Return(number),
            Stage::FindFirst => TicketRequest::List(counter.live_tickets(counter.last, now, 1)),
            Stage::AdvanceTo(to) => {
                // An entry shows that no dead ticket is in the way.
                let has_entered = self.ending.is_some_and(|ending| ending.has_entered);
                let vouch = if has_entered { counter.vouch.renewed(now) } else { Vouch::default() };
                TicketRequest::Edit(CounterEdit::Advance { from: counter.first, to, vouch })
            }
        }
    }

    pub fn on_reply(&mut self, attempt: Attempt, reply: TicketReply, jitter: f64, context: &Context) {
        let now = self.server_time(context);
        let mut ahead = None;
        match (self.stage, reply) {
            (Stage::Draw, TicketReply::Counter(Some(counter))) => {
                (self.number, self.sight.counter) = (counter.last, counter);
            }
            // The record has gone, so there is no queue to stand in.
            (Stage::Draw, _) => return self.enter(Stage::Called(context.last_seq), context.now),
            (_, TicketReply::Record(record)) => {
                self.sight = Sight::new(&record, &context.config.id, self.limit, now)
            }
            (Stage::Cover(_), TicketReply::Counter(counter)) => {
                self.sight.counter = counter.unwrap_or_default()
            }
            (_, TicketReply::Renewed(at)) => {
                self.clock = ClockSample { server: at, sent: attempt.sent, received: context.now };
                // At random, so that clients which came together do not go on renewing together.
                (self.renewed_at, self.renew_by) = (at, at + LONG_TERM.mul_f64(0.4 + jitter / 2.0));
            }
            (Stage::FindFirst, TicketReply::Tickets(live)) => {
                let to = live.first().map_or(self.sight.counter.last + 1, |ticket| ticket.number);
                return self.enter(Stage::AdvanceTo(to), context.now);
            }
            (_, TicketReply::Tickets(live)) => ahead = Some(Ahead::new(&live)),
            (_, TicketReply::Counter(_) | TicketReply::Returned) => {}
        }
        if self.ending.is_some() {
            return self.enter(self.next_ending_stage(), context.now);
        }
        match self.next_stage(ahead, context) {
            Some(stage) => self.enter(stage, context.now),
            None => self.sleep(ahead, jitter, context),
        }
    }

    pub fn on_failure(&mut self, is_final: bool, jitter: f64, context: &Context) {
        let retry_at = context.now + BACKOFF.delay(self.failures, jitter);
        self.failures = self.failures.saturating_add(1);
        let (stage, at) = match self.stage {
            _ if is_final && self.is_ending() => (Stage::Done, context.now),
            Stage::Return | Stage::FindFirst | Stage::AdvanceTo(_) => (self.stage, retry_at),
            _ if self.is_ending() => (self.next_ending_stage(), context.now),
            // A server that will not keep tickets must not keep their callers from the lock.
            _ if is_final && self.sight.free_places > 0 => (Stage::Called(context.last_seq), context.now),
            Stage::Draw if !is_final => (Stage::Draw, retry_at),
            _ => (Stage::Look, retry_at),
        };
        (self.stage, self.due_at) = (stage, Some(at));
    }

    /// A write has landed, and has not taken the ticket's callers into the record.
    pub fn on_written(&mut self, attempt: Attempt, record: &LockRecord, context: &Context) {
        if matches!(self.stage, Stage::Called(after) if attempt.seq > after) {
            self.sight = Sight::new(record, &context.config.id, self.limit, self.server_time(context));
            self.sleep(None, 0.0, context);
        }
    }

    /// The callers have entered the record, or no longer wait.
    pub fn end(&mut self, has_entered: bool, context: &Context) {
        if self.is_ending() {
            return;
        }
        let give_up_at = context.give_up_at().min(context.now + SHORT_TERM);
        self.ending = Some(Ending { has_entered, give_up_at });
        if self.due_at.is_some() {
            self.enter(self.next_ending_stage(), context.now);
        }
    }

    /// What is left to do in this round, now that the request of this stage has been answered.
    fn next_stage(&self, ahead: Option<Ahead>, context: &Context) -> Option<Stage> {
        let (sight, now) = (&self.sight, self.server_time(context));
        if self.number == 0 {
            return Some(Stage::Draw);
        }
        let cover = || sight.cover(self.number, now).map(Stage::Cover);
        let is_stale = self.ends_at(now) < now + RENEWAL_LEAD || now >= self.renew_by;
        let renew = || is_stale.then_some(Stage::Renew);
        let count = || sight.is_worth_counting(self.number, now).then_some(Stage::Count);
        match self.stage {
            Stage::Look => cover().or_else(renew).or_else(count),
            Stage::Draw | Stage::Cover(_) => renew().or_else(count),
            Stage::Renew => count(),
            _ => sight.calls(self.number, ahead?).then_some(Stage::Called(context.last_seq)),
        }
    }

    fn next_ending_stage(&self) -> Stage {
        let has_entered = self.ending.is_some_and(|ending| ending.has_entered);
        // A ticket that leaves from the middle of the queue would not move the counter.
        let is_near_front = has_entered || self.number - self.sight.counter.first <= MAX_LEAD;
        match self.stage {
            _ if self.number == 0 => Stage::Done,
            Stage::Return if is_near_front && self.sight.counter.is_sound() => Stage::FindFirst,
            Stage::Return | Stage::AdvanceTo(_) => Stage::Done,
            _ => Stage::Return,
        }
    }

    fn sleep(&mut self, ahead: Option<Ahead>, jitter: f64, context: &Context) {
        let now = self.server_time(context);
        // The next round needs time for a look and a renewal before the ticket drops out.
        let slack = (SHORT_TERM / 5 + context.round_trip * 2).min(SHORT_TERM / 2);
        let longest = (self.ends_at(now) - now).saturating_sub(slack).max(BACKOFF.first);
        let usual = self.sight.pause(self.number, ahead, now).min(longest).mul_f64(1.0 - jitter / 8.0);
        let pause = self.sight.next_expiry(ahead, now).map_or(usual, |at| usual.min(at - now));
        self.enter(Stage::Look, context.now + pause);
        self.failures = 0;
    }

    fn enter(&mut self, stage: Stage, at: Moment) {
        (self.stage, self.due_at) = (stage, Some(at));
    }

    fn ends_at(&self, now: ServerTime) -> ServerTime {
        self.sight.counter.vouch.end_of(self.renewed_at, now)
    }

    fn server_time(&self, context: &Context) -> ServerTime {
        self.clock.earliest_at(context.now)
    }
}
