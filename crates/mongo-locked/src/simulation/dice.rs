//! The one source of chance in a run.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::sync::Locking;

#[derive(Clone)]
pub(super) struct Dice(Arc<Mutex<fastrand::Rng>>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))))
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.0.locked().u64(..bound)
    }

    pub fn millis(&self, most: u64) -> Duration {
        Duration::from_millis(self.below(most + 1))
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.0.locked().usize(..choices.len())]
    }
}
