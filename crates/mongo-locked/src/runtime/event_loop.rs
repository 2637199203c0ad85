//! The engine's tasks in the npm package's WebAssembly build. JavaScript runs them when it is asked to, so they stand
//! still while its event loop is blocked.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use async_task::Runnable;
use futures_util::FutureExt;
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::time::Moment;
use tokio::sync::{Notify, oneshot};
use wasm_bindgen::prelude::wasm_bindgen;

use super::timers::{Timer, Timers};
use crate::sync::Locking;

// See npm/src/bridge/wasm-host.ts.
#[wasm_bindgen(raw_module = "./wasm-host.js")]
extern "C" {
    #[wasm_bindgen(js_name = runSoon)]
    fn run_soon();
    #[wasm_bindgen(js_name = uptime)]
    fn uptime_in_seconds() -> f64;
    #[wasm_bindgen(js_name = wallClock)]
    fn wall_clock_in_seconds() -> f64;
    #[wasm_bindgen(js_name = hostName)]
    pub(crate) fn host_name() -> String;
    pub(crate) fn pid() -> u32;
}

/// The tasks that other tasks have woken. As in tokio they go first, so the engine acts on one call before it sees the next.
static READY: Mutex<VecDeque<Runnable>> = Mutex::new(VecDeque::new());
static FROM_JAVASCRIPT: Mutex<VecDeque<Runnable>> = Mutex::new(VecDeque::new());
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static TIMERS: LazyLock<Arc<Timers>> = LazyLock::new(|| Timers::starting_at(Moment::ORIGIN));
static IDLE: Notify = Notify::const_new();

#[derive(Clone)]
pub(crate) struct Executor;

#[allow(clippy::unused_self, clippy::unnecessary_wraps, reason = "the signatures are the native executor's")]
impl Executor {
    pub fn shared() -> Result<Self> {
        Ok(Self)
    }

    pub fn current() -> Self {
        Self
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let (runnable, task) = async_task::spawn(task, |runnable| {
            if IS_RUNNING.load(Ordering::Relaxed) {
                READY.locked().push_back(runnable);
            } else {
                FROM_JAVASCRIPT.locked().push_back(runnable);
                run_soon();
            }
        });
        runnable.schedule();
        task.detach();
    }

    pub fn sleep(&self, duration: Duration) -> Timer {
        TIMERS.sleep_until(now() + duration)
    }
}

/// Runs tasks until none is ready, and gives the time until the next timer.
pub fn run_ready_tasks() -> Option<Duration> {
    let next = || READY.locked().pop_front().or_else(|| FROM_JAVASCRIPT.locked().pop_front());
    let next_due = || {
        TIMERS.move_to(now());
        next()
    };
    let next_once_idle = || {
        IDLE.notify_waiters();
        next()
    };
    IS_RUNNING.store(true, Ordering::Relaxed);
    while let Some(task) = next().or_else(next_due).or_else(next_once_idle) {
        task.run();
    }
    IS_RUNNING.store(false, Ordering::Relaxed);
    TIMERS.next().map(|at| at - now())
}

pub(crate) fn is_among_engine_tasks() -> bool {
    IS_RUNNING.load(Ordering::Relaxed)
}

/// Ends when no other of the engine's tasks is ready to run.
pub(crate) async fn idle() {
    IDLE.notified().await;
}

/// Runs `work` among the engine's tasks, to its end. It must wait for nothing but those tasks.
#[expect(clippy::missing_errors_doc, reason = "for the Node addon only")]
pub fn wait_for<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T> {
    let (sender, mut result) = oneshot::channel();
    Executor.spawn(work.map(|result| drop(sender.send(result))));
    run_ready_tasks();
    result.try_recv().map_err(|_| Error::new(ErrorKind::Unavailable, "a task would block, which is a bug"))
}

fn now() -> Moment {
    Moment::ORIGIN + uptime()
}

pub(crate) fn since_1970() -> Duration {
    Duration::try_from_secs_f64(wall_clock_in_seconds()).unwrap_or_default()
}

pub(crate) fn uptime() -> Duration {
    Duration::try_from_secs_f64(uptime_in_seconds()).unwrap_or_default()
}
