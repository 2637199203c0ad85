//! A [`Client`] that tests drive by hand, with a server that does nothing until it is told to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use crate::call::{
    Answer, CallId, Credential, Detach, Event, LeaseKind, Operation, Release, Report, Shutdown, Terms, Traced,
};
use crate::error::Error;
use crate::request::{Failure, JoinStats, Outcome, Reply, Request, Response, Seq, Write, Written};
use crate::rules::change::Change;
use crate::rules::record::{LockRecord, Name};
use crate::rules::time::{Moment, ServerTime};
use crate::rules::timeline::PASS_ON_WINDOW;
use crate::ticket_store::TicketStore;
use crate::{Action, Client, Config};

/// The lock of every call that names none.
pub const LOCK: &str = "lock";
pub const MILLI: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const TTL: Duration = Duration::from_secs(30);
pub const TIMEOUT: Duration = Duration::from_secs(10);

const HANDLE: &str = "handle:secret";
const START: ServerTime = ServerTime(1_800_000_000_000);

pub fn config() -> Config {
    let (id, host) = ("c0".into(), "host".into());
    Config {
        id,
        host,
        pid: 1,
        timeout: TIMEOUT,
        round_trip: MILLI,
        seed: 1,
        random: || 0,
        pass_on_window: PASS_ON_WINDOW,
    }
}

/// An exclusive lease for a body, if the lock is free.
pub fn trying() -> Terms {
    Terms {
        ttl: TTL,
        wait: Duration::ZERO,
        waited: Duration::ZERO,
        max_hold: Duration::MAX,
        defers_max_hold: false,
        limit: 1,
        weight: 1,
        holder: "holder".into(),
        yields_to: None,
        origin: None,
        kind: LeaseKind::Body,
    }
}

pub fn waiting() -> Terms {
    Terms { wait: Duration::MAX, ..trying() }
}

#[derive(Default)]
struct Server {
    elapsed: Duration,
    /// How far its clock has been set back.
    lag: Duration,
    locks: BTreeMap<Name, LockRecord>,
    tickets: TicketStore,
    clients: u32,
}

impl Server {
    fn now(&self) -> ServerTime {
        (START + self.elapsed).earlier_by(self.lag)
    }
}

#[derive(Debug, Clone)]
pub struct Sent {
    pub seq: Seq,
    pub at: Duration,
    pub request: Request,
}

pub struct Rig {
    pub client: Client,
    /// Every request so far.
    pub sent: Vec<Sent>,
    pub events: Vec<Event>,
    /// The requests that have been neither answered nor cancelled.
    pub in_flight: Vec<Sent>,
    /// The last request that the server has seen, or that has been kept from it.
    handled: Seq,
    calls: u64,
    server: Rc<RefCell<Server>>,
}

/// Calls. Nothing is sent until the client is next polled, so calls in a row can share a request.
impl Rig {
    pub fn new() -> Self {
        Self::with(config())
    }

    pub fn with(config: Config) -> Self {
        let mut client = Client::new(config);
        client.report_transitions(true);
        let (sent, events, in_flight) = Default::default();
        Self { client, sent, events, in_flight, handled: 0, calls: 0, server: Rc::default() }
    }

    /// Another client of the same server. It is paused whenever the test does not drive it.
    pub fn another(&self) -> Self {
        self.server.borrow_mut().clients += 1;
        let id = format!("c{}", self.server.borrow().clients);
        Self { server: self.server.clone(), ..Self::with(Config { id, ..config() }) }
    }

    pub fn acquire(&mut self, terms: Terms) -> CallId {
        self.acquire_on(LOCK, terms)
    }

    pub fn acquire_on(&mut self, name: &str, terms: Terms) -> CallId {
        let call = self.new_call();
        self.client.acquire(call, &name.into(), terms);
        call
    }

    pub fn operate(&mut self, operation: Operation) -> CallId {
        self.operate_on(LOCK, operation)
    }

    pub fn operate_on(&mut self, name: &str, operation: Operation) -> CallId {
        let call = self.new_call();
        self.client.operate(call, &name.into(), operation);
        call
    }

    /// Gives the call that waits for the release to land.
    pub fn release(&mut self, claim: CallId) -> CallId {
        self.release_with(claim, Release::default())
    }

