//! Flow control: how many requests are in flight, and when one is given up. A server in trouble must get less
//! work from a client, and never more.
//!
//! A request that is unanswered after its timeout is *overdue*. That alone does not repeat it, because a slow or
//! stalled server would then get ever more work. Instead the client sends a *probe*, a write that changes nothing,
//! one at a time. Only when the server has answered a later write is the request *lost*: its socket is dead, or one
//! of its documents is blocked. Its items are then sent again. Without that evidence a request is repeated only
//! after its *deadline*, the client's `timeout`, at which the server gives it up too.
//!
//! Every request counts against the *window* until it is answered or cancelled, overdue and lost ones too. Part of
//! the window is kept for holders' renewals.
//!
//! After trouble, joins and general writes start again slowly, within an [`Allowance`].

mod allowance;
pub mod backoff;
mod batching;
mod round_trip;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::allowance::Allowance;
pub(crate) use self::backoff::Retry;
pub(crate) use self::batching::{BatchItem, Class, Kind, Opening};
use self::batching::{GENERAL_BATCH, JOIN_BATCH, Traffic, WINDOW};
use self::round_trip::RoundTrip;
use crate::context::Config;
use crate::request::{Form, NameMix, Seq};
use crate::rules::side::SideKind;
use crate::rules::time::Moment;

/// How much of the window requests without an urgent renewal may fill.
const ORDINARY_WINDOW: usize = 28;

#[derive(Debug, Clone)]
pub(crate) struct Flow {
    /// A request that is unanswered for this long is cancelled.
    deadline: Duration,
    round_trip: RoundTrip,
    allowance: Allowance,
    traffic: BTreeMap<Class, Traffic>,
    flights: BTreeMap<Seq, Flight>,
    /// The last probe, until it is answered. No other is sent before this one expires.
    probe: Option<(Seq, Probe)>,
    /// When a request became overdue, if no write has been answered since.
    silent_since: Option<Moment>,
    /// Until when the server is taken to be working off a backlog. That is as long again as it was silent, up to the deadline.
    backlog_until: Option<Moment>,
}

/// A request in flight.
#[derive(Debug, Clone)]
pub(crate) struct Flight {
    pub opening: Opening,
    pub items: Vec<BatchItem>,
    pub sent: Moment,
    timeout: Duration,
    /// The earliest time at which one of its items may lose a lease or give up, if there is no reply.
    needed_by: Moment,
    status: Status,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Status {
    Awaited,
    Overdue,
    /// A later write has been answered. This one is lost unless it is answered by the given time.
    Overtaken(Moment),
    Lost,
}

#[derive(Debug, Clone, Copy)]
struct Probe {
    sent: Moment,
    expires: Moment,
    /// How many in a row have gone unanswered before it.
    failures: u32,
}

/// A time limit that a request has passed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Timeout {
    Overdue(Seq),
    Lost(Seq),
    /// It is to be cancelled, and counts as failed.
    Expired(Seq),
}

impl Flow {
    pub fn new(config: &Config) -> Self {
        Self {
            deadline: Config::request_deadline(config.timeout),
            round_trip: RoundTrip::new(config.round_trip),
            allowance: Allowance::new(config.round_trip),
            traffic: BTreeMap::new(),
            flights: BTreeMap::new(),
            probe: None,
            silent_since: None,
            backlog_until: None,
        }
    }

    pub fn round_trip(&self) -> Duration {
        self.round_trip.mean()
    }

    pub fn is_quiet(&self) -> bool {
        self.flights.is_empty()
    }

    pub fn queue(&mut self, class: Class) -> &mut VecDeque<BatchItem> {
        &mut self.traffic_of(class).queue
    }

    /// The request to send next. Urgent ones go first, and then the class with the fewest in flight.
    pub fn next_opening(&self) -> Option<Opening> {
        let fits = |class: Class| self.flights.len() < if class.is_urgent { WINDOW } else { ORDINARY_WINDOW };
        let with_room = self.traffic.iter().filter(|(class, _)| fits(**class));
        let openings = with_room.filter_map(|(class, traffic)| {
            Some((traffic.opening(*class, self.most_items(*class))?, traffic))
        });
        openings
            .min_by_key(|(opening, traffic)| (!opening.class.is_urgent, traffic.awaited()))
            .map(|(opening, _)| opening)
    }

