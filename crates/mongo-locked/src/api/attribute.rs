//! What `#[mongo_locked]` expands to.

pub mod probes;

use std::mem;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};

use self::probes::Luggage;
pub use self::probes::Returns;
use super::lease::Lease;
use super::locks::Locks;
use super::request::LockRequest;
use super::turn::Turn;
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
    pub every: Option<Duration>,
    pub limit: Option<u32>,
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
        succeeded: fn(&T) -> bool,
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
                    match select(pin!(turn.lost()), body).await {
                        Either::Left((error, _)) => Err(error),
                        Either::Right((value, _)) => Ok(value),
                    }
                } else {
                    Ok(body.await)
                }
            };
            mem::forget(on_panic);
            let release = turn.finish(ending.as_ref().is_ok_and(succeeded));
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
        succeeded: fn(&T) -> bool,
    ) -> Result<T> {
        let turn = block_on(self.begin())?;
        let on_panic = ReleaseOnPanic(&turn);
        let value = turn.enclose_blocking(|| body(turn.lease()));
        mem::forget(on_panic);
        block_on(turn.finish(succeeded(&value))).map(|()| value)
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
        if self.shared {
            request = request.shared();
        }
        if self.reentrant {
            request = request.reentrant();
        }
        if self.reentrant_wait {
            request = request.reentrant_wait();
        }
        let Some(period) = self.every else { return request.begin().await };
        let name = request.names.clone();
        let turn = request.every(period).begin_once().await?;
        turn.ok_or_else(|| Error::new(ErrorKind::Busy, "the job has already run for this tick").about(&name))
    }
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