    pub fn release_with(&mut self, claim: CallId, release: Release) -> CallId {
        let call = self.new_call();
        self.client.release(claim, &LOCK.into(), Release { awaited: Some((call, TIMEOUT)), ..release });
        call
    }

    pub fn detach(&mut self, claim: CallId, ttl: Duration) -> CallId {
        let call = self.new_call();
        self.client.detach(claim, &LOCK.into(), &Detach { call, owner: HANDLE.into(), ttl: Some(ttl) });
        call
    }

    pub fn resume(&mut self, token: i64) -> CallId {
        let call = self.new_call();
        self.client.resume(call, &LOCK.into(), Credential { token, owner: HANDLE.into() }, trying());
        call
    }

    pub fn close(&mut self) {
        self.client.close(Shutdown::Orderly { releases: false });
    }

    /// Acquires, and serves all that follows from it.
    pub fn served(&mut self, terms: Terms) -> CallId {
        let call = self.acquire(terms);
        self.serve();
        call
    }

    fn new_call(&mut self) -> CallId {
        self.client.set_time(Moment::ORIGIN + self.elapsed());
        self.calls += 1;
        CallId(self.calls)
    }
}

/// The network, the server and the clock.
impl Rig {
    pub fn poll(&mut self) {
        self.client.set_time(Moment::ORIGIN + self.elapsed());
        while let Some(action) = self.client.poll_action() {
            match action {
                Action::Send(seq, request) => {
                    let sent = Sent { seq, at: self.elapsed(), request };
                    self.in_flight.push(sent.clone());
                    self.sent.push(sent);
                }
                Action::Cancel(seq) => self.in_flight.retain(|sent| sent.seq != seq),
                Action::Listen(_) | Action::StopListening => {}
            }
        }
        self.events.extend(std::iter::from_fn(|| self.client.poll_event()));
    }

    /// Keeps the next write from the server. Unless the test lands or answers it, it has been dropped.
    pub fn intercept(&mut self) -> Sent {
        let end = self.elapsed() + TTL;
        loop {
            while let Some(sent) = self.next_request() {
                if !sent.writes().is_empty() {
                    return sent;
                }
                self.deliver(&sent);
            }
            assert!(self.tick(end), "no write was sent");
        }
    }

    /// Carries out a request. The client hears nothing of that until it is given the reply.
    pub fn land(&self, sent: &Sent) -> Response {
        match &sent.request {
            Request::Write(_, writes) => {
                let outcomes = writes.iter().map(|write| self.apply(&write.name, &write.change));
                Response::Written(outcomes.collect(), JoinStats::default())
            }
            Request::Read(names) | Request::Look(names) => {
                let locks = &self.server.borrow().locks;
                Response::Read(
                    names.iter().filter_map(|n| Some((n.clone(), locks.get(n)?.clone()))).collect(),
                )
            }
            Request::Probe(_) => Response::Probed,
            Request::Ticket(name, request) => {
                let now = self.server.borrow().now();
                let Server { locks, tickets, .. } = &mut *self.server.borrow_mut();
                Response::Ticket(tickets.serve(name, request, locks.get_mut(name), now))
            }
            other => panic!("the server does not know {other:?}"),
        }
    }

    pub fn reply(&mut self, sent: &Sent, reply: Reply) {
        self.in_flight.retain(|other| other.seq != sent.seq);
        self.client.handle_reply(sent.seq, reply);
        self.poll();
    }

    pub fn deliver(&mut self, sent: &Sent) {
        self.reply(sent, Ok(self.land(sent)));
    }

    /// The connection breaks, so the client cannot tell whether the request has landed or will.
    pub fn cut(&mut self, sent: &Sent) {
        self.reply(sent, Err(Failure::doubtful(Error::unavailable("connection reset"))));
    }

    /// Delivers every request that was not intercepted, in no time, until the client sends no more.
    pub fn serve(&mut self) {
        for _ in 0..1000 {
            let Some(sent) = self.next_request() else { return };
            self.deliver(&sent);
        }
        panic!("the client does not stop sending");
    }

    /// Lets time pass with a server that answers at once.
    pub fn run(&mut self, duration: Duration) {
        let end = self.elapsed() + duration;
        self.serve();
        while self.tick(end) {
            self.serve();
        }
    }

