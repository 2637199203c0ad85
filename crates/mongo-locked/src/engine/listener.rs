//! Keeps one stream of notices open while the client has waiters, and none otherwise.

use std::time::Duration;

use futures_util::stream::{BoxStream, StreamExt};

use crate::rules::time::Moment;
use crate::store::{Notice, Store};

/// A stream outlasts its last waiter this long, since a contended lock soon has another.
const LINGER: Duration = Duration::from_secs(2);

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_mins(1);

pub(super) struct Listener {
    stream: Option<BoxStream<'static, Notice>>,
    listening: bool,
    idle_since: Option<Moment>,
    retry_at: Moment,
    retry_delay: Duration,
}

impl Listener {
    pub fn new() -> Self {
        Self {
            stream: None,
            listening: false,
            idle_since: None,
            retry_at: Moment::ORIGIN,
            retry_delay: FIRST_RETRY,
        }
    }

    /// Whether waiters can count on notices instead of polling.
    pub fn is_listening(&self) -> bool {
        self.listening
    }

    /// Opens or closes the stream, and returns when to be called again.
    pub fn adjust(&mut self, store: &Store, client: &str, has_waiters: bool, now: Moment) -> Moment {
        self.idle_since = if has_waiters { None } else { self.idle_since.or(Some(now)) };
        match (self.idle_since, &self.stream) {
            (None, None) if now < self.retry_at => return self.retry_at,
            (None, None) => self.stream = Some(store.watch(client)),
            (Some(since), Some(_)) if now < since + LINGER => return since + LINGER,
            (Some(_), Some(_)) => self.stop(),
            (None, Some(_)) | (Some(_), None) => {}
        }
        Moment::NEVER
    }

    pub fn stop(&mut self) {
        self.stream = None;
        self.listening = false;
    }

    /// The next notice, or `None` when the stream has been refused or has broken. Safe to cancel.
    pub async fn next(&mut self) -> Option<Notice> {
        let Some(stream) = &mut self.stream else { return std::future::pending().await };
        let notice = stream.next().await;
        match notice {
            Some(Notice::Listening) => (self.listening, self.retry_delay) = (true, FIRST_RETRY),
            Some(Notice::Wake(..)) => {}
            None => {
                self.stop();
                self.retry_at = crate::clock::now() + self.retry_delay;
                self.retry_delay = (self.retry_delay * 2).min(LAST_RETRY);
            }
        }
        notice
    }
}
