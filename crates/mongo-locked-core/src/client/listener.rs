//! Keeps one stream of notices open while the client has waiters or watchers, and none otherwise.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::context::Context;
use crate::flow::backoff::Backoff;
use crate::request::Action;
use crate::rules::record::Name;
use crate::rules::time::Moment;

/// A stream outlasts its last waiter this long, since a contended lock soon has another.
const LINGER: Duration = Duration::from_secs(2);

/// A server that refuses a stream will most likely refuse the next, and polling does the job meanwhile.
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_mins(1) };

/// The server's filter names the watched locks, so other locks need another stream. Until it may have one, a client polls them.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);

/// The filter has to fit into a command. Any further locks are polled.
const MOST_FOLLOWED: usize = 10_000;

#[derive(Debug, Clone, Default)]
pub(super) struct Listener {
    pub watched: BTreeSet<Name>,
    /// The watched locks have changed since the stream was opened.
    is_outdated: bool,
    stream: Stream,
    failures: u32,
}

#[derive(Debug, Clone, Copy, Default)]
enum Stream {
    #[default]
    Closed,
    /// It may be replaced once it has begun to deliver and `keep_until` has come.
    Open {
        keep_until: Option<Moment>,
    },
    Lingering {
        until: Moment,
    },
    Failed {
        retry_at: Moment,
    },
}

impl Listener {
    pub fn set_watched(&mut self, name: &Name, is_watched: bool) {
        self.is_outdated |=
            if is_watched { self.watched.insert(name.clone()) } else { self.watched.remove(name) };
    }

    pub fn adjust(&mut self, has_waiters: bool, is_closing: bool, context: &mut Context) -> Option<Action> {
        let (now, mut action) = (context.now, None);
        let is_wanted = has_waiters || !self.watched.is_empty();
        if matches!(self.stream, Stream::Failed { retry_at } if retry_at <= now) {
            self.stream = Stream::Closed;
        }
        self.stream = match self.stream {
            Stream::Open { keep_until: Some(until) } if is_wanted && now < until => self.stream,
            stream if is_wanted && self.needs_another(stream, context) => {
                context.followed = self.watched.iter().take(MOST_FOLLOWED).cloned().collect();
                (context.is_listening, self.is_outdated) = (false, false);
                action = Some(Action::Listen(context.followed.iter().cloned().collect()));
                Stream::Open { keep_until: Some(now + SHORTEST_LIFE) }
            }
            Stream::Open { .. } | Stream::Lingering { .. } if is_wanted => Stream::Open { keep_until: None },
            Stream::Open { .. } if !is_closing => Stream::Lingering { until: now + LINGER },
            Stream::Lingering { until } if now < until && !is_closing => Stream::Lingering { until },
            Stream::Open { .. } | Stream::Lingering { .. } => {
                (action, context.is_listening) = (Some(Action::StopListening), false);
                Stream::Closed
            }
            stream @ (Stream::Closed | Stream::Failed { .. }) => stream,
        };
        action
    }

    /// The stream has begun to deliver, or has been refused or broken.
    pub fn on_change(&mut self, is_listening: bool, jitter: f64, context: &mut Context) {
        context.is_listening = is_listening;
        if is_listening {
            self.failures = 0;
        } else {
            self.stream = Stream::Failed { retry_at: context.now + BACKOFF.delay(self.failures, jitter) };
            self.failures = self.failures.saturating_add(1);
        }
    }

    pub fn next_timer(&self) -> Option<Moment> {
        match self.stream {
            Stream::Lingering { until: at } | Stream::Failed { retry_at: at } => Some(at),
            Stream::Open { keep_until } => keep_until.filter(|_| self.is_outdated),
            Stream::Closed => None,
        }
    }

    fn needs_another(&self, stream: Stream, context: &Context) -> bool {
        matches!(stream, Stream::Closed) || (self.is_outdated && context.is_listening)
    }
}
