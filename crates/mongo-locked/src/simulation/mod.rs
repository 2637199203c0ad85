//! The real engine in virtual time, over a [link] and a [server] that go wrong in every way that we know of.
//!
//! [`chance`] makes random [`calls`] under random faults. [`stories`], [`load`], [`fleet`], [`contention`],
//! [`deadlocks`], [`ticks`], [`deploys`], [`operating`], [`rates`], [`spreads`] and [`year`] plan theirs.
//! All of them have the [`World`] check each grant, and [`pods`] checks what becomes of each tick.
//!
//! A run depends on its seed alone. `SEEDS=5000` runs more of them, and `SEED=17` replays one with its trace.

mod calls;
mod chance;
mod contention;
mod deadlocks;
mod deploys;
mod dice;
mod fleet;
mod link;
mod load;
mod operating;
mod pods;
mod rates;
mod server;
mod spreads;
mod stories;
mod ticks;
mod world;
mod year;

use self::dice::Dice;
use self::server::Server;
use self::world::{SECOND, World};
use crate::sync::Locking;

/// Returns the trace and the violations.
fn simulate(seed: u64, story: impl AsyncFnOnce(&World)) -> (Vec<String>, Vec<String>) {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        crate::runtime::VIRTUAL_START.set(Some(tokio::time::Instant::now()));
        let world = World::new(Server::new(Dice::new(seed)));
        story(&world).await;
        world.finish()
    })
}

/// Runs a story under several seeds, with no faults but those that it plans.
fn tell(seeds: u64, story: impl AsyncFn(&World) + Copy) {
    for seed in 0..seeds {
        let (_, violations) = simulate(seed, async |world| {
            *world.server.fault_rate.locked() = 0;
            story(world).await;
        });
        assert!(violations.is_empty(), "seed {seed}: {violations:#?}");
    }
}
