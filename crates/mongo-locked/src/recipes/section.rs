//! A critical section: one body under its locks, from the grant to the release, with its mark and its history.

use std::any::Any;
use std::future::poll_fn;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, Shared, join_all};
use mongo_locked_core::error::{Error, ErrorKind, LossReason, Result};
use mongo_locked_core::rules::mark::{Memory, Yield};
use mongo_locked_core::rules::run::{Remarks, RunOutcome};

use super::history::attempt::Attempt;
use super::history::recorder::{Recorder, because, describe_loss, outcome_of};
use super::throttle::{Turn, ensure_hope};
use crate::engine::{Call, Guard, Lease, Taken};
use crate::sync::Locking;

/// How long a run waits for its history, at each step. The writing goes on without it.
const PATIENCE_FOR_HISTORY: Duration = Duration::from_secs(1);

/// What a call has come to, unless that is an error.
pub enum Begun {
    /// The caller has its locks.
    Entered(Section),
    /// The job is done, with this result if that is shared.
    Done(Option<SharedValue>),
    /// The job's tick has had all its attempts. The error tells of the last.
    Failed(Error),
    /// The job is paused, or was when its tick came. The error says by whom and why.
    Paused(Error),
}

impl Begun {
    /// For a caller to whom a job that does not run is an error.
    pub fn entered(self, name: &str) -> Result<Section> {
        match self {
            Self::Entered(section) => Ok(section),
            Self::Done(_) => Err(Error::done(name)),
            Self::Failed(error) | Self::Paused(error) => Err(error),
        }
    }
}

/// The result of a run that has succeeded.
pub struct SharedValue {
    /// That of the run's lease.
    pub token: i64,
    /// The callers that one read has answered have the same allocation.
    pub json: Arc<str>,
}

/// It derefs to the [`Guard`] of its leases, and dropping it starts their release.
#[must_use]
pub struct Section {
    /// Present if the run goes into a history. It is dropped first, so that the releases know how the run has ended.
    record: Option<Box<Record>>,
    guard: Guard,
    /// The mark that a success leaves.
    memory: Option<Memory>,
    is_interrupted: bool,
    /// What a runner keeps until the body has ended and released.
    kept: Option<Box<dyn Send + Sync>>,
    /// Present if the call has a rate.
    turn: Option<Box<Turn>>,
}

#[derive(Default)]
struct Record {
    /// One for each name.
    recorders: Vec<Recorder>,
    remarks: Remarks,
}

/// How long a body has asked for its success to be remembered.
struct Remember(Mutex<Duration>);

/// Has the success of the job under `lease` remembered for this long, in place of its call's `remember`.
pub fn remember(lease: &Lease, time: Duration) {
    *lease.extensions.get_or_insert_with(|| Remember(time.into())).0.locked() = time;
}

impl Deref for Section {
    type Target = Guard;

    fn deref(&self) -> &Guard {
        &self.guard
    }
}

/// Entering.
impl Section {
    /// Takes the locks of a call that is no job.
    pub(super) async fn enter(call: &Call) -> Result<Self> {
        if call.spec.rate.is_some() {
            Box::pin(ensure_hope(call)).await?;
        }
        let Taken::Locks(guard) = call.take(None).await? else {
            return Err(Error::invalid("every and remember are only for once"));
        };
        if call.spec.rate.is_some() {
            return Box::pin(Self::at_its_rate(call, guard)).await;
        }
        Self::new(call, guard).await
    }

    /// The lock comes first. A caller that queued for it with its slot in hand could start at any time.
    async fn at_its_rate(call: &Call, guard: Guard) -> Result<Self> {
        let mut turn = Box::new(Turn::new(call)?);
        if let Err(error) = wait_under(&guard, &mut turn).await {
            return Err(guard.give_back(error).await);
        }
        call.start_max_hold(&guard);
        Ok(Self { turn: Some(turn), ..Self::new(call, guard).await? })
    }

