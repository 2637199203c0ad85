//! Commands in flight: sending them, taking their replies, and not waiting for the late ones.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

use super::Actor;
use crate::clock;
use crate::engine::lanes::Lane;
use crate::engine::line::Attempt;
use crate::rules::record::{LockRecord, Name};
use crate::rules::time::Moment;
use crate::store::{Outcome, Shape, Write};

const LEAST_PATIENCE: Duration = Duration::from_millis(50);
const USUAL_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Flights {
    pub airborne: FuturesUnordered<BoxFuture<'static, Landing>>,
    /// By `seq`, the flights that are not yet overdue.
    awaited: BTreeMap<i64, Flight>,
    last_seq: i64,
    /// A flight that was sent before this says nothing about the connections that are now in use.
    connections_on_trial_from: Moment,
    /// How long new connections get before that. It grows, so that a slow server is not flooded with them.
    reconnect_pause: Duration,
    last_success: Moment,
    /// The longest that a write has lately taken.
    slowness: Duration,
}

struct Flight {
    lane: Lane,
    names: Vec<Name>,
    sent: Moment,
    overdue_at: Moment,
}

pub(super) struct Landing {
    attempt: Attempt,
    patience: Duration,
    cargo: Cargo,
}

enum Cargo {
    Written(Vec<Write>, Vec<Outcome>),
    Read(Vec<Name>, Option<BTreeMap<Name, LockRecord>>),
}

impl Flights {
    pub fn new() -> Self {
        Self {
            airborne: FuturesUnordered::new(),
            awaited: BTreeMap::new(),
            last_seq: 0,
            connections_on_trial_from: Moment::ORIGIN,
            reconnect_pause: Duration::ZERO,
            last_success: Moment::ORIGIN,
            slowness: Duration::ZERO,
        }
    }

    pub fn next_overdue(&self) -> Moment {
        self.awaited.values().map(|flight| flight.overdue_at).min().unwrap_or(Moment::NEVER)
    }

    fn next_attempt(&mut self) -> Attempt {
        self.last_seq += 1;
        Attempt { seq: self.last_seq, sent: clock::now() }
    }

    /// Short enough for several attempts within the shortest lease. It stretches while the server is slow,
    /// since repeating a write would only add to its load, but always leaves time for a second attempt,
    /// and a batch time to be split twice.
    fn patience(&self, shortest_term: Duration, batch_size: usize) -> Duration {
        let longest = shortest_term / if batch_size > 1 { 6 } else { 3 };
        let usual = (shortest_term / 8).min(USUAL_PATIENCE);
        (self.slowness * 2).clamp(usual, longest).max(LEAST_PATIENCE)
    }

    /// Learns from a write that has succeeded.
    fn note_success(&mut self, sent: Moment, patience: Duration) {
        let now = clock::now();
        // Capped, so that one stall does not make the engine slow to notice the next.
        self.slowness = (now - sent).min(patience * 2).max(self.slowness * 7 / 8);
        (self.last_success, self.reconnect_pause) = (now, Duration::ZERO);
    }

    /// Whether an overdue flight suggests dead connections, rather than a slow server or a blocked document.
    fn should_reconnect(&mut self, sent: Moment, now: Moment) -> bool {
        let suspect = sent >= self.last_success.max(self.connections_on_trial_from);
        if suspect {
            self.connections_on_trial_from = now + self.reconnect_pause;
            self.reconnect_pause = (self.reconnect_pause * 2).clamp(LEAST_PATIENCE * 2, USUAL_PATIENCE);
        }
        suspect
    }
}

impl Actor {
    pub(super) fn dispatch(&mut self) {
        for lane in Lane::ALL {
            while self.lanes.is_ready(lane) {
                match lane {
                    Lane::Poll => self.send_poll(),
                    _ => self.send_writes(lane),
                }
            }
        }
    }

