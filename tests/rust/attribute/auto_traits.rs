//! What may cross threads. Most of this is checked by compiling.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use mongo_locked::{
    Builder, Error, ErrorKind, FenceError, Holder, Lease, LeaseInfo, LockInfo, LockRequest, LockStatus,
    LockStream, Locks, LossReason, Mark, Once, Previous, Revocation, Revoke, mongo_locked,
};

use crate::scene::Scene;

const fn shareable<T: Send + Sync + Unpin + 'static>() {}

fn send<T: Send>(value: T) -> T {
    value
}

fn detached(_: impl Future + Send + 'static) {}

const _: () = {
    shareable::<(Locks, Builder, LockRequest, LockRequest<Vec<String>>, Lease, Revoke)>();
    shareable::<(Error, ErrorKind, LossReason, FenceError)>();
    shareable::<(LockInfo, LeaseInfo, Mark, Previous, Revocation, Holder, LockStatus, Once<()>)>();
};

#[expect(dead_code, reason = "compiling is the test")]
fn futures_are_send(locks: &Locks, lease: Lease, list: LockStream) {
    let done = || async { Ok::<_, Error>(()) };
    detached(Locks::connect(String::new()));
    detached(Locks::builder().connect());
    detached(locks.lock("a").acquire());
    detached(locks.lock("a").try_acquire());
    detached(locks.lock("a").run(move |_| done()));
    detached(locks.lock("a").once(move |_| done()));
    detached(locks.lock_all(["a"]).run(move |_| done()));
    detached(locks.close());
    detached(lease.lost());
    detached(lease.release());
    drop(send((locks.inspect("a"), locks.revoke("a", Revoke::token(1)), send(list).next())));
    drop(send((locks.acquire_lock("a", Duration::MAX, "me"), locks.extend_lock("a", Duration::MAX, "me"))));
    drop(send((locks.release_lock("a", "me"), locks.get_lock_status("a"))));
}

#[tokio::test]
async fn a_send_future_stays_send_whatever_it_returns() {
    #[mongo_locked("job:{cell:?}", locks = scene.locks, on_lost = cancel)]
    async fn not_sync(scene: &Scene, cell: Cell<u8>) -> Result<u8, Error> {
        tokio::task::yield_now().await;
        Ok(cell.get())
    }

    #[mongo_locked("job", locks = scene.locks)]
    async fn local_error(scene: &Scene, text: &str) -> Result<u8, Box<dyn std::error::Error>> {
        Ok(text.parse()?)
    }

    #[mongo_locked("job", locks = scene.locks, wait = 15)]
    async fn generic<T: Default>(scene: &Scene) -> Result<T, Error> {
        Ok(T::default())
    }

    let scene = &Scene::new();
    assert_eq!(send(not_sync(scene, Cell::new(1))).await.unwrap(), 1);
    assert_eq!(send(local_error(scene, "2")).await.unwrap(), 2);
    assert!(send(local_error(scene, "x")).await.unwrap_err().is::<std::num::ParseIntError>());
    assert_eq!(*send(generic::<Rc<u8>>(scene)).await.unwrap(), 0);
    assert!(!scene.is_held("job"));
}

#[test]
fn the_attribute_does_not_multiply_the_size_of_a_future() {
    #[mongo_locked("job")]
    async fn job() -> Result<u8, Error> {
        let buffer = [0; 10_000];
        tokio::task::yield_now().await;
        Ok(std::hint::black_box(buffer)[0])
    }

    assert!(size_of_val(&job()) < 12_000, "{}", size_of_val(&job()));
}
