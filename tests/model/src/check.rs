//! Hands a setup to `stateright`, and tells what it found.

use std::fmt::Write;
use std::time::Instant;

use stateright::{Checker, HasDiscoveries, Model, Path, Property};

use crate::guarantees::{LAST_CALLER_HOLDS, NO_SPINNING};
use crate::moves::{self, Move};
use crate::setup::{self, Setup};
use crate::world::World;
use crate::{guarantees, step};

impl Model for Setup {
    type State = World;
    type Action = Move;

    fn init_states(&self) -> Vec<World> {
        vec![World::new(self)]
    }

    fn actions(&self, world: &World, moves: &mut Vec<Move>) {
        // A search goes on past a broken guarantee, and these two would then never let it end.
        if world.past.broken != Some(NO_SPINNING) && guarantees::answers_in_time(self, world) {
            moves.extend(moves::possible(self, world));
        }
    }

    fn next_state(&self, world: &World, next: Move) -> Option<World> {
        Some(step::next(self, world, next))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        guarantees::all()
    }
}

/// Visits every state of each setup, and prints the way to any that breaks a guarantee. `SETUP=NAME` picks one.
pub fn assert_sound(setups: impl IntoIterator<Item = Setup>) {
    let wanted = std::env::var("SETUP").ok().map(|name| setup::named(&name).name);
    let is_wanted = |setup: &Setup| wanted.is_none_or(|name| name == setup.name);
    let failures =
        setups.into_iter().filter(is_wanted).filter_map(failure_in).inspect(|failure| println!("{failure}"));
    assert_eq!(failures.count(), 0, "some setups have failed");
}

fn failure_in(setup: Setup) -> Option<String> {
    let (name, start) = (setup.name, Instant::now());
    let checker = search(setup, HasDiscoveries::AnyFailures);
    println!("{name}: {} states in {:.1?}", checker.unique_state_count(), start.elapsed());
    let mut discoveries = checker.discoveries();
    let has_held = discoveries.remove(LAST_CALLER_HOLDS).is_some();
    match discoveries.into_iter().next() {
        Some((guarantee, path)) => Some(format!(
            "In {name}, it is not true that {guarantee}:\n{}",
            story(checker.model(), guarantee, path)
        )),
        None => (!has_held).then(|| format!("In {name}, the last caller never holds the lock")),
    }
}

/// Searches until the guarantee is broken.
pub fn assert_caught(setup: Setup, guarantee: &'static str) {
    let (mistake, start) = (setup.mistake.unwrap(), Instant::now());
    let checker = search(setup, HasDiscoveries::AnyOf([guarantee].into()));
    let Some(path) = checker.discovery(guarantee) else { panic!("{mistake:?} was not caught") };
    println!(
        "{mistake:?} was caught in {:.1?}:\n{}",
        start.elapsed(),
        story(checker.model(), guarantee, path)
    );
}

fn search(setup: Setup, until: HasDiscoveries) -> impl Checker<Setup> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    setup.checker().threads(threads).finish_when(until).spawn_dfs().join()
}

/// One line for each state, with the time, the stored leases and the callers, and the move between each two.
fn story(setup: &Setup, guarantee: &'static str, path: Path<World, Move>) -> String {
    let mut story = String::new();
    for (world, next) in path.into_vec() {
        let leases = world.server.latest().iter().flat_map(|record| &record.leases);
        let ids: Vec<_> = leases.map(|lease| &lease.id).collect();
        writeln!(story, "{:>2} s  {ids:?}  {:?}", world.now, world.stages).unwrap();
        let Some(next) = next.filter(|_| (setup.property(guarantee).condition)(setup, &world)) else { break };
        writeln!(story, "      {next:?}").unwrap();
    }
    story
}
