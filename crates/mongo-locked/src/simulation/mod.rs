//! The real engine in virtual time, over a [link] and a [server] that go wrong in every way that we know of.
//!
//! [`chance`] makes random [`calls`] under random faults. [`stories`], [`load`], [`fleet`], [`ticks`], [`deploys`] and [`year`] plan
//! theirs. All of them have the [`World`] check each grant, and [`pods`] checks what becomes of each tick.
//!
//! A run depends on its seed alone. `SEEDS=5000` runs more of them, and `SEED=17` replays one with its trace.

mod calls;
mod chance;
mod deploys;
mod fleet;
mod link;
mod load;
mod pods;
mod server;
mod stories;
mod ticks;
mod world;
mod year;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::server::Server;
use self::world::World;
use crate::sync::Locking;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Dice(Arc<Mutex<fastrand::Rng>>);

impl Dice {
    fn below(&self, bound: u64) -> u64 {
        self.0.locked().u64(..bound)
    }

    fn millis(&self, most: u64) -> Duration {
        Duration::from_millis(self.below(most + 1))
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.0.locked().usize(..choices.len())]
    }
}

/// Returns the trace and the violations.
fn simulate(seed: u64, story: impl AsyncFnOnce(&World)) -> (Vec<String>, Vec<String>) {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        crate::runtime::VIRTUAL_START.set(Some(tokio::time::Instant::now()));
        let world = World::new(Server::new(Dice(Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))))));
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
