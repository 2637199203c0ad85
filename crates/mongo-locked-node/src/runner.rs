//! A schedule or an election, which JavaScript drives one step at a time.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use mongo_locked::__private::Step;
use mongo_locked::{Election, Schedule};

use crate::failure::Result;

#[derive(Clone)]
pub enum Runner {
    Schedule(Schedule),
    Election(Election),
}

impl Runner {
    /// `has_failed` says how the last body ended.
    pub async fn step(self, has_failed: bool) -> Result<Step> {
        Ok(match self {
            Self::Schedule(schedule) => schedule.step().await?,
            Self::Election(election) => election.stand(has_failed).await?.map_or(Step::End, Step::Turn),
        })
    }

    pub fn stop(&self) -> BoxFuture<'static, ()> {
        match self {
            Self::Schedule(schedule) => schedule.stop().boxed(),
            Self::Election(election) => election.stop().boxed(),
        }
    }
}
