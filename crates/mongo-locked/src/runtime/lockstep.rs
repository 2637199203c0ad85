//! Keeps a Rust test and the engine's thread in step, for the clients of one test store.
//!
//! A paused tokio runtime jumps to its next timer whenever it has nothing to do, which includes waiting for another
//! thread. So a caller that gives the engine something to do blocks until the engine has done it, and never has to wait.
//! In the other direction, the store's clock stands still until the callers that the engine has woken have run.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Wake, Waker};

use super::platform::{idle, is_among_engine_tasks, wait_for};
use crate::sync::Locking;

#[derive(Default)]
pub(crate) struct Lockstep {
    /// How often a caller has given the engine something to do.
    steps: AtomicU64,
    sleepers: Mutex<Vec<Weak<Sleeper>>>,
}

/// A schedule or an election. It runs on whichever thread the test gives it, and has work from the time that it is woken
/// until the end of its next poll.
pub(crate) struct Sleeper {
    wakes: AtomicU64,
    wakes_handled: AtomicU64,
}

impl Lockstep {
    /// Blocks until the engine has nothing left to do at the present time.
    pub fn settle(&self) {
        if !is_among_engine_tasks() {
            self.steps.fetch_add(1, SeqCst);
            drop(wait_for(idle()));
        }
    }

    /// It starts with work, since its first look at the lock is still to come.
    pub fn new_sleeper(&self) -> Arc<Sleeper> {
        let sleeper = Arc::new(Sleeper { wakes: 1.into(), wakes_handled: 0.into() });
        self.sleepers.locked().push(Arc::downgrade(&sleeper));
        sleeper
    }

    /// Lets the callers run until they all wait again. Those that take too long join the `slow`, which are not waited for.
    /// It yields to the tasks on this thread, unless it `blocks`: tokio would wait for the blocked thread to wake it.
    #[cfg(feature = "testing")]
    pub async fn let_callers_run(&self, slow: &mut Vec<Arc<Sleeper>>, blocks: bool) {
        /// For a body that blocks its thread, or a schedule that nobody runs.
        const PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

        let started = std::time::Instant::now();
        loop {
            self.settle();
            let steps = self.steps.load(SeqCst);
            if !blocks {
                tokio::task::yield_now().await;
            }
            let mut awake: Vec<_> = self.sleepers.locked().iter().filter_map(Weak::upgrade).collect();
            awake.retain(|sleeper| {
                sleeper.has_work() && !slow.iter().any(|other| Arc::ptr_eq(other, sleeper))
            });
            if awake.is_empty() && self.steps.load(SeqCst) == steps {
                return;
            }
            if started.elapsed() > PATIENCE {
                slow.extend(awake.into_iter().inspect(|sleeper| sleeper.rest()));
                return;
            }
            std::thread::yield_now();
        }
    }
}

impl Sleeper {
    /// Runs `future` as this sleeper.
    pub async fn run<F: Future>(self: &Arc<Self>, mut future: Pin<&mut F>) -> F::Output {
        let _ended = RestOnDrop(self);
        poll_fn(|context| {
            let wakes = self.wakes.load(SeqCst);
            let waker = Arc::new(CountingWaker(self.clone(), context.waker().clone())).into();
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            self.wakes_handled.fetch_max(wakes, SeqCst);
            poll
        })
        .await
    }

    #[cfg(feature = "testing")]
    fn has_work(&self) -> bool {
        self.wakes_handled.load(SeqCst) < self.wakes.load(SeqCst)
    }

    fn rest(&self) {
        self.wakes_handled.fetch_max(self.wakes.load(SeqCst), SeqCst);
    }
}

struct RestOnDrop<'a>(&'a Sleeper);

impl Drop for RestOnDrop<'_> {
    fn drop(&mut self) {
        self.0.rest();
    }
}

struct CountingWaker(Arc<Sleeper>, Waker);

impl Wake for CountingWaker {
    fn wake(self: Arc<Self>) {
        self.0.wakes.fetch_add(1, SeqCst);
        self.1.wake_by_ref();
    }
}
