//! A body's turn under its locks: running it, and giving them all back.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, Shared, join_all, select_all};

use super::lease::Lease;
use super::request::{Options, Reentry};
use super::scope::Scope;
use crate::engine::phase::Phase;
use crate::recipes::recorder::{Recorder, describe_loss};
use mongo_locked_core::error::{Error, ErrorKind, LossReason, Result};
use mongo_locked_core::rules::history::RunOutcome;
use mongo_locked_core::rules::mark::Memory;

/// How long a caller that already has an error to report waits for its release.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// How long a run waits for its history, at each step. The writing goes on without it.
const PATIENCE_FOR_HISTORY: Duration = Duration::from_secs(1);

/// The leases of one call, in the caller's order. Dropping it starts their release.
#[must_use]
pub struct Turn {
    leases: Vec<Lease>,
    /// For `once`.
    remember: Option<Memory>,
    /// Present if the run goes into a history.
    record: Option<Box<Record>>,
    /// Whether the body is inside the bodies that its caller is inside.
    inherits: bool,
}

#[derive(Default)]
struct Record {
    /// One for each name.
    recorders: Vec<Recorder>,
    /// Why the body has failed.
    error: Option<String>,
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
        let remember = options.marks.map(|(_, memory)| memory);
        Self { leases, remember, record: None, inherits: options.reentry != Reentry::Wait }
    }

    pub(crate) fn memory(&self) -> Option<Memory> {
        self.remember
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
    pub(crate) async fn record_start(mut self, holder: Arc<str>, period: Option<Duration>) -> Result<Self> {
        for lease in self.leases().iter().filter(|lease| lease.share().is_first) {
            self = self.recorded_by(Recorder::of_run(lease, holder.clone(), period));
        }
        if let Some(mut record) = self.record.take() {
            self.briefly(record.note(RunOutcome::Running)).await;
            self.record = Some(record);
        }
        match self.verdict() {
            Ok(()) => Ok(self),
            Err(lost) => self.finish(false).await.and(Err(lost)),
        }
    }

    /// Says why the body has failed, for the history.
    pub fn failing(mut self, error: impl Into<Option<String>>) -> Self {
        if let Some(record) = &mut self.record {
            record.error = error.into();
        }
        self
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
            let poll = body.as_mut().poll(context);
            running.is_suspended = poll.is_pending();
            poll
        })
        .await
    }

    /// As [`enclose`](Self::enclose), for a closure.
    pub fn enclose_blocking<T>(&self, body: impl FnOnce() -> T) -> T {
        self.start();
        Scope::new(self.leases(), self.inherits).around_blocking(body)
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
    /// Only `Lost`, and only if the body `succeeded`: its own error wins, and a release that merely fails is
    /// retried in the background.
    pub fn finish(self, succeeded: bool) -> impl Future<Output = Result<()>> + Send + use<> {
        self.end(succeeded).map(move |result| match result {
            Err(error) if succeeded && error.kind() == ErrorKind::Lost => Err(error),
            _ => Ok(()),
        })
    }

    /// As [`finish`](Self::finish), for a process that is about to exit and cannot retry a release.
    ///
    /// # Errors
    ///
    /// A loss, or else whatever kept the release from being confirmed.
    pub fn end(mut self, succeeded: bool) -> impl Future<Output = Result<()>> + Send + use<> {
        match self.record.take() {
            None => Either::Left(self.release(succeeded)),
            Some(record) => Either::Right(Box::pin(self.record_and_release(record, succeeded))),
        }
    }

    fn release(self, succeeded: bool) -> impl Future<Output = Result<()>> + Send + use<> {
        let patience = if succeeded { Duration::MAX } else { PATIENCE_AFTER_FAILURE };
        self.end_leases(self.remember.filter(|_| succeeded), patience)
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
        let (engine, loss) =
            (self.leases[0].engine().clone(), self.verdict().err().and_then(|lost| lost.reason()));
        let mut written = match loss {
            None => record.note(if succeeded { RunOutcome::Succeeded } else { RunOutcome::Failed }),
            Some(reason) => record.note_loss(reason),
        };
        self.briefly(written.clone()).await;
        let has_tick = self.leases[0].tick().is_some();
        let mut released = self.release(succeeded).await;
        match released.as_ref().err().filter(|_| loss.is_none()).and_then(Error::reason) {
            // The body had ended by then. The mark is missing, but the history is enough to make a tick done.
            Some(LossReason::Expired) if has_tick => released = Ok(()),
            Some(reason) => written = record.note_loss(reason),
            None => {}
        }
        tokio::select! {
            biased;
            () = written => released,
            () = engine.sleep(PATIENCE_FOR_HISTORY) => released,
        }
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
    fn note(&mut self, outcome: RunOutcome) -> Shared<BoxFuture<'static, ()>> {
        let notes = self.recorders.iter_mut().map(|recorder| recorder.note(outcome, self.error.clone()));
        join_all(notes).map(drop).boxed().shared()
    }

    fn note_loss(&mut self, reason: LossReason) -> Shared<BoxFuture<'static, ()>> {
        self.error.get_or_insert_with(|| describe_loss(reason));
        self.note(RunOutcome::Lost)
    }
}

/// With its causes, where its type shows them in the alternate form, as `anyhow` does.
#[expect(clippy::unnecessary_wraps, reason = "it is the `describe` of `Turn::run`")]
pub(crate) fn described(error: &impl Display) -> Option<String> {
    Some(format!("{error:#}"))
}
