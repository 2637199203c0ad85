//! The stages of a caller's life in a line.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::{Context, Reply};
use crate::engine::hold::Hold;
use crate::engine::telemetry::Event;
use crate::engine::{Answer, Key, Terms};
use crate::error::{Error, LossReason};
use crate::rules::record::{LeaseId, LeaseRecord, LockRecord};
use crate::rules::time::Moment;
use crate::rules::timeline::{self, FIRST_RENEWAL_DELAY, JOIN_WINDOW, Term};

/// Someone who is owed an answer.
pub(super) struct Caller {
    pub key: Key,
    pub terms: Terms,
    pub arrived: Moment,
    /// Takes the lock only if it is free. A caller whose wait has run out gets one such try.
    pub is_try: bool,
    pub wait_until: Moment,
    /// When to stop waiting for the server. A caller that is known to be in the queue rides out an outage.
    pub give_up_at: Moment,
    answer: oneshot::Sender<Answer>,
}

impl Caller {
    pub fn new(key: Key, terms: Terms, answer: oneshot::Sender<Answer>, context: &Context) -> Self {
        let (arrived, is_try) = (context.now, terms.wait.is_zero());
        let wait_until = if is_try { Moment::NEVER } else { arrived + terms.wait };
        Self { key, terms, arrived, is_try, wait_until, give_up_at: arrived + context.timeout, answer }
    }

    pub fn timer(&self) -> Moment {
        self.wait_until.min(self.give_up_at)
    }

    pub fn holding_term(&self) -> Duration {
        timeline::holding_term(self.terms.ttl, self.terms.max_hold)
    }

    pub fn waiting_term(&self) -> Duration {
        timeline::waiting_term(self.holding_term())
    }

    pub fn answer(self, answer: Answer) {
        // A caller that has stopped listening has dropped its ticket too, and a release is on its way.
        drop(self.answer.send(answer));
    }

    pub fn answer_busy(self, lock: &str, record: &LockRecord, context: &Context) {
        let holder = record.holders().first().map(|lease| &*lease.holder);
        context.telemetry.report(Event::Busy { lock, holder, waited: context.now - self.arrived });
        let error = record
            .clash_of_limits(self.terms.limit)
            .into_iter()
            .fold(Error::busy(lock, holder), Error::noting);
        self.answer(Err(error));
    }
}

/// A caller whose join has been sent.
pub(super) struct Waiter {
    pub caller: Caller,
    pub id: LeaseId,
    pub first_sent: Moment,
    /// Known once the join is confirmed.
    pub place: Option<Place>,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub token: i64,
    /// The last write sent before the join was confirmed. Only a later one can prove the lease gone.
    pub known_after: i64,
    pub term: Term,
    pub renew_at: Moment,
}

impl Waiter {
    /// When its next write is due.
    pub fn write_at(&self) -> Moment {
        self.place.map_or(Moment::ORIGIN, |place| place.renew_at)
    }

    pub fn write_now(&mut self) {
        if let Some(place) = &mut self.place {
            place.renew_at = Moment::ORIGIN;
        }
    }

    /// Its place and its lease, if its join is confirmed and the record shows it.
    pub fn lease_in<'a>(&self, record: &'a LockRecord) -> Option<(Place, &'a LeaseRecord)> {
        let place = self.place?;
        Some((place, record.lease(&self.id).filter(|lease| lease.token == place.token)?))
    }

    pub fn joined_too_long_ago(&self, now: Moment) -> bool {
        self.place.is_none() && now > self.first_sent + JOIN_WINDOW
    }
}

pub(super) struct Holder {
    pub key: Key,
    pub hold: Arc<Hold>,
    pub ttl: Duration,
    pub has_body: bool,
    pub granted_at: Moment,
    pub known_after: i64,
    pub renew_at: Moment,
    /// The loss has been reported. The lease stays in the queue until its holder lets go or it expires,
    /// since the work under it may still be running.
    pub is_lost: bool,
}