    /// As [`Turn::is_now`], and always for a call without a rate.
    #[must_use]
    pub fn is_in_time(&self) -> bool {
        self.turn.as_ref().is_none_or(|turn| turn.is_now())
    }

    /// As [`Turn::wait`].
    pub async fn await_turn(&mut self) -> Result<()> {
        let Some(turn) = &mut self.turn else { return Ok(()) };
        wait_under(&self.guard, turn).await
    }

    /// Takes the locks, or gives the token of a mark that the caller `yields_to`. A success leaves the mark `memory`.
    pub(super) async fn enter_unless_marked(
        call: &Call,
        yields_to: Option<Yield>,
        memory: Option<Memory>,
    ) -> Result<Result<Self, i64>> {
        match call.take(yields_to).await? {
            Taken::Locks(guard) => Ok(Ok(Self { memory, ..Self::new(call, guard).await? })),
            Taken::Marked(token) => Ok(Err(token)),
        }
    }

    /// For a call that has its locks.
    pub(super) async fn new(call: &Call, guard: Guard) -> Result<Self> {
        let section =
            Self { record: None, guard, memory: None, is_interrupted: false, kept: None, turn: None };
        // `jobs::tick` records a run that has a tick, as it counts the attempt. A shared value counts no attempts, so
        // its run is recorded here even with a tick.
        if call.spec.history && (call.spec.share || !call.spec.has_ticks()) {
            return Box::pin(section.record_start(call)).await;
        }
        Ok(section)
    }

    pub(super) fn recorded_by(mut self, recorder: Recorder) -> Self {
        self.record.get_or_insert_default().recorders.push(recorder);
        self
    }

    /// Drops `value` only once the section has ended.
    pub(super) fn keeping(mut self, value: impl Send + Sync + 'static) -> Self {
        self.kept = Some(Box::new((self.kept.take(), value)));
        self
    }

    /// Puts a run without a tick into the history of each name. A re-entrant body is part of another's run.
    async fn record_start(mut self, call: &Call) -> Result<Self> {
        let granted = self.leases().iter().filter(|lease| lease.is_first());
        let (recorders, writes): (Vec<_>, Vec<_>) =
            granted.map(|lease| Recorder::of_run(lease, call.holder())).unzip();
        self = recorders.into_iter().fold(self, Self::recorded_by);
        // A slot does not keep.
        if call.spec.rate.is_none() {
            self.briefly(join_all(writes).map(drop)).await;
        }
        match self.verdict() {
            Ok(()) => Ok(self),
            Err(lost) => self.finish(false).await.and(Err(lost)),
        }
    }
}

/// Running a Rust body. Neither of these releases.
impl Section {
    pub(crate) async fn run<T>(&self, body: impl Future<Output = T>) -> T {
        let mut body = pin!(body);
        self.around(poll_fn(|context| self.noting_a_panic(|| body.as_mut().poll(context)))).await
    }

    pub(crate) fn run_blocking<T>(&self, body: impl FnOnce() -> T) -> T {
        self.noting_a_panic(|| self.around_blocking(body))
    }

    fn noting_a_panic<T>(&self, body: impl FnOnce() -> T) -> T {
        let Some(record) = &self.record else { return body() };
        catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
            let remarks = because(describe_panic(&*panic));
            record.recorders.iter().for_each(|recorder| drop(recorder.note(RunOutcome::Failed, &remarks)));
            resume_unwind(panic)
        })
    }
}

