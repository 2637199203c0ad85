//! The loop that takes a runner's steps for a Rust body, and reports what goes wrong with that.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::future::{OptionFuture, select};
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::oneshot;

use crate::api::lease::Lease;
use crate::api::take::run_body;
use crate::engine;
use crate::engine::telemetry::{guarded, raise_error};
use crate::recipes::history::attempt::overrun;
use crate::recipes::runner::error::{AnyError, RunError, causes, with_causes};
use crate::recipes::runner::{Runner, Step};
use crate::recipes::section::{Section, describe_panic};
use crate::runtime::lockstep::Sleeper;
use crate::sync::{Locking, block_on};

type OnError = Arc<dyn Fn(RunError) + Send + Sync>;

/// Clones are the same loop.
#[derive(Clone)]
pub(super) struct Loop {
    pub runner: Runner,
    pub on_error: Arc<Mutex<Option<OnError>>>,
    /// Locked for as long as bodies may run.
    running: Arc<tokio::sync::Mutex<()>>,
    /// That of the latest body, which may have ended.
    lease: Arc<Mutex<Option<engine::Lease>>>,
    /// Has a test store's clock wait for this loop.
    sleeper: Option<Arc<Sleeper>>,
}

/// Whether the run under a lease has been reported for outlasting its next tick.
#[derive(Default)]
struct OverrunReported(AtomicBool);

impl Loop {
    pub fn new(runner: Runner) -> Self {
        let sleeper = runner.engine().runtime().lockstep.as_ref().map(|lockstep| lockstep.new_sleeper());
        Self { runner, on_error: Arc::default(), running: Arc::default(), lease: Arc::default(), sleeper }
    }

    /// For a runner that this loop's has started.
    pub fn child(&self, runner: Runner) -> Self {
        Self { on_error: self.on_error.clone(), ..Self::new(runner) }
    }

    pub async fn run<E: Into<AnyError>, F>(self, mut body: impl FnMut(Lease) -> F)
    where
        F: Future<Output = Result<(), E>>,
    {
        let bodies = pin!(async {
            while let Step::Run(section) = self.next_work().await {
                self.run_one(section, &mut body).await;
            }
        });
        self.alone(bodies).await;
    }

    /// This cannot serve `run` too. Given the bound `AsyncFnMut`, the compiler neither infers the parameter of a plain
    /// closure nor sees that a closure which borrows is `Send`.
    pub async fn run_stateful<E: Into<AnyError>>(self, mut body: impl AsyncFnMut(Lease) -> Result<(), E>) {
        let bodies = pin!(async {
            while let Step::Run(section) = self.next_work().await {
                self.run_one(section, async |lease| body(lease).await).await;
            }
        });
        self.alone(bodies).await;
    }

    /// While a body blocks this thread, another one watches the time for it.
    pub fn run_blocking<E: Into<AnyError>>(&self, mut body: impl FnMut(Lease) -> Result<(), E>) {
        block_on(self.clone().run(|lease| {
            let (inner, (running, ended)) = (lease.inner.clone(), oneshot::channel::<()>());
            std::thread::scope(|scope| {
                let _running = running;
                if lease.tick().is_some() {
                    let watch = || drop(block_on(select(ended, pin!(self.report_overrun(&inner)))));
                    drop(std::thread::Builder::new().spawn_scoped(scope, watch));
                }
                std::future::ready(body(lease))
            })
        }));
    }

    /// Stops before the future is polled. If it `waits`, the future ends once no body runs.
    pub fn stop(&self, waits: bool) -> impl Future<Output = ()> + Send + use<> {
        self.runner.stop();
        let running = self.running.clone();
        async move { drop(OptionFuture::from(waits.then(|| running.lock())).await) }
    }

    pub fn holds_lock(&self) -> bool {
        self.lease.locked().as_ref().is_some_and(|lease| lease.is_held())
    }

    /// Runs one loop of bodies at a time.
    pub async fn alone(&self, bodies: Pin<&mut impl Future<Output = ()>>) {
        let _running = self.running.lock().await;
        match &self.sleeper {
            Some(sleeper) => sleeper.run(bodies).await,
            None => bodies.await,
        }
    }

    /// Takes the steps that need no body, and gives the first other one.
    pub async fn next_work(&self) -> Step {
        loop {
            match self.runner.step().await {
                Step::Report(error) => self.report(error),
                Step::Note(_) | Step::Again => {}
                work => return work,
            }
        }
    }

    /// Runs one body and reports what is wrong with it, a panic too.
    async fn run_one<E: Into<AnyError>, F>(&self, section: Section, body: impl FnOnce(Lease) -> F)
    where
        F: Future<Output = Result<(), E>>,
    {
        let lease = self.lease.locked().insert(section.lease().clone()).clone();
        let body = |lease| {
            let work = AssertUnwindSafe(async move { body(lease).map_err(E::into).await });
            work.catch_unwind()
                .map(|result| result.unwrap_or_else(|panic| Err(describe_panic(&*panic).into())))
        };
        let result = tokio::select! {
            biased;
            result = self.report_overrun(&lease).then(|()| std::future::pending()) => result,
            result = run_body(section, body, |error| Some(with_causes(&**error))) => result,
        };
        let Err(error) = result.map_err(|error| RunError::of_run(&lease, error)) else { return };
        let is_closing = |cause: &(dyn std::error::Error + 'static)| {
            cause.downcast_ref().is_some_and(|error| lease.engine().is_own_closing(error))
        };
        // A run that stops because it was told to is no news, as long as another process can take its tick.
        if error.is_final || !causes(&*error).any(is_closing) {
            self.report(error);
        }
    }

    fn report_overrun(&self, lease: &engine::Lease) -> impl Future<Output = ()> {
        overrun(lease).map(|error| {
            if !lease.extensions.get_or_insert_with(OverrunReported::default).0.swap(true, Ordering::Relaxed)
            {
                // The next tick has taken this one's place, so whatever comes of the run, its tick is not tried again.
                self.report(RunError { is_final: true, ..RunError::of_run(lease, error.into()) });
            }
        })
    }

    fn report(&self, error: RunError) {
        let on_error = self.on_error.locked().clone();
        match on_error {
            Some(on_error) => guarded(|| on_error(error)),
            None => raise_error(Some(self.runner.name()), &error.in_full()),
        }
    }
}

impl fmt::Debug for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runner.name().fmt(f)
    }
}
