//! Keeps one stream of notices open while the client has waiters, and none otherwise.

use std::time::Duration;

use super::Action;
use crate::context::Context;
use crate::flow::backoff::Backoff;
use crate::rules::time::Moment;

/// A stream outlasts its last waiter this long, since a contended lock soon has another.
const LINGER: Duration = Duration::from_secs(2);

/// A server that refuses a stream will most likely refuse the next, and polling does the job meanwhile.
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_mins(1) };

#[derive(Default)]
pub(super) struct Listener {
    stream: Stream,
    failures: u32,
}

#[derive(Clone, Copy, Default)]
enum Stream {
    #[default]
    Closed,
    Open,
    Lingering {
        until: Moment,
    },
    Failed {
        retry_at: Moment,
    },
}

impl Listener {
    pub fn adjust(&mut self, has_waiters: bool, is_closing: bool, context: &mut Context) -> Option<Action> {
        let (now, mut action) = (context.now, None);
        if matches!(self.stream, Stream::Failed { retry_at } if retry_at <= now) {
            self.stream = Stream::Closed;
        }
        self.stream = match self.stream {
            Stream::Closed if has_waiters => {
                action = Some(Action::Listen);
                Stream::Open
            }
            Stream::Open | Stream::Lingering { .. } if has_waiters => Stream::Open,
            Stream::Open if !is_closing => Stream::Lingering { until: now + LINGER },
            Stream::Lingering { until } if now < until && !is_closing => Stream::Lingering { until },
            Stream::Open | Stream::Lingering { .. } => {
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
            Stream::Closed | Stream::Open => None,
        }
    }
}
