//! Between the locks and the transport: filling requests with items, and handing each item its part of the reply.

use std::collections::HashMap;

use super::Client;
use crate::call::Event;
use crate::claim::Dispatch;
use crate::context::Context;
use crate::error::Error;
use crate::flow::{BatchItem, Flight, Kind, Opening, Retry, Timeout};
use crate::lock::{Batch, Lock, form_of_request};
use crate::request::{Action, Failure, Form, Outcome, Reply, Request, Response, Seq};
use crate::rules::record::LockRecord;

impl Client {
    /// Takes the reply to an [`Action::Send`].
    pub fn handle_reply(&mut self, seq: Seq, reply: Reply) {
        // A refusal is an answer too, as when a user who may only read sends a probe.
        let is_answered = reply.as_ref().err().is_none_or(|failure| !failure.error.is_transient());
        let Some(flight) = self.flow.on_reply(seq, is_answered, self.context.now) else { return };
        let was_lost = flight.is_lost();
        let Flight { opening, items, sent, .. } = flight;
        self.context.round_trip = self.flow.round_trip();
        let (dispatch, jitter) = (Dispatch { seq, sent }, self.random.f64());
        match (opening.class.kind, reply) {
            (Kind::Write(form), reply) => {
                let outcomes = match reply {
                    Ok(Response::Written(outcomes, joins)) if outcomes.len() == items.len() => {
                        self.forecast.learn(form, &outcomes, joins);
                        outcomes
                    }
                    Ok(_) => vec![Outcome::Failed(Failure::doubtful(Error::unanswered())); items.len()],
                    Err(failure) => vec![Outcome::Failed(failure); items.len()],
                };
                let batch = Batch { size: items.len(), jitter };
                // `wire/batch.rs` infers which leaves missed from the number of documents that the command changed. If we
                // have given this request up and repeated its leaves, the repeats may have landed first and made that
                // number too low. A holder whose leave landed would then be told that its lease had been removed.
                let may_be_miscounted = was_lost && form == Form::Leave && batch.size > 1;
                for (item, outcome) in items.iter().zip(outcomes) {
                    let is_trusted = !may_be_miscounted || outcome.effect().is_some();
                    let outcome = if is_trusted { outcome } else { Outcome::Unclear };
                    self.update_item(item, |lock, context| {
                        lock.on_outcome(dispatch, outcome, batch, context);
                    });
                }
            }
            (Kind::Read, Ok(Response::Read(records))) => {
                let mut records: HashMap<_, LockRecord> = records.into_iter().collect();
                for item in items {
                    let BatchItem::Lock(name) = item else { continue };
                    let record = records.remove(&name).unwrap_or_default();
                    self.update(&name, |lock, context| lock.on_read(dispatch, record, context));
                }
            }
            // The waiters' renewals will find out what is wrong.
            (Kind::Read, reply) => {
                let is_final = reply.is_err_and(|failure| !failure.error.is_transient());
                for item in items {
                    let BatchItem::Lock(name) = item else { continue };
                    self.update(&name, Lock::on_read_failed);
                    // A watcher has no renewals, and would wait for ever. It finds the refusal when it looks for itself.
                    if is_final && self.listener.watched.contains(&name) {
                        self.context.events.push_back(Event::Changed(name));
                    }
                }
            }
            (Kind::Ticket, reply) => {
                let reply = match reply {
                    Ok(Response::Ticket(reply)) => Ok(reply),
                    Ok(_) => Err(Failure::doubtful(Error::unanswered())),
                    Err(failure) => Err(failure),
                };
                if let Some(item) = items.first() {
                    self.update_item(item, |lock, context| {
                        lock.on_ticket_reply(dispatch, reply, jitter, context);
                    });
                }
            }
            (Kind::Inspect | Kind::GetSide(_) | Kind::ChangeSide(_) | Kind::Scan, reply) => {
                self.queries.on_reply(&items, reply, jitter, &mut self.context);
            }
        }
    }

    pub(super) fn send_requests(&mut self) {
        while let Some(opening) = self.flow.next_opening() {
            let (items, failures) = self.take_items(opening);
            if items.is_empty() {
                continue;
            }
            self.context.last_seq += 1;
            let (seq, now) = (self.context.last_seq, self.context.now);
            let request = self.request(seq, opening.class.kind, &items);
            let of_locks = items.iter().filter_map(|item| match (item, opening.class.kind) {
                (BatchItem::Lock(name), Kind::Write(_)) => self.locks.get(name)?.lock.needs_reply_by(now),
                _ => None,
            });
            let needed_by = of_locks.fold(self.context.give_up_at(), Ord::min);
            let first_join = match (&items[..], opening.class.kind) {
                ([BatchItem::Lock(name)], Kind::Write(Form::Join(_) | Form::General)) if failures == 0 => {
                    self.locks.get(name).and_then(|entry| entry.lock.only_joins_until())
                }
                _ => None,
            };
            self.flow.on_sent(seq, opening, items, failures, needed_by, now);
            first_join.inspect(|until| self.flow.bear_with(seq, *until));
            self.actions.push_back(Action::Send(seq, request));
        }
    }

