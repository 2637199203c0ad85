//! Calls that need no waiting and no renewal, and so go straight to the store.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use super::{Engine, runtime};
use crate::clock;
use crate::error::{Error, Result};
use crate::rules::change::{Change, Leave, Revoke};
use crate::rules::record::{LockRecord, Name};
use crate::rules::time::ServerTime;
use crate::store::{NameRange, Snapshot, Store, Write, Written};

const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Tries `attempt` until it succeeds, fails for good or runs out of time. `stalled` is called after an
/// attempt that got no answer.
pub(crate) async fn retrying<T, F: Future<Output = Result<T>>>(
    timeout: Duration,
    stalled: impl Fn(),
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let give_up_at = clock::now() + timeout;
    let patience = (timeout * 3 / 5).max(Duration::from_secs(1));
    let mut cause = Error::unanswered();
    loop {
        match tokio::time::timeout(patience.min(give_up_at - clock::now()), attempt()).await {
            Ok(Err(error)) if error.is_transient() && !error.is_lasting() => cause = error,
            Ok(result) => return result,
            Err(_) => stalled(),
        }
        if clock::now() + RETRY_DELAY >= give_up_at {
            return Err(cause);
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

impl Engine {
    pub async fn scan(&self, range: NameRange, limit: u32) -> Result<Vec<Snapshot>> {
        let range = Arc::new(range);
        self.call(move |store, _| {
            let range = range.clone();
            async move { store.scan(&range, limit).await }
        })
        .await
    }

    /// The record as it stands, expired leases and all, with the server's time.
    pub async fn read(&self, name: &Name) -> Result<(LockRecord, ServerTime)> {
        let only = Bound::Included(name.to_string());
        let read = async {
            match self.scan((only.clone(), only), 1).await?.pop() {
                Some(Snapshot { record, now, .. }) => Ok((record?, now)),
                None => {
                    Ok((LockRecord::default(), self.call(|store, _| async move { store.now().await }).await?))
                }
            }
        };
        read.await.map_err(|error: Error| error.about(name))
    }

    /// The record after dropping its expired leases. Being a write, this is never stale.
    pub async fn sweep(&self, name: &Name) -> Result<LockRecord> {
        let (written, _) = self.write(name, Change::default(), false).await?;
        Ok(written.record().cloned().unwrap_or_default())
    }

    pub async fn revoke(&self, name: &Name, revoke: Revoke) -> Result<bool> {
        let record = self.sweep(name).await?;
        let mut tokens =
            record.leases.iter().map(|lease| lease.token).chain(record.last.map(|mark| mark.token));
        if !tokens.any(|token| token == revoke.token) {
            return Ok(false);
        }
        // A late copy of the join would bring back a lease that its owner has had no chance to bar.
        let evicted = record.leases.iter().filter(|lease| revoke.now && lease.token == revoke.token);
        let leaves = evicted
            .map(|lease| Leave { id: lease.id.clone(), bar: true, told_of: None, remember: None })
            .collect();
        self.write(name, Change { revoke: Some(revoke), leaves, ..Change::default() }, false).await?;
        Ok(true)
    }

    /// Also returns whether the answer is to the only copy that was sent.
    pub(super) async fn write(
        &self,
        name: &Name,
        change: Change,
        uncontended: bool,
    ) -> Result<(Written, bool)> {
        let write = Write { name: name.clone(), change, uncontended };
        let written = self.call(move |store, is_first| {
            let writes = [write.clone()];
            async move { Ok((store.write(&writes).await.pop().ok_or_else(Error::unanswered)??, is_first)) }
        });
        written.await.map_err(|error| error.about(name))
    }

    /// Runs `attempt` on the engine's thread, with retries. It is told whether it is the first.
    async fn call<T, F>(&self, attempt: impl Fn(Arc<Store>, bool) -> F + Send + Sync + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        if self.is_closed() {
            return Err(Error::closed());
        }
        let (store, timeout, mut is_first) = (self.store.clone(), self.timeout, true);
        runtime::run(&self.runtime, async move {
            retrying(timeout, || store.disconnect(), || attempt(store.clone(), std::mem::take(&mut is_first)))
                .await
        })
        .await
    }
}
