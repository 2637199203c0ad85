//! Writing one run into its job's history.
//!
//! A task of its own does the writing, so the job need not wait for it and never fails by it. The task outlasts an
//! outage, since a run that is never heard of again counts as dead and is repeated.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use mongo_locked_core::call::Origin;
use mongo_locked_core::error::{LossReason, Result};
use mongo_locked_core::rules::history::{RunOutcome, RunRecord};
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::time::{Moment, ServerTime};
use tokio::sync::{mpsc, oneshot};

use super::history::Reading;
use crate::api::lease::Lease;
use crate::engine::{Engine, telemetry};

const GIVE_UP_AFTER: Duration = Duration::from_hours(24);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(crate) struct Recorder {
    notes: mpsc::UnboundedSender<Note>,
    engine: Engine,
    has_ended: bool,
}

struct Note {
    outcome: RunOutcome,
    error: Option<String>,
    at: Moment,
    /// Dropped once the note is written or given up.
    handled: Option<oneshot::Sender<()>>,
}

struct Writer {
    engine: Engine,
    name: Name,
    run: RunRecord,
    /// When the run started, until the server's time for that is known.
    started: Option<Moment>,
    reading: Option<Reading>,
    /// How long after a note the history is kept, if that is longer than usual.
    keep: Duration,
    origin: Option<Origin>,
}

impl Recorder {
    /// For an attempt at a tick, whose start is in the history already.
    pub fn of_attempt(lease: &Lease, run: RunRecord, reading: Reading) -> Self {
        Self::start(lease, Writer { started: None, reading: Some(reading), ..Writer::new(lease, run) })
    }

    /// For a run without a tick, which starts now. `period` is that of `every`.
    pub fn of_run(lease: &Lease, holder: Arc<str>, period: Option<Duration>) -> Self {
        let run = RunRecord::new(holder, lease.token(), ServerTime::default());
        Self::start(lease, Writer { keep: period.unwrap_or_default() * 2, ..Writer::new(lease, run) })
    }

    /// Starts at the call. A later note replaces an earlier one.
    pub fn note(&mut self, outcome: RunOutcome, error: Option<String>) -> oneshot::Receiver<()> {
        let (note, handled) = Note::new(outcome, error, self.engine.now());
        self.has_ended = outcome != RunOutcome::Running;
        drop(self.notes.send(note));
        self.engine.settle();
        handled
    }

    fn start(lease: &Lease, writer: Writer) -> Self {
        let (notes, inbox) = mpsc::unbounded_channel();
        lease.engine().spawn(writer.run(inbox, lease.ended()));
        Self { engine: lease.engine().clone(), notes, has_ended: false }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if !self.has_ended {
            let cause = if std::thread::panicking() { "it panicked" } else { "it was cancelled" };
            self.note(RunOutcome::Failed, Some(cause.to_owned()));
        }
    }
}

impl Note {
    fn new(outcome: RunOutcome, error: Option<String>, at: Moment) -> (Self, oneshot::Receiver<()>) {
        let (handled, receiver) = oneshot::channel();
        (Self { outcome, error, at, handled: Some(handled) }, receiver)
    }
}

impl Writer {
    fn new(lease: &Lease, run: RunRecord) -> Self {
        let (engine, name) = (lease.engine().clone(), lease.hold().name.clone());
        Self {
            started: Some(engine.now()),
            engine,
            name,
            run,
            reading: None,
            keep: Duration::ZERO,
            origin: telemetry::origin(),
        }
    }

    async fn run(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Note>,
        ended: impl Future<Output = LossReason>,
    ) {
        let (mut ended, mut is_running) = (std::pin::pin!(ended.fuse()), true);
        loop {
            let note = tokio::select! {
                biased;
                note = inbox.recv() => note,
                // A body that hangs would never say that it has lost its lease.
                reason = &mut ended, if is_running => match reason {
                    LossReason::Released => continue,
                    reason => Some(Note::new(RunOutcome::Lost, Some(describe_loss(reason)), self.engine.now()).0),
                },
            };
            let Some(mut note) = note else { return };
            is_running = note.outcome == RunOutcome::Running;
            while let Err(error) = self.write(&note).await {
                if !error.is_transient()
                    || self.engine.is_closed()
                    || self.engine.now() - note.at > GIVE_UP_AFTER
                {
                    self.engine.warn_from(
                        self.origin.clone(),
                        format!("a run is missing from the history: {error}"),
                    );
                    break;
                }
                // While a test store's clock stands still, neither the retry nor the end of the job's patience would come.
                note.handled.take_if(|_| self.engine.has_manual_clock());
                self.engine.sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    async fn write(&mut self, note: &Note) -> Result<()> {
        let reading = match &mut self.reading {
            Some(reading) => reading,
            unread => unread.insert(Reading::take(&self.engine, &self.name).await?),
        };
        if let Some(started) = self.started.take() {
            self.run.started_at = reading.clock.earliest_at(started);
        }
        let at = reading.clock.earliest_at(note.at).max(self.run.started_at);
        let run = match note.outcome {
            RunOutcome::Running => self.run.clone(),
            outcome => self.run.clone().ended(outcome, note.error.as_deref(), at),
        };
        let saved = reading.edit(|history, _| {
            history.put(run.clone());
            history.keep_until(at + self.keep);
            Some(())
        });
        saved.await.map(drop)
    }
}

pub(crate) fn describe_loss(reason: LossReason) -> String {
    format!("the lease was lost: {reason}")
}
