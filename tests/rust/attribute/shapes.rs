//! A function that compiles without the attribute compiles, and means the same, with it.

use std::cell::RefCell;
use std::fmt::Display;
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use mongo_locked::{Error, ErrorKind, Result, mongo_locked};

use crate::scene::{Scene, held, kind};

/// Compiles the same shapes as sync and as async functions. `$module` keeps their lock names apart.
macro_rules! shapes {
    ($module:ident, $($async:ident)?, $($await:ident)?) => {
        mod $module {
            use super::*;

            const NAME: &str = module_path!();

            struct Counter(Vec<u32>);

            impl Counter {
                #[mongo_locked(NAME)]
                $($async)? fn by_reference(&self) -> Result<&[u32]> {
                    held(NAME).map(|()| &self.0[..])
                }

                #[mongo_locked(NAME)]
                $($async)? fn by_mutable(&mut self) -> Result<&mut u32> {
                    Ok(&mut self.0[0])
                }

                #[mongo_locked(NAME)]
                $($async)? fn by_value(mut self) -> Result<Self> {
                    self.0.push(2);
                    Ok(self)
                }

                #[mongo_locked(NAME)]
                $($async)? fn by_pin(mut self: Pin<&mut Self>) -> Result<()> {
                    self.0.push(3);
                    Ok(())
                }

                #[mongo_locked(NAME)]
                $($async)? fn by_box(self: Box<Self>) -> Result<Arc<Self>> {
                    Ok(self.into())
                }

                #[mongo_locked(NAME)]
                $($async)? fn by_arc(self: Arc<Self>) -> Result<Vec<u32>> {
                    Ok(self.0.clone())
                }
            }

            #[mongo_locked(NAME)]
            $($async)? fn longest<'a, T, const N: usize>(texts: &[&'a T; N], _: PhantomData<T>) -> Result<&'a T>
            where
                T: AsRef<str> + ?Sized,
            {
                Ok(texts.iter().copied().max_by_key(|text| text.as_ref().len()).unwrap())
            }

            #[mongo_locked(NAME)]
            $($async)? fn doubled(numbers: impl Iterator<Item = u32>) -> Result<impl Iterator<Item = impl Display>> {
                Ok(numbers.map(|number| number * 2))
            }

            #[mongo_locked(NAME)]
            $($async)? fn trimmer() -> Result<(impl Fn(&str) -> &str, impl Display)> {
                fn trim(text: &str) -> &str {
                    text.trim()
                }
                Ok((trim, 1))
            }

            #[mongo_locked(NAME, or_else = |_| 0)]
            $($async)? fn opaque() -> impl Display {
                7
            }

            #[mongo_locked(NAME)]
            $($async)? fn coerced(early: bool, text: &str) -> Result<Box<dyn Display + '_>> {
                if early {
                    return Ok(Box::new(1));
                }
                Ok(Box::new(text))
            }

            #[mongo_locked(NAME)]
            $($async)? fn patterns(
                mut sum: u8,
                (a, mut b): (u8, u8),
                [ref mut c, ..]: [u8; 3],
                &d: &u8,
                #[cfg(false)] absent: Absent,
            ) -> Result<u8> {
                b += 1;
                *c += 1;
                sum += a + b + *c + d;
                Ok(sum)
            }

            #[mongo_locked(NAME)]
            $($async)? fn unshared(cell: Rc<RefCell<u8>>) -> Result<Rc<u8>> {
                #![allow(clippy::needless_return)]
                return Ok(Rc::new(*cell.borrow()));
            }

            #[derive(Debug, thiserror::Error)]
            enum AppError {
                #[error(transparent)]
                Lock(#[from] Error),
                #[error(transparent)]
                Parse(#[from] std::num::ParseIntError),
            }

            type AppResult<T> = Result<T, AppError>;

            #[mongo_locked(NAME)]
            $($async)? fn parse(text: &str) -> AppResult<u8> { Ok(text.parse()?) }

            trait Job {
                #[mongo_locked(NAME)]
                $($async)? fn provided(&self) -> Result<u8> {
                    held(NAME).map(|()| 1)
                }

                $($async)? fn required(&self) -> Result<u8>;
            }

            impl Job for () {
                #[mongo_locked(NAME)]
                $($async)? fn required(&self) -> Result<u8> {
                    held(NAME).map(|()| 2)
                }
            }

            #[tokio::test]
            async fn mean_the_same() -> anyhow::Result<()> {
                let scene = Scene::by_default();
                let mut counter = Counter(vec![0]);
                *counter.by_mutable()$(.$await)?? += 1;
                assert_eq!(counter.by_reference()$(.$await)??, [1]);
                let mut counter = counter.by_value()$(.$await)??;
                Pin::new(&mut counter).by_pin()$(.$await)??;
                assert_eq!(Box::new(counter).by_box()$(.$await)??.by_arc()$(.$await)??, [1, 2, 3]);

                assert_eq!(longest(&["a", &String::from("abc")], PhantomData)$(.$await)??, "abc");
                assert_eq!(doubled(2..3)$(.$await)??.next().unwrap().to_string(), "4");
                assert_eq!(trimmer()$(.$await)??.0(" a "), "a");
                assert_eq!(opaque()$(.$await)?.to_string(), "7");
                assert_eq!(coerced(true, "a")$(.$await)??.to_string(), "1");
                assert_eq!(coerced(false, "a")$(.$await)??.to_string(), "a");
                assert_eq!(patterns(1, (2, 3), [4, 0, 0], &5)$(.$await)??, 17);
                assert_eq!(*unshared(Rc::new(RefCell::new(4)))$(.$await)??, 4);
                assert_eq!((().provided()$(.$await)??, ().required()$(.$await)??), (1, 2));

                assert!(matches!(parse("x")$(.$await)?, Err(AppError::Parse(_))));
                let _lease = scene.watcher.lock(NAME).acquire().await?;
                assert!(matches!(parse("1")$(.$await)?, Err(AppError::Lock(_))));
                Ok(())
            }
        }
    };
}

shapes!(sync_functions,,);
shapes!(async_functions, async, await);

#[tokio::test]
async fn a_returned_future_holds_the_lock_until_it_ends() {
    async fn work() -> Result<()> {
        tokio::task::yield_now().await;
        held("future:a")
    }

    #[mongo_locked("future:{key}")]
    fn opaque(key: &str) -> impl Future<Output = Result<()>> + Send + use<> {
        async { work().await }
    }

    #[mongo_locked("future:{key}")]
    fn pinned(key: &str) -> Pin<Box<dyn Future<Output = Result<()>> + Send>> {
        Box::pin(async move { work().await })
    }

    #[mongo_locked("future:{key}", or_else = Err)]
    fn aliased(key: &str) -> BoxFuture<'_, Result<()>> {
        async move { work().await }.boxed()
    }

    let scene = Scene::by_default();
    let futures = || [opaque(&String::from("a")).boxed(), pinned("a"), aliased("a")];
    for future in futures() {
        assert!(!scene.is_held("future:a"));
        future.await.unwrap();
    }
    let _lease = scene.watcher.lock("future:a").try_acquire().await.unwrap().unwrap();
    for future in futures() {
        assert_eq!(kind(future.await), Some(ErrorKind::Busy));
    }
}
