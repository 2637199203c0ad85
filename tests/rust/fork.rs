//! A forked process has none of its parent's threads. One test, since no other may be running at the fork.

#![cfg(all(test, unix))]
#![allow(unsafe_code, reason = "fork has no safe form")]

use std::panic::{AssertUnwindSafe, catch_unwind};

use mongo_locked::{ErrorKind, Locks};
use mongo_locked_rig::Topology;

#[test]
fn a_forked_process_can_connect_again_and_cannot_use_its_parents_client() {
    let uri = Topology::Standalone.fresh_uri();
    let inherited = Locks::connect_blocking(&uri).unwrap();
    let lease = inherited.lock("parent").acquire_blocking().unwrap();

    assert!(passes_in_a_child(|| {
        assert!(!lease.is_held());
        let error = inherited.lock("child").acquire_blocking().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Closed);
        assert!(error.to_string().contains("forked"), "{error}");
        assert!(pollster::block_on(mongo_locked::internal::lease_of(&lease).release()).is_err());
        inherited.close_blocking();

        let locks = Locks::connect_blocking(&uri).unwrap();
        assert!(locks.lock("parent").try_acquire_blocking().unwrap().is_none());
        locks.lock("child").acquire_blocking().unwrap().release_blocking().unwrap();
    }));
    lease.release_blocking().unwrap();
}

fn passes_in_a_child(test: impl FnOnce()) -> bool {
    let mut status = -1;
    // SAFETY: the other threads are idle, and the child ends without returning to the harness.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(60);
                libc::_exit(catch_unwind(AssertUnwindSafe(test)).is_err().into())
            }
            child => libc::waitpid(child, &raw mut status, 0),
        }
    };
    status == 0
}