/// Ending.
impl Section {
    /// Whether anything keeps the message of a failure.
    pub(crate) fn is_recorded(&self) -> bool {
        self.record.is_some()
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

    /// Keeps a success from being marked.
    pub(super) fn unmarked(self) -> Self {
        Self { memory: None, ..self }
    }

    /// The mark that the release would leave, if the body has succeeded.
    pub(super) fn memory(&self) -> Option<Memory> {
        let memory = self.memory.filter(|_| self.outcome(true) == RunOutcome::Succeeded)?;
        let wanted =
            self.lease().extensions.get::<Remember>().filter(|_| Attempt::of(self.lease()).is_none());
        Some(wanted.map_or(memory, |wanted| Memory::lasting(*wanted.0.locked())))
    }

    /// Releases. That starts before the future is polled, unless there is a history to write first.
    ///
    /// It fails only if the body `succeeded`, since the body's own error wins: with `Lost`, or with `Failed` if it was
    /// interrupted in the only attempt at its tick. A release that merely fails is retried in the background.
    pub fn finish(self, succeeded: bool) -> impl Future<Output = Result<()>> + Send + use<> {
        self.end(succeeded).map(move |result| match result {
            Err(error) if succeeded && matches!(error.kind(), ErrorKind::Lost | ErrorKind::Failed) => {
                Err(error)
            }
            _ => Ok(()),
        })
    }

    /// As [`finish`](Self::finish), for a process that is about to exit and cannot retry a release. So it also fails if
    /// the release was not confirmed.
    pub fn end(mut self, succeeded: bool) -> impl Future<Output = Result<()>> + Send + use<> {
        let kept = self.kept.take();
        let ended = match self.record.take() {
            None => Either::Left(self.release(succeeded, self.memory().filter(|_| succeeded))),
            Some(record) => Either::Right(Box::pin(self.record_and_release(record, succeeded))),
        };
        ended.inspect(|_| drop(kept))
    }

    /// What has become of the run, now that its body has ended.
    fn outcome(&self, succeeded: bool) -> RunOutcome {
        let has_begun = self.leases().iter().all(|lease| lease.is_used());
        // A body can meet the client's closing before its lease has been signalled.
        let is_cut_short =
            |lease: &Lease| lease.has_cut_short(succeeded) || (!succeeded && lease.engine().is_closed());
        match self.loss() {
            Some(reason) if has_begun => outcome_of(reason),
            Some(_) => RunOutcome::Interrupted,
            None if self.is_interrupted || self.leases().iter().any(is_cut_short) => RunOutcome::Interrupted,
            None if succeeded => RunOutcome::Succeeded,
            None => RunOutcome::Failed,
        }
    }

    /// The history goes first, or whoever looks next would find a run without a lease and take it for dead.
    async fn record_and_release(self, mut record: Box<Record>, succeeded: bool) -> Result<()> {
        let (lease, attempt) = (self.lease(), Attempt::of(self.lease()));
        // Read first: a closing that begins while the history is written has not cut the body short.
        let (outcome, memory, loss) =
            (self.outcome(succeeded), self.memory().filter(|_| succeeded), self.loss());
        let mut written = record.note(outcome, loss);
        self.briefly(written.clone()).await;
        let mut released = self.release(succeeded, memory).await;
        let is_counted = attempt.as_ref().is_some_and(|attempt| attempt.allowed.is_some());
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
        if succeeded
            && outcome == RunOutcome::Interrupted
            && attempt.is_some_and(|attempt| is_counted && attempt.is_final())
        {
            return Err(Error::failed(
                lease.name(),
                "the run was interrupted, and its tick has no attempt left",
            ));
        }
        released
    }

    /// Waits for the history, but never so long that a lease is lost over it.
    async fn briefly(&self, written: impl Future<Output = ()>) {
        let time_left = self.leases().iter().map(|lease| lease.time_left() / 4);
        tokio::select! {
            biased;
            () = written => {}
            () = self.lease().engine().sleep(time_left.fold(PATIENCE_FOR_HISTORY, Duration::min)) => {}
        }
    }

    fn loss(&self) -> Option<LossReason> {
        self.leases().iter().find_map(|lease| lease.loss())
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

async fn wait_under(guard: &Guard, turn: &mut Turn) -> Result<()> {
    tokio::select! {
        biased;
        lost = guard.lost() => Err(lost),
        result = turn.wait() => result,
    }
}

pub(crate) fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    message.map_or_else(|| "it panicked".to_owned(), |message| format!("it panicked: {message}"))
}
