//! The two type parameters of a [`LockRequest`](crate::LockRequest): what it is for, and whether it keeps errors.

use std::fmt::{self, Display};

use mongo_locked_spec::Method;

use super::lease::Lease;
use crate::engine::Guard;

/// What a request is for: a `String` for one lock, a `Vec<String>` for several, or a [`Handle`].
pub trait Target {
    /// What a body is given.
    type Leases: Leases;

    #[doc(hidden)]
    const RUN: Method = Method::Run;

    #[doc(hidden)]
    fn into_names(self) -> Vec<String>;
}

/// What a request from [`Locks::resume`](crate::Locks::resume) has in place of a name.
#[derive(Clone)]
pub struct Handle(pub(super) String);

impl Target for String {
    type Leases = Lease;

    fn into_names(self) -> Vec<String> {
        vec![self]
    }
}

impl Target for Vec<String> {
    type Leases = Vec<Lease>;

    fn into_names(self) -> Vec<String> {
        self
    }
}

impl Target for Handle {
    type Leases = Lease;

    const RUN: Method = Method::RunResumed;

    fn into_names(self) -> Vec<String> {
        vec![self.0]
    }
}

// By hand, because a handle is a credential.
impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}

/// What a body is given.
pub trait Leases {
    fn of(guard: &Guard) -> Self;
}

impl Leases for Lease {
    fn of(guard: &Guard) -> Self {
        Self::for_body(guard.lease())
    }
}

impl Leases for Vec<Lease> {
    fn of(guard: &Guard) -> Self {
        guard.leases().iter().map(Lease::for_body).collect()
    }
}

/// Marks a request whose body may fail with any type. A history would keep no message of that.
#[derive(Debug, Clone, Copy)]
pub struct Plain;

/// Marks a request with [`cron`](crate::LockRequest::cron) or [`history`](crate::LockRequest::history). The error type of
/// its body needs `Display`, since the history keeps the message.
#[derive(Debug, Clone, Copy)]
pub struct Recorded;

/// [`Plain`] or [`Recorded`], for a body whose error type is `E`.
pub trait Keeps<E> {
    #[doc(hidden)]
    fn message(error: &E) -> Option<String>;
}

impl<E> Keeps<E> for Plain {
    fn message(_: &E) -> Option<String> {
        None
    }
}

impl<E: Display> Keeps<E> for Recorded {
    /// With its causes, where its type shows them in the alternate form, as `anyhow` does.
    fn message(error: &E) -> Option<String> {
        Some(format!("{error:#}"))
    }
}
