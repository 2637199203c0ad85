//! `metrics`: jobs and locks in Prometheus's text format.

use std::cmp::Reverse;
use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use mongo_locked::LockInfo;
use mongo_locked::internal::{JobReport, job_reports, operate};

use crate::exit::{self, Outcome};
use crate::history::end_of;
use crate::inspect::each;
use crate::jobs::Census;
use crate::place::Place;
use crate::show::{lease, printable};

/// A lock for each order would otherwise give Prometheus a series for each order.
const MAX_NAMED_LOCKS: usize = 100;

/// A family of series, whose lines have to stand together.
struct Gauge {
    name: &'static str,
    text: String,
}

struct JobGauges {
    census: Census,
    state: Gauge,
    last_success: Gauge,
    last_failure: Gauge,
    next_tick: Gauge,
    duration: Gauge,
}

#[derive(Default)]
struct LockGauges {
    held: usize,
    waiting: usize,
    /// The locks that have been held the longest, with their numbers of holders and of waiters.
    longest: Vec<(Reverse<Duration>, String, usize, usize)>,
}

pub async fn metrics(place: &Place, prefix: &str) -> Outcome {
    let (engine, mut jobs, mut locks) = (place.visitor()?, JobGauges::new(), LockGauges::default());
    engine.connect().await?;
    let of_jobs = each(job_reports(&engine, prefix), |job| {
        jobs.add(job);
        Ok(())
    });
    let of_locks = each(operate::list(&engine, prefix), |lock| {
        locks.add(lock);
        Ok(())
    });
    let codes = <[u8; 2]>::from(tokio::try_join!(of_jobs, of_locks)?);
    // Half of the jobs would look like all of them. One damaged document does not hide the rest, though.
    if let Some(code) = codes.into_iter().find(|code| ![exit::OK, exit::INCOMPATIBLE].contains(code)) {
        return Ok(code);
    }
    // Not `show::stdout`, which would strip whatever in a name looks like a style.
    let mut out = io::stdout().lock();
    for Gauge { text, .. } in jobs.gauges().into_iter().chain(locks.gauges()) {
        if out.is_terminal() {
            text.lines().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
        } else {
            out.write_all(text.as_bytes())?;
        }
    }
    out.flush()?;
    Ok(codes.into_iter().max().unwrap_or(exit::OK))
}

impl Gauge {
    fn new(name: &'static str, help: &str) -> Self {
        Self { name, text: format!("# HELP mongo_locked_{name} {help}\n# TYPE mongo_locked_{name} gauge\n") }
    }

    fn set(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<String> =
            labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escaped(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        writeln!(self.text, "mongo_locked_{}{labels} {value}", self.name).unwrap_or_default();
    }

    /// A span that is not known gives no series.
    fn set_span(&mut self, name: &str, start: SystemTime, end: Option<SystemTime>) {
        if let Some(end) = end {
            self.set(
                &[("name", name)],
                format_args!("{:.3}", end.duration_since(start).unwrap_or_default().as_secs_f64()),
            );
        }
    }
}

impl JobGauges {
    fn new() -> Self {
        Self {
            census: Census::default(),
            state: Gauge::new("job_state", "Is 1 for the state that the job is in."),
            last_success: Gauge::new(
                "job_last_success_timestamp_seconds",
                "When the last successful run ended.",
            ),
            last_failure: Gauge::new(
                "job_last_failure_timestamp_seconds",
                "When the last failed run ended, or else started.",
            ),
            next_tick: Gauge::new("job_next_tick_timestamp_seconds", "The next tick that is not paused."),
            duration: Gauge::new(
                "job_last_success_duration_seconds",
                "How long the last successful run took.",
            ),
        }
    }

    fn add(&mut self, JobReport { info: job, .. }: &JobReport) {
        self.census.add(job.state);
        self.state.set(&[("name", &job.name), ("state", job.state.code())], 1);
        self.last_success.set_span(&job.name, UNIX_EPOCH, job.last_success.as_ref().map(end_of));
        self.last_failure.set_span(&job.name, UNIX_EPOCH, job.last_failure.as_ref().map(end_of));
        self.next_tick.set_span(&job.name, UNIX_EPOCH, job.next_tick);
        job.last_success
            .iter()
            .for_each(|run| self.duration.set_span(&job.name, run.started_at, run.finished_at));
    }

    fn gauges(self) -> [Gauge; 6] {
        let mut jobs = Gauge::new("jobs", "How many jobs are in each state.");
        self.census.counts().for_each(|(state, count)| jobs.set(&[("state", state.code())], count));
        [jobs, self.state, self.last_success, self.last_failure, self.next_tick, self.duration]
    }
}

impl LockGauges {
    fn add(&mut self, lock: &LockInfo) {
        let holders = || lock.holders.iter().filter(|holder| !holder.expired);
        let held_for = holders().filter_map(|holder| lock.now.duration_since(holder.locked_at?).ok()).max();
        let (holders, waiters) = (holders().count(), lease::all_waiting(lock));
        self.held += usize::from(holders > 0);
        self.waiting += waiters;
        let entry = (Reverse(held_for.unwrap_or_default()), lock.name.clone(), holders, waiters);
        self.longest.insert(self.longest.partition_point(|other| *other < entry), entry);
        self.longest.truncate(MAX_NAMED_LOCKS);
    }

    fn gauges(self) -> [Gauge; 5] {
        let mut held = Gauge::new("locks_held", "How many locks have a holder.");
        let mut waiting = Gauge::new("waiters", "How many wait for any lock.");
        let mut held_for = Gauge::new("lock_held_seconds", "How long the lock's oldest holder has had it.");
        let mut holders = Gauge::new("lock_holders", "How many hold the lock.");
        let mut waiters = Gauge::new("lock_waiters", "How many wait for the lock.");
        held.set(&[], self.held);
        waiting.set(&[], self.waiting);
        for (Reverse(time), name, holding, waiting) in &self.longest {
            held_for.set(&[("name", name)], format_args!("{:.3}", time.as_secs_f64()));
            holders.set(&[("name", name)], holding);
            waiters.set(&[("name", name)], waiting);
        }
        [held, waiting, held_for, holders, waiters]
    }
}
