//! The order of the states of jobs, and how many are in each.

use mongo_locked::JobState;

use crate::show;

/// The order in which states are shown: what is wrong comes first.
pub const STATES: [JobState; 6] =
    [JobState::Failing, JobState::Overdue, JobState::Paused, JobState::Running, JobState::New, JobState::Ok];

/// How many jobs are in each of the [`STATES`].
#[derive(Default)]
pub struct Census([u64; STATES.len()]);

impl Census {
    pub fn add(&mut self, state: JobState) {
        self.0.iter_mut().zip(STATES).for_each(|(count, other)| *count += u64::from(other == state));
    }

    pub fn counts(&self) -> impl Iterator<Item = (JobState, u64)> {
        STATES.into_iter().zip(self.0)
    }

    pub fn summary(&self, place: &str) -> String {
        let present = self.counts().filter(|(_, count)| *count > 0);
        let parts: Vec<String> = present.map(|(state, count)| format!("{count} {}", state.code())).collect();
        let colon = if parts.is_empty() { "" } else { ": " };
        format!("{} in {place}{colon}{}", show::count(self.0.iter().sum(), "job"), parts.join(", "))
    }
}

pub fn is_wrong(state: JobState) -> bool {
    matches!(state, JobState::Failing | JobState::Overdue)
}
