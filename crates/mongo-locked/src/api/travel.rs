//! Leases that travel: detaching one, and what another process can do with its handle.

use std::fmt;
use std::time::Duration;

use mongo_locked_core::call::{Answer, Credential, Operation, Terms};
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_core::rules::limits;
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::time::Moment;

use super::handle;
use super::lease::Lease;
use super::locks::Locks;
use super::reentry::{admit, enclosing};
use super::request::{Ending, LockRequest};
use super::share::{Role, Share};
use super::turn::Turn;
use crate::engine::guard::Acquired;
use crate::engine::mismatch;
use crate::sync::block_on;

/// What a request from [`Locks::resume`] has in place of a name.
#[derive(Clone)]
pub struct Handle(String);

impl Lease {
    /// Stops renewing and holding, starting at the call, and gives a handle with which any process can
    /// [`resume`](Locks::resume) the lease. Until then the lease keeps the lock for `ttl`, by default its own.
    ///
    /// The handle is safe in a URL, in JSON and in a shell, and stays the same when the lease is detached again. Whoever
    /// has it can take the lease or end it. A body that detaches its lease does not release it at its end.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> mongo_locked::Result<()> {
    /// # let locks = mongo_locked::Locks::connect("memory://").await?;
    /// let lease = locks.lock("order:42").acquire().await?;
    /// let (token, handle) = (lease.token(), lease.detach(Duration::from_secs(600)).await?);
    ///
    /// // Later, in a queue worker:
    /// let lease = locks.resume(handle).acquire().await?;
    /// assert_eq!(lease.token(), token);
    /// # lease.release().await }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if the lease is not held. [`Unavailable`](ErrorKind::Unavailable) if MongoDB did not
    /// answer in time; the lease is then released in the background. [`InvalidArgument`](ErrorKind::InvalidArgument)
    /// for a bad `ttl`, in the body of [`once`](LockRequest::once), and while the lease is shared through
    /// [`reentrant`](LockRequest::reentrant); the lease is then dropped like any other.
    ///
    /// # Cancel safety
    ///
    /// Detaching goes on if the future is dropped, and the lease then stands until it expires.
    pub fn detach<Ttl: Into<Option<Duration>>>(
        self,
        ttl: Ttl,
    ) -> impl Future<Output = Result<String>> + Send + use<Ttl> {
        let (ttl, grant) = (ttl.into(), &self.share().grant);
        let owner = grant.owner.get_or_init(handle::new_owner).clone();
        let handle = handle::write(
            &grant.locks,
            self.name(),
            &Credential { token: self.token(), owner: owner.clone() },
        );
        let checked = ttl.into_iter().try_for_each(limits::check_ttl);
        let detached =
            checked.and_then(|()| self.share().hand_over(|| grant.guard.detach(&grant.hold, owner, ttl)));
        async move { detached?.await.map(|()| handle) }
    }

    /// The blocking form of [`detach`](Self::detach).
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn detach_blocking(self, ttl: impl Into<Option<Duration>>) -> Result<String> {
        block_on(self.detach(ttl))
    }
}

impl Locks {
    /// Starts a request for the lease that was [detached](Lease::detach) with this handle, in any process or language.
    ///
    /// The lease keeps its token, its place, and how it shares the lock. Its `ttl`, `max_hold` and `holder` are this
    /// request's. Of several callers with one handle, one wins. A `wait` is for the winner to detach it again, and by
    /// default there is none.
    pub fn resume(&self, handle: impl Into<String>) -> LockRequest<Handle> {
        LockRequest::new(self.clone(), Handle(handle.into()))
    }

    /// The name of the lock that a handle is for.
    #[doc(hidden)]
    pub fn name_in(&self, handle: &str) -> Result<String> {
        handle::read(self, handle).map(|(name, _)| name.to_string())
    }

    /// Makes a detached lease last at least `ttl` from now, or releases it if there is no `ttl`.
    #[doc(hidden)]
    pub async fn amend_detached(&self, handle: &str, ttl: Option<Duration>) -> Result<()> {
        let (name, Credential { token, owner }) = handle::read(self, handle)?;
        ttl.into_iter().try_for_each(limits::check_ttl)?;
        let operation = match ttl {
            Some(ttl) => Operation::Extend { owner: owner.clone(), ttl },
            None => Operation::Release { owner: owner.clone() },
        };
        if self.operate(&name, operation).await? {
            return Ok(());
        }
        let record = self.0.engine.sweep(&name).await?;
        let lease = record.good_lease(&name, token)?;
        lease.ensure_detached(&name, &owner)?;
        Err(Error::busy(&name, Some(&lease.holder)).noting("it was resumed there a moment ago"))
    }
}

