//! One call of a locked function.

use std::mem;
use std::pin::pin;

use futures_util::TryFutureExt;
use futures_util::future::{Either, select};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_spec::{Method, Spec};

use super::client;
use super::probes::{CarriesLockError, FailureCheck, Returns, SendPart};
use crate::api::kinds::Leases;
use crate::api::lease::Lease;
use crate::api::locks::Locks;
use crate::engine::telemetry::{raise_error, report_skip};
use crate::engine::{Call, Phase};
use crate::recipes::begin::begin;
use crate::recipes::section::Section;
use crate::sync::block_on;

/// The attribute's keys, evaluated for one call.
pub struct Invocation {
    pub names: Vec<String>,
    /// What is wrong with a name, where the compiler cannot see it.
    pub mistake: Option<Error>,
    pub locks: Option<Locks>,
    pub spec: Spec,
    pub cancel_on_loss: bool,
}

impl Invocation {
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
        let section = Box::pin(self.begin()).await?;
        let on_panic = ReleaseOnPanic(&section);
        // The block ends the life of the unpacked value, which would otherwise count against `Send`.
        let (packed, release) = {
            let result = {
                let body = pin!(body(L::of(&section)));
                let body = pin!(section.run(body));
                if cancel_on_loss {
                    // The loss is polled first, so that a body never resumes once it is known.
                    match select(Box::pin(cancelled(&section)), body).await {
                        Either::Left((error, _)) => Err(error),
                        Either::Right((value, _)) => Ok(value),
                    }
                } else {
                    Ok(body.await)
                }
            };
            mem::forget(on_panic);
            let release = finish(section, result.as_ref().ok(), &failure);
            match result.map(send_part.pack) {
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
        let section = block_on(self.begin())?;
        let on_panic = ReleaseOnPanic(&section);
        let value = section.run_blocking(|| body(L::of(&section)));
        mem::forget(on_panic);
        block_on(finish(section, Some(&value), failure)).map(|()| value)
    }

    async fn begin(self) -> Result<Section> {
        if let Some(mistake) = self.mistake {
            return Err(mistake);
        }
        let first = self.names.first().cloned().unwrap_or_default();
        let locks = match self.locks {
            Some(locks) => locks,
            None => Box::pin(client::implied()).await.map_err(|error| error.about(&first))?,
        };
        let method = if self.spec.runs_once() { Method::Once } else { Method::TryRun };
        begin(Call::new(&locks.0, method, self.names, self.spec)?).await?.entered(&first)
    }
}

/// Waits until a body that can be cancelled should be.
async fn cancelled(section: &Section) -> Error {
    let lease = section.lease();
    tokio::select! {
        biased;
        lost = section.lost() => lost,
        () = lease.engine().reaches(Phase::Closed) => Error::closed().about(lease.name()),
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
    section: Section,
    value: Option<&T>,
    failure: &FailureCheck<T>,
) -> impl Future<Output = Result<()>> + use<T> {
    let error = value.filter(|_| section.is_recorded()).and_then(failure.message);
    section.failing(error).finish(value.is_some_and(failure.is_success)).map_err(Error::after_body)
}

/// A panic is often the end of the process, which would cut off a release that had only been started.
struct ReleaseOnPanic<'a>(&'a Section);

impl Drop for ReleaseOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            drop(block_on(self.0.release(false, None)));
        }
    }
}
