//! Calls that change no lock. They share the flow controller with the locks, and are retried in the same way.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::call::{Answer, CallId, Query};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::flow::{BatchItem, Flow, Kind, Retry};
use crate::request::{Failure, Reply, Request, Response, Snapshot};
use crate::rules::time::Moment;

#[derive(Debug, Clone, Default)]
pub(super) struct Queries {
    pending: BTreeMap<CallId, PendingQuery>,
    /// When each query that has failed is to be sent again.
    retries: BTreeSet<(Moment, CallId)>,
}

#[derive(Debug, Clone)]
struct PendingQuery {
    query: Query,
    give_up_at: Moment,
    retry: Retry,
    /// Why it has no answer yet, once that is known.
    cause: Option<Error>,
}

impl Queries {
    pub fn start(&mut self, call: CallId, query: Query, give_up_at: Moment, flow: &mut Flow) {
        self.pending.insert(call, PendingQuery { query, give_up_at, retry: Retry::default(), cause: None });
        self.enqueue(call, flow);
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn has_changes(&self) -> bool {
        self.pending.values().any(|pending| matches!(pending.query, Query::ChangeSide(..)))
    }

    /// `None` if the query has been answered.
    pub fn retry(&self, call: CallId) -> Option<Retry> {
        self.pending.get(&call).map(|pending| pending.retry)
    }

    /// The request for one scan, or for any number of other queries of this kind.
    pub fn request(&self, kind: Kind, items: &[BatchItem]) -> Request {
        let (mut names, mut changes) = (BTreeSet::new(), Vec::new());
        for pending in calls(items).filter_map(|call| self.pending.get(&call)) {
            match &pending.query {
                Query::Scan(range, limit) => return Request::Scan(range.clone(), *limit),
                Query::ScanSide(side, range, limit) => {
                    return Request::ScanSide(*side, range.clone(), *limit);
                }
                Query::Inspect(name) | Query::GetSide(_, name) => names.extend([name.clone()]),
                Query::ChangeSide(name, change) => changes.push((name.clone(), change.clone())),
            }
        }
        match kind {
            Kind::ChangeSide(_) => Request::ChangeSide(changes),
            Kind::GetSide(side) => Request::GetSide(side, names.into_iter().collect()),
            _ => Request::Inspect(names.into_iter().collect()),
        }
    }

    pub fn on_reply(&mut self, items: &[BatchItem], reply: Reply, jitter: f64, context: &mut Context) {
        match reply {
            Ok(Response::Snapshots(snapshots)) => self.on_snapshots(items, &snapshots, context),
            Ok(Response::SideChanged(outcomes)) if outcomes.len() == items.len() => {
                for (call, has_landed) in calls(items).zip(outcomes) {
                    self.answer(call, has_landed.map(Answer::Done), context);
                }
            }
            Ok(_) => self.on_failure(items, &Failure::doubtful(Error::unanswered()), jitter, context),
            Err(failure) => self.on_failure(items, &failure, jitter, context),
        }
    }

    pub fn on_lost(&mut self, item: &BatchItem, batch_size: usize, flow: &mut Flow) {
        for call in calls(std::slice::from_ref(item)) {
            self.pending.entry(call).and_modify(|pending| pending.retry.after_loss(batch_size));
            self.enqueue(call, flow);
        }
    }

    /// The queries that are pending have no more time than until `now`.
    pub fn time_out(&mut self, now: Moment) {
        self.pending.values_mut().for_each(|pending| pending.give_up_at = now);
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

    fn on_snapshots(&mut self, items: &[BatchItem], snapshots: &[Snapshot], context: &mut Context) {
        let by_name: HashMap<_, &Snapshot> =
            snapshots.iter().map(|snapshot| (&snapshot.name, snapshot)).collect();
        for call in calls(items) {
            let Some(pending) = self.pending.get(&call) else { continue };
            let answer = match pending.query.name().map(|name| by_name.get(name)) {
                Some(Some(Snapshot { record: Err(error), .. })) => Err(error.clone()),
                Some(Some(&found)) => Ok(Answer::Inspected(Box::new(found.clone()))),
                Some(None) => Err(Error::unanswered()),
                None => Ok(Answer::Scanned(snapshots.to_vec())),
            };
            self.answer(call, answer, context);
        }
    }

    fn on_failure(&mut self, items: &[BatchItem], failure: &Failure, jitter: f64, context: &mut Context) {
        let error = &failure.error;
        for call in calls(items) {
            if !error.is_transient() || error.is_lasting() {
                self.answer(call, Err(error.clone()), context);
            } else if let Some(pending) = self.pending.get_mut(&call) {
                pending.cause = Some(error.clone());
                pending.retry.after_failure(None, jitter, context);
                if failure.may_be_one_document {
                    pending.retry.split(items.len());
                }
                self.retries.extend(pending.retry.at.map(|at| (at, call)));
            }
        }
    }

    fn enqueue(&self, call: CallId, flow: &mut Flow) {
        let kind = match self.pending.get(&call).map(|pending| &pending.query) {
            Some(Query::Inspect(_)) => Kind::Inspect,
            Some(Query::GetSide(side, _)) => Kind::GetSide(*side),
            Some(Query::ChangeSide(_, change)) => Kind::ChangeSide(change.kind()),
            Some(Query::Scan(..) | Query::ScanSide(..)) => Kind::Scan,
            None => return,
        };
        flow.queue(kind.into()).push_back(BatchItem::Query(call));
    }

    fn answer(&mut self, call: CallId, answer: Result<Answer>, context: &mut Context) {
        let Some(PendingQuery { query, .. }) = self.pending.remove(&call) else { return };
        let answer =
            answer.map_err(|error| query.name().into_iter().fold(error, |error, name| error.about(name)));
        context.answer(call, answer);
    }
}

fn calls(items: &[BatchItem]) -> impl Iterator<Item = CallId> {
    items.iter().filter_map(|item| if let BatchItem::Query(call) = item { Some(*call) } else { None })
}