    /// Starts to wait for a request. `failures` is the most that any of its items has had.
    pub fn on_sent(
        &mut self,
        seq: Seq,
        opening: Opening,
        items: Vec<BatchItem>,
        failures: u32,
        needed_by: Moment,
        now: Moment,
    ) {
        self.traffic_of(opening.class).enter(opening, items.len());
        let timeout = match opening.class.kind {
            // A ticket's request is never overdue. A thousand clients that all sent probes would bury a stalled server.
            Kind::Ticket => self.deadline,
            _ => self.round_trip.timeout(items.len(), failures, needed_by - now),
        };
        self.flights
            .insert(seq, Flight { opening, items, sent: now, timeout, needed_by, status: Status::Awaited });
    }

    /// Gives a request that has no lease at stake a third of the time for which its callers will go on. When a thousand
    /// clients arrive at once, the server needs seconds to answer them all, and their probes would keep it from ever doing so.
    pub fn bear_with(&mut self, seq: Seq, until: Moment) {
        if let Some(flight) = self.flights.get_mut(&seq) {
            flight.timeout = flight.timeout.max((until.min(flight.needed_by) - flight.sent) / 3);
        }
    }

    pub fn items(&self, seq: Seq) -> Vec<BatchItem> {
        self.flights.get(&seq).map(|flight| flight.items.clone()).unwrap_or_default()
    }

    /// Ends a request and returns it, unless it was a probe. `is_answered` is false if the server was not reached.
    pub fn on_reply(&mut self, seq: Seq, is_answered: bool, now: Moment) -> Option<Flight> {
        if let Some((_, probe)) = self.probe.take_if(|(probe, _)| *probe == seq && is_answered) {
            self.overtake(probe.sent, now);
        }
        let flight = self.flights.remove(&seq)?;
        if !flight.is_lost() {
            self.traffic_of(flight.opening.class).exit(flight.opening, flight.items.len());
        }
        if is_answered && flight.opening.class.kind != Kind::Ticket {
            if flight.opening.class.is_rationed() {
                self.allowance.on_answer(flight.items.len(), now - flight.sent, flight.timeout);
            }
            // Capped, so that one stall does not make the client slow to notice the next.
            self.round_trip.add_sample((now - flight.sent).min(flight.timeout * 2));
            // Reads and releases get through a server whose disk is stalled, so they do not show that earlier writes are lost.
            if matches!(flight.opening.class.kind, Kind::Write(form) if !form.may_roll_back()) {
                self.overtake(flight.sent, now);
            }
        }
        Some(flight)
    }

    /// The next time limit that a request has passed by `now`. Call it until it returns `None`.
    pub fn poll_timeout(&mut self, now: Moment) -> Option<Timeout> {
        // The items of a lost request have been sent again, so it is cancelled early when the window is full.
        let is_crowded = self.flights.len() >= ORDINARY_WINDOW;
        for (seq, flight) in &mut self.flights {
            match flight.status {
                _ if now >= flight.sent + self.deadline => {
                    self.allowance.on_silence(self.deadline);
                    return Some(Timeout::Expired(*seq));
                }
                Status::Lost if is_crowded => return Some(Timeout::Expired(*seq)),
                Status::Awaited if now >= flight.overdue_at() => {
                    flight.status = Status::Overdue;
                    self.silent_since.get_or_insert(now);
                    self.allowance.on_silence(flight.timeout);
                    return Some(Timeout::Overdue(*seq));
                }
                Status::Overtaken(until) if now >= until => {
                    flight.status = Status::Lost;
                    self.traffic
                        .entry(flight.opening.class)
                        .or_default()
                        .exit(flight.opening, flight.items.len());
                    return Some(Timeout::Lost(*seq));
                }
                _ => {}
            }
        }
        None
    }