impl Holder {
    pub fn term(&self, now: Moment) -> Duration {
        timeline::holding_term(self.ttl, self.hold.time_left(now))
    }

    pub fn schedule_renewal(&mut self, lease: &LeaseRecord) {
        let first =
            if lease.locked_at.is_none() { self.granted_at + FIRST_RENEWAL_DELAY } else { Moment::NEVER };
        self.renew_at = self.hold.term().renew_at().min(first);
    }

    pub fn notice_loss(&mut self, context: &Context) {
        let Some(reason) = self.hold.ending().filter(|reason| *reason != LossReason::Released) else {
            return;
        };
        if !std::mem::replace(&mut self.is_lost, true) {
            self.hold.end(reason);
            report_loss(&self.hold, context.now - self.granted_at, reason, context);
        }
    }

    pub fn leave(mut self, remember: Option<Duration>, context: &Context) -> Leaver {
        self.hold.end(LossReason::Released);
        self.notice_loss(context);
        Leaver {
            remember: remember.filter(|_| !self.is_lost),
            held: Some((self.hold.clone(), context.now - self.granted_at)),
            ..Leaver::new(self.key, self.hold.id.clone(), true, self.ttl, context)
        }
    }
}

/// A lease on its way out of the queue.
pub(super) struct Leaver {
    pub key: Key,
    pub id: LeaseId,
    /// The lease has been seen in the record.
    pub was_seen: bool,
    /// For a holder, its hold and how long that lasted.
    pub held: Option<(Arc<Hold>, Duration)>,
    pub remember: Option<Duration>,
    /// The first and the last write that carried this leave.
    pub sent_in: Option<(i64, i64)>,
    pub replies: Vec<(Moment, Reply)>,
    /// Until when closing waits for it.
    pub awaited_until: Moment,
    /// By when the lease has expired anyway.
    pub forget_at: Moment,
}

impl Leaver {
    fn new(key: Key, id: LeaseId, was_seen: bool, ttl: Duration, context: &Context) -> Self {
        let awaited_until = context.now + context.timeout;
        Self {
            key,
            id,
            was_seen,
            held: None,
            remember: None,
            sent_in: None,
            replies: Vec::new(),
            awaited_until,
            forget_at: awaited_until + ttl + JOIN_WINDOW,
        }
    }

    pub fn of_waiter(waiter: &Waiter, context: &Context) -> Self {
        Self::new(
            waiter.caller.key,
            waiter.id.clone(),
            waiter.place.is_some(),
            waiter.caller.terms.ttl,
            context,
        )
    }

    /// Whether it held to the end and marks no success, so that its successor has nothing to learn of it.
    pub fn has_nothing_to_tell(&self) -> bool {
        self.remember.is_none() && self.held.as_ref().is_some_and(|(hold, _)| hold.verdict().is_ok())
    }

    pub fn told_of(&self) -> Option<i64> {
        let (hold, _) = self.held.as_ref()?;
        hold.previous.as_ref().map(|previous| previous.token)
    }

    pub fn was_carried_by(&self, seq: i64) -> bool {
        self.sent_in.is_some_and(|(first, _)| first <= seq)
    }

    /// `loss` is what the server's answer says, if the lease turned out to be lost.
    pub fn finish(self, loss: Option<LossReason>, context: &Context) {
        if let Some((hold, held)) = &self.held {
            match loss {
                Some(reason) if hold.found_lost(reason) => report_loss(hold, *held, reason, context),
                _ if hold.verdict().is_err() => {}
                _ => context.telemetry.report(Event::Released {
                    lock: &hold.name,
                    token: hold.token,
                    held: *held,
                }),
            }
        }
        self.reply(&Ok(()));
    }

    pub fn reply(self, result: &Result<(), Error>) {
        self.replies.into_iter().for_each(|(_, reply)| drop(reply.send(result.clone())));
    }
}

fn report_loss(hold: &Hold, held: Duration, reason: LossReason, context: &Context) {
    context.telemetry.report(Event::Lost { lock: &hold.name, token: hold.token, held, reason });
}
