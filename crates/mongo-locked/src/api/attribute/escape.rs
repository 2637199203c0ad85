//! Finds a future or a stream inside a locked function's return type. Its work would be done after the release.
//!
//! The macro lists the types that the signature names, as `Next<A, Next<B, End>>`, and calls [`Search::examine_next`] on
//! the list a fixed number of times. Like the [probes](super::probes), each call resolves to the first implementation whose
//! bounds hold, so it sees through aliases. A search that ends at [`Found`] is refused.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::marker::PhantomData;

use futures_util::Stream;

use super::probes::ReturnedFuture;

/// The types that are still to be examined: `T`, and then the `Rest`.
pub struct Next<T: ?Sized, Rest>(PhantomData<fn(&T) -> Rest>);

/// No type is left.
#[derive(Default)]
pub struct End;

/// One of the types has work to do.
#[derive(Default)]
pub struct Found;

impl<T: ?Sized, Rest> Default for Next<T, Rest> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

/// One step of the search, to be called through six references.
pub trait Search {
    /// The state after the step.
    type Then: Default;

    /// Takes the step.
    fn examine_next(&self) -> Self::Then {
        Self::Then::default()
    }
}

impl<T: Future + ?Sized, Rest> Search for &&&&&Next<T, Rest> {
    type Then = Found;
}

impl<T: Stream + ?Sized, Rest> Search for &&&&Next<T, Rest> {
    type Then = Found;
}

impl<T: IntoFuture, Rest> Search for &&&Next<T, Rest> {
    type Then = Found;
}

impl<T: Container + ?Sized, Rest> Search for &&Next<T, Rest> {
    type Then = T::Before<Rest>;
}

impl<T: Iterator + ?Sized, Rest> Search for &Next<T, Rest> {
    type Then = Next<T::Item, Rest>;
}

impl<T: ?Sized, Rest: Default> Search for Next<T, Rest> {
    type Then = Rest;
}

impl Search for End {
    type Then = Self;
}

impl Search for Found {
    type Then = Self;
}

/// A type whose contents its owner can take out.
pub trait Container {
    /// The list of the contents, and then the `Rest`.
    type Before<Rest>: Default;
}

macro_rules! containers {
    ($([$($generics:tt)*] $container:ty => $first:ident $($other:ident)*;)*) => {$(
        impl<$($generics)*> Container for $container {
            type Before<Rest> = containers!(@list $first $($other)*);
        }
    )*};
    (@list $first:ident $($other:ident)*) => { Next<$first, containers!(@list $($other)*)> };
    (@list) => { Rest };
}

containers! {
    [T] Option<T> => T;
    [T, E] Result<T, E> => T;
    [T: ?Sized] Box<T> => T;
    [T] Vec<T> => T;
    [T] VecDeque<T> => T;
    [T] [T] => T;
    [T, const N: usize] [T; N] => T;
    [K, V, S] HashMap<K, V, S> => V;
    [K, V] BTreeMap<K, V> => V;
    [A] (A,) => A;
    [A, B] (A, B) => A B;
    [A, B, C] (A, B, C) => A B C;
    [A, B, C, D] (A, B, C, D) => A B C D;
    [A, B, C, D, E] (A, B, C, D, E) => A B C D E;
    [A, B, C, D, E, F] (A, B, C, D, E, F) => A B C D E F;
}

/// A state in which the search may stop.
pub trait Stop: Sized {
    /// `Found` or `End`, which borrow nothing.
    type Outcome: Default;

    /// Stops the search.
    fn outcome(self) -> Self::Outcome {
        Default::default()
    }
}

impl Stop for Found {
    type Outcome = Self;
}

impl Stop for End {
    type Outcome = Self;
}

impl<T: ?Sized, Rest> Stop for Next<T, Rest> {
    type Outcome = End;
}

/// What the probe `timing` has answered. A future that it has found needs no second error.
pub trait Timing: Sized {
    /// What is left of the outcome.
    type Rest<Outcome: Default>: Default;

    /// Leaves out what the error has said.
    fn besides<Outcome: Default>(self, _: Outcome) -> Self::Rest<Outcome> {
        Default::default()
    }
}

impl Timing for () {
    type Rest<Outcome: Default> = Outcome;
}

impl Timing for ReturnedFuture {
    type Rest<Outcome: Default> = End;
}

/// Makes the search dead code, which the borrow checker skips. A step may choose an implementation that asks for more
/// than the function has, such as `'static`, and that must not be an error.
pub fn diverge() -> ! {
    unreachable!("only called under `if false`")
}

/// The outcome of a search that has found nothing.
#[diagnostic::on_unimplemented(
    message = "this returns a future or a stream, whose work would be done after the lock is released",
    label = "has work left to do",
    note = "await or collect it inside the function, or add the key `allow_escape` if that is what you want"
)]
pub trait NothingEscapes {}

#[diagnostic::do_not_recommend]
impl NothingEscapes for End {}

/// Compiles unless the search has found something.
pub fn refuse_escape(_: impl NothingEscapes) {}
