//! Questions about a locked function's return type, which the macro cannot answer from syntax: it may be
//! an alias.
//!
//! Each question is a method of several traits, implemented for `&&Returns`, `&Returns` and `Returns`.
//! Called on `&&Returns`, it resolves to the first of those whose bounds hold.

use std::convert::{Infallible, identity};
use std::fmt::Display;
use std::marker::PhantomData;

use mongo_locked_core::error::Error;

/// Stands for the return type `T`. The expansion lets inference find it, since `impl Trait` has no name.
pub struct Returns<T>(PhantomData<fn(T) -> T>);

impl<T> Clone for Returns<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Returns<T> {}

impl<T> Returns<T> {
    /// Whichever type inference finds.
    pub const INFERRED: Self = Self(PhantomData);

    /// For `if false { return returns.value() }`, which ties `T` to a function or an async block.
    #[must_use]
    pub fn value(self) -> T {
        unreachable!("only called under `if false`")
    }

    /// The output of a returned future.
    #[must_use]
    pub fn output(self) -> Returns<T::Output>
    where
        T: Future,
    {
        Returns::INFERRED
    }

    /// Calls the `or_else` key, giving a closure its types.
    pub fn or_else(self, error: Error, or_else: impl FnOnce(Error) -> T) -> T {
        or_else(error)
    }
}

/// A return type that has room for a lock error.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot carry a lock error",
    label = "a locked function can fail to get its lock",
    note = "return `()`, or `Result<T, E>` where `E: From<mongo_locked::Error>`, or add `or_else = |error| ...`"
)]
pub trait CarriesLockError {
    /// The failure as a value.
    fn carry(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Error>> CarriesLockError for Result<T, E> {
    fn carry(error: Error) -> Self {
        Err(error.into())
    }
}

/// What `or_else` is by default.
#[must_use]
pub fn carry<T: CarriesLockError>(error: Error) -> T {
    T::carry(error)
}

/// What an `impl Trait` must hide, to have room for a lock error.
#[diagnostic::on_unimplemented(
    message = "the caller of this function could not tell that it was skipped",
    label = "hides `{Self}`, which cannot carry a lock error",
    note = "return `Result<T, E>` where `E: From<mongo_locked::Error>`, or add `or_else = |error| ...`"
)]
pub trait ShowsLockError {
    /// The failure as a value.
    fn show(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Error>> ShowsLockError for Result<T, E> {
    fn show(error: Error) -> Self {
        Self::carry(error)
    }
}

/// As [`carry`], without `()`: behind `impl IntoResponse`, a skipped handler would answer 200.
#[must_use]
pub fn carry_hidden<T: ShowsLockError>(error: Error) -> T {
    T::show(error)
}

/// A name that is no literal.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the name of a lock",
    label = "has no `Display`",
    note = "for several locks, write one list in place: `#[mongo_locked([\"a\", \"b\"])]`"
)]
pub trait LockName {
    /// The name as text.
    fn text(name: &Self) -> String;
}

#[diagnostic::do_not_recommend]
impl<T: ToString + ?Sized> LockName for T {
    fn text(name: &Self) -> String {
        name.to_string()
    }
}

/// How to tell that a body has failed, and why.
pub struct Failure<T> {
    pub(super) is_absent: fn(&T) -> bool,
    pub(super) message: fn(&T) -> Option<String>,
}

/// A `Result` whose error has a message, for the history.
pub trait Explained<T, E: Display>: Sized {
    /// Any `Err` is a failure.
    fn failure(self) -> Failure<Result<T, E>> {
        Failure {
            is_absent: Result::is_ok,
            message: |result| result.as_ref().err().map(|error| format!("{error:#}")),
        }
    }
}

impl<T, E: Display> Explained<T, E> for &&Returns<Result<T, E>> {}

/// Any other `Result`.
pub trait Fallible<T, E>: Sized {
    /// Any `Err` is a failure.
    fn failure(self) -> Failure<Result<T, E>> {
        Failure { is_absent: Result::is_ok, message: |_| None }
    }
}

impl<T, E> Fallible<T, E> for &Returns<Result<T, E>> {}

/// Any other value is a success.
pub trait Plain<T>: Sized {
    /// There is none.
    fn failure(self) -> Failure<T> {
        Failure { is_absent: |_| true, message: |_| None }
    }
}

impl<T> Plain<T> for Returns<T> {}

/// The part of a body's value that may be kept across the `await` of the release.
///
/// A future can be `Send` though its output is not, as with `Result<(), Box<dyn Error>>`. Keeping such a
/// value across an `await` would take that away, so `pack` hands it back and the release blocks instead.
pub struct Luggage<T, Packed> {
    pub(super) pack: fn(T) -> Result<Packed, T>,
    pub(super) unpack: fn(Packed) -> T,
}

/// Every value is `Send`.
pub trait AllSend<T>: Sized {
    /// Packs everything.
    fn luggage(self) -> Luggage<T, T> {
        Luggage { pack: Ok, unpack: identity }
    }
}

impl<T: Send> AllSend<T> for &&Returns<T> {}

/// Only `Ok` values are `Send`.
pub trait OkSend<T, E>: Sized {
    /// Packs a success.
    fn luggage(self) -> Luggage<Result<T, E>, T> {
        Luggage { pack: |result| result.map_err(Err), unpack: Ok }
    }
}

impl<T: Send, E> OkSend<T, E> for &Returns<Result<T, E>> {}

/// No value is known to be `Send`.
pub trait NoneSend<T>: Sized {
    /// Packs nothing.
    fn luggage(self) -> Luggage<T, Infallible> {
        Luggage { pack: Err, unpack: |never| match never {} }
    }
}

impl<T> NoneSend<T> for Returns<T> {}

/// A future would do its work after the release.
pub trait Deferred: Sized {
    /// Something that [`refuse_future`] refuses.
    fn timing(self) -> ReturnedFuture {
        ReturnedFuture
    }
}

impl<T: IntoFuture> Deferred for &&Returns<T> {}

impl<T: IntoFuture, E> Deferred for &Returns<Result<T, E>> {}

impl<T: IntoFuture> Deferred for &Returns<Option<T>> {}

/// Any other value is the end of the work.
pub trait Immediate: Sized {
    /// Something that [`refuse_future`] accepts.
    fn timing(self) {}
}

impl<T> Immediate for Returns<T> {}

/// The answer of [`Deferred`].
pub struct ReturnedFuture;

/// The answer of [`Immediate`].
#[diagnostic::on_unimplemented(
    message = "this future would run after the lock is released",
    label = "returns a future",
    note = "await the future inside a locked `async fn`, or add the key `allow_escape` if that is what you want"
)]
pub trait EndsUnderTheLock {}

#[diagnostic::do_not_recommend]
impl EndsUnderTheLock for () {}

/// Compiles unless the function returns a future.
pub fn refuse_future(_: impl EndsUnderTheLock) {}
