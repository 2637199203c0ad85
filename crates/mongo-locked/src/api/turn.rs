//! A body's turn under its locks: running it, and giving them all back.

use std::any::Any;
use std::fmt::Display;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, Shared, join_all, select_all};

use super::lease::Lease;
use super::request::{Options, Reentry};
use super::scope::Scope;
use crate::engine::phase::Phase;
use crate::recipes::recorder::{Recorder, because, describe_loss, outcome_of};
use crate::sync::Locking;
use mongo_locked_core::error::{Error, ErrorKind, LossReason, Result};
use mongo_locked_core::rules::mark::Memory;
use mongo_locked_core::rules::run::{Remarks, RunOutcome};

/// How long a caller that already has an error to report waits for its release.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// How long a run waits for its history, at each step. The writing goes on without it.
const PATIENCE_FOR_HISTORY: Duration = Duration::from_secs(1);

/// The leases of one call, in the caller's order. Dropping it starts their release.
#[must_use]
pub struct Turn {
    /// Present if the run goes into a history. It is dropped first, so that the releases know how the run has ended.
    record: Option<Box<Record>>,
    leases: Vec<Lease>,
    /// For `once`.
    remember: Option<Memory>,
    /// Whether the body is inside the bodies that its caller is inside.
    inherits: bool,
    is_interrupted: bool,
}

#[derive(Default)]
struct Record {
    /// One for each name.
    recorders: Vec<Recorder>,
    remarks: Remarks,
}

/// Notices a body that is dropped at an `await`, which one that returns or panics is not.
struct Running<'a> {
    turn: &'a Turn,
    is_suspended: bool,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if self.is_suspended {
            self.turn.leases.iter().for_each(|lease| lease.share().interrupt());
        }
    }
}

impl Turn {
    pub(crate) fn new(leases: Vec<Lease>, options: &Options) -> Self {
        let (remember, inherits) = (options.marks.memory, options.reentry != Reentry::Wait);
        Self { record: None, leases, remember, inherits, is_interrupted: false }
    }

    /// The mark that the release would leave, if the body has succeeded.
    pub(crate) fn memory(&self) -> Option<Memory> {
        let memory = self.remember.filter(|_| self.outcome(true) == RunOutcome::Succeeded)?;
        let lease = self.leases.first()?;
        let wanted = *lease.share().grant.remember.locked();
        Some(wanted.filter(|_| lease.tick().is_none()).map_or(memory, Memory::lasting))
    }

    /// Keeps a success from being marked.
    pub(crate) fn unmarked(self) -> Self {
        Self { remember: None, ..self }
    }

    pub(crate) fn is_recorded(&self) -> bool {
        self.record.is_some()
    }

    pub(crate) fn recorded_by(mut self, recorder: Recorder) -> Self {
        self.record.get_or_insert_default().recorders.push(recorder);
        self
    }

    /// Puts a run without a tick into the history of each name. A re-entrant body is part of another's run.
    pub(crate) async fn record_start(mut self, holder: Arc<str>) -> Result<Self> {
        let mut writes = Vec::new();
        for lease in self.leases().iter().filter(|lease| lease.share().is_first) {
            let (recorder, written) = Recorder::of_run(lease, holder.clone());
            self = self.recorded_by(recorder);
            writes.push(written);
        }
        self.briefly(join_all(writes).map(drop)).await;
        match self.verdict() {
            Ok(()) => Ok(self),
            Err(lost) => self.finish(false).await.and(Err(lost)),
        }
    }

    /// Says why the body has failed, for the history.
    pub fn failing(mut self, error: impl Into<Option<String>>) -> Self {
        if let Some(record) = &mut self.record {
            record.remarks.error = error.into();
        }
        self
    }

    /// Says how a command has exited and what it has printed, for the history.
    pub fn exited(mut self, code: Option<i32>, output: Option<String>) -> Self {
        if let Some(record) = &mut self.record {
            (record.remarks.exit_code, record.remarks.output) = (code, output);
        }
        self
    }

    /// Says that the body was stopped from outside, so that it has neither succeeded nor failed.
    pub fn interrupted(self) -> Self {
        Self { is_interrupted: true, ..self }
    }

    /// The first lease, for the body.
    pub fn lease(&self) -> Lease {
        self.leases[0].view()
    }

    /// Every lease, for the body.
    #[must_use]
    pub fn leases(&self) -> Vec<Lease> {
        self.leases.iter().map(Lease::view).collect()
    }

