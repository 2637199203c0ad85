//! What a client's recent writes suggest about its next ones. A client forgets a lock as soon as it has no calls on it, so
//! this is all that the planner knows about a lock that it has not yet written to.

use crate::request::{Form, JoinStats, NameMix, Outcome};

/// A command that suits only new names, or only old ones, is used after this many of them.
const LONG_STREAK: usize = 32;

/// Such a command wastes a round trip on any other name, so each of those shortens the streak by this many.
const COST_OF_A_MISS: usize = 8;

#[derive(Debug, Clone, Default)]
pub(crate) struct Forecast {
    /// A name whose lock was busy counts against both streaks.
    new_names: Streak,
    old_names: Streak,
    /// The last leave that had a request to itself found that a waiter had joined.
    pub(super) expects_waiter: bool,
}

impl Forecast {
    /// Learns from the reply to writes that their locks had planned in this form.
    pub fn learn(&mut self, form: Form, outcomes: &[Outcome], joins: JoinStats) {
        match (form, outcomes) {
            (Form::Join(_), _) => {
                // Otherwise a client on a slow link would ask for the server's time before every join.
                if joins.could_not_insert {
                    self.new_names = Streak::default();
                }
                self.new_names.count(joins.new_names, outcomes.len());
                self.old_names.count(joins.old_names, outcomes.len());
            }
            (Form::Leave, [Outcome::Missed]) => self.expects_waiter = true,
            (Form::Leave, [Outcome::Written(written) | Outcome::Applied(written)]) => {
                self.expects_waiter = written.record().is_some_and(|record| !record.leases.is_empty());
            }
            _ => {}
        }
    }

    pub(super) fn names(&self) -> NameMix {
        if self.new_names.is_long() {
            NameMix::New
        } else if self.old_names.is_long() {
            NameMix::Old
        } else {
            NameMix::Mixed
        }
    }
}

#[derive(Debug, Clone, Default)]
struct Streak(usize);

impl Streak {
    fn count(&mut self, hits: usize, joins: usize) {
        let misses = joins.saturating_sub(hits);
        self.0 = (self.0 + hits).saturating_sub(misses * COST_OF_A_MISS).min(LONG_STREAK + COST_OF_A_MISS);
    }

    fn is_long(&self) -> bool {
        self.0 >= LONG_STREAK
    }
}
