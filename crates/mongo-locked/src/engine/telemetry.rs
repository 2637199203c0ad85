//! Reports what happens to `tracing` and to the `metrics` facade.
//!
//! Subscribers and recorders are the application's code, which may block or panic, so they never run on the engine's
//! thread. A report about a call's answer is emitted by the task that awaits it. The rest go to a thread of their own, which
//! emits each inside the span where its call was made.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use metrics::{counter, histogram};
use mongo_locked_core::call::{Origin, Report, Traced};
use mongo_locked_core::error::Error;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Span, dispatcher};

use crate::runtime::is_among_engine_tasks;
use crate::runtime::process::PerProcess;

const TARGET: &str = "mongo_locked";

/// While a subscriber is blocked, reports beyond this many are dropped.
const MOST_BACKLOG: usize = 100_000;

/// For the Node addon and the command line. It is called by the task that awaits the report's answer, if there is one, and
/// otherwise by the engine, so it must not block.
pub type Observer = Arc<dyn Fn(&Report) + Send + Sync>;

/// A report that has yet to be emitted. If it is dropped, the telemetry thread emits it.
pub(crate) struct Pending(Option<(Traced, Option<Observer>)>);

/// The [`Origin`] of a call.
struct CallersSpan(Span);

/// What the telemetry thread is asked to do.
enum Chore {
    Emit(Traced),
    Close(Span),
}

impl Pending {
    pub const NONE: Self = Self(None);

    pub fn new(report: Option<Traced>, observer: Option<&Observer>) -> Self {
        Self(report.map(|report| (report, observer.cloned())))
    }

    pub fn warning(message: Option<String>, observer: Option<&Observer>) -> Self {
        Self::new(
            message.map(|message| Traced { report: Report::Warning { message }, origin: None }),
            observer,
        )
    }

    /// Emits the report on this thread, in whichever span that is in.
    pub fn emit(mut self) {
        if let Some(traced) = self.observed() {
            guarded(|| emit(&traced.report));
        }
    }

    fn observed(&mut self) -> Option<Traced> {
        let (traced, observer) = self.0.take()?;
        observer.inspect(|observer| observer(&traced.report));
        // WebAssembly has no thread for them, and no Rust application to subscribe.
        cfg!(not(target_family = "wasm")).then_some(traced)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(traced) = self.observed() {
            Chore::Emit(traced).send();
        }
    }
}

impl CallersSpan {
    /// Makes the span's subscriber this thread's default, which it may be only on the caller's, as in a test.
    fn with_its_subscriber(&mut self, work: impl FnOnce(&mut Span)) {
        if let Some(subscriber) = self.0.with_subscriber(|(_, subscriber)| subscriber.clone()) {
            dispatcher::with_default(&subscriber, || work(&mut self.0));
        }
    }
}

/// Letting go of a span may close it, which calls its subscriber. A registry then closes the parent through the default one.
impl Drop for CallersSpan {
    fn drop(&mut self) {
        if is_among_engine_tasks() {
            Chore::Close(std::mem::replace(&mut self.0, Span::none())).send();
        } else {
            self.with_its_subscriber(|span| *span = Span::none());
        }
    }
}

impl Chore {
    fn send(self) {
        static THREAD: PerProcess<(mpsc::Sender<Chore>, Arc<AtomicUsize>)> = PerProcess::new();

        let Ok((chores, backlog)) = THREAD.get_or_try_init(start_thread) else { return };
        if matches!(self, Self::Close(_)) || backlog.load(Ordering::Relaxed) < MOST_BACKLOG {
            backlog.fetch_add(1, Ordering::Relaxed);
            drop(chores.send(self));
        }
    }

    fn carry_out(self) {
        match self {
            Self::Emit(Traced { report, origin }) => {
                match origin.as_deref().and_then(|any| any.downcast_ref()) {
                    Some(CallersSpan(span)) => {
                        CallersSpan(span.clone()).with_its_subscriber(|span| span.in_scope(|| emit(&report)));
                    }
                    None => emit(&report),
                }
            }
            Self::Close(span) => drop(CallersSpan(span)),
        }
    }
}

/// The span that the caller is in, which then stays open until the call's last report.
pub(crate) fn origin() -> Option<Origin> {
    let span = (!is_among_engine_tasks()).then(Span::current).filter(|span| !span.is_disabled())?;
    Some(Arc::new(CallersSpan(span)))
}

/// For an error that no caller will ever see, and that must not pass in silence.
pub(crate) fn raise_error(lock: Option<&str>, message: &str) {
    guarded(|| {
        if tracing::event_enabled!(target: TARGET, Level::ERROR) {
            tracing::error!(target: TARGET, lock, "{message}");
        } else {
            print_line(message);
        }
    });
}

/// For a locked function that has no way to tell its caller that the lock was busy.
pub(crate) fn report_skip(busy: &Error) {
    guarded(|| tracing::info!(target: TARGET, lock = busy.lock(), reason = %busy, "skipped"));
}

fn print_line(message: &str) {
    let line = format!("mongo-locked: {}\n", message.replace(['\r', '\n'], " "));
    // Unlike `eprintln!`, this cannot panic.
    drop(std::io::stderr().write_all(line.as_bytes()));
}

/// The panic hook has shown the message, and a broken subscriber is no reason to fail a lock.
pub(crate) fn guarded(call_subscriber: impl FnOnce()) {
    drop(catch_unwind(AssertUnwindSafe(call_subscriber)));
}

/// Asks only for the most verbose level that any subscriber has, which runs none of their code.
pub(super) fn wants_transitions() -> bool {
    LevelFilter::current() == LevelFilter::TRACE
}

fn start_thread() -> std::io::Result<(mpsc::Sender<Chore>, Arc<AtomicUsize>)> {
    let ((sender, chores), backlog) = (mpsc::channel::<Chore>(), Arc::new(AtomicUsize::new(0)));
    let counted = backlog.clone();
    std::thread::Builder::new().name("mongo-locked-telemetry".to_owned()).spawn(move || {
        for chore in chores {
            counted.fetch_sub(1, Ordering::Relaxed);
            guarded(|| chore.carry_out());
        }
    })?;
    Ok((sender, backlog))
}

// Lock names are unbounded, so they are never metric labels.
fn emit(report: &Report) {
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
