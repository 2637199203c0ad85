//! A client's link to the simulated server. It has a round trip, and loses, delays and copies requests.

use std::future::{pending, ready};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, StreamExt};
use mongo_locked_core::error::Error;
use mongo_locked_core::request::{Failure, Form, Notice, Outcome, Reply, Request, Response, Written};
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::time::{Moment, ServerTime};
use tokio::sync::watch;
use tokio::time::sleep;

use super::server::{Server, extend};
use crate::runtime::clock;
use crate::sync::Locking;
use crate::transport::Transport;

pub(super) struct Link {
    server: Arc<Server>,
    round_trip: Duration,
    silent_until: Mutex<Moment>,
    next_delay: Mutex<Duration>,
    next_reply_delay: Mutex<Duration>,
    /// What every request and every reply takes beyond half of the round trip.
    pub lopsided: Mutex<[Duration; 2]>,
    load: Mutex<Load>,
    /// Each request in flight has a clone.
    socket: Arc<()>,
}

/// What a client has sent so far.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Load {
    pub requests: usize,
    /// One for each lock in each request that writes.
    pub writes: usize,
    pub most_in_flight: usize,
}

impl Link {
    pub fn new(server: Arc<Server>, round_trip: Duration) -> Self {
        let (silent_until, [next_delay, next_reply_delay]) = (Mutex::new(Moment::ORIGIN), Default::default());
        Self {
            server,
            round_trip,
            silent_until,
            next_delay,
            next_reply_delay,
            lopsided: Mutex::default(),
            load: Mutex::default(),
            socket: Arc::default(),
        }
    }

    pub fn go_silent(&self, duration: Duration) {
        extend(&self.silent_until, duration);
    }

    pub fn delay_next_write(&self, delay: Duration) {
        *self.next_delay.locked() = delay;
    }

    pub fn delay_next_reply(&self, delay: Duration) {
        *self.next_reply_delay.locked() = delay;
    }

    pub fn has_faults(&self) -> bool {
        *self.server.fault_rate.locked() > 0
    }

    pub fn load(&self) -> Load {
        *self.load.locked()
    }

    fn count(&self, request: &Request) -> Arc<()> {
        let mut load = self.load.locked();
        load.requests += 1;
        load.writes += if let Request::Write(_, writes) = request { writes.len() } else { 0 };
        load.most_in_flight = load.most_in_flight.max(Arc::strong_count(&self.socket));
        self.socket.clone()
    }

    fn loses(&self) -> bool {
        clock::now() < *self.silent_until.locked() || self.server.goes_wrong()
    }

    async fn travel(&self) {
        sleep(self.round_trip / 2 + self.server.latency()).await;
    }

    /// The way back, on which an answer may be lost.
    async fn answer(&self) {
        let delay = std::mem::take(&mut *self.next_reply_delay.locked()) + self.lopsided.locked()[1];
        if !delay.is_zero() {
            sleep(delay).await;
        }
        self.travel().await;
        if self.loses() {
            pending::<()>().await;
        }
    }

    /// The request goes on by itself after the client has stopped waiting for it.
    fn deliver(
        self: &Arc<Self>,
        request: &Request,
        stamp: Option<ServerTime>,
        delay: Duration,
    ) -> impl Future<Output = Response> + use<> {
        let (link, request) = (self.clone(), request.clone());
        let delivery = tokio::spawn(async move {
            sleep(delay).await;
            link.travel().await;
            link.server.execute(&request, stamp).await
        });
        async { delivery.await.unwrap() }
    }

    async fn exchange(self: &Arc<Self>, request: Request) -> Response {
        let (server, dice) = (&self.server, &self.server.dice);
        if self.loses() {
            return pending().await;
        }
        // As `insert_stamp` gives it: never early, and at most 53 ms late.
        let inserts = matches!(request, Request::Write(Form::Join(_), _)) && dice.below(4) == 0;
        let stamp = inserts.then(|| server.now() + dice.millis(53));
        if server.duplicates && server.goes_wrong() {
            drop(self.deliver(&request, stamp, dice.millis(5000)));
        }
        let is_write = matches!(request, Request::Write(..));
        let delay = if is_write { std::mem::take(&mut *self.next_delay.locked()) } else { Duration::ZERO };
        let delay = delay + self.lopsided.locked()[0];
        let mut response = self.deliver(&request, stamp, delay).await;
        self.answer().await;

        let needs_no_read = |outcome: &Outcome| {
            matches!(outcome, Outcome::Applied(Written::Vacated) | Outcome::Checked { .. })
        };
        if let (Request::Write(_, writes), Response::Written(outcomes, _)) = (&request, &mut response)
            && writes.len() > 1
            && !inserts
            && !outcomes.iter().all(needs_no_read)
        {
            self.travel().await;
            server.read_back(writes, outcomes).await;
            self.answer().await;
        }
        response
    }
}

impl Transport for Link {
    fn send(self: Arc<Self>, request: Request) -> BoxFuture<'static, Reply> {
        Box::pin(async move {
            let _socket = self.count(&request);
            if self.server.is_down() || self.server.goes_wrong() {
                return Err(Failure::certain(Error::unavailable("no primary")));
            }
            tokio::select! {
                biased;
                () = self.server.crash.notified() => Err(Failure::doubtful(Error::unavailable("connection reset"))),
                response = self.exchange(request) => Ok(response),
            }
        })
    }

    /// Months of polls would take hours, so only a story that is about notifications has its clients poll.
    fn notifications(&self) -> Option<watch::Receiver<()>> {
        self.server.store.notifications().filter(|_| !*self.server.is_polled.locked())
    }

    /// A third of the streams are refused, and the others break now and then or miss events.
    fn listen(self: Arc<Self>, client: &str, watched: Vec<Name>) -> BoxStream<'static, Notice> {
        let (server, link) = (self.server.clone(), self.clone());
        let is_refused = server.is_down() || server.dice.below(3) == 0;
        let notices = Arc::new(server.store.clone()).listen(client, watched);
        notices
            .take_while(move |_| ready(!is_refused && !server.goes_wrong()))
            .filter(move |_| ready(!link.loses()))
            .take_until(async move { self.server.crash.notified().await })
            .boxed()
    }
}
