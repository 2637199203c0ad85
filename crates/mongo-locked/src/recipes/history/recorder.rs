//! Writing one run into its job's history.
//!
//! A task of its own does the writing, so the job need not wait for it and never fails by it. The task outlasts an
//! outage, since a run that is never heard of again counts as dead and is repeated. Whatever it has not written by the
//! release goes into the lock with that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use mongo_locked_core::call::Origin;
use mongo_locked_core::error::{LossReason, Result};
use mongo_locked_core::rules::run::{Remarks, RunOutcome, RunRecord};
use mongo_locked_core::rules::side::SideChange;
use tokio::sync::{mpsc, oneshot};

use super::attempt::Attempt;
use super::reading::{Reading, displaced};
use crate::engine::{Lease, telemetry};

const GIVE_UP_AFTER: Duration = Duration::from_hours(24);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Dropping it before the run has ended says that the run was cancelled, unless it had lost its lease.
pub(crate) struct Recorder {
    run: Arc<Subject>,
    notes: mpsc::UnboundedSender<Note>,
    has_ended: AtomicBool,
}

/// The run that is being recorded.
struct Subject {
    lease: Lease,
    start: RunRecord,
}

struct Note {
    record: RunRecord,
    /// Dropped once the note is written or given up.
    handled: Option<oneshot::Sender<()>>,
}

struct Writer {
    run: Arc<Subject>,
    /// For an attempt at a tick, whose end changes the tick's progress.
    reading: Option<Reading>,
    origin: Option<Origin>,
}

impl Recorder {
    /// For an attempt at a tick, whose start has been sent to the history already.
    pub fn of_attempt(lease: &Lease, start: RunRecord, reading: Reading) -> Self {
        Self::new(lease, start, Some(reading))
    }

    /// For any other run, which starts now. The future ends when that is written.
    pub fn of_run(lease: &Lease, holder: Arc<str>) -> (Self, oneshot::Receiver<()>) {
        let started_at = lease.server_clock.earliest_at(lease.engine().now());
        let recorder = Self::new(lease, RunRecord::new(holder, lease.token(), started_at), None);
        let written = recorder.send(recorder.run.start.clone());
        (recorder, written)
    }

    /// Says how the run has ended, whether or not the future is polled. A later note replaces an earlier one.
    pub fn note(&self, outcome: RunOutcome, remarks: &Remarks) -> oneshot::Receiver<()> {
        self.has_ended.store(true, Ordering::Relaxed);
        self.send(self.run.ended(outcome, remarks, self.run.lease.is_used()))
    }

    fn new(lease: &Lease, start: RunRecord, reading: Option<Reading>) -> Self {
        lease.set_unrecorded(&start);
        let run = Arc::new(Subject { lease: lease.clone(), start });
        let (notes, inbox) = mpsc::unbounded_channel();
        run.lease
            .engine()
            .spawn(Writer { run: run.clone(), reading, origin: telemetry::origin() }.run(inbox));
        Self { run, notes, has_ended: false.into() }
    }

    fn send(&self, record: RunRecord) -> oneshot::Receiver<()> {
        let (handled, written) = oneshot::channel();
        drop(self.notes.send(Note { record, handled: Some(handled) }));
        self.run.lease.engine().settle();
        written
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if *self.has_ended.get_mut() {
            return;
        }
        match self.run.lease.loss().filter(|_| self.run.lease.is_used()) {
            Some(loss) => self.note(outcome_of(loss), &because(describe_loss(loss))),
            None => self.note(RunOutcome::Interrupted, &because("it was cancelled")),
        };
    }
}

impl Subject {
    fn ended(&self, outcome: RunOutcome, remarks: &Remarks, has_begun: bool) -> RunRecord {
        let attempt = Attempt::of(&self.lease);
        let clock = attempt.as_ref().map_or(self.lease.server_clock, |attempt| attempt.clock);
        let now = self.lease.engine().now();
        let mut record = self.start.clone().ended(outcome, remarks, clock.earliest_at(now));
        if let Some(attempt) = attempt {
            attempt.ended_at.get_or_init(|| now);
            record.is_refunded = outcome == RunOutcome::Interrupted && attempt.refund(has_begun);
        }
        self.lease.set_unrecorded(&record);
        record
    }
}

impl Writer {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Note>) {
        let run = self.run.clone();
        let (mut ended, mut is_running) = (std::pin::pin!(run.lease.ended(false).fuse()), true);
        let mut unwritten = Some(run.lease.engine().last_write());
        loop {
            let note = tokio::select! {
                biased;
                note = inbox.recv() => note,
                // A body that hangs would never say that it has lost its lease. It may also be about to begin.
                reason = &mut ended, if is_running => match reason {
                    LossReason::Released => continue,
                    reason => {
                        let record = run.ended(outcome_of(reason), &because(describe_loss(reason)), true);
                        Some(Note { record, handled: None })
                    }
                },
            };
            let Some(note) = note else { return };
            is_running = note.record.finished_at.is_none();
            self.keep_trying(note).await;
            unwritten.take_if(|_| !is_running);
        }
    }

    async fn keep_trying(&mut self, mut note: Note) {
        let engine = self.run.lease.engine().clone();
        let give_up_at = engine.now() + GIVE_UP_AFTER;
        while let Err(error) = self.write(&note.record).await {
            if !error.is_transient() || engine.is_closed() || engine.now() > give_up_at {
                let warning = format!("a run could not be written to its history: {error}");
                return engine.warn_from(self.origin.clone(), warning);
            }
            // While a test store's clock stands still, neither the retry nor the end of the job's patience would come.
            note.handled.take_if(|_| engine.has_manual_clock());
            engine.sleep(PAUSE_AFTER_FAILURE).await;
        }
        self.run.lease.on_recorded(&note.record);
    }

    async fn write(&mut self, record: &RunRecord) -> Result<()> {
        let (lease, engine) = (&self.run.lease, self.run.lease.engine());
        let Some(reading) = &mut self.reading else {
            let save = || SideChange::Run { run: Arc::new(record.clone()), revision: engine.unique_id() };
            // The first two runs of a job may both try to make its history.
            if engine.change_side(&lease.name, save()).await?
                || engine.change_side(&lease.name, save()).await?
            {
                return Ok(());
            }
            return Err(displaced(&lease.name));
        };
        let saved = reading.edit(|history, _| {
            history.put(record.clone());
            Some(())
        });
        saved.await.map(drop)
    }
}

/// What a loss makes of a run. A client that closes without waiting for a body has interrupted it.
pub(crate) fn outcome_of(loss: LossReason) -> RunOutcome {
    if loss == LossReason::Closed { RunOutcome::Interrupted } else { RunOutcome::Lost }
}

pub(crate) fn describe_loss(reason: LossReason) -> String {
    format!("the lease was lost: {reason}")
}

pub(crate) fn because(error: impl Into<String>) -> Remarks {
    Remarks { error: Some(error.into()), ..Remarks::default() }
}
