//! A list of names.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::try_join_all;
use mongo_locked::{Error, ErrorKind, Lease, Locks, mongo_locked};

use crate::scene::{Scene, kind};

#[tokio::test]
async fn opposite_transfers_take_turns() {
    #[mongo_locked(["account:{from}", "account:{to}"], locks = locks, wait = 60)]
    async fn transfer(locks: &Locks, from: char, to: char, is_inside: &AtomicBool) -> Result<(), Error> {
        assert!(!is_inside.swap(true, Relaxed));
        tokio::task::yield_now().await;
        is_inside.store(false, Relaxed);
        Ok(())
    }

    let (scene, is_inside) = (Scene::new(), AtomicBool::new(false));
    let pair =
        |_| [transfer(&scene.locks, 'a', 'b', &is_inside), transfer(&scene.watcher, 'b', 'a', &is_inside)];
    try_join_all((0..10).flat_map(pair)).await.unwrap();
}

#[mongo_locked(["account:{from}", format!("account:{to}")], locks = scene.locks, lease = leases)]
fn names(scene: &Scene, from: char, to: char) -> Result<Vec<String>, Error> {
    assert!(leases.iter().all(|lease| scene.is_held(lease.name())));
    assert!(from != '!', "the body panics");
    Ok(leases.iter().map(Lease::name).map(str::to_owned).collect())
}

#[test]
fn the_body_gets_the_leases_in_the_order_of_the_list() {
    let scene = &Scene::new();
    assert_eq!(names(scene, 'b', 'a').unwrap(), ["account:b", "account:a"]);
    assert_eq!(names(scene, 'a', 'a').unwrap(), ["account:a", "account:a"]);
    assert!(!scene.is_held("account:a") && !scene.is_held("account:b"));
}

#[test]
fn a_busy_name_or_a_panic_leaves_none_held() {
    let scene = &Scene::new();
    let _lease = scene.watcher.lock("account:b").acquire_blocking().unwrap();
    assert_eq!(kind(names(scene, 'a', 'b')), Some(ErrorKind::Busy));
    assert!(!scene.is_held("account:a"));

    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| names(scene, '!', 'a'))).is_err());
    assert!(!scene.is_held("account:a") && !scene.is_held("account:!"));
}
