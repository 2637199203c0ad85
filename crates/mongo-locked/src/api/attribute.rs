//! What `#[mongo_locked]` expands to.

pub mod probes;

use std::mem;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};

pub use self::probes::Returns;
use self::probes::{Failure, Luggage};
use super::job::JobOptions;
use super::lease::Lease;
use super::locks::Locks;
use super::request::LockRequest;
use super::turn::Turn;
use crate::recipes::once::Begun;
use crate::sync::block_on;
use mongo_locked_core::error::{Error, ErrorKind, Result};

/// One call of a locked function, with the attribute's keys evaluated.
#[derive(Default)]
#[expect(missing_docs, clippy::struct_excessive_bools, reason = "the fields are the attribute's keys")]
pub struct Call {
    pub name: String,
    pub locks: Option<Locks>,
    pub ttl: Option<Duration>,
    pub wait: Duration,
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

    /// Runs an async body under the lock.
    pub async fn run<T, Packed, F: Future<Output = T>>(
        self,
        _: Returns<T>,
        body: impl FnOnce(Lease) -> F,
        failure: Failure<T>,
        luggage: Luggage<T, Packed>,
    ) -> Result<T> {
        let cancel_on_loss = self.cancel_on_loss;
        // Boxed, so that the attribute adds little to the size of its function's future.
        let turn = Box::pin(self.begin()).await?;
        let on_panic = ReleaseOnPanic(&turn);
        // The block ends the life of the unpacked value, which would otherwise count against `Send`.
        let (packed, release) = {
            let ending = {
                let body = pin!(body(turn.lease()));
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
            match ending.map(luggage.pack) {
                Ok(Ok(packed)) => (Ok(packed), release),
                Ok(Err(value)) => return block_on(release).map(|()| value),
                Err(lost) => (Err(lost), release),
            }
        };
        release.await?;
        packed.map(luggage.unpack)
    }

    /// Runs a sync body under the lock.
    pub fn run_blocking<T>(
        self,
        _: Returns<T>,
        body: impl FnOnce(Lease) -> T,
        failure: &Failure<T>,
    ) -> Result<T> {
        let turn = block_on(self.begin())?;
        let on_panic = ReleaseOnPanic(&turn);
        let value = turn.enclose_blocking(|| body(turn.lease()));
        mem::forget(on_panic);
        block_on(finish(turn, Some(&value), failure)).map(|()| value)
    }

    async fn begin(self) -> Result<Turn> {
        let locks = match self.locks {
            Some(locks) => locks,
            None => Box::pin(Locks::get_default()).await?,
        };
        let mut request = locks.lock(self.name).wait(self.wait);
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
        let name = request.names.clone();
        match request.job(self.job).begin_once().await? {
            Begun::Turn(turn) => Ok(turn),
            Begun::Done(_) => {
                Err(Error::new(ErrorKind::Busy, "the job has already run for this tick").about(&name))
            }
        }
    }
}

/// A body that was cancelled has no `value`.
fn finish<T>(
    turn: Turn,
    value: Option<&T>,
    failure: &Failure<T>,
) -> impl Future<Output = Result<()>> + use<T> {
    let error = value.filter(|_| turn.is_recorded()).and_then(failure.message);
    turn.failing(error).finish(value.is_some_and(failure.is_absent))
}

/// A panic is often the end of the process, which would cut off a release that had only been started.
struct ReleaseOnPanic<'a>(&'a Turn);

impl Drop for ReleaseOnPanic<'_> {
    fn drop(&mut self) {
        /// An unreachable server must not hold up the panic for long.
        const PATIENCE: Duration = Duration::from_secs(1);

        if std::thread::panicking() {
            drop(block_on(self.0.lease().end(None, PATIENCE)));
        }
    }
}
