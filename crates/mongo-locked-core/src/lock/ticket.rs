//! A client's ticket for one lock, from the draw until it has been returned. [`crate::rules::ticket`] has the idea.
//!
//! A ticket sends one request at a time. It is *drawn* and stored, and then goes in rounds. A round starts with a *look* at the
//! lock's record, and does whichever of these the [`Observation`] of it calls for:
//!
//! 1. *Cover*: move the front back if it has passed this ticket over, or renew the keep-alive if the record is full.
//! 2. *Renew* the ticket, unless the keep-alive does that.
//! 3. *Count* the live tickets ahead, if the record has room.
//!
//! The ticket is then *called*, and its callers join, or it sleeps until the next round. Once they have joined or given up,
//! the ticket is *returned*, and the front is *advanced* to the first ticket that is still live.

use std::time::Duration;

use super::observation::{Ahead, Observation};
use crate::claim::Dispatch;
use crate::context::Context;
use crate::flow::backoff::Backoff;
use crate::request::{Seq, TicketReply, TicketRequest};
use crate::rules::record::LockRecord;
use crate::rules::ticket::{self, FrontEdit, KeepAlive, LONG_TERM, SHORT_TERM};
use crate::rules::time::{ClockSample, Moment, ServerTime};

/// A thousand tickets that fail together must not retry more often than they would have polled.
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(4) };

/// A ticket that has less than this to live is renewed, which leaves it time to sleep.
const RENEWAL_LEAD: Duration = Duration::from_millis(3500);

/// How far the front may lag behind the first live ticket.
const FRONT_STEP: i64 = 4;

#[derive(Debug, Clone)]
pub(super) struct Ticket {
    stage: Stage,
    /// When the request of this stage is to be sent. It is `None` while that is in flight.
    due_at: Option<Moment>,
    failures: u32,
    /// Zero until it has been drawn.
    number: i64,
    /// The `limit` of the first caller.
    limit: u32,
    /// `None` until it has been stored.
    renewed_at: Option<ServerTime>,
    /// When the ticket is renewed even if a keep-alive covers it.
    renew_by: ServerTime,
    /// From the last write that told the time.
    clock: ClockSample,
    observation: Observation,
    /// Set once no caller needs the ticket.
    departure: Option<Departure>,
}

#[derive(Debug, Clone, Copy)]
enum Stage {
    Draw,
    Look,
    Cover(KeepAlive),
    Renew,
    Count,
    /// It is the ticket's turn. The writes after this request carry the callers' joins.
    Called(Seq),
    Return,
    FindFirst,
    AdvanceTo(Option<i64>),
    Done,
}

#[derive(Debug, Clone, Copy)]
struct Departure {
    has_entered: bool,
    /// By then the ticket has expired and holds nobody up, even if it could not be returned.
    give_up_at: Moment,
}

impl Ticket {
    /// For a caller with this limit.
    pub fn new(limit: u32, now: Moment) -> Self {
        Self {
            stage: Stage::Draw,
            due_at: Some(now),
            failures: 0,
            number: 0,
            limit,
            renewed_at: None,
            renew_by: ServerTime::default(),
            clock: ClockSample { server: ServerTime::default(), sent: now, received: now },
            observation: Observation::default(),
            departure: None,
        }
    }

    /// The server's clock, once a renewal has shown it.
    pub fn clock(&self) -> Option<ClockSample> {
        self.renewed_at.map(|_| self.clock)
    }

    pub fn is_called(&self) -> bool {
        matches!(self.stage, Stage::Called(_))
    }

    pub fn is_ending(&self) -> bool {
        self.departure.is_some()
    }

    pub fn is_done(&self, now: Moment) -> bool {
        matches!(self.stage, Stage::Done)
            || self.departure.is_some_and(|departure| now >= departure.give_up_at)
    }

    /// When the ticket wants its next request to be sent.
    pub fn request_at(&self) -> Option<Moment> {
        self.due_at.filter(|_| !matches!(self.stage, Stage::Called(_) | Stage::Done))
    }

