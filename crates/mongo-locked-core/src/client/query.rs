//! Calls that only read. They share the flow controller with the locks, and are retried in the same way.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::call::{Answer, CallId, Event, Query};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::flow::{Flow, Job, Kind, Retry};
use crate::request::{Reply, Request, Response, Snapshot};
use crate::rules::time::Moment;

#[derive(Default)]
pub(super) struct Queries {
    pending: BTreeMap<CallId, Pending>,
    /// When each query that has failed is to be sent again.
    retries: BTreeSet<(Moment, CallId)>,
}

struct Pending {
    query: Query,
    give_up_at: Moment,
    retry: Retry,
    /// Why it has no answer yet, once that is known.
    cause: Option<Error>,
}

impl Queries {
    pub fn start(&mut self, call: CallId, query: Query, flow: &mut Flow, context: &Context) {
        self.pending.insert(
            call,
            Pending { query, give_up_at: context.give_up_at(), retry: Retry::default(), cause: None },
        );
        self.enqueue(call, flow);
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// `None` if the query has been answered.
    pub fn retry(&self, call: CallId) -> Option<Retry> {
        self.pending.get(&call).map(|pending| pending.retry)
    }

    /// The request for one scan, or for any number of inspections.
    pub fn request(&self, jobs: &[Job]) -> Request {
        let mut names = BTreeSet::new();
        for pending in calls(jobs).filter_map(|call| self.pending.get(&call)) {
            match &pending.query {
                Query::Scan(range, limit) => return Request::Scan(range.clone(), *limit),
                Query::Inspect(name) => names.insert(name.clone()),
            };
        }
        Request::Inspect(names.into_iter().collect())
    }

    pub fn on_reply(&mut self, jobs: &[Job], reply: Reply, jitter: f64, context: &mut Context) {
        let snapshots = match reply {
            Ok(Response::Snapshots(snapshots)) => snapshots,
            Ok(_) => return self.on_failure(jobs, &Error::unanswered(), jitter, context),
            Err(failure) => return self.on_failure(jobs, &failure.error, jitter, context),
        };
        let by_name: HashMap<_, &Snapshot> =
            snapshots.iter().map(|snapshot| (&snapshot.name, snapshot)).collect();
        for call in calls(jobs) {
            let answer = match self.pending.get(&call).map(|pending| &pending.query) {
                Some(Query::Inspect(name)) => match by_name.get(name) {
                    Some(Snapshot { record: Err(error), .. }) => Err(error.clone()),
                    Some(&found) => Ok(Answer::Inspected(Box::new(found.clone()))),
                    None => Err(Error::unanswered()),
                },
                Some(Query::Scan(..)) => Ok(Answer::Scanned(snapshots.clone())),
                None => continue,
            };
            self.answer(call, answer, context);
        }
    }

    pub fn on_lost(&mut self, job: &Job, flow: &mut Flow) {
        calls(std::slice::from_ref(job)).for_each(|call| self.enqueue(call, flow));
    }

    pub fn on_time(&mut self, flow: &mut Flow, context: &mut Context) {
        while let Some((&call, pending)) = self.pending.first_key_value()
            && pending.give_up_at <= context.now
        {
            self.answer(call, Err(pending.cause.clone().unwrap_or_else(Error::unanswered)), context);
        }
        while let Some(&(at, call)) = self.retries.first()
            && at <= context.now
        {
            self.retries.pop_first();
            self.enqueue(call, flow);
        }
    }

    /// All queries have the same timeout, so the first to arrive is the first to give up.
    pub fn next_timer(&self) -> Option<Moment> {
        let give_up_at = self.pending.first_key_value().map(|(_, pending)| pending.give_up_at);
        self.retries.first().map(|(at, _)| *at).into_iter().chain(give_up_at).min()
    }

    fn on_failure(&mut self, jobs: &[Job], error: &Error, jitter: f64, context: &mut Context) {
        for call in calls(jobs) {
            if !error.is_transient() || error.is_lasting() {
                self.answer(call, Err(error.clone()), context);
            } else if let Some(pending) = self.pending.get_mut(&call) {
                pending.cause = Some(error.clone());
                pending.retry.after_failure(None, jitter, context);
                self.retries.extend(pending.retry.at.map(|at| (at, call)));
            }
        }
    }

    fn enqueue(&self, call: CallId, flow: &mut Flow) {
        let kind = match self.pending.get(&call).map(|pending| &pending.query) {
            Some(Query::Inspect(_)) => Kind::Inspect,
            Some(Query::Scan(..)) => Kind::Scan,
            None => return,
        };
        flow.queue(kind.into()).push_back(Job::Query(call));
    }

    fn answer(&mut self, call: CallId, answer: Result<Answer>, context: &mut Context) {
        let answer = match self.pending.remove(&call).map(|pending| pending.query) {
            Some(Query::Inspect(name)) => answer.map_err(|error| error.about(&name)),
            Some(Query::Scan(..)) => answer,
            None => return,
        };
        context.events.push_back(Event::Answer { call, answer, report: None });
    }
}

fn calls(jobs: &[Job]) -> impl Iterator<Item = CallId> {
    jobs.iter().filter_map(|job| if let Job::Query(call) = job { Some(*call) } else { None })
}
