//! Leader election: a wait for the lock, a body under it, and back to the end of the queue.

use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use mongo_locked_core::Backoff;
use mongo_locked_core::error::Result;
use mongo_locked_core::rules::time::Moment;

use super::runner::{Cycle, Runner, Step};
use super::section::Section;
use crate::engine::{Call, Lease};

/// The pause after a body has failed. It goes back to `first` once a body has led for as long as `longest`.
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };

/// A body that returns at once must not keep the server busy.
const SHORTEST_ROUND: Duration = Duration::from_millis(100);

/// How long a candidate that stops waits to be out of the queue. Its place expires in seconds anyway.
const PATIENCE_TO_LEAVE: Duration = Duration::from_secs(1);

struct Candidate {
    call: Call,
    /// The lease and the start of the last body, until its end has been taken into account.
    last_term: Option<(Lease, Moment)>,
    /// How many bodies in a row have failed.
    failures: u32,
    is_standing: bool,
    is_of_spread: bool,
}

/// Makes this process a candidate for the call's lock.
pub fn elect(call: Call) -> Result<Runner> {
    Ok(candidate(call, false))
}

pub(super) fn candidate(call: Call, is_of_spread: bool) -> Runner {
    Runner::new(call, (), |call| Candidate {
        call,
        last_term: None,
        failures: 0,
        is_standing: false,
        is_of_spread,
    })
}

impl Cycle for Candidate {
    fn advance<'a>(&'a mut self, runner: &'a Runner) -> BoxFuture<'a, Result<(Step, Moment)>> {
        async move {
            if !std::mem::replace(&mut self.is_standing, true) {
                return Ok((Step::Note("standing for election".to_owned()), self.end_of_rest()));
            }
            let section = self.stand(runner).await?;
            (self.last_term, self.is_standing) =
                (Some((section.lease().clone(), runner.engine().now())), false);
            signal_when_stopped(section.lease().clone(), runner.clone());
            Ok((Step::Run(section), Moment::ORIGIN))
        }
        .boxed()
    }

    fn is_spoken_for(&self) -> bool {
        self.is_of_spread
    }
}

impl Candidate {
    /// When to stand again after the last body.
    fn end_of_rest(&mut self) -> Moment {
        let Some((lease, led_from)) = self.last_term.take() else { return Moment::ORIGIN };
        let (has_failed, now) = (!lease.has_succeeded(), self.call.engine.now());
        if !has_failed || now - led_from >= BACKOFF.longest {
            self.failures = 0;
        }
        let end =
            if has_failed { now + BACKOFF.delay(self.failures, 0.0) } else { led_from + SHORTEST_ROUND };
        self.failures = self.failures.saturating_add(has_failed.into());
        end
    }

    async fn stand(&mut self, runner: &Runner) -> Result<Section> {
        self.call.restart();
        let (call, engine) = (&self.call, runner.engine());
        let _under_way = call.admit()?;
        let section = runner.unless_stopped(Section::enter(call)).await.flatten();
        // A process often exits after it has stopped, and a place that it left behind would delay the next leader. Any
        // write that follows the leave shows that it has landed.
        if engine.is_connected() && section.as_ref().is_err_and(|error| runner.is_ended_by(error)) {
            tokio::select! {
                biased;
                _ = engine.sweep(call.name()) => {}
                () = engine.sleep(PATIENCE_TO_LEAVE) => {}
            }
        }
        section
    }
}

fn signal_when_stopped(lease: Lease, runner: Runner) {
    runner.engine().clone().spawn(async move {
        if runner.unless_stopped(lease.ended(false)).await.is_err() {
            lease.signal_closing();
        }
    });
}
