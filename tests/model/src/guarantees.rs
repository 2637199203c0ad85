//! What must be true in every state.

use stateright::Property;

use crate::moves::has_waiting_caller;
use crate::setup::Setup;
use crate::world::World;

pub const EXCLUSION: &str = "callers that believe they hold never exceed the limit of any of them";
pub const STORED: &str = "a lease that is believed in is on disk, and nobody else's write takes it out";
pub const RELEASED: &str = "a client does not rest until its releases are on disk";
pub const TOKENS_RISE: &str = "tokens rise, and a lease that travels keeps its own";
pub const STARTS_HELD: &str = "a caller is granted only a lease that is still good";
pub const LOST_STAYS_LOST: &str = "a lease whose deadline has passed is not renewed";
pub const ONCE: &str =
    "a job is reported as done only after a success, and is not run again once it is marked";
pub const PROGRESS: &str = "every caller is answered once the faults stop";
pub const NO_SPINNING: &str = "no client sends requests without end";

/// This is true in some state, or else the setup checks less than it seems to.
pub const LAST_CALLER_HOLDS: &str = "the last caller holds";

pub fn all() -> Vec<Property<Setup>> {
    vec![
        Property::always(EXCLUSION, excludes),
        Property::always(STORED, is_stored),
        Property::always(RELEASED, |_, world: &World| {
            world.past.released.iter().all(|(client, _)| world.processes[*client].client.is_some())
        }),
        Property::always(TOKENS_RISE, |_, world: &World| world.past.broken != Some(TOKENS_RISE)),
        Property::always(STARTS_HELD, |_, world: &World| world.past.broken != Some(STARTS_HELD)),
        Property::always(LOST_STAYS_LOST, |_, world: &World| world.past.broken != Some(LOST_STAYS_LOST)),
        Property::always(ONCE, |_, world: &World| world.past.broken != Some(ONCE)),
        Property::always(NO_SPINNING, |_, world: &World| world.past.broken != Some(NO_SPINNING)),
        Property::always(PROGRESS, answers_in_time),
        Property::sometimes(LAST_CALLER_HOLDS, |_, world: &World| {
            world.belief(world.stages.len() - 1).is_some()
        }),
    ]
}

/// A dead holder's lease has to expire, and then one that its successor has detached.
pub fn answers_in_time(setup: &Setup, world: &World) -> bool {
    world.now < setup.horizon + 3 * setup.ttl || !has_waiting_caller(setup, world)
}

fn excludes(setup: &Setup, world: &World) -> bool {
    let believers = (0..setup.callers.len()).filter(|caller| world.belief(*caller).is_some());
    let shares = believers.map(|caller| setup.callers[caller].role.limit_and_weight());
    let total: u32 = shares.clone().map(|(_, weight)| weight).sum();
    shares.into_iter().all(|(limit, _)| total <= limit)
}

/// This fails sooner than exclusion does, since nobody has to take the lock.
fn is_stored(setup: &Setup, world: &World) -> bool {
    let mut tokens = (0..setup.callers.len()).filter_map(|caller| world.belief(caller));
    tokens.all(|token| {
        let mut versions = [&world.server.durable].into_iter().chain(&world.server.unflushed);
        versions.all(|version| version.as_ref().is_some_and(|record| record.lease_with(token).is_some()))
    })
}