    pub fn give_up_at(&self) -> Option<Moment> {
        self.departure.map(|departure| departure.give_up_at)
    }

    pub fn take_request(&mut self, context: &Context) -> TicketRequest {
        let (number, now, front) = (self.number, self.server_time(context), self.observation.front);
        self.due_at = None;
        match self.stage {
            Stage::Draw => TicketRequest::Draw,
            Stage::Look | Stage::Called(_) | Stage::Done => TicketRequest::Look,
            Stage::Cover(keep_alive) => TicketRequest::Edit(FrontEdit::Cover { number, keep_alive }),
            Stage::Renew => {
                let (host, pid) = (context.config.host.clone(), context.config.pid);
                TicketRequest::Renew { number, host, pid, purge_at: ticket::purge_time(now) }
            }
            Stage::Count => TicketRequest::List(front.live_tickets(number - 1, now, Ahead::LIMIT)),
            Stage::Return => TicketRequest::Return(number),
            Stage::FindFirst => TicketRequest::List(front.live_tickets(i64::MAX, now, 1)),
            Stage::AdvanceTo(to) => {
                // This client has entered the record, which shows that no dead client's ticket is in the way.
                let keep_alive =
                    if self.has_entered() { front.keep_alive.renewed(now) } else { KeepAlive::default() };
                TicketRequest::Edit(FrontEdit::Advance { from: front.first, to, keep_alive })
            }
        }
    }

    pub fn on_reply(&mut self, dispatch: Dispatch, reply: TicketReply, jitter: f64, context: &Context) {
        let sample = |server| ClockSample { server, sent: dispatch.sent, received: context.now };
        let (was_stored, mut ahead) = (self.renewed_at.is_some(), None);
        match reply {
            TicketReply::Drawn(number, at) => (self.number, self.clock) = (number, sample(at)),
            TicketReply::Renewed(at) => {
                (self.renewed_at, self.clock) = (Some(at), sample(at));
                // At random, so that clients which came together do not go on renewing together.
                self.renew_by = at + LONG_TERM.mul_f64(0.5 + jitter * 0.4);
            }
            TicketReply::Record(record) => self.see(&record, context),
            TicketReply::Front(front) => self.observation.front = front.unwrap_or_default(),
            TicketReply::Tickets(live) => ahead = Some(Ahead::new(&live)),
            TicketReply::Returned => {}
        }
        let next = match self.stage {
            _ if self.is_ending() => Some(self.next_ending_stage(ahead, context)),
            Stage::Draw => Some(Stage::Renew),
            _ if !was_stored => Some(Stage::Look),
            _ => self.next_stage(ahead, context),
        };
        match next {
            Some(stage) => self.enter(stage, context.now),
            None => self.sleep(ahead, jitter, context),
        }
    }

    pub fn on_failure(&mut self, is_final: bool, jitter: f64, context: &Context) {
        match self.stage {
            _ if is_final && self.is_ending() => self.enter(Stage::Done, context.now),
            stage @ (Stage::Return | Stage::FindFirst | Stage::AdvanceTo(_)) => {
                self.back_off(stage, jitter, context);
            }
            _ if self.is_ending() => self.enter(self.next_ending_stage(None, context), context.now),
            // A server that will not keep tickets must not keep their callers from the lock.
            _ if is_final => self.enter(Stage::Called(context.last_seq), context.now),
            _ => self.back_off(self.first_stage(), jitter, context),
        }
    }

    /// A write has landed, and has not taken the ticket's callers into the record.
    pub fn on_written(&mut self, dispatch: Dispatch, record: &LockRecord, context: &Context) {
        if !matches!(self.stage, Stage::Called(after) if dispatch.seq > after) {
            return;
        }
        if self.time_left(context) > Duration::ZERO {
            self.see(record, context);
            self.sleep(None, 0.0, context);
        } else {
            self.back_off(self.first_stage(), 0.0, context);
        }
    }

