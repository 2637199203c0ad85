//! What `#[mongo_locked]` expands to.

pub(super) mod client;
pub mod escape;
pub mod probes;

use std::mem;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use futures_util::{Stream, TryFutureExt};

pub use self::probes::Returns;
use self::probes::{CarriesLockError, FailureCheck, SendPart};
use super::job::JobOptions;
use super::lease::Lease;
use super::locks::Locks;
use super::request::LockRequest;
use super::turn::Turn;
use crate::engine::telemetry::{raise_error, report_skip};
use crate::recipes::once::Begun;
use crate::sync::block_on;
use mongo_locked_core::error::{Error, ErrorKind, Result};

/// One call of a locked function, with the attribute's keys evaluated.
#[derive(Default)]
#[expect(missing_docs, clippy::struct_excessive_bools, reason = "the fields are the attribute's keys")]
pub struct Call {
    pub names: Vec<String>,
    /// What is wrong with a name, where the compiler cannot see it.
    pub mistake: Option<Error>,
    pub locks: Option<Locks>,
    pub ttl: Option<Duration>,
    pub wait: Option<Duration>,
    pub max_hold: Option<Duration>,
    pub job: JobOptions,
    pub limit: Option<u32>,
    pub weight: Option<u32>,
    pub shared: bool,
    pub reentrant: bool,
    pub reentrant_wait: bool,
    pub cancel_on_loss: bool,
}

#[expect(clippy::missing_errors_doc, reason = "as `LockRequest::run`, with the body's error inside `T`")]
impl Call {
    /// The compiler checks a bare closure after the other arguments. Passed through here, the body is checked
    /// first, so the probes know the type behind an `impl Trait`.
    pub fn body<B, F: FnOnce(Lease) -> B>(body: F) -> F {
        body
    }

    /// As [`body`](Self::body), for a list of names.
    pub fn body_of_list<B, F: FnOnce(Vec<Lease>) -> B>(body: F) -> F {
        body
    }

    /// Runs an async body under the lock.
    pub async fn run<T, L: Leases, Packed, F: Future<Output = T>>(
        self,
        _: Returns<T>,
        body: impl FnOnce(L) -> F,
        failure: FailureCheck<T>,
        send_part: SendPart<T, Packed>,
    ) -> Result<T> {
        let cancel_on_loss = self.cancel_on_loss;
        // Boxed, so that the attribute adds little to the size of its function's future.
        let turn = Box::pin(self.begin()).await?;
        let on_panic = ReleaseOnPanic(&turn);
        // The block ends the life of the unpacked value, which would otherwise count against `Send`.
        let (packed, release) = {
            let ending = {
                let body = pin!(body(L::of(&turn)));
                let body = pin!(turn.enclose(body));
                if cancel_on_loss {
                    // The loss is polled first, so that a body never resumes once it is known.
                    match select(Box::pin(turn.cancelled()), body).await {
                        Either::Left((error, _)) => Err(error),
                        Either::Right((value, _)) => Ok(value),
                    }
                } else {
                    Ok(body.await)
                }
            };
            mem::forget(on_panic);
            let release = finish(turn, ending.as_ref().ok(), &failure);
            match ending.map(send_part.pack) {
                Ok(Ok(packed)) => (Ok(packed), release),
                Ok(Err(value)) => return block_on(release).map(|()| value),
                Err(lost) => (Err(lost.after_body()), release),
            }
        };
        release.await?;
        packed.map(send_part.unpack)
    }

    /// Runs a sync body under the lock.
    pub fn run_blocking<T, L: Leases>(
        self,
        _: Returns<T>,
        body: impl FnOnce(L) -> T,
        failure: &FailureCheck<T>,
    ) -> Result<T> {
        let turn = block_on(self.begin())?;
        let on_panic = ReleaseOnPanic(&turn);
        let value = turn.enclose_blocking(|| body(L::of(&turn)));
        mem::forget(on_panic);
        block_on(finish(turn, Some(&value), failure)).map(|()| value)
    }

