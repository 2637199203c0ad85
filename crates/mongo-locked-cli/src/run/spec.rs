//! The options of each command, as a [`Spec`].

use mongo_locked_spec::Spec;

use crate::args::{Holding, Queueing, Run, Schedule, Ticks};

impl Holding {
    pub fn spec(&self) -> Spec {
        Spec { ttl: self.ttl, max_hold: self.max_hold, holder: self.holder.clone(), ..Spec::default() }
    }
}

impl Queueing {
    pub fn added_to(&self, spec: Spec) -> Spec {
        Spec { wait: self.wait, shared: self.shared, limit: self.limit, weight: self.weight, ..spec }
    }
}

impl Ticks {
    fn added_to(&self, spec: Spec) -> Spec {
        Spec { time_zone: self.time_zone.clone(), attempts: self.attempts, ..spec }
    }
}

impl Run {
    pub fn spec(&self) -> Spec {
        Spec {
            cron: self.cron.clone(),
            every: self.every,
            remember: self.remember,
            force: self.force,
            rate: self.rate.clone(),
            burst: self.burst,
            history: self.history || self.keep_output,
            ..self.ticks.added_to(self.queueing.added_to(self.holding.spec()))
        }
    }
}

impl Schedule {
    pub fn spec(&self) -> Spec {
        Spec {
            cron: Some(self.cron.clone()),
            retry_delay: self.retry_delay,
            catch_up: self.catch_up,
            ..self.ticks.added_to(self.holding.spec())
        }
    }
}