    /// The callers have entered the record, or no longer wait.
    pub fn end(&mut self, has_entered: bool, context: &Context) {
        if self.is_ending() {
            return;
        }
        let give_up_at = context.give_up_at().min(context.now + SHORT_TERM);
        self.departure = Some(Departure { has_entered, give_up_at });
        if self.due_at.is_some() {
            self.enter(self.next_ending_stage(None, context), context.now);
        }
    }

    fn first_stage(&self) -> Stage {
        match self.renewed_at {
            None if self.number == 0 => Stage::Draw,
            None => Stage::Renew,
            Some(_) => Stage::Look,
        }
    }

    /// What is left to do in this round, now that the request of this stage has been answered.
    fn next_stage(&self, ahead: Option<Ahead>, context: &Context) -> Option<Stage> {
        let (observation, now) = (&self.observation, self.server_time(context));
        let cover = || observation.cover(self.number, now).map(Stage::Cover);
        let is_stale = self.time_left(context) < RENEWAL_LEAD || now >= self.renew_by;
        let renew = || is_stale.then_some(Stage::Renew);
        let count = || observation.is_worth_counting(self.number, now).then_some(Stage::Count);
        match self.stage {
            Stage::Look => cover().or_else(renew).or_else(count),
            Stage::Cover(_) => renew().or_else(count),
            Stage::Renew => count(),
            _ => observation.calls(self.number, ahead?).then_some(Stage::Called(context.last_seq)),
        }
    }

    fn next_ending_stage(&self, live: Option<Ahead>, context: &Context) -> Stage {
        let (observation, first) = (&self.observation, live.and_then(|live| live.first));
        // A ticket that leaves from the middle of a queue that is backed up would not move the front.
        let may_move_front = observation.is_near_front(self.number) || observation.free_places > 0;
        // The front is written only now and then, since each write is in the way of a hand-off.
        let is_worth_a_write = first.is_none_or(|first| first - observation.front.first >= FRONT_STEP)
            || (self.has_entered() && observation.is_keep_alive_due(self.server_time(context)));
        match self.stage {
            _ if self.number == 0 => Stage::Done,
            Stage::Return if may_move_front && observation.front.is_set() => Stage::FindFirst,
            Stage::FindFirst if is_worth_a_write => Stage::AdvanceTo(first),
            Stage::Return | Stage::FindFirst | Stage::AdvanceTo(_) => Stage::Done,
            _ => Stage::Return,
        }
    }

    fn see(&mut self, record: &LockRecord, context: &Context) {
        self.observation =
            Observation::new(record, &context.config.id, self.limit, self.server_time(context));
    }

    fn sleep(&mut self, ahead: Option<Ahead>, jitter: f64, context: &Context) {
        let now = self.server_time(context);
        // The next round needs time for a look and a renewal before the ticket drops out.
        let slack = (Duration::from_millis(750) + context.round_trip * 2).min(SHORT_TERM / 2);
        let longest = self.time_left(context).saturating_sub(slack).max(BACKOFF.first);
        let usual = self.observation.pause(self.number, ahead).min(longest).mul_f64(1.0 - jitter / 10.0);
        let pause = self.observation.next_expiry(ahead, now).map_or(usual, |at| usual.min(at - now));
        self.enter(Stage::Look, context.now + pause);
        self.failures = 0;
    }

    fn back_off(&mut self, stage: Stage, jitter: f64, context: &Context) {
        self.enter(stage, context.now + BACKOFF.delay(self.failures, jitter));
        self.failures = self.failures.saturating_add(1);
    }

    fn enter(&mut self, stage: Stage, at: Moment) {
        (self.stage, self.due_at) = (stage, Some(at));
    }

    fn has_entered(&self) -> bool {
        self.departure.is_some_and(|departure| departure.has_entered)
    }

    /// How long the ticket lives without a renewal or a new keep-alive.
    fn time_left(&self, context: &Context) -> Duration {
        let now = self.server_time(context);
        self.renewed_at.map_or(Duration::ZERO, |at| self.observation.front.keep_alive.end_of(at, now) - now)
    }

    fn server_time(&self, context: &Context) -> ServerTime {
        self.clock.earliest_at(context.now)
    }
}
