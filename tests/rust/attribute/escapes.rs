//! Return types whose work would be done after the release. Compiling is the test: a function with `crate = escaping`
//! compiles only if the macro would otherwise refuse it.

#![deny(deprecated, unfulfilled_lint_expectations)]
#![expect(dead_code, reason = "compiling is the test")]

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Display;
use std::future::{Ready, ready};
use std::pin::Pin;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream};
use mongo_locked::{Result, mongo_locked};

/// The crate, with a `refuse_escape` that accepts only the verdict which the real one refuses.
mod escaping {
    pub mod __private {
        pub use mongo_locked::__private::*;

        pub mod escape {
            pub use mongo_locked::__private::escape::*;

            pub fn refuse_escape(_: WorkEscapes) {}
        }
    }
}

struct Wrapper<T>(T);
struct Buffer<const N: usize>;

struct Counter<T>(T);

impl<T: 'static> Iterator for Counter<T> {
    type Item = u8;

    fn next(&mut self) -> Option<u8> {
        None
    }
}

struct Tree;

impl Iterator for Tree {
    type Item = Self;

    fn next(&mut self) -> Option<Self> {
        None
    }
}

const SIZE: usize = 1;
#[expect(non_upper_case_globals, reason = "it must not pass for a type")]
const KiB: usize = 1024;

type EventStream = BoxStream<'static, u8>;
type Job = BoxFuture<'static, u8>;
type Batch = Result<Option<HashMap<u8, (u8, Vec<Ready<u8>>)>>>;

macro_rules! number {
    () => {
        u8
    };
}

/// Compiles a sync and an async function for each type, with this crate.
macro_rules! returning {
    ($krate:ident: $($output:ty = $value:expr;)*) => {$(
        const _: () = {
            #[mongo_locked("job", crate = $krate)]
            fn sync() -> Result<$output> {
                Ok($value)
            }

            #[mongo_locked("job", crate = $krate)]
            async fn not_sync() -> Result<$output> {
                Ok($value)
            }

            #[mongo_locked("job", allow_escape)]
            fn allowed() -> Result<$output> {
                Ok($value)
            }
        };
    )*};
}

returning! {
    escaping:
    impl Stream<Item = u8> = stream::empty();
    EventStream = Box::pin(stream::empty());
    Pin<Box<dyn Stream<Item = u8>>> = Box::pin(stream::empty());
    mongodb::Cursor<u8> = unreachable();
    (u8, impl Future<Output = u8>) = (1, ready(1));
    (impl Display, Ready<u8>) = (1, ready(1));
    Vec<BoxFuture<'static, u8>> = Vec::new();
    Vec<Box<dyn Future<Output = u8>>> = Vec::new();
    [Ready<u8>; SIZE] = [ready(1)];
    Option<impl Future<Output = u8>> = Some(ready(1));
    Option<tokio::task::JoinHandle<u8>> = None;
    impl Iterator<Item = impl Future<Output = u8>> = [ready(1)].into_iter();
    impl Iterator<Item: Future> = [ready(1)].into_iter();
    std::vec::IntoIter<EventStream> = Vec::new().into_iter();
    Wrapper<impl Stream<Item = u8>> = Wrapper(stream::empty());
    Wrapper<EventStream> = Wrapper(Box::pin(stream::empty()));
    Batch = Ok(None);
    impl Future<Output = u8> = ready(1);
    impl Sized = ready(1);
    Option<Pin<Box<dyn Future<Output = u8>>>> = None;
    Vec<Job> = Vec::new();
    std::vec::IntoIter<Job> = Vec::new().into_iter();
    (u8, u8, Job, Job) = unreachable();
}

returning! {
    mongo_locked:
    () = ();
    Vec<(String, Option<Box<[u8]>>)> = Vec::new();
    Cow<'static, str> = "".into();
    (Buffer<SIZE>, Buffer<KiB>) = (Buffer, Buffer);
    Option<tokio::sync::mpsc::Sender<BoxFuture<'static, u8>>> = None;
    (Buffer<1>, Buffer<{ SIZE + 1 }>) = (Buffer, Buffer);
    Vec<number!()> = Vec::new();
    impl Iterator<Item = impl Display> = 0..1;
    Box<dyn for<'a> Fn(&'a str) -> &'a str> = Box::new(str::trim);
    Option<for<'a> fn(&'a u8) -> BoxFuture<'a, u8>> = None;
    Option<&'static Ready<u8>> = None;
    impl Sized = stream::empty::<u8>();
    Vec<impl Sized> = vec![ready(1)];
    Tree = Tree;
}

fn unreachable<T>() -> T {
    unreachable!("these functions are never called")
}

#[mongo_locked("job", crate = escaping, or_else = |_| stream::iter(0..0))]
fn bare_stream() -> impl Stream<Item = u8> {
    stream::iter(0..1)
}

#[mongo_locked("job", crate = escaping)]
fn generic<S: Stream>(stream: S) -> Result<Wrapper<S>> {
    Ok(Wrapper(stream))
}

#[mongo_locked("job", allow_escape)]
fn an_allowed_future() -> Result<impl Future<Output = u8>> {
    Ok(ready(1))
}

#[mongo_locked("job")]
fn unbounded<T, const N: usize>(value: T) -> Result<(Wrapper<T>, Buffer<N>)> {
    Ok((Wrapper(value), Buffer))
}

#[mongo_locked("job", crate = escaping)]
fn in_an_aliased_future() -> BoxFuture<'static, Result<EventStream>> {
    async { Ok(unreachable()) }.boxed()
}

#[mongo_locked("job", crate = escaping)]
fn opaque_in_an_aliased_future() -> BoxFuture<'static, Result<impl Stream>> {
    async { Ok(stream::empty::<u8>()) }.boxed()
}

#[mongo_locked("job")]
fn shorter_lived_than_its_iterator_needs<T>(value: T) -> Result<Counter<T>> {
    Ok(Counter(value))
}

#[mongo_locked("job")]
fn with_an_item_that_hides_a_name() -> BoxFuture<'static, Result<u8>> {
    struct Result;
    Box::pin(async { Ok(1) })
}

#[async_trait]
trait Service {
    #[mongo_locked("job", crate = escaping)]
    async fn events(&self) -> Result<Wrapper<EventStream>> {
        Ok(unreachable())
    }
}

#[expect(deprecated)]
#[mongo_locked("account:{from}")]
#[mongo_locked("account:{to}")]
fn stacked(from: u8, to: u8) {}
