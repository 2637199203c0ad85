//! The blocking form of each call: the async one, run to its end on the caller's thread.

#![expect(clippy::missing_errors_doc, reason = "as the async forms")]

use std::future::ready;
use std::time::Duration;

use mongo_locked_core::error::{Error, LossReason, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::Builder;
use super::kinds::{Handle, Keeps, Target};
use super::lease::Lease;
use super::locks::Locks;
use super::once::Once;
use super::request::LockRequest;
use super::runners::{Election, Schedule, Spread};
use super::share::Shared;
use super::stream::LockStream;
use crate::engine::{Close, LockInfo};
use crate::recipes::fixed::{Holder, LockStatus};
use crate::recipes::history::runs::Run;
use crate::recipes::jobs::listing::JobInfo;
use crate::recipes::jobs::steer::Pause;
use crate::recipes::operate::Revoke;
use crate::sync::block_on;

/// Each row is a signature, and then the async method with the same parameters.
macro_rules! blocking {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) $(-> $result:ty)? = $original:ident;)*) => {$(
        #[doc = concat!("The blocking form of [`", stringify!($original), "`](Self::", stringify!($original), ").")]
        pub fn $name($($parameter: $type),*) $(-> $result)? {
            block_on(Self::$original($($parameter),*))
        }
    )*};
}

impl Locks {
    blocking! {
        fn connect_blocking(uri: impl Into<String>) -> Result<Self> = connect;
        fn ping_blocking(self: &Self) -> Result<()> = ping;
        fn drain_blocking(self: &Self) = drain;
        fn close_blocking(self: &Self) = close;
        fn close_with_blocking(self: &Self, close: Close) = close_with;
        fn acquire_lock_blocking(self: &Self, name: &str, ttl: Duration, holder: impl Into<Holder>) -> Result<bool> = acquire_lock;
        fn release_lock_blocking(self: &Self, name: &str, holder: impl Into<Holder>) -> Result<bool> = release_lock;
        fn extend_lock_blocking(self: &Self, name: &str, ttl: Duration, holder: impl Into<Holder>) -> Result<bool> = extend_lock;
        fn get_lock_status_blocking(self: &Self, name: &str) -> Result<LockStatus> = get_lock_status;
        fn inspect_blocking(self: &Self, name: &str) -> Result<LockInfo> = inspect;
        fn revoke_blocking(self: &Self, name: &str, revoke: Revoke) -> Result<bool> = revoke;
        fn pause_blocking(self: &Self, name: &str, pause: Pause) -> Result<bool> = pause;
        fn unpause_blocking(self: &Self, name: &str) -> Result<bool> = unpause;
        fn trigger_blocking(self: &Self, name: &str) -> Result<bool> = trigger;
        fn retire_blocking(self: &Self, name: &str) -> Result<bool> = retire;
        fn history_blocking(self: &Self, name: &str) -> Result<Vec<Run>> = history;
        fn forget_blocking(self: &Self, name: &str) -> Result<bool> = forget;
        fn forget_token_blocking(self: &Self, name: &str, token: i64) -> Result<bool> = forget_token;
        fn back_off_blocking(self: &Self, name: &str, duration: Duration) -> Result<()> = back_off;
    }

    /// The blocking form of [`list`](Self::list).
    pub fn list_blocking(&self, prefix: &str) -> impl Iterator<Item = Result<LockInfo>> + Send + use<> {
        iterate(self.list(prefix))
    }

    /// The blocking form of [`jobs`](Self::jobs).
    pub fn jobs_blocking(&self, prefix: &str) -> impl Iterator<Item = Result<JobInfo>> + Send + use<> {
        iterate(self.jobs(prefix))
    }

    /// The blocking form of [`watch`](Self::watch).
    pub fn watch_blocking(&self, name: &str) -> impl Iterator<Item = Result<LockInfo>> + Send + use<> {
        iterate(self.watch(name))
    }
}

fn iterate<T>(mut stream: LockStream<T>) -> impl Iterator<Item = Result<T>> + Send {
    std::iter::from_fn(move || block_on(stream.next()))
}

impl Builder {
    blocking! { fn connect_blocking(self: Self) -> Result<Locks> = connect; }
}

impl Lease {
    blocking! {
        fn lost_blocking(self: &Self) -> LossReason = lost;
        fn release_blocking(self: Self) -> Result<()> = release;
        fn detach_blocking(self: Self, ttl: impl Into<Option<Duration>>) -> Result<String> = detach;
    }
}

impl Schedule {
    blocking! { fn stop_blocking(self: &Self) = stop; }
}

impl Election {
    blocking! { fn stop_blocking(self: &Self) = stop; }
}

impl Spread {
    blocking! { fn stop_blocking(self: &Self) = stop; }
}

impl LockRequest {
    blocking! {
        fn throttle_blocking(self: Self) -> Result<()> = throttle;
        fn acquire_blocking(self: Self) -> Result<Lease> = acquire;
        fn try_acquire_blocking(self: Self) -> Result<Option<Lease>> = try_acquire;
        fn acquire_lock_blocking(self: Self, holder: impl Into<Holder>) -> Result<bool> = acquire_lock;
    }
}

impl LockRequest<Handle> {
    blocking! { fn acquire_blocking(self: Self) -> Result<Lease> = acquire; }
}

impl<Names: Target, Errors> LockRequest<Names, Errors> {
    /// The blocking form of [`run`](Self::run).
    pub fn run_blocking<T, E: From<Error>>(
        self,
        body: impl FnOnce(Names::Leases) -> Result<T, E>,
    ) -> Result<T, E>
    where
        Errors: Keeps<E>,
    {
        block_on(self.run(|leases| ready(body(leases))))
    }
}

impl<Errors> LockRequest<String, Errors> {
    /// The blocking form of [`once`](Self::once).
    pub fn once_blocking<T, E: From<Error>>(
        self,
        body: impl FnOnce(Lease) -> Result<T, E>,
    ) -> Result<Once<T>, E>
    where
        Errors: Keeps<E>,
    {
        block_on(self.once(|lease| ready(body(lease))))
    }

    /// The blocking form of [`share`](Self::share).
    pub fn share_blocking<T, E: From<Error>>(
        self,
        body: impl FnOnce(Lease) -> Result<T, E>,
    ) -> Result<Shared<T>, E>
    where
        T: Serialize + DeserializeOwned,
        Errors: Keeps<E>,
    {
        block_on(self.share(|lease| ready(body(lease))))
    }

    /// The blocking form of [`share_with_token`](Self::share_with_token).
    pub fn share_with_token_blocking<T, E: From<Error>>(
        self,
        body: impl FnOnce(Lease) -> Result<T, E>,
    ) -> Result<Shared<(T, i64)>, E>
    where
        T: Serialize + DeserializeOwned,
        Errors: Keeps<E>,
    {
        block_on(self.share_with_token(|lease| ready(body(lease))))
    }
}
