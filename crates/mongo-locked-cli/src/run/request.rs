//! What the options of a command ask of its lock.

use mongo_locked::__private::JobOptions;
use mongo_locked::LockRequest;

use crate::args::{Holding, Queueing, Run, Ticks};

impl Holding {
    pub fn apply<Names>(&self, request: LockRequest<Names>) -> LockRequest<Names> {
        let request = self.ttl.into_iter().fold(request, LockRequest::ttl);
        let request = self.max_hold.into_iter().fold(request, LockRequest::max_hold);
        self.holder.iter().fold(request, LockRequest::holder)
    }
}

impl Queueing {
    pub fn apply<Names>(&self, request: LockRequest<Names>) -> LockRequest<Names> {
        let request = self.limit.into_iter().fold(request.wait(self.wait), LockRequest::limit);
        let request = self.weight.into_iter().fold(request, LockRequest::weight);
        if self.shared { request.shared() } else { request }
    }
}

impl Ticks {
    pub fn job(&self) -> JobOptions {
        JobOptions { time_zone: self.time_zone.clone(), attempts: self.attempts, ..JobOptions::default() }
    }
}

impl Run {
    pub fn job(&self) -> JobOptions {
        let Self { every, remember, force, .. } = *self;
        let history = self.history || self.keep_output;
        JobOptions { every, remember, force, history, cron: self.cron.clone(), ..self.ticks.job() }
    }
}
