//! One client's event loop. It owns every line, so nothing in the engine needs a lock.

mod flights;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};

use self::flights::Flights;
use super::lanes::{Lane, Lanes};
use super::line::{Context, Line, Reply};
use super::listener::Listener;
use super::telemetry::Telemetry;
use super::{Answer, Key, Terms};
use crate::clock;
use crate::error::Error;
use crate::rules::record::Name;
use crate::rules::time::Moment;
use crate::store::{Notice, Store};

/// tokio's timers stand still during suspend, so the loop looks at the real clock at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// How many commands to take in before turning to renewals again.
const COMMANDS_PER_TURN: usize = 1024;

pub(super) enum Command {
    Acquire {
        name: Name,
        key: Key,
        terms: Terms,
        answer: oneshot::Sender<Answer>,
    },
    /// Releases a holder or withdraws a waiter. The reply comes within its duration.
    Release {
        name: Name,
        key: Key,
        remember: Option<Duration>,
        reply: Option<(Duration, Reply)>,
    },
    Forget {
        name: Name,
        key: Key,
    },
    /// A holder has brought its deadline forward.
    Reschedule {
        name: Name,
    },
    Close {
        reply: oneshot::Sender<()>,
    },
}

pub(super) struct Actor {
    store: Arc<Store>,
    context: Context,
    slots: HashMap<Name, Box<Slot>>,
    timers: BTreeSet<(Moment, Name)>,
    /// The lines that have a waiter in the queue.
    waiting: BTreeSet<Name>,
    lanes: Lanes,
    flights: Flights,
    listener: Listener,
    /// Once closed, the callers of `close` that still wait.
    closing: Option<Vec<oneshot::Sender<()>>>,
}

/// A line, and where the actor has it on file.
struct Slot {
    line: Line,
    timer: Moment,
    lane: Option<Lane>,
    awaits_poll: bool,
}

impl Actor {
    pub fn new(store: Arc<Store>, client: String, timeout: Duration, telemetry: Telemetry) -> Self {
        Self {
            lanes: Lanes::new(store.sharing()),
            store,
            context: Context::new(client, timeout, telemetry, clock::now()),
            slots: HashMap::new(),
            timers: BTreeSet::new(),
            waiting: BTreeSet::new(),
            flights: Flights::new(),
            listener: Listener::new(),
            closing: None,
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Command>) {
        let mut commands = Vec::new();
        let mut open = true;
        while open || !self.slots.is_empty() {
            let wake_at = self.work();
            let sleep = tokio::time::sleep((wake_at - clock::now()).min(LONGEST_SLEEP));
            tokio::select! {
                biased;
                Some(landing) = self.flights.airborne.next() => self.land(landing),
                notice = self.listener.next() => self.hear(notice),
                received = inbox.recv_many(&mut commands, COMMANDS_PER_TURN), if open => open = received > 0,
                () = sleep, if wake_at != Moment::NEVER => {}
            }
            // Take in whatever else is ready, so that it can share the next commands.
            while let Some(Some(landing)) = self.flights.airborne.next().now_or_never() {
                self.land(landing);
            }
            commands.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(COMMANDS_PER_TURN));
            for command in commands.drain(..) {
                self.obey(command);
            }
        }
    }

    /// Does all that is due, and returns when more will be.
    fn work(&mut self) -> Moment {
        let now = clock::now();
        while let Some((_, name)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.update(&name, |_, _| {});
        }
        self.give_up_on_overdue(now);
        self.dispatch();
        self.finish_closing();
        let listener =
            self.listener.adjust(&self.store, self.context.client(), !self.waiting.is_empty(), now);
        let timer = self.timers.first().map_or(Moment::NEVER, |(at, _)| *at);
        timer.min(listener).min(self.flights.next_overdue())
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Acquire { name, answer, .. } if self.closing.is_some() => {
                drop(answer.send(Err(Error::closed().about(&name))));
            }
            Command::Acquire { name, key, terms, answer } => {
                self.slots.entry(name.clone()).or_insert_with(|| {
                    let line = Line::new(name.clone());
                    Box::new(Slot { line, timer: Moment::NEVER, lane: None, awaits_poll: false })
                });
                self.update(&name, |line, context| line.acquire(key, terms, answer, context));
            }
            Command::Release { name, key, remember, reply } => {
                self.update(&name, |line, context| line.release(key, remember, reply, context));
            }
            Command::Forget { name, key } => self.update(&name, |line, _| line.forget(key)),
            Command::Reschedule { name } => self.update(&name, |_, _| {}),
            Command::Close { reply } => {
                self.closing.get_or_insert_default().push(reply);
                let names: BTreeSet<Name> = self.slots.keys().cloned().collect();
                for name in names {
                    self.update(&name, Line::close);
                }
            }
        }
    }

    fn hear(&mut self, notice: Option<Notice>) {
        if let Some(Notice::Wake(name, wake)) = notice {
            return self.update(&name, |line, context| line.wake(&wake, context));
        }
        // Before the stream was up, or since it went down, any waiter may have missed its news.
        for name in self.waiting.clone() {
            self.update(&name, |line, context| line.wake("", context));
        }
    }

    /// The only way to change a line: lets `change` at it, and then files it by what it needs next.
    fn update(&mut self, name: &Name, change: impl FnOnce(&mut Line, &mut Context)) {
        let Some(slot) = self.slots.get_mut(name) else { return };
        let now = clock::now();
        (self.context.now, self.context.listening) = (now, self.listener.is_listening());
        change(&mut slot.line, &mut self.context);
        slot.line.tick(&self.context);

        let timer = slot.line.next_timer(now);
        if timer != slot.timer {
            self.timers.remove(&(slot.timer, name.clone()));
            self.timers.extend((timer != Moment::NEVER).then(|| (timer, name.clone())));
            slot.timer = timer;
        }
        // A line that changes lanes stays in the old queue too, and is skipped there.
        let lane = slot.line.lane(now);
        if let Some(lane) = lane.filter(|lane| slot.lane != Some(*lane)) {
            self.lanes.queue(lane).push_back(name.clone());
        }
        slot.lane = lane;
        if !slot.awaits_poll && slot.line.wants_poll(now) {
            slot.awaits_poll = true;
            self.lanes.queue(Lane::Poll).push_back(name.clone());
        }
        if slot.line.has_queued_waiter() {
            self.waiting.insert(name.clone());
        } else {
            self.waiting.remove(name);
        }
        if slot.line.is_finished() {
            self.timers.remove(&(timer, name.clone()));
            self.slots.remove(name);
        }
    }

    fn finish_closing(&mut self) {
        let Some(replies) = self.closing.as_mut().filter(|replies| !replies.is_empty()) else { return };
        let now = clock::now();
        if !self.slots.values().any(|slot| slot.line.delays_closing(now)) {
            self.listener.stop();
            self.store.disconnect();
            replies.drain(..).for_each(|reply| reply.send(()).unwrap_or_default());
        }
    }
}
