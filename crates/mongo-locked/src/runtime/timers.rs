//! A clock that its owner sets, and the tasks that wait for it.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use mongo_locked_core::rules::time::Moment;

use crate::sync::Locking;

pub(crate) struct Timers(Mutex<TimerQueue>);

struct TimerQueue {
    now: Moment,
    made: u64,
    waiting: BTreeMap<(Moment, u64), Waker>,
}

pub(crate) struct Timer {
    timers: Arc<Timers>,
    key: (Moment, u64),
}

impl Timers {
    pub fn starting_at(now: Moment) -> Arc<Self> {
        Arc::new(Self(Mutex::new(TimerQueue { now, made: 0, waiting: BTreeMap::new() })))
    }

    pub fn now(&self) -> Moment {
        self.0.locked().now
    }

    /// When the first task that waits is due.
    pub fn next(&self) -> Option<Moment> {
        self.0.locked().waiting.first_key_value().map(|((at, _), _)| *at)
    }

    /// Wakes the tasks that are due by then. The clock never goes back.
    pub fn move_to(&self, now: Moment) {
        let mut queue = self.0.locked();
        queue.now = queue.now.max(now);
        let later = queue.waiting.split_off(&(now, u64::MAX));
        let due = std::mem::replace(&mut queue.waiting, later);
        drop(queue);
        due.into_values().for_each(Waker::wake);
    }

    pub fn sleep_until(self: &Arc<Self>, at: Moment) -> Timer {
        let mut queue = self.0.locked();
        queue.made += 1;
        Timer { timers: self.clone(), key: (at, queue.made) }
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut queue = self.timers.0.locked();
        if self.key.0 <= queue.now {
            return Poll::Ready(());
        }
        queue.waiting.insert(self.key, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.timers.0.locked().waiting.remove(&self.key);
    }
}
