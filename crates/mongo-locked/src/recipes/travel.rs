//! What another process can do with the handle of a lease that was detached.

use std::time::Duration;

use futures_util::StreamExt;
use mongo_locked_core::call::Operation;
use mongo_locked_core::error::{Error, ErrorKind, Result};
use mongo_locked_spec::limits;

use super::operate::inspect;
use super::section::Section;
use super::watch::watch;
use crate::engine::{Call, Engine, Lease};

/// Takes the lease over. The call has the handle in place of a name.
pub(super) async fn resume(call: Call) -> Result<Section> {
    take_over(call, None).await
}

/// The same for a caller that will detach the lease again, and so keeps its label.
/// It also gives the time for which that was last detached or extended.
pub async fn borrow(call: Call) -> Result<(Section, Option<Duration>)> {
    let mut ttl = None;
    take_over(call, Some(&mut ttl)).await.map(|section| (section, ttl))
}

async fn take_over(mut call: Call, mut found_ttl: Option<&mut Option<Duration>>) -> Result<Section> {
    let (name, credential) = call.engine.read_handle(call.name()).await?;
    call.rename(name);
    let is_same =
        |lease: &Lease| lease.blocks(&call.engine, call.name()) && lease.token() == credential.token;
    if call.enclosing(is_same).is_some() {
        let message = "the caller is inside the body that has this lease, or has inherited that body's \
            context. If this call is no part of that body's work, make it through outside";
        return Err(Error::new(ErrorKind::Reentered, message).about(call.name()));
    }
    let _under_way = call.admit()?;
    loop {
        if let Some(ttl) = &mut found_ttl {
            let holders = inspect(&call.engine, call.name()).await?.holders;
            let lease = holders.iter().find(|lease| lease.token == credential.token && lease.detached);
            call.spec.holder = call.spec.holder.take().or(lease.map(|lease| lease.holder.clone()));
            **ttl = lease.and_then(|lease| lease.expires_at.duration_since(lease.renewed_at).ok()).or(**ttl);
        }
        match call.take_detached(&credential).await {
            Err(error) if error.kind() == ErrorKind::Busy && call.engine.now() < call.wait_ends() => {
                await_detachment(&call, credential.token).await?;
            }
            taken => return Section::new(&call, taken?).await,
        }
    }
}

/// Makes a detached lease last at least `ttl` from now, or releases it if there is no `ttl`.
pub async fn amend(engine: &Engine, handle: &str, ttl: Option<Duration>) -> Result<()> {
    let (name, credential) = engine.read_handle(handle).await?;
    ttl.into_iter().try_for_each(limits::check_ttl)?;
    let operation = match ttl {
        Some(ttl) => Operation::Extend { owner: credential.owner.clone(), ttl },
        None => Operation::Release { owner: credential.owner.clone() },
    };
    if engine.operate(&name, operation).await? {
        return Ok(());
    }
    let record = engine.sweep(&name).await?;
    let lease = record.good_lease(&name, credential.token)?;
    lease.ensure_detached(&name, &credential.owner)?;
    Err(Error::busy(&name, Some(&lease.holder)).noting("it was resumed there a moment ago"))
}

/// Returns when the lease is no longer resumed, or the call's wait has run out.
async fn await_detachment(call: &Call, token: i64) -> Result<()> {
    let mut states = watch(&call.engine, call.name());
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
        () = call.engine.sleep_until(call.wait_ends()) => Ok(()),
    }
}
