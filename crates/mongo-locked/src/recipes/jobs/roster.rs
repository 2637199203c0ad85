//! The schedules that one client runs, and the one task that hears of notifications for all of them.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::TryStreamExt;
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::side::{SideDocument, SideKind};
use mongo_locked_spec::cron::Timetable;
use tokio::sync::{Notify, Semaphore, watch};

use crate::engine::{Engine, Phase};
use crate::recipes::scan::pages;
use crate::sync::Locking;

/// A trigger is to be taken within 5 s, even if one poll is slow.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Roster {
    jobs: Mutex<HashMap<Name, Job>>,
    /// Changed only while `jobs` is locked, or to true.
    is_listening: AtomicBool,
    /// Wakes the task that listens, which would otherwise keep the client running.
    emptied: Notify,
    slots: OnceLock<Arc<Semaphore>>,
}

struct Job {
    timetable: Timetable,
    schedules: usize,
    notified: watch::Sender<()>,
}

/// Takes its schedule off the roster when it is dropped.
pub(super) struct Entry(Arc<Roster>, Name);

impl Roster {
    /// Also gives what signals the job's notifications.
    pub fn enter(
        self: &Arc<Self>,
        name: &Name,
        timetable: &Timetable,
    ) -> Result<(Entry, watch::Receiver<()>)> {
        let mut jobs = self.jobs.locked();
        let new = || Job { timetable: timetable.clone(), schedules: 0, notified: watch::Sender::default() };
        let job = jobs.entry(name.clone()).or_insert_with(new);
        if job.timetable != *timetable {
            const CLASH: &str = "this client has a schedule of that name with other ticks, and each would skip some \
                of the other's. Give each its own name, or stop the first";
            return Err(Error::invalid(CLASH).about(name));
        }
        job.schedules += 1;
        Ok((Entry(self.clone(), name.clone()), job.notified.subscribe()))
    }

    pub fn names(&self) -> usize {
        self.jobs.locked().len()
    }

    /// One for each run that the client's `max_jobs` allows.
    pub fn slots(&self, engine: &Engine) -> Arc<Semaphore> {
        let most = engine.max_jobs().map_or(Semaphore::MAX_PERMITS, |most| most as usize);
        self.slots.get_or_init(|| Arc::new(Semaphore::new(most))).clone()
    }

    /// Has notifications passed on for as long as there are schedules. The client must have connected.
    pub fn listen(self: &Arc<Self>, engine: &Engine) {
        if !self.is_listening.swap(true, Ordering::Relaxed) {
            engine.spawn(self.clone().pass_on_notifications(engine.clone()));
        }
    }

    async fn pass_on_notifications(self: Arc<Self>, engine: Engine) {
        let (mut signal, mut heard) = (engine.notifications(), HashSet::new());
        let mut listen = async || {
            // The schedules report an outage themselves.
            let has_read = self.read(&engine, &mut heard).await.is_ok();
            match signal.as_mut().filter(|_| has_read) {
                Some(signal) => signal.changed().await.unwrap_or_default(),
                None => engine.sleep(POLL_INTERVAL).await,
            }
        };
        while self.keeps_listening() {
            tokio::select! {
                biased;
                () = engine.reaches(Phase::Draining) => return,
                () = self.emptied.notified() => {}
                () = listen() => {}
            }
        }
    }

    fn keeps_listening(&self) -> bool {
        let jobs = self.jobs.locked();
        self.is_listening.store(!jobs.is_empty(), Ordering::Relaxed);
        !jobs.is_empty()
    }

    /// Wakes the schedules whose notifications are not among those that were `heard` the last time.
    async fn read(&self, engine: &Engine, heard: &mut HashSet<Arc<str>>) -> Result<()> {
        let (mut pages, mut present) = (pages(engine, Some(SideKind::Notification), ""), HashSet::new());
        while let Some(page) = pages.try_next().await? {
            let jobs = self.jobs.locked();
            for snapshot in page {
                if let (Some(job), Some(SideDocument::Notification(id))) =
                    (jobs.get(&snapshot.name), snapshot.side)
                {
                    job.notified.send_if_modified(|()| !heard.contains(&id));
                    present.insert(id);
                }
            }
        }
        *heard = present;
        Ok(())
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Self(roster, name) = self;
        let mut jobs = roster.jobs.locked();
        match jobs.get_mut(name) {
            Some(Job { schedules: count @ 2.., .. }) => *count -= 1,
            _ => drop(jobs.remove(name)),
        }
        if jobs.is_empty() {
            roster.emptied.notify_one();
        }
    }
}
