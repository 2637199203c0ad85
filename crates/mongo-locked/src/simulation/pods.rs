//! Processes that run one schedule, and the rule for its ticks: each ends in a success or in a failure that somebody is
//! told of, and the history says what really happened.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::future::OptionFuture;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::link::Link;
use super::{SECOND, World};
use crate::sync::Locking;
use crate::{Close, Error, Lease, LockRequest, Locks, Recorded, RunError, RunOutcome};

/// How a body behaves.
#[derive(Debug, Clone, Copy)]
pub(super) struct Work {
    pub length: Duration,
    /// It asks for its signal, and returns as soon as that comes.
    pub listens: bool,
    pub fails: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    Close,
    Grace,
    /// Closes with a timeout, and exits right after that.
    Timeout,
    /// Drops the future of the schedule, and then closes.
    Cancel,
    Kill,
}

/// What the bodies really did, and what `on_error` heard.
#[derive(Clone, Default)]
pub(super) struct Ledger(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    bodies: BTreeMap<i64, Body>,
    told: Vec<RunError>,
    killed: Vec<String>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Body {
    pub tick: SystemTime,
    /// Whether it succeeded, if it has worked to its end.
    pub result: Option<bool>,
}

pub(super) struct Pod {
    pub name: String,
    locks: Locks,
    link: Arc<Link>,
    task: JoinHandle<()>,
    ledger: Ledger,
}

impl Ledger {
    pub fn start(
        &self,
        (locks, link): (Locks, Arc<Link>),
        job: impl FnOnce(&Locks) -> LockRequest<String, Recorded>,
        work: impl Fn() -> Work + Send + Sync + 'static,
    ) -> Pod {
        let (ears, ledger) = (self.clone(), self.clone());
        let schedule =
            job(&locks).schedule().unwrap().on_error(move |error| ears.0.locked().told.push(error));
        let task = tokio::spawn(async move { schedule.run(|lease| ledger.work(lease, work())).await });
        Pod { name: locks.0.holder().to_string(), locks, link, task, ledger: self.clone() }
    }

    pub fn bodies(&self) -> Vec<Body> {
        self.0.locked().bodies.values().copied().collect()
    }

    pub fn told(&self) -> Vec<String> {
        self.0.locked().told.iter().map(RunError::to_string).collect()
    }

    /// Holds these ticks and the history against the rule.
    pub async fn audit(&self, world: &World, ticks: &[SystemTime]) {
        let history = world.connect().0.history("x").await.unwrap();
        let Entries { bodies, told, killed } = &*self.0.locked();
        for tick in ticks {
            let has_succeeded = bodies.values().any(|body| body.tick == *tick && body.result == Some(true));
            let covers = |error: &RunError| match error.attempt {
                // The ticks that are missed in a row have one report, which names the last of them.
                None => error.tick >= Some(*tick),
                Some(_) => error.tick == Some(*tick),
            };
            world.check(has_succeeded || told.iter().any(covers), || {
                format!("the tick {tick:?} ended in silence: {bodies:?} {told:?} {history:?}")
            });
        }
        for run in &history {
            let result = bodies.get(&run.token).and_then(|body| body.result);
            let is_true = match run.outcome {
                RunOutcome::Succeeded => result == Some(true),
                RunOutcome::Failed => result == Some(false),
                RunOutcome::Died => killed.contains(&run.holder),
                _ => true,
            };
            world.check(is_true, || format!("the history has {run:?} for a body that gave {result:?}"));
        }
    }

    async fn work(&self, lease: Lease, Work { length, listens, fails }: Work) -> Result<(), Error> {
        let mut body = Body { tick: lease.tick().unwrap(), result: None };
        self.0.locked().bodies.insert(lease.token(), body);
        tokio::select! {
            biased;
            Some(_) = OptionFuture::from(listens.then(|| lease.lost())) => return Ok(()),
            () = sleep(length) => body.result = Some(!fails),
        }
        self.0.locked().bodies.insert(lease.token(), body);
        if fails { Err(Error::invalid("no paper")) } else { Ok(()) }
    }
}

impl Pod {
    /// Returns when the process has gone.
    pub async fn stop(self, how: Stop) {
        match how {
            Stop::Close => self.locks.close().await,
            Stop::Grace => self.locks.close_with(Close::new().grace(SECOND * 5)).await,
            Stop::Timeout => self.locks.close_with(Close::new().timeout(SECOND * 5)).await,
            Stop::Cancel => {
                self.task.abort();
                tokio::task::yield_now().await;
                self.locks.close().await;
            }
            Stop::Kill => {}
        }
        // An exit waits this long for the writes under way, which a link that loses them makes too short.
        if how != Stop::Kill {
            sleep(SECOND).await;
        }
        if how == Stop::Kill || self.link.has_faults() {
            self.ledger.0.locked().killed.push(self.name);
        }
        self.link.go_silent(Duration::MAX);
        self.task.abort();
        drop(self.locks.close());
    }
}