    pub(super) fn time_out_requests(&mut self) {
        while let Some(timeout) = self.flow.poll_timeout(self.context.now) {
            match timeout {
                Timeout::Overdue(seq) => {
                    for item in self.flow.items(seq) {
                        self.update_item(&item, |lock, context| lock.on_overdue(seq, context));
                    }
                }
                Timeout::Lost(seq) => {
                    let items = self.flow.items(seq);
                    for item in &items {
                        self.update_item(item, |lock, _| lock.on_lost(seq, items.len()));
                        self.queries.on_lost(item, items.len(), &mut self.flow);
                    }
                }
                Timeout::Expired(seq) => {
                    self.actions.push_back(Action::Cancel(seq));
                    self.handle_reply(seq, Err(Failure::doubtful(Error::unanswered())));
                }
            }
        }
        let seq = self.context.last_seq + 1;
        let (expired, next) = self.flow.poll_probe(seq, self.context.now);
        self.actions.extend(expired.map(Action::Cancel));
        if let Some(timeout) = next {
            self.context.last_seq = seq;
            self.actions.push_back(Action::Send(seq, Request::Probe(timeout)));
        }
    }

    /// Takes as many items from the head of a queue as may share a request. Also gives the most failures among them.
    fn take_items(&mut self, Opening { class, mut size }: Opening) -> (Vec<BatchItem>, u32) {
        let (mut items, mut failures) = (Vec::new(), 0);
        while let Some(item) = self.flow.queue(class).pop_front() {
            let entry = if let BatchItem::Lock(name) = &item { self.locks.get_mut(name) } else { None };
            let retry = match (&item, &entry) {
                (BatchItem::Query(call), _) => self.queries.retry(*call),
                (_, Some(entry)) if class.kind == Kind::Read => entry.awaits_read.then(Retry::default),
                (_, Some(entry)) if class.kind == Kind::Ticket => {
                    entry.awaits_ticket_request.then(Retry::default)
                }
                (_, Some(entry)) => (entry.write == Some(class)).then(|| entry.lock.retry()),
                (_, None) => None,
            };
            // The item has ended or moved to another queue since it was put in this one.
            let Some(retry) = retry else { continue };
            size = size.min(retry.batch_limit);
            if items.len() >= size {
                self.flow.queue(class).push_front(item);
                break;
            }
            match entry {
                Some(entry) if class.kind == Kind::Read => entry.awaits_read = false,
                Some(entry) if class.kind == Kind::Ticket => entry.awaits_ticket_request = false,
                Some(entry) => entry.write = None,
                None => {}
            }
            failures = failures.max(retry.failures);
            items.push(item);
        }
        (items, failures)
    }

    fn request(&mut self, seq: Seq, kind: Kind, items: &[BatchItem]) -> Request {
        match kind {
            Kind::Write(form) => {
                let mut writes = Vec::with_capacity(items.len());
                for item in items {
                    self.update_item(item, |lock, context| writes.push(lock.take_write(seq, form, context)));
                }
                Request::Write(form_of_request(form, writes.len(), &self.forecast), writes)
            }
            Kind::Read => {
                let (mut names, mut may_refuse) = (Vec::with_capacity(items.len()), false);
                for item in items {
                    self.update_item(item, |lock, context| {
                        may_refuse |= lock.may_be_refused_by_read();
                        names.push(lock.take_read(context));
                    });
                }
                if may_refuse { Request::Look(names) } else { Request::Read(names) }
            }
            Kind::Ticket => {
                let mut request = Request::Read(Vec::new());
                for item in items {
                    self.update_item(item, |lock, context| request = lock.take_ticket_request(seq, context));
                }
                request
            }
            Kind::Inspect | Kind::GetSide(_) | Kind::ChangeSide(_) | Kind::Scan => {
                self.queries.request(kind, items)
            }
        }
    }

    fn update_item(&mut self, item: &BatchItem, input: impl FnOnce(&mut Lock, &mut Context)) {
        if let BatchItem::Lock(name) = item {
            self.update(name, input);
        }
    }
}
