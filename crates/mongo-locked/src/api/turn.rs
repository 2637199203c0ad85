//! A body's turn under its locks: taking them all, and giving them all back.

use std::time::Duration;

use futures_util::future::{join_all, select_all};

use super::lease::Lease;
use super::locks::Locks;
use super::request::{Call, Options, Reentry};
use super::scope::Scope;
use super::share::{Grant, Role, Share};
use crate::clock;
use crate::engine::Terms;
use crate::error::{Error, ErrorKind, LossReason, Result};
use crate::rules::limits;

/// How long a caller that already has an error to report waits for its release.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// The leases of one call, in the caller's order. Dropping it starts their release.
#[must_use]
pub struct Turn {
    leases: Vec<Lease>,
    /// For `once`.
    remember: Option<Duration>,
    /// Whether the body is inside the bodies that its caller is inside.
    inherits: bool,
}

impl Turn {
    /// `None` means that the job of `once` is done.
    pub(super) async fn begin(
        locks: &Locks,
        names: &[String],
        options: &Options,
        call: Call,
    ) -> Result<Option<Self>> {
        let terms = Terms { defers_max_hold: names.len() > 1, ..options.terms(call, locks)? };
        if names.is_empty() {
            return Err(Error::invalid("names must not be empty"));
        }
        names.iter().try_for_each(|name| limits::check_text("name", name))?;
        // One order for everyone is what rules out deadlock.
        let mut order: Vec<usize> = (0..names.len()).collect();
        order.sort_by_key(|index| &names[*index]);

        let wait_until = clock::now() + terms.wait;
        let (remember, inherits) = (options.memory(), options.reentry != Reentry::Wait);
        let mut is_retry = false;
        loop {
            let mut turn = Self { leases: Vec::with_capacity(names.len()), remember, inherits };
            for name in order.iter().map(|index| &names[*index]) {
                let terms = Terms { wait: terms.wait.min(wait_until - clock::now()), ..terms.clone() };
                let lease = match turn.leases.last() {
                    Some(same) if same.name() == name => Ok(Some(same.view())),
                    _ => take(locks, name, terms, options).await,
                };
                match lease {
                    Ok(Some(lease)) => turn.leases.push(lease),
                    refusal => return turn.finish(false).await.and(refusal.map(|_| None)),
                }
            }
            // The first may have been lost while the last was awaited, or the process may have been paused.
            let Some(lost) = turn.leases.iter().find(|lease| !lease.is_held()) else {
                return Ok(Some(turn.start(&order)));
            };
            // Even a caller that will not wait gets a second try, since one pause says nothing about the next.
            if std::mem::replace(&mut is_retry, true) && clock::now() >= wait_until {
                let error = Error::lost(lost.name(), lost.hold().ending().unwrap_or(LossReason::Expired));
                return turn.finish(false).await.and(Err(error));
            }
        }
    }

    /// Puts the leases, which were taken in `order`, back in the caller's, and starts their `max_hold` together.
    fn start(self, order: &[usize]) -> Self {
        for Grant { ticket, hold, .. } in self.leases.iter().map(|lease| &*lease.share().grant) {
            ticket.start_max_hold(hold);
        }
        let mut placed: Vec<_> = order.iter().zip(self.leases).collect();
        placed.sort_by_key(|(index, _)| **index);
        Self { leases: placed.into_iter().map(|(_, lease)| lease).collect(), ..self }
    }

    /// Keeps a success from being marked, for a job of `once` that was cut short.
    pub fn unmarked(self) -> Self {
        Self { remember: None, ..self }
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
        self.leases
    }

    /// Runs `body` where taking one of these locks again is noticed. This does not release.
    pub async fn enclose<T>(&self, body: impl Future<Output = T>) -> T {
        Scope::new(self.leases(), self.inherits).around(body).await
    }

    /// As [`enclose`](Self::enclose), for a closure.
    pub fn enclose_blocking<T>(&self, body: impl FnOnce() -> T) -> T {
        Scope::new(self.leases(), self.inherits).around_blocking(body)
    }

    /// Waits until one of the leases is really lost, which the client's closing is not.
    pub async fn lost(&self) -> Error {
        let ended = self.leases.iter().map(|lease| Box::pin(lease.hold().ended(false)));
        let (_, index, _) = select_all(ended).await;
        match self.leases[index].hold().verdict() {
            Err(error) => error,
            // The body released early.
            Ok(()) => std::future::pending().await,
        }
    }

    /// Releases, starting at the call.
    ///
    /// # Errors
    ///
    /// Only `Lost`, and only if the body `succeeded`: its own error wins, and a release that merely fails is
    /// retried in the background.
    pub fn finish(self, succeeded: bool) -> impl Future<Output = Result<()>> + Send + use<> {
        let patience = if succeeded { Duration::MAX } else { PATIENCE_AFTER_FAILURE };
        let remember = self.remember.filter(|_| succeeded);
        let releases =
            join_all(self.leases.iter().map(|lease| lease.end(remember, patience)).collect::<Vec<_>>());
        async move {
            let mut errors = releases.await.into_iter().filter_map(Result::err);
            errors.find(|error| succeeded && error.kind() == ErrorKind::Lost).map_or(Ok(()), Err)
        }
    }

    pub(super) async fn run<T, E: From<Error>>(
        self,
        body: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let result = self.enclose(body).await;
        self.finish(result.is_ok()).await?;
        result
    }

    pub(super) fn run_blocking<T, E: From<Error>>(self, body: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let result = self.enclose_blocking(body);
        crate::sync::block_on(self.finish(result.is_ok()))?;
        result
    }
}

async fn take(locks: &Locks, name: &str, terms: Terms, options: &Options) -> Result<Option<Lease>> {
    if let Some(share) = reenter(locks, name, &terms, options)? {
        return Ok(Some(Lease::new(share)));
    }
    let (limit, role) = (terms.limit, if terms.once { Role::Job } else { Role::Keeper });
    let grant = locks.0.engine.acquire(name.into(), terms).await?;
    Ok(grant.map(|(ticket, hold)| Lease::new(Share::first(locks.clone(), ticket, hold, limit, role))))
}

/// A share in the lease of the innermost body that holds this lock, or `None` if the caller must queue.
fn reenter(locks: &Locks, name: &str, terms: &Terms, options: &Options) -> Result<Option<Share>> {
    const INSIDE: &str = "the caller is inside a body that holds it, or has inherited that body's context through \
        a queue, a pool, a listener or a timer. If this call is part of that body's work, use reentrant to share \
        the lease. If it is not, use reentrant: 'wait' (reentrant_wait in Rust) or outside, and it will queue";

    let blocks = |lease: &Lease| options.reentry != Reentry::Wait && lease.blocks(locks, name);
    let enclosing = options.enclosing.iter().rfind(|lease| blocks(lease)).map(|lease| lease.view());
    let Some(outer) = enclosing.or_else(|| Scope::find(blocks)) else { return Ok(None) };
    let reentered = |message| Err(Error::new(ErrorKind::Reentered, message).about(name));
    if options.reentry == Reentry::Refuse {
        return reentered(INSIDE);
    }
    outer.hold().verdict()?;
    if !outer.is_exclusive() && outer.share().grant.limit != terms.limit {
        return reentered("the caller holds it with others, and cannot change how it is shared");
    }
    Ok(outer.share().another(if terms.has_body { Role::Keeper } else { Role::Guest }))
}