    async fn begin(self) -> Result<Turn> {
        if let Some(mistake) = self.mistake {
            return Err(mistake);
        }
        let first = || self.names.first().map_or("", String::as_str);
        let locks = match self.locks {
            Some(locks) => locks,
            None => Box::pin(client::implied()).await.map_err(|error| error.about(first()))?,
        };
        let mut request = locks.lock_all(self.names).wait(self.wait.unwrap_or_default());
        request.options.always_awaits_turn = self.wait.is_none();
        request = self.ttl.into_iter().fold(request, LockRequest::ttl);
        request = self.max_hold.into_iter().fold(request, LockRequest::max_hold);
        request = self.limit.into_iter().fold(request, LockRequest::limit);
        request = self.weight.into_iter().fold(request, LockRequest::weight);
        if self.shared {
            request = request.shared();
        }
        if self.reentrant {
            request = request.reentrant();
        }
        if self.reentrant_wait {
            request = request.reentrant_wait();
        }
        if !self.job.runs_once() {
            return request.job(self.job).begin().await;
        }
        // The macro lets a job have only one name.
        let name = request.names.pop().unwrap_or_default();
        match request.renamed(|_| name.clone()).job(self.job).begin_once().await? {
            Begun::Turn(turn) => Ok(turn),
            Begun::Done(_) => Err(Error::done(&name)),
            Begun::Failed(error) => Err(error),
        }
    }
}

/// What the key `lease` gives a body.
pub trait Leases {
    fn of(turn: &Turn) -> Self;
}

impl Leases for Lease {
    fn of(turn: &Turn) -> Self {
        turn.lease()
    }
}

impl Leases for Vec<Lease> {
    fn of(turn: &Turn) -> Self {
        turn.leases()
    }
}

/// A function that returns nothing is skipped while another holder does its work, or has done it.
#[diagnostic::do_not_recommend]
impl CarriesLockError for () {
    #[expect(clippy::panic, reason = "to return would tell the caller that the work is being done")]
    fn carry(error: Error) {
        let outcome = match error.kind() {
            ErrorKind::Busy => return report_skip(&error),
            _ if !error.follows_body() => {
                panic!(
                    "a locked function could not run: {error}. To handle that, return a Result or give or_else"
                )
            }
            ErrorKind::Closed => "was cancelled",
            _ => "may have overlapped another holder",
        };
        raise_error(error.lock(), &format!("a locked function {outcome}: {error}"));
    }
}

/// Refuses a name from a constant that looks like a template. The macro cannot see a constant's text.
#[must_use]
pub fn unfilled_template(constants: &[String], parameters: &[&str]) -> Option<Error> {
    let names_a_parameter =
        |inside: &&str| inside.split(['.', ':']).next().is_some_and(|root| parameters.contains(&root.trim()));
    constants.iter().find_map(|name| {
        let mut placeholders = name.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let placeholder = placeholders.find(names_a_parameter)?;
        let message = format!(
            "the name comes from a constant, so {{{placeholder}}} is not filled in and every call would take the \
             same lock; write the name as a literal in #[mongo_locked(...)]"
        );
        Some(Error::invalid(message).about(name))
    })
}

/// A body that was cancelled has no `value`.
fn finish<T>(
    turn: Turn,
    value: Option<&T>,
    failure: &FailureCheck<T>,
) -> impl Future<Output = Result<()>> + use<T> {
    let error = value.filter(|_| turn.is_recorded()).and_then(failure.message);
    turn.failing(error).finish(value.is_some_and(failure.is_success)).map_err(Error::after_body)
}

/// A panic is often the end of the process, which would cut off a release that had only been started.
struct ReleaseOnPanic<'a>(&'a Turn);

impl Drop for ReleaseOnPanic<'_> {
    fn drop(&mut self) {
        /// An unreachable server must not hold up the panic for long.
        const PATIENCE: Duration = Duration::from_secs(1);

        if std::thread::panicking() {
            drop(block_on(self.0.end_leases(None, PATIENCE)));
        }
    }
}