    pub(super) fn into_leases(self) -> Vec<Lease> {
        self.start();
        self.leases
    }

    /// The user's code is getting the leases.
    pub fn start(&self) {
        self.leases.iter().for_each(|lease| lease.set_used(true));
    }

    /// Runs `body` where taking one of these locks again is noticed. This does not release.
    pub async fn enclose<T>(&self, body: impl Future<Output = T>) -> T {
        self.start();
        let mut body = pin!(Scope::new(self.leases(), self.inherits).around(body));
        let mut running = Running { turn: self, is_suspended: false };
        poll_fn(|context| {
            running.is_suspended = false;
            let poll = self.noting_a_panic(|| body.as_mut().poll(context));
            running.is_suspended = poll.is_pending();
            poll
        })
        .await
    }

    /// As [`enclose`](Self::enclose), for a closure.
    pub fn enclose_blocking<T>(&self, body: impl FnOnce() -> T) -> T {
        self.start();
        self.noting_a_panic(|| Scope::new(self.leases(), self.inherits).around_blocking(body))
    }

    fn noting_a_panic<T>(&self, body: impl FnOnce() -> T) -> T {
        let Some(record) = &self.record else { return body() };
        catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
            let remarks = because(describe_panic(&*panic));
            record.recorders.iter().for_each(|recorder| drop(recorder.note(RunOutcome::Failed, &remarks)));
            resume_unwind(panic)
        })
    }

    /// Waits until one of the leases is really lost, which the client's closing is not.
    pub async fn lost(&self) -> Error {
        let ended = self.leases.iter().map(|lease| Box::pin(lease.ended()));
        let (_, index, _) = select_all(ended).await;
        match self.leases[index].hold().verdict() {
            Err(error) => error,
            // The body released early.
            Ok(()) => std::future::pending().await,
        }
    }

    /// Waits until a body that can be cancelled should be.
    pub(super) async fn cancelled(&self) -> Error {
        tokio::select! {
            biased;
            lost = self.lost() => lost,
            () = self.leases[0].engine().reaches(Phase::Closed) => Error::closed().about(self.leases[0].name()),
        }
    }

    /// Releases, starting at the call unless there is a history to write first.
    ///
    /// # Errors
    ///
    /// Only if the body `succeeded`, since its own error wins: `Lost`, or `Failed` if it was interrupted in the only attempt
    /// at its tick. A release that merely fails is retried in the background.
    pub fn finish(self, succeeded: bool) -> impl Future<Output = Result<()>> + Send + use<> {
        self.end(succeeded).map(move |result| match result {
            Err(error) if succeeded && matches!(error.kind(), ErrorKind::Lost | ErrorKind::Failed) => {
                Err(error)
            }
            _ => Ok(()),
        })
    }

    /// As [`finish`](Self::finish), for a process that is about to exit and cannot retry a release.
    ///
    /// # Errors
    ///
    /// As `finish`, or else whatever kept the release from being confirmed.
    pub fn end(mut self, succeeded: bool) -> impl Future<Output = Result<()>> + Send + use<> {
        match self.record.take() {
            None => Either::Left(self.release(succeeded)),
            Some(record) => Either::Right(Box::pin(self.record_and_release(record, succeeded))),
        }
    }

    fn release(&self, succeeded: bool) -> impl Future<Output = Result<()>> + Send + use<> {
        self.end_leases(self.memory().filter(|_| succeeded), patience(succeeded))
    }

    /// What has become of the run, now that its body has ended.
    fn outcome(&self, succeeded: bool) -> RunOutcome {
        let has_begun = self.leases.iter().all(|lease| lease.hold().is_used());
        // A body can meet the client's closing before its lease has been signalled.
        let is_cut_short =
            |lease: &Lease| lease.hold().has_cut_short(succeeded) || (!succeeded && lease.is_client_closed());
        match self.loss() {
            Some(reason) if has_begun => outcome_of(reason),
            Some(_) => RunOutcome::Interrupted,
            None if self.is_interrupted || self.leases.iter().any(is_cut_short) => RunOutcome::Interrupted,
            None if succeeded => RunOutcome::Succeeded,
            None => RunOutcome::Failed,
        }
    }

    /// Starts every release at the call. The future gives a loss if there is one, and otherwise any other error.
    pub(super) fn end_leases(
        &self,
        remember: Option<Memory>,
        patience: Duration,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let releases =
            join_all(self.leases.iter().map(|lease| lease.end(remember, patience)).collect::<Vec<_>>());
        releases.map(|results| {
            let errors = results.into_iter().filter_map(Result::err);
            errors.min_by_key(|error| error.kind() != ErrorKind::Lost).map_or(Ok(()), Err)
        })
    }

    /// The history goes first, or whoever looks next would find a run without a lease and take it for dead.
    async fn record_and_release(self, mut record: Box<Record>, succeeded: bool) -> Result<()> {
        // A closing that begins while the history is written has not cut the body short.
        let (outcome, memory, loss) =
            (self.outcome(succeeded), self.memory().filter(|_| succeeded), self.loss());
        let mut written = record.note(outcome, loss);
        self.briefly(written.clone()).await;
        let lease = self.lease();
        let mut released = self.end_leases(memory, patience(succeeded)).await;
        let is_counted = lease.tick_attempt().is_some_and(|attempt| attempt.allowed.is_some());
        match released.as_ref().err().filter(|_| loss.is_none()).and_then(Error::reason) {
            // The body had ended by then. The mark is missing, but the history is enough to make a tick done.
            Some(LossReason::Expired) if is_counted => released = Ok(()),
            Some(reason) if outcome != RunOutcome::Interrupted => {
                written = record.note(RunOutcome::Lost, Some(reason));
            }
            _ => {}
        }
        tokio::select! {
            biased;
            () = written => {}
            () = lease.engine().sleep(PATIENCE_FOR_HISTORY) => {}
        }
        if succeeded && outcome == RunOutcome::Interrupted && lease.is_final_attempt() {
            return Err(Error::failed(
                lease.name(),
                "the run was interrupted, and its tick has no attempt left",
            ));
        }
        released
    }

    /// Waits for the history, but never so long that a lease is lost over it.
    async fn briefly(&self, written: impl Future<Output = ()>) {
        let time_left = self.leases.iter().map(|lease| lease.hold().time_left() / 4);
        tokio::select! {
            biased;
            () = written => {}
            () = self.leases[0].engine().sleep(time_left.fold(PATIENCE_FOR_HISTORY, Duration::min)) => {}
        }
    }

    fn verdict(&self) -> Result<()> {
        self.leases.iter().try_for_each(|lease| lease.hold().verdict())
    }

    fn loss(&self) -> Option<LossReason> {
        self.verdict().err().and_then(|lost| lost.reason())
    }

    /// `describe` gives the body's error as text, if its type allows.
    pub(crate) async fn run<T, E: From<Error>>(
        self,
        body: impl Future<Output = Result<T, E>>,
        describe: fn(&E) -> Option<String>,
    ) -> Result<T, E> {
        let result = self.enclose(body).await;
        let finished = self.failing(result.as_ref().err().and_then(describe)).finish(result.is_ok());
        finished.await?;
        result
    }

    /// Runs a body that takes the first lease.
    pub(crate) async fn run_with<T, E: From<Error>, F>(
        self,
        body: impl FnOnce(Lease) -> F,
        describe: fn(&E) -> Option<String>,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let lease = self.lease();
        self.run(async move { body(lease).await }, describe).await
    }

    pub(crate) fn run_blocking<T, E: From<Error>>(self, body: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let result = self.enclose_blocking(body);
        crate::sync::block_on(self.finish(result.is_ok()))?;
        result
    }
}

impl Record {
    /// The future ends when every history has the note, and may be awaited again.
    fn note(&mut self, outcome: RunOutcome, loss: Option<LossReason>) -> Shared<BoxFuture<'static, ()>> {
        self.remarks.error = self.remarks.error.take().or(loss.map(describe_loss));
        let notes = self.recorders.iter().map(|recorder| recorder.note(outcome, &self.remarks));
        join_all(notes).map(drop).boxed().shared()
    }
}

fn patience(succeeded: bool) -> Duration {
    if succeeded { Duration::MAX } else { PATIENCE_AFTER_FAILURE }
}

pub(crate) fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    message.map_or_else(|| "it panicked".to_owned(), |message| format!("it panicked: {message}"))
}

/// With its causes, where its type shows them in the alternate form, as `anyhow` does.
#[expect(clippy::unnecessary_wraps, reason = "it is the `describe` of `Turn::run`")]
pub(crate) fn described(error: &impl Display) -> Option<String> {
    Some(format!("{error:#}"))
}