impl LockRequest<Handle> {
    /// Takes the lease over, and renews it from then on.
    ///
    /// # Errors
    ///
    /// [`Busy`](ErrorKind::Busy) while somebody else has it resumed, and [`Lost`](ErrorKind::Lost) once it has ended.
    /// [`InvalidArgument`](ErrorKind::InvalidArgument) for a handle that is malformed, or from another database or
    /// collection. [`Reentered`](ErrorKind::Reentered) inside the body that has this lease. Otherwise as for a lock.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the lease detached.
    pub async fn acquire(self) -> Result<Lease> {
        self.take(Ending::Acquire).await.inspect(|lease| lease.set_used(true))
    }

    /// The blocking form of `acquire`.
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn acquire_blocking(self) -> Result<Lease> {
        block_on(self.acquire())
    }

    /// Takes the lease over, runs `body`, and releases on every way out, unless the body detaches it again.
    ///
    /// # Errors
    ///
    /// Those of `acquire`, and then as for a lock.
    pub async fn run<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.begin().await?.run_with(body, |_| None).await
    }

    /// The blocking form of `run`.
    #[expect(clippy::missing_errors_doc, reason = "as the async form")]
    pub fn run_blocking<T, E: From<Error>>(self, body: impl FnOnce(Lease) -> Result<T, E>) -> Result<T, E> {
        let turn = block_on(self.begin())?;
        let lease = turn.lease();
        turn.run_blocking(|| body(lease))
    }

    /// The first half of `run`, for a body that Rust does not call.
    #[doc(hidden)]
    pub async fn begin(self) -> Result<Turn> {
        let options = self.options.clone();
        Ok(Turn::new(vec![self.take(Ending::Run).await?], &options))
    }

    async fn take(self, ending: Ending) -> Result<Lease> {
        let Self { locks, names: Handle(handle), mut options } = self;
        let (name, credential) = handle::read(&locks, &handle)?;
        if options.has_mode() {
            return Err(Error::invalid(
                "a resumed lease is shared as it was, so it takes no shared, limit, weight or reentrant",
            ));
        }
        let is_same = |lease: &Lease| lease.blocks(&locks, &name) && lease.token() == credential.token;
        if enclosing(&options, is_same).is_some() {
            let message = "the caller is inside the body that has this lease, or has inherited that body's \
                context. If this call is no part of that body's work, make it through outside";
            return Err(Error::new(ErrorKind::Reentered, message).about(&name));
        }
        options.try_by_default();
        let terms = options.terms(ending, &locks)?;
        let (_under_way, wait_until) = (admit(&locks, &name, &options)?, locks.0.engine.now() + terms.wait);
        options.start_waiting(&locks);
        loop {
            let terms = Terms { waited: options.waited(&locks), ..terms.clone() };
            match locks.0.engine.resume(name.clone(), credential.clone(), terms).await {
                Ok(Acquired::Lease(guard, hold)) => {
                    let share = Share::first(locks.clone(), guard, hold, Role::Keeper);
                    share.grant.owner.get_or_init(|| credential.owner);
                    return Ok(Lease::new(share));
                }
                Ok(Acquired::Fixed | Acquired::Marked(_)) => return Err(mismatch(&Answer::Done(true))),
                Err(error) if error.kind() != ErrorKind::Busy || locks.0.engine.now() >= wait_until => {
                    return Err(error);
                }
                Err(_) => await_detachment(&locks, &name, credential.token, wait_until).await?,
            }
        }
    }
}

/// Returns when the lease is no longer resumed, or at `until`.
async fn await_detachment(locks: &Locks, name: &Name, token: i64, until: Moment) -> Result<()> {
    let mut states = locks.watch(name);
    let watching = async {
        while let Some(lock) = states.next().await.transpose()?
            && lock.holders.iter().chain(&lock.waiters).any(|lease| lease.token == token && !lease.detached)
        {
        }
        Ok(())
    };
    tokio::select! {
        biased;
        result = watching => result,
        () = locks.0.engine.sleep_until(until) => Ok(()),
    }
}

// By hand, because a handle is a credential.
impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
