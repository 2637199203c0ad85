//! What a lock's record means for the callers that wait on it: granted, done or busy.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::parties::{Caller, Holder, Place, Waiter};
use super::{Attempt, Context, Line};
use crate::engine::hold::Hold;
use crate::engine::telemetry::Event;
use crate::rules::record::{LeaseRecord, LockRecord};
use crate::rules::time::ClockSample;

/// How lately the server must have answered for a release to pass the lock on by itself. In an outage the
/// next waiter would start on its short term and lose the lease, where it could have waited.
const RECENT: Duration = Duration::from_millis(100);

impl Line {
    /// Answers every caller that the record has an answer for.
    pub(super) fn answer_callers(&mut self, record: &LockRecord, clock: ClockSample, context: &Context) {
        self.answer_done(record, clock, context);
        self.grant_turns(record, context);
        let is_refused = |waiter: &mut Waiter| {
            waiter.lease_in(record).is_some_and(|(_, lease)| {
                lease.revoked.is_some() || (waiter.caller.is_try && !record.is_granted(&lease.id))
            })
        };
        for waiter in self.waiters.extract_if(.., is_refused).collect::<Vec<_>>() {
            self.withdraw(waiter, context).answer_busy(&self.name, record, context);
        }
    }

    /// Only a write has dropped the expired leases, and only one sent since the call can refuse it.
    pub(super) fn refuse_tries(&mut self, attempt: Attempt, record: &LockRecord, context: &Context) {
        let busy =
            |caller: &&Caller| caller.arrived <= attempt.sent && !record.would_grant(caller.terms.limit);
        for caller in self.lobby.take(self.lobby.trying().filter(busy).map(|caller| caller.key).collect()) {
            caller.answer_busy(&self.name, record, context);
        }
    }

    /// After a release, starts those of our own waiters who are next, without waiting for the leave.
    pub(super) fn pass_on(&mut self, context: &Context) {
        let is_well = self.trouble.is_none();
        if let Some(view) = self.view.take_if(|view| is_well && context.now - view.seen_by.sent <= RECENT) {
            self.grant_turns(&view.record, context);
            self.view = Some(view);
        }
    }

    /// Starts the waiters that a record's `wake` names with a bare id, which saves them a read.
    pub(super) fn grant_named(&mut self, wake: &str, context: &Context) {
        let known = self.view.iter().flat_map(|view| &view.record.leases);
        let leases = known.filter(|lease| wake.split(' ').any(|id| *id == *lease.id)).cloned().collect();
        self.grant_turns(&LockRecord { leases, ..LockRecord::default() }, context);
    }

    fn answer_done(&mut self, record: &LockRecord, clock: ClockSample, context: &Context) {
        let Some(mark) = &record.last else { return };
        let is_done = |caller: &Caller| caller.terms.once && mark.covers(clock.latest_at(caller.arrived));
        let waiters: Vec<_> = self.waiters.extract_if(.., |waiter| is_done(&waiter.caller)).collect();

        // Looking through the whole lobby pays only when some caller of `once` is being answered.
        let any_done = !waiters.is_empty() || self.lobby.patient().next().is_some_and(is_done);
        let callers = self.lobby.patient().take_while(|_| any_done).chain(self.lobby.trying());
        let keys = callers.filter(|caller| is_done(caller)).map(|caller| caller.key).collect();
        for waiter in waiters {
            self.withdraw(waiter, context).answer(Ok(None));
        }
        self.lobby.take(keys).into_iter().for_each(|caller| caller.answer(Ok(None)));
    }

    fn grant_turns(&mut self, record: &LockRecord, context: &Context) {
        if !self.has_queued_waiter() {
            return;
        }
        let record = self.after_releases(record);
        for mut waiter in std::mem::take(&mut self.waiters) {
            let has_turn = |lease: &LeaseRecord| lease.revoked.is_none() && record.is_granted(&lease.id);
            match waiter.lease_in(&record).filter(|(_, lease)| has_turn(lease)) {
                Some((place, lease)) if place.term.is_usable(context.now) => {
                    self.grant(waiter.caller, place, lease, &record, context);
                }
                // A grant that comes this late is no grant until a renewal has confirmed it.
                Some(_) => {
                    waiter.write_now();
                    self.waiters.push(waiter);
                }
                None => self.waiters.push(waiter),
            }
        }
    }

    /// The record as it will be once our releases have landed. A grant in it is safe already: those holders
    /// have let go, and whoever is behind the waiter stays behind it whether or not they land.
    fn after_releases<'a>(&self, record: &'a LockRecord) -> Cow<'a, LockRecord> {
        let mut record = Cow::Borrowed(record);
        for leaver in self.leavers.iter().filter(|leaver| leaver.has_nothing_to_tell()) {
            let record = record.to_mut();
            record.leases.retain(|lease| lease.id != leaver.id || lease.revoked.is_some());
            record.previous.take_if(|previous| Some(previous.token) == leaver.told_of());
        }
        record
    }

    fn grant(
        &mut self,
        caller: Caller,
        place: Place,
        lease: &LeaseRecord,
        record: &LockRecord,
        context: &Context,
    ) {
        let (now, terms) = (context.now, &caller.terms);
        let mut hold = Hold::new(self.name.clone(), lease, record, place.term, terms.max_hold);
        if !terms.defers_max_hold {
            hold.start_max_hold();
        }
        hold.join_repeated = self.has_loose_join(&lease.id);
        let hold = Arc::new(hold);
        let mut holder = Holder {
            key: caller.key,
            hold: hold.clone(),
            ttl: terms.ttl,
            has_body: terms.has_body,
            granted_at: now,
            known_after: place.known_after,
            renew_at: now,
            is_lost: false,
        };
        holder.schedule_renewal(lease);
        self.holders.reserve_exact(1);
        self.holders.push(holder);
        context.telemetry.report(Event::Acquired {
            lock: &self.name,
            token: hold.token,
            waited: now - caller.arrived,
        });
        caller.answer(Ok(Some(hold)));
    }
}