    fn send_writes(&mut self, lane: Lane) {
        let attempt = self.flights.next_attempt();
        let (mut writes, mut room, mut shortest_term) =
            (Vec::<Write>::new(), self.lanes.batch_size(lane), Duration::MAX);
        while let Some(name) = self.lanes.queue(lane).pop_front() {
            let Some(slot) = self.slots.get(&name).filter(|slot| slot.lane == Some(lane)) else { continue };
            room = room.min(slot.line.batch_limit());
            if writes.len() >= room {
                self.lanes.queue(lane).push_front(name);
                break;
            }
            self.update(&name, |line, context| {
                // Time has passed since the line was filed, and it may have nothing to say any more.
                if line.lane(context.now) == Some(lane) {
                    writes.push(line.plan(attempt, context));
                    shortest_term = shortest_term.min(line.shortest_term());
                }
            });
        }
        debug_assert!(writes.len() <= 1 || writes.iter().all(|write| write.shape() != Shape::Other));
        let (store, names) = (self.store.clone(), writes.iter().map(|write| write.name.clone()).collect());
        self.launch(lane, attempt, names, shortest_term, async move {
            let outcomes = store.write(&writes).await;
            Cargo::Written(writes, outcomes)
        });
    }

    fn send_poll(&mut self) {
        let attempt = self.flights.next_attempt();
        let room = self.lanes.batch_size(Lane::Poll);
        let queue = self.lanes.queue(Lane::Poll);
        let names: Vec<Name> = queue.drain(..queue.len().min(room)).collect();
        for name in &names {
            if let Some(slot) = self.slots.get_mut(name) {
                slot.awaits_poll = false;
            }
            self.update(name, |line, context| line.schedule_poll(context));
        }
        let store = self.store.clone();
        self.launch(Lane::Poll, attempt, names.clone(), Duration::MAX, async move {
            let records = store.read(&names).await.ok().map(BTreeMap::from_iter);
            Cargo::Read(names, records)
        });
    }

    fn launch(
        &mut self,
        lane: Lane,
        attempt: Attempt,
        names: Vec<Name>,
        shortest_term: Duration,
        command: impl Future<Output = Cargo> + Send + 'static,
    ) {
        if names.is_empty() {
            return;
        }
        let patience = self.flights.patience(shortest_term, names.len());
        self.lanes.enter(lane, names.len());
        self.flights.awaited.insert(
            attempt.seq,
            Flight { lane, names, sent: attempt.sent, overdue_at: attempt.sent + patience },
        );
        self.flights.airborne.push(command.map(move |cargo| Landing { attempt, patience, cargo }).boxed());
    }

    pub(super) fn land(&mut self, Landing { attempt, patience, cargo }: Landing) {
        if let Some(flight) = self.flights.awaited.remove(&attempt.seq) {
            self.lanes.exit(flight.lane);
        }
        match cargo {
            Cargo::Written(writes, outcomes) => {
                if outcomes.iter().any(Result::is_ok) {
                    self.flights.note_success(attempt.sent, patience);
                }
                for (write, outcome) in writes.iter().zip(outcomes) {
                    self.update(&write.name, |line, context| match outcome {
                        Ok(written) => line.written(attempt, written, context),
                        Err(failure) => line.failed(attempt, failure, context),
                    });
                }
            }
            Cargo::Read(names, Some(mut records)) => {
                for name in names {
                    self.update(&name, |line, context| line.polled(attempt, records.remove(&name), context));
                }
            }
            // The waiters' renewals will find out what is wrong.
            Cargo::Read(_, None) => {}
        }
    }

    /// An overdue flight goes on, and its reply still counts. But its lines try again without it.
    pub(super) fn give_up_on_overdue(&mut self, now: Moment) {
        let overdue: Vec<_> =
            self.flights.awaited.extract_if(.., |_, flight| flight.overdue_at <= now).collect();
        for (seq, Flight { lane, names, sent, .. }) in overdue {
            self.lanes.exit(lane);
            if self.flights.should_reconnect(sent, now) {
                self.store.disconnect();
            }
            for name in &names {
                self.update(name, |line, context| line.overdue(seq, names.len(), context));
            }
        }
    }
}
