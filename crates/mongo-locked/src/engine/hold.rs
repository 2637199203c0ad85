//! What a holder knows of its lease, shared between the holder and the engine.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;

use crate::clock;
use crate::error::{Error, LossReason, Result};
use crate::rules::record::{LeaseId, LeaseRecord, LockRecord, Name, PreviousRecord};
use crate::rules::time::Moment;
use crate::rules::timeline::Term;
use crate::sync::Locking;

pub(crate) struct Hold {
    pub name: Name,
    pub id: LeaseId,
    pub token: i64,
    pub previous: Option<Box<PreviousRecord>>,
    /// The caller's `max_hold`.
    longest: Duration,
    /// More than one copy of the join was sent, and not all were answered.
    pub join_repeated: bool,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    term: Term,
    /// When `max_hold` is up, once it has started.
    ends_at: Moment,
    ending: Option<LossReason>,
    closing: bool,
}

impl Hold {
    pub fn new(name: Name, lease: &LeaseRecord, record: &LockRecord, term: Term, max_hold: Duration) -> Self {
        Self {
            name,
            id: lease.id.clone(),
            token: lease.token,
            previous: record.previous.clone().map(Box::new),
            longest: max_hold,
            join_repeated: false,
            state: Mutex::new(State { term, ends_at: Moment::NEVER, ending: None, closing: false }),
            changed: Notify::new(),
        }
    }

    /// Why the lease is not held, if it is not. This comes from the deadline, not from a timer, so it is
    /// right at once in a process that has just been resumed.
    pub fn ending(&self) -> Option<LossReason> {
        self.update(|state| state.ending)
    }

    /// An error if the lease was lost rather than released.
    pub fn verdict(&self) -> Result<()> {
        match self.ending() {
            None | Some(LossReason::Released) => Ok(()),
            Some(reason) => Err(Error::lost(&self.name, reason)),
        }
    }

    pub fn term(&self) -> Term {
        self.state.locked().term
    }

    pub fn deadline(&self) -> Moment {
        let state = self.state.locked();
        state.term.trusted_until().min(state.ends_at)
    }

    /// Returns whether that has set an end. It has not if there is no `max_hold`, or if it had started already.
    pub fn start_max_hold(&self) -> bool {
        self.update(|state| {
            let ends_at = state.ends_at.min(clock::now() + self.longest);
            std::mem::replace(&mut state.ends_at, ends_at) != ends_at
        })
    }

    /// How much of `max_hold` is left.
    pub fn time_left(&self, now: Moment) -> Duration {
        (self.state.locked().ends_at - now).min(self.longest)
    }

    /// How long the work under a lost lease has to stop: until halfway through the margin.
    pub fn time_to_stop(&self) -> Duration {
        let term = self.term();
        (term.trusted_until() + term.margin() / 2) - clock::now()
    }

    /// Does nothing once the deadline has passed: lost stays lost.
    pub fn extend(&self, term: Term) {
        self.update(|state| {
            if state.ending.is_none() {
                state.term = state.term.or_later(term);
            }
        });
    }

    /// The first ending stands.
    pub fn end(&self, reason: LossReason) {
        self.update(|state| *state.ending.get_or_insert(reason));
        self.changed.notify_waiters();
    }

    /// The release found that the lease had been lost without the holder's knowing.
    pub fn found_lost(&self, reason: LossReason) -> bool {
        self.update(|state| {
            state.ending.as_mut().filter(|r| **r == LossReason::Released).map(|r| *r = reason)
        })
        .is_some()
    }

    /// Asks a running body to finish. The lease stays held.
    pub fn signal_closing(&self) {
        self.update(|state| state.closing = true);
        self.changed.notify_waiters();
    }

    /// Waits until the lease is no longer held or, with `or_closing`, until the client starts to close.
    pub async fn ended(&self, or_closing: bool) -> LossReason {
        loop {
            let changed = self.changed.notified();
            let closing = |state: &State| (or_closing && state.closing).then_some(LossReason::Closed);
            if let Some(reason) = self.update(|state| state.ending.or(closing(state))) {
                return reason;
            }
            changed.await;
        }
    }

    fn update<T>(&self, update: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.locked();
        let trusted_until = state.term.trusted_until();
        // Read under the lock, or a renewal could slip in between one reader's "lost" and the next's "held".
        if state.ending.is_none() && clock::now() >= trusted_until.min(state.ends_at) {
            state.ending =
                Some(if state.ends_at <= trusted_until { LossReason::MaxHold } else { LossReason::Expired });
        }
        update(&mut state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::change::tests::join;
    use crate::rules::time::ServerTime;

    /// As in a process that was paused, where a renewal's reply may be read before the timer.
    #[tokio::test(start_paused = true)]
    async fn a_renewal_that_is_confirmed_after_the_deadline_revives_nothing() {
        clock::VIRTUAL_START.set(Some(tokio::time::Instant::now()));
        let mut record = LockRecord::default();
        join("a", 1).apply(&mut record, ServerTime(0));
        let term = || Term::confirmed(&record.leases[0], clock::now(), Duration::MAX);
        let hold = Hold::new("x".into(), &record.leases[0], &record, term(), Duration::MAX);

        tokio::time::advance(hold.deadline() - clock::now()).await;
        hold.extend(term());
        assert_eq!(hold.ending(), Some(LossReason::Expired));
    }
}