    /// Returns the probe that has expired, which the caller must cancel, and the timeout of a new probe if one is due.
    /// The caller must send that one as `next_seq`.
    pub fn poll_probe(&mut self, next_seq: Seq, now: Moment) -> (Option<Seq>, Option<Duration>) {
        if self.probe.is_some_and(|(_, probe)| now < probe.expires) {
            return (None, None);
        }
        let last = self.probe.take();
        let overdue = self.flights.values().filter(|flight| flight.status == Status::Overdue);
        let failures = last.map_or(0, |(_, probe)| probe.failures.saturating_add(1));
        let timeout_for = |flight: &Flight| {
            // A request whose time has run out no longer makes anything urgent.
            let time_left = if now < flight.needed_by { flight.needed_by - now } else { Duration::MAX };
            self.round_trip.timeout(0, failures, time_left).max(flight.timeout)
        };
        let timeout = overdue.map(timeout_for).min();
        self.probe = timeout.map(|timeout| (next_seq, Probe { sent: now, expires: now + timeout, failures }));
        (last.map(|(seq, _)| seq), timeout)
    }

    pub fn next_timer(&self) -> Option<Moment> {
        let timers = self.flights.values().map(|flight| match flight.status {
            Status::Awaited => flight.overdue_at().min(flight.sent + self.deadline),
            Status::Overtaken(until) => until.min(flight.sent + self.deadline),
            Status::Overdue | Status::Lost => flight.sent + self.deadline,
        });
        timers.chain(self.probe.map(|(_, probe)| probe.expires)).min()
    }

    fn traffic_of(&mut self, class: Class) -> &mut Traffic {
        self.traffic.entry(class).or_default()
    }

    /// How many items a class may have in flight. They all share the server's processor, so some must give way.
    fn most_items(&self, class: Class) -> usize {
        let is_late_renewal =
            |flight: &Flight| flight.opening.class.is_urgent && matches!(flight.status, Status::Overtaken(_));
        let in_flight = |kind: Kind| self.traffic.get(&kind.into()).map_or(0, |traffic| traffic.items);
        let joins = || in_flight(Kind::Write(Form::Join(NameMix::Mixed)));
        match class.kind {
            _ if !class.is_rationed() => usize::MAX,
            // The server is back from a stall, and a holder's renewal is in its backlog.
            _ if self.flights.values().any(is_late_renewal) => 0,
            // When many schedules fire together, the releases of the first runs would slow the starts of the rest.
            Kind::Write(Form::General) if in_flight(Kind::ChangeSide(SideKind::History)) > GENERAL_BATCH => 2,
            // Joins that found their lock busy come back as general writes, and would slow those of free locks.
            Kind::Write(Form::General) if joins() > JOIN_BATCH => self.allowance.locks().min(GENERAL_BATCH),
            _ => self.allowance.locks(),
        }
    }

    /// A write that was sent at `sent` has been answered, so the server takes writes. The requests that were overdue by
    /// then get a last stretch of time, after which they are lost.
    fn overtake(&mut self, sent: Moment, now: Moment) {
        let after_silence = self.silent_since.take().map(|since| now + (now - since).min(self.deadline));
        self.backlog_until = self.backlog_until.max(after_silence);
        let backlog = self.backlog_until.unwrap_or(now) - now;
        // On a busy server, the read that follows a batch has to queue as long as that write did.
        let queueing = (now - sent) * 2;
        for flight in self.flights.values_mut() {
            if flight.status == Status::Overdue && flight.overdue_at() <= sent {
                flight.status = Status::Overtaken(now + backlog.min(flight.patience(now)).max(queueing));
            }
        }
    }
}

impl Flight {
    /// Whether the client has stopped waiting for it, and may have repeated its items.
    pub fn is_lost(&self) -> bool {
        self.status == Status::Lost
    }

    fn overdue_at(&self) -> Moment {
        self.sent + self.timeout
    }

    /// How long it may wait in the server's backlog. Renewals wait longer, since repeating them would add to that backlog.
    fn patience(&self, now: Moment) -> Duration {
        if self.opening.class.is_urgent { (self.needed_by - now) / 2 } else { self.timeout }
    }
}
