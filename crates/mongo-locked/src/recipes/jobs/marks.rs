//! The marks that a job yields to, and the one that its success leaves.

use mongo_locked_core::error::Result;
use mongo_locked_core::rules::mark::{Memory, Tick, Yield};
use mongo_locked_spec::Spec;

use crate::engine::Call;
use crate::recipes::section::Section;

pub(super) struct Marks {
    pub yields_to: Option<Yield>,
    memory: Option<Memory>,
}

impl Marks {
    /// A forced run yields to nothing, and leaves a mark only if it has a value to share.
    pub fn new(spec: &Spec, tick: Option<Tick>) -> Self {
        let memory = tick.map(|tick| Memory::Until(tick.next)).or(spec.remember.map(Memory::lasting));
        Self {
            yields_to: (!spec.force).then(|| tick.map_or(Yield::Any, Yield::Tick)),
            memory: memory.filter(|_| spec.share || !spec.force),
        }
    }

    /// Takes the lock, or gives the token of the mark that says that the job is done.
    pub async fn enter(self, call: &Call) -> Result<Result<Section, i64>> {
        Section::enter_unless_marked(call, self.yields_to, self.memory).await
    }
}
