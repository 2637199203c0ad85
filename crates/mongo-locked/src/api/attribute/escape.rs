//! Refuses a locked function that returns a future or a stream, whose work would be done after the release.
//!
//! The expansion starts with the verdict [`NothingEscapes`], calls `examine` on each type that the signature shows,
//! and gives the last verdict to [`refuse_escape`]. Like the [probes](super::probes), `examine` is a method of two
//! traits, so the compiler answers it and an alias hides nothing.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::marker::PhantomData;

use futures_util::Stream;
use mongo_locked_core::error::Error;

use super::probes::Returns;

/// A future, a stream, or a container with one inside.
///
/// `Path` says where in the type it is, and is left to inference. Its only purpose is to keep the implementations from
/// overlapping.
pub trait Lazy<Path> {}

/// The end of a path, at a future.
pub struct AFuture;

/// The end of a path, at a stream.
pub struct AStream;

/// A step of a path, into a container. `WAY` tells apart the steps that could apply to one type.
pub struct In<Path, const WAY: u8 = 0>(Path);

impl<T: IntoFuture> Lazy<AFuture> for T {}
impl<T: Stream + ?Sized> Lazy<AStream> for T {}

impl<P, T: Lazy<P>> Lazy<In<P>> for Option<T> {}
impl<P, T: Lazy<P>, E> Lazy<In<P>> for Result<T, E> {}
impl<P, T: Lazy<P> + ?Sized> Lazy<In<P>> for Box<T> {}
impl<P, T: Lazy<P>> Lazy<In<P>> for Vec<T> {}
impl<P, T: Lazy<P>> Lazy<In<P>> for VecDeque<T> {}
impl<P, T: Lazy<P>> Lazy<In<P>> for [T] {}
impl<P, T: Lazy<P>, const N: usize> Lazy<In<P>> for [T; N] {}
impl<P, K, V: Lazy<P>, S> Lazy<In<P>> for HashMap<K, V, S> {}
impl<P, K, V: Lazy<P>> Lazy<In<P>> for BTreeMap<K, V> {}
impl<P, A: Lazy<P>, B> Lazy<In<P>> for (A, B) {}
impl<P, A, B: Lazy<P>> Lazy<In<P, 1>> for (A, B) {}

// A `dyn Future` is unsized, and so does not implement `IntoFuture`.
impl<T: Future + ?Sized> Lazy<In<AFuture, 1>> for Box<T> {}

// These do not recurse, because an iterator's items may be of its own type.
impl<T: Iterator<Item: IntoFuture> + ?Sized> Lazy<In<AFuture, 2>> for T {}
impl<T: Iterator<Item: Stream> + ?Sized> Lazy<In<AStream, 2>> for T {}

// An inferred return type shows what an `impl Trait` hides. Only a future counts there, since a connection that is
// returned as an `impl Sink` may well be a stream too.
impl<T: IntoFuture> Lazy<In<AFuture>> for Returns<T> {}
impl<T: IntoFuture> Lazy<In<AFuture, 1>> for Returns<Option<T>> {}
impl<T: IntoFuture, E> Lazy<In<AFuture, 1>> for Returns<Result<T, E>> {}

/// Stands for a type that is written in the signature.
pub struct Written<T: ?Sized>(PhantomData<fn(&T)>);

impl<T: ?Sized> Written<T> {
    /// The only value.
    pub const TYPE: Self = Self(PhantomData);
}

impl<P, T: Lazy<P> + ?Sized> Lazy<In<P>> for Written<T> {}

/// The first choice for `(&subject).examine(verdict)`.
pub trait ExamineLazy<Path> {
    /// Replaces the verdict.
    fn examine<Verdict>(&self, _: Verdict) -> WorkEscapes {
        WorkEscapes
    }
}

impl<P, T: Lazy<P>> ExamineLazy<P> for T {}

/// The second choice, for a subject that is not [`Lazy`].
pub trait ExamineOther {
    /// Keeps the verdict.
    fn examine<Verdict>(&self, verdict: Verdict) -> Verdict {
        verdict
    }
}

impl<T> ExamineOther for &T {}

/// The verdict on a function whose work ends under the lock.
#[derive(Clone, Copy)]
pub struct NothingEscapes;

impl NothingEscapes {
    /// Gives the value that carries a lock error the function's return type.
    pub fn returned<T>(self, carrier: T) -> T {
        carrier
    }
}

/// The verdict on a function that returns a future or a stream.
#[derive(Clone, Copy)]
pub struct WorkEscapes;

impl WorkEscapes {
    /// Fits every return type, so that a refused function gets no second error for being unable to carry a lock error.
    #[must_use]
    pub fn returned<T>(self, _: Result<(), Error>) -> T {
        unreachable!("a function with this verdict does not compile")
    }
}

/// The verdict that compiles.
#[diagnostic::on_unimplemented(
    message = "this returns a future or a stream, whose work would be done after the lock is released",
    label = "has work left to do",
    note = "await or collect it inside a locked `async fn`, or make the whole body one `async` block",
    note = "add the key `allow_escape` if the work is meant to run without the lock"
)]
pub trait EndsUnderTheLock {}

#[diagnostic::do_not_recommend]
impl EndsUnderTheLock for NothingEscapes {}

/// Compiles unless work escapes.
pub fn refuse_escape(_: impl EndsUnderTheLock) {}