    /// Lets time pass with a server that gets nothing. What is still in flight then can be served afterwards.
    pub fn stall(&mut self, duration: Duration) {
        let end = self.elapsed() + duration;
        self.poll();
        while self.tick(end) {}
    }

    /// Lets time pass for a client that is paused.
    pub fn pause(&mut self, duration: Duration) {
        self.server.borrow_mut().elapsed += duration;
        self.client.set_time(Moment::ORIGIN + self.elapsed());
    }

    pub fn set_server_back(&self, lag: Duration) {
        self.server.borrow_mut().lag += lag;
    }

    pub fn delete_record(&self) {
        self.server.borrow_mut().locks.remove(LOCK);
    }

    fn next_request(&mut self) -> Option<Sent> {
        self.poll();
        let sent = self.in_flight.iter().find(|sent| sent.seq > self.handled)?.clone();
        self.handled = sent.seq;
        Some(sent)
    }

    /// Goes to the next timer, or to `end` if that is sooner. Returns false if the time is `end` already.
    fn tick(&mut self, end: Duration) -> bool {
        let now = self.elapsed();
        let next = self.client.next_timer().map_or(end, |at| (at - Moment::ORIGIN).min(end));
        assert!(next > now || now == end, "a timer that is due has not fired");
        self.pause(next.saturating_sub(now));
        self.poll();
        now < end
    }

    fn apply(&self, name: &Name, change: &Change) -> Outcome {
        let mut server = self.server.borrow_mut();
        if !change.creates() && !server.locks.contains_key(name) {
            return Outcome::Written(Written::Missing);
        }
        let has_tickets = server.locks.get(name).is_some_and(|record| record.tickets.is_some());
        if has_tickets && change.only_asks_for_places() {
            return Outcome::KeptOut;
        }
        let now = server.now();
        if let Some(record) = server.locks.get(name).and_then(|record| change.spared(record, now)) {
            return Outcome::Written(Written::ReadBack(record));
        }
        let record = server.locks.entry(name.clone()).or_default();
        change.apply(record, now);
        Outcome::Written(Written::Exact(record.clone()))
    }
}

/// What has happened.
impl Rig {
    pub fn elapsed(&self) -> Duration {
        self.server.borrow().elapsed
    }

    pub fn record(&self) -> LockRecord {
        self.server.borrow().locks.get(LOCK).cloned().unwrap_or_default()
    }

    /// The call's one answer in a word or two, or `pending`.
    pub fn answer(&self, wanted: CallId) -> String {
        let mut answers = self.events.iter().filter_map(|event| match event {
            Event::Answer { call, answer, .. } if *call == wanted => Some(answer),
            _ => None,
        });
        let answer = answers.next();
        assert!(answers.next().is_none(), "{wanted:?} was answered twice");
        match answer {
            None => "pending".into(),
            Some(Err(error)) => error.kind().code().into(),
            Some(Ok(Answer::Granted(_))) => "granted".into(),
            Some(Ok(Answer::Marked(_))) => "marked".into(),
            Some(Ok(Answer::Released(None))) => "released".into(),
            Some(Ok(Answer::Released(Some(reason)))) => format!("lost: {}", reason.code()),
            Some(Ok(Answer::Done(is_done))) => is_done.to_string(),
            Some(Ok(Answer::Swept(record))) => format!("swept: {} left", record.leases.len()),
            Some(Ok(other)) => format!("{other:?}"),
        }
    }

    /// Why the holder was told to stop, if it was.
    pub fn loss(&self, wanted: CallId) -> Option<&'static str> {
        self.events.iter().find_map(|event| match event {
            Event::Lost(claim, reason) if *claim == wanted => Some(reason.code()),
            _ => None,
        })
    }

    /// The states that a claim has been in, with spaces between them. It is empty until the first transition.
    pub fn path(&self, wanted: CallId) -> String {
        let mut states = Vec::new();
        for event in &self.events {
            if let Event::Report(Traced { report: Report::Transition { claim, from, to, .. }, .. }) = event
                && *claim == wanted
            {
                states.extend(states.is_empty().then_some(*from).into_iter().chain([*to]));
            }
        }
        states.join(" ")
    }
}

impl Sent {
    pub fn writes(&self) -> &[Write] {
        if let Request::Write(_, writes) = &self.request { writes } else { &[] }
    }

    pub fn is_probe(&self) -> bool {
        matches!(self.request, Request::Probe(_))
    }
}
