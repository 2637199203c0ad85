//! A client for the locked function, and a second one that watches.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use mongo_locked::{Error, ErrorKind, LeaseInfo, Locks, Revoke};
use mongo_locked_rig::Topology;

pub struct Scene {
    pub locks: Locks,
    pub watcher: Locks,
}

impl Scene {
    pub fn new() -> Self {
        let uri = Topology::Standalone.fresh_uri();
        let connect = |holder| Locks::builder().uri(&uri).holder(holder).connect_blocking().unwrap();
        Self { locks: connect("function"), watcher: connect("watcher") }
    }

    /// Makes one scene the default for the whole process. Tests that share it must not share a name.
    pub fn by_default() -> &'static Self {
        static DEFAULT: LazyLock<Scene> = LazyLock::new(|| {
            let scene = Scene::new();
            scene.locks.set_default();
            scene
        });
        &DEFAULT
    }

    pub fn holders(&self, name: &str) -> Vec<LeaseInfo> {
        self.watcher.inspect_blocking(name).unwrap().holders
    }

    pub fn is_held(&self, name: &str) -> bool {
        !self.holders(name).is_empty()
    }

    pub fn waiters(&self, name: &str) -> usize {
        self.watcher.inspect_blocking(name).unwrap().waiters.len()
    }

    pub fn revoke(&self, name: &str) {
        let token = self.holders(name)[0].token;
        assert!(self.watcher.revoke_blocking(name, Revoke::token(token).now()).unwrap());
    }
}

/// Gives up before the default TTL has passed, so that expiry cannot pass for a release.
pub async fn until(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(20), "the condition never held");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub fn kind<T>(result: Result<T, Error>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// Fails unless someone holds `name` in the default scene. Bodies call it to show that they run locked.
pub fn held(name: &str) -> Result<(), Error> {
    let holders = Scene::by_default().watcher.inspect_blocking(name)?.holders;
    assert_eq!(holders.len(), 1, "holders of {name}");
    Ok(())
}
