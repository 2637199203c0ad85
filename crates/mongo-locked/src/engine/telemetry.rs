//! Reports what happens to `tracing` and to the `metrics` facade.
//!
//! Subscribers and recorders are the application's code, which may block or panic, so they never run on the engine's
//! thread. A report about a call's answer is emitted by the task that awaits it. The rest go to a thread of their own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use metrics::{counter, histogram};
use mongo_locked_core::call::Report;
use tracing::level_filters::LevelFilter;

use crate::runtime::process::PerProcess;

/// While a subscriber is blocked, reports beyond this many are dropped.
const MOST_BACKLOG: usize = 100_000;

/// For the Node addon and the command line. It is called by the task that awaits the report's answer, if there is one, and
/// otherwise by the engine, so it must not block.
pub type Observer = Arc<dyn Fn(&Report) + Send + Sync>;

/// A report that has yet to be emitted. If it is dropped, the telemetry thread emits it.
pub(crate) struct Pending(Option<(Report, Option<Observer>)>);

impl Pending {
    pub fn new(report: Option<Report>, observer: Option<&Observer>) -> Self {
        Self(report.map(|report| (report, observer.cloned())))
    }

    /// Emits the report on this thread.
    pub fn emit(mut self) {
        if let Some(report) = self.observed() {
            // The panic hook has shown the message, and a broken subscriber is no reason to fail a lock.
            drop(catch_unwind(AssertUnwindSafe(|| emit(&report))));
        }
    }

    fn observed(&mut self) -> Option<Report> {
        let (report, observer) = self.0.take()?;
        observer.inspect(|observer| observer(&report));
        // WebAssembly has no thread for them, and no Rust application to subscribe.
        cfg!(not(target_family = "wasm")).then_some(report)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        static THREAD: PerProcess<(mpsc::Sender<Report>, Arc<AtomicUsize>)> = PerProcess::new();

        let Some(report) = self.observed() else { return };
        let Ok((reports, backlog)) = THREAD.get_or_try_init(start_thread) else { return };
        if backlog.load(Ordering::Relaxed) < MOST_BACKLOG {
            backlog.fetch_add(1, Ordering::Relaxed);
            drop(reports.send(report));
        }
    }
}

/// Asks only for the most verbose level that any subscriber has, which runs none of their code.
pub(super) fn wants_transitions() -> bool {
    LevelFilter::current() == LevelFilter::TRACE
}

fn start_thread() -> std::io::Result<(mpsc::Sender<Report>, Arc<AtomicUsize>)> {
    let ((sender, reports), backlog) = (mpsc::channel(), Arc::new(AtomicUsize::new(0)));
    let counted = backlog.clone();
    std::thread::Builder::new().name("mongo-locked-telemetry".to_owned()).spawn(move || {
        for report in reports {
            counted.fetch_sub(1, Ordering::Relaxed);
            Pending::new(Some(report), None).emit();
        }
    })?;
    Ok((sender, backlog))
}

// Lock names are unbounded, so they are never metric labels.
fn emit(report: &Report) {
    const TARGET: &str = "mongo_locked";
    match *report {
        Report::Acquired { ref lock, token, waited } => {
            counter!("mongo_locked_acquired_total").increment(1);
            histogram!("mongo_locked_wait_seconds", "outcome" => "acquired").record(waited);
            tracing::debug!(target: TARGET, lock = &**lock, token, ?waited, "acquired");
        }
        Report::Busy { ref lock, ref holder, waited } => {
            counter!("mongo_locked_busy_total").increment(1);
            histogram!("mongo_locked_wait_seconds", "outcome" => "busy").record(waited);
            tracing::debug!(target: TARGET, lock = &**lock, holder = holder.as_deref(), ?waited, "busy");
        }
        Report::Released { ref lock, token, held } => {
            counter!("mongo_locked_released_total").increment(1);
            histogram!("mongo_locked_hold_seconds", "outcome" => "released").record(held);
            tracing::debug!(target: TARGET, lock = &**lock, token, ?held, "released");
        }
        Report::Lost { ref lock, token, held, reason } => {
            counter!("mongo_locked_lost_total", "reason" => reason.code()).increment(1);
            histogram!("mongo_locked_hold_seconds", "outcome" => "lost").record(held);
            tracing::warn!(target: TARGET, lock = &**lock, token, ?held, reason = reason.code(), "lost");
        }
        Report::RenewalFailed { ref lock, token, ref error } => {
            counter!("mongo_locked_renewal_failed_total").increment(1);
            tracing::warn!(target: TARGET, lock = &**lock, token, %error, "renewal failed");
        }
        Report::Warning { ref message } => tracing::warn!(target: TARGET, "{message}"),
        Report::Transition { ref lock, claim, from, to } => {
            tracing::trace!(target: TARGET, lock = &**lock, claim = claim.0, from, to, "transition");
        }
    }
}
