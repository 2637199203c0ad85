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
    /// A value whose `T` is left to inference.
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

/// Turns a lock error into the return value of a function that has no `or_else`.
#[must_use]
pub fn carry<T: CarriesLockError>(error: Error) -> T {
    T::carry(error)
}

/// A type that can carry a lock error even when it is hidden behind an `impl Trait`.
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

/// As [`carry`], but refuses `()`. Behind `impl IntoResponse`, a skipped handler would otherwise answer with status 200.
#[must_use]
pub fn carry_hidden<T: ShowsLockError>(error: Error) -> T {
    T::show(error)
}

/// The type of a lock's name that is given as an expression.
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
pub struct FailureCheck<T> {
    pub(super) is_success: fn(&T) -> bool,
    pub(super) message: fn(&T) -> Option<String>,
}

/// A `Result` whose error has a message, for the history.
pub trait DisplayedResult<T, E: Display>: Sized {
    /// Any `Err` is a failure.
    fn failure_check(self) -> FailureCheck<Result<T, E>> {
        FailureCheck {
            is_success: Result::is_ok,
            message: |result| result.as_ref().err().map(|error| format!("{error:#}")),
        }
    }
}

impl<T, E: Display> DisplayedResult<T, E> for &&Returns<Result<T, E>> {}

/// Any other `Result`.
pub trait OtherResult<T, E>: Sized {
    /// Any `Err` is a failure.
    fn failure_check(self) -> FailureCheck<Result<T, E>> {
        FailureCheck { is_success: Result::is_ok, message: |_| None }
    }
}

impl<T, E> OtherResult<T, E> for &Returns<Result<T, E>> {}

/// A type that is not a `Result`.
pub trait NoResult<T>: Sized {
    /// Nothing is a failure.
    fn failure_check(self) -> FailureCheck<T> {
        FailureCheck { is_success: |_| true, message: |_| None }
    }
}

impl<T> NoResult<T> for Returns<T> {}

/// The part of a body's value that may be kept across the `await` of the release.
///
/// A future can be `Send` though its output is not, as with `Result<(), Box<dyn Error>>`. Keeping such a
/// value across an `await` would take that away, so `pack` hands it back and the release blocks instead.
pub struct SendPart<T, Packed> {
    pub(super) pack: fn(T) -> Result<Packed, T>,
    pub(super) unpack: fn(Packed) -> T,
}

/// Every value is `Send`.
pub trait AllSend<T>: Sized {
    /// Packs everything.
    fn send_part(self) -> SendPart<T, T> {
        SendPart { pack: Ok, unpack: identity }
    }
}

impl<T: Send> AllSend<T> for &&Returns<T> {}

/// Only `Ok` values are `Send`.
pub trait OkSend<T, E>: Sized {
    /// Packs a success.
    fn send_part(self) -> SendPart<Result<T, E>, T> {
        SendPart { pack: |result| result.map_err(Err), unpack: Ok }
    }
}

impl<T: Send, E> OkSend<T, E> for &Returns<Result<T, E>> {}

/// No value is known to be `Send`.
pub trait NoneSend<T>: Sized {
    /// Packs nothing.
    fn send_part(self) -> SendPart<T, Infallible> {
        SendPart { pack: Err, unpack: |never| match never {} }
    }
}

impl<T> NoneSend<T> for Returns<T> {}
