//! This process's own children. It may have several watchdogs at once, and one wait collects them all.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait, waitpid};

use super::family;

/// Listing the children means reading every process, which hundreds of commands that start together must not each do.
const LISTING_LIFE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Children {
    /// Each with the flag that says when it has been reaped.
    watchdogs: HashMap<Pid, Arc<AtomicBool>>,
    listing: Option<(Instant, Arc<HashSet<Pid>>)>,
}

/// One watchdog, as its parent knows it.
pub struct WatchdogProcess {
    pid: Pid,
    is_reaped: Arc<AtomicBool>,
    /// The children from before it, such as what an earlier command has left running, or the `tee` of a shell's
    /// `> >(tee log)`, which we inherited across an `exec`.
    strangers: Arc<HashSet<Pid>>,
}

fn children() -> MutexGuard<'static, Children> {
    static CHILDREN: LazyLock<Mutex<Children>> = LazyLock::new(Mutex::default);

    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Call this before a watchdog starts.
pub fn present() -> Arc<HashSet<Pid>> {
    let Children { watchdogs, listing } = &mut *children();
    listing.take_if(|(at, _)| watchdogs.is_empty() || at.elapsed() > LISTING_LIFE);
    listing.get_or_insert_with(|| (Instant::now(), family::children().into())).1.clone()
}

/// Collects every child that has ended, adopted ones too, and resumes any watchdog that has been paused.
pub fn reap() {
    let watchdogs = &mut children().watchdogs;
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        if !status.stopped() {
            watchdogs.remove(&pid).inspect(|is_reaped| is_reaped.store(true, Ordering::Relaxed));
        } else if watchdogs.contains_key(&pid) {
            kill_process(pid, Signal::CONT).unwrap_or_default();
        }
    }
}

impl WatchdogProcess {
    pub fn new(pid: Pid, strangers: Arc<HashSet<Pid>>) -> Self {
        Self { pid, is_reaped: children().watchdogs.entry(pid).or_default().clone(), strangers }
    }

    /// Until it is reaped, after which the id may be someone else's.
    pub fn pid(&self) -> Option<Pid> {
        (!self.is_reaped.load(Ordering::Relaxed)).then_some(self.pid)
    }

    /// Whether this child of ours belongs to the command. The watchdog adopts its orphans, and only after its death do we.
    pub fn stands_for(&self, child: Pid) -> bool {
        match self.pid() {
            Some(watchdog) => child == watchdog,
            None => !self.strangers.contains(&child) && !children().watchdogs.contains_key(&child),
        }
    }

    pub fn end(self) {
        if let Some(pid) = self.pid() {
            children().watchdogs.remove(&pid);
            kill_process(pid, Signal::KILL).unwrap_or_default();
            retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty())).unwrap_or_default();
        }
    }
}
