//! What a holder knows of its lease, shared between the holder and the engine.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use mongo_locked_core::call::{CallId, Grant, Release};
use mongo_locked_core::error::{Error, LossReason, Result};
use mongo_locked_core::rules::record::{Name, PreviousRecord};
use mongo_locked_core::rules::run::RunRecord;
use mongo_locked_core::rules::time::{ClockSample, Moment};
use mongo_locked_core::rules::timeline::{Deadline, Term};
use tokio::sync::Notify;

use super::extensions::Extensions;
use crate::runtime::clock::Clock;
use crate::runtime::process::Process;
use crate::sync::Locking;

/// One grant. The actor moves its deadline, and the [`Lease`](super::lease::Lease)s on it read that.
pub struct Hold {
    pub(crate) name: Name,
    pub(crate) weight: u32,
    pub(crate) server_clock: ClockSample,
    pub(crate) extensions: Extensions,
    pub(super) claim: CallId,
    pub(super) token: i64,
    pub(super) limit: u32,
    pub(super) previous: Option<Box<PreviousRecord>>,
    pub(super) margin: Duration,
    /// The owner in its handle, once it has one.
    pub(super) owner: OnceLock<Arc<str>>,
    /// That of the body which this lease was taken inside.
    outer: OnceLock<Weak<Self>>,
    clock: Clock,
    process: Process,
    state: Mutex<HoldState>,
    changed: Notify,
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent facts about the holder")]
struct HoldState {
    deadline: Deadline,
    ending: Option<LossReason>,
    is_closing: bool,
    is_used: bool,
    has_succeeded: bool,
    /// The user's code has asked to be told when to stop.
    is_listening: bool,
    /// What the lock has to keep of the run under this lease, should it be released now.
    unrecorded: Option<Box<RunRecord>>,
    /// Until when a write of a body that was dropped in mid-run may be on its way.
    interrupted_until: Moment,
}

impl Hold {
    pub(super) fn new(
        claim: CallId,
        name: Name,
        Grant { token, limit, weight, previous, deadline, margin, clock: server_clock }: Grant,
        clock: Clock,
    ) -> Self {
        let state = Mutex::new(HoldState {
            deadline,
            ending: None,
            is_closing: false,
            is_used: false,
            has_succeeded: false,
            is_listening: false,
            unrecorded: None,
            interrupted_until: Moment::ORIGIN,
        });
        Self {
            name,
            token,
            limit,
            weight,
            previous,
            margin,
            server_clock,
            extensions: Extensions::default(),
            claim,
            owner: OnceLock::new(),
            outer: OnceLock::new(),
            clock,
            process: Process::current(),
            state,
            changed: Notify::new(),
        }
    }

    #[must_use]
    pub fn name(&self) -> &str {
        &self.name
    }

    #[must_use]
    pub fn token(&self) -> i64 {
        self.token
    }

    /// Whether no other lease can hold together with this one.
    #[must_use]
    pub fn is_exclusive(&self) -> bool {
        self.limit == 1
    }

    #[must_use]
    pub fn is_held(&self) -> bool {
        self.ending().is_none()
    }

    /// Why the lease is not held, if it is not. This comes from the deadline, not from a timer, so it is
    /// right at once in a process that has just been resumed.
    pub(crate) fn ending(&self) -> Option<LossReason> {
        self.update(|state| state.ending)
    }

    /// Why the lease was lost, if it was. A release is no loss.
    pub(crate) fn loss(&self) -> Option<LossReason> {
        self.ending().filter(|ending| *ending != LossReason::Released)
    }

    /// The loss as an error.
    pub(crate) fn verdict(&self) -> Result<()> {
        self.loss().map_or(Ok(()), |reason| Err(Error::lost(&self.name, reason)))
    }

    /// Gives the end of the hold, unless it has none or had one already.
    pub(super) fn start_max_hold(&self, max_hold: Duration) -> Option<Moment> {
        let end = self.clock.now() + max_hold;
        self.update(|state| {
            let hold_ends = &mut state.deadline.hold_ends;
            (hold_ends.is_none() && end != Moment::NEVER).then(|| *hold_ends.insert(end))
        })
    }

    /// How long the lease is held if nothing renews it.
    pub(crate) fn time_left(&self) -> Duration {
        self.state.locked().deadline.at() - self.clock.now()
    }

    /// How long the work under a lost lease has to stop: until halfway through the margin.
    #[must_use]
    pub fn time_to_stop(&self) -> Duration {
        let term = self.state.locked().deadline.term;
        (term.trusted_until() + term.margin() / 2) - self.clock.now()
    }

    /// Gives the ending instead if there has been one: lost stays lost.
    pub(super) fn extend(&self, term: Term) -> Option<LossReason> {
        self.update(|state| {
            if state.ending.is_none() {
                state.deadline.term = term;
            }
            state.ending
        })
    }

    /// Gives the first ending, which stands.
    pub(super) fn end(&self, reason: LossReason) -> LossReason {
        let (ending, has_obeyed) = self.update(|state| {
            let ending = *state.ending.get_or_insert(reason);
            (ending, state.is_listening && (state.is_closing || ending == LossReason::Closed))
        });
        // Work that has stopped early under this lease was part of the outer body's.
        if let Some(outer) = self.outer.get().filter(|_| has_obeyed).and_then(Weak::upgrade) {
            outer.listen();
        }
        self.changed.notify_waiters();
        ending
    }

    pub(super) fn set_outer(&self, outer: &Arc<Self>) {
        self.outer.get_or_init(|| Arc::downgrade(outer));
    }

    /// The release found that the lease had been lost without the holder's knowing.
    pub(super) fn found_lost(&self, reason: LossReason) {
        self.update(|state| {
            if state.ending == Some(LossReason::Released) {
                state.ending = Some(reason);
            }
        });
    }

    /// Whether the lease has reached the user's code, which could then act on its `previous`.
    pub(crate) fn is_used(&self) -> bool {
        self.state.locked().is_used
    }

    pub(super) fn note_use(&self, is_used: bool) {
        self.state.locked().is_used = is_used;
    }

    /// A body under this lease has been dropped in mid-run.
    pub(super) fn interrupt(&self) {
        self.state.locked().interrupted_until = self.clock.now() + self.margin;
    }

    /// Ends the hold, and says what the core must know of it. The holder has to stop trusting its lease before the server
    /// lets anyone else in, so this comes before every release.
    pub(super) fn let_go(&self) -> Release {
        let loss = Some(self.end(LossReason::Released)).filter(|ending| *ending != LossReason::Released);
        let state = self.state.locked();
        Release {
            loss,
            unrecorded: state.unrecorded.clone(),
            is_unused: !state.is_used,
            is_interrupted: self.clock.now() < state.interrupted_until,
            ..Release::default()
        }
    }

    pub(super) fn set_succeeded(&self) {
        self.state.locked().has_succeeded = true;
    }

    /// Whether the body has ended well, and the lease was not lost.
    pub(crate) fn has_succeeded(&self) -> bool {
        self.loss().is_none() && self.state.locked().has_succeeded
    }

    /// Asks a running body to finish. The lease stays held.
    pub(crate) fn signal_closing(&self) {
        self.update(|state| state.is_closing = true);
        self.changed.notify_waiters();
    }

    /// Why the work under this lease should stop, if it should.
    #[must_use]
    pub fn stop_reason(&self) -> Option<LossReason> {
        self.update(|state| state.ending.or(state.is_closing.then_some(LossReason::Closed)))
    }

    pub(super) fn listen(&self) {
        self.state.locked().is_listening = true;
    }

    /// Whether a body has ended because it was asked to finish. If it has `succeeded` without listening, it has done
    /// its work. A failure is put down to the closing in any case, since that takes away what the body works with.
    pub(crate) fn has_cut_short(&self, succeeded: bool) -> bool {
        let state = self.state.locked();
        state.is_closing && (state.is_listening || !succeeded)
    }

    /// Has the release store this run in the lock, unless its history has it by then.
    pub(crate) fn set_unrecorded(&self, run: &RunRecord) {
        // A lock's document has to stay small.
        self.state.locked().unrecorded = Some(Box::new(RunRecord { output: None, ..run.clone() }));
    }

    /// The history now has `run`. The release need not store it, unless the run goes on or has a later outcome.
    pub(crate) fn on_recorded(&self, run: &RunRecord) {
        let is_same =
            |other: &RunRecord| (other.outcome, other.finished_at) == (run.outcome, run.finished_at);
        self.state.locked().unrecorded.take_if(|other| run.finished_at.is_some() && is_same(other));
    }

    /// Waits until the lease is no longer held or, with `or_closing`, until the client starts to close.
    pub(crate) async fn ended(&self, or_closing: bool) -> LossReason {
        loop {
            let changed = self.changed.notified();
            if let Some(reason) = if or_closing { self.stop_reason() } else { self.ending() } {
                return reason;
            }
            changed.await;
        }
    }

    fn update<T>(&self, update: impl FnOnce(&mut HoldState) -> T) -> T {
        let mut state = self.state.locked();
        if state.ending.is_none() {
            // A forked process has a copy of its parent's leases, and no engine to renew them.
            let inherited = (!self.process.is_current()).then_some(LossReason::Closed);
            // Read under the lock, or a renewal could slip in between one reader's "lost" and the next's "held".
            state.ending = inherited.or(state.deadline.loss(self.clock.now()));
        }
        update(&mut state)
    }
}

#[cfg(test)]
mod tests {
    use mongo_locked_core::rules::time::ServerTime;

    use super::*;
    use crate::runtime::clock;

    /// As in a process that was paused, where the engine may have read the clock before the pause.
    #[tokio::test(start_paused = true)]
    async fn a_renewal_that_is_confirmed_after_the_deadline_revives_nothing() {
        crate::runtime::VIRTUAL_START.set(Some(tokio::time::Instant::now()));
        let term = || Term::new(clock::now(), Duration::from_secs(30));
        let deadline = Deadline { term: term(), hold_ends: None };
        let clock = ClockSample { server: ServerTime(0), sent: clock::now(), received: clock::now() };
        let hold = Hold::new(
            CallId(0),
            "x".into(),
            Grant { token: 1, limit: 1, weight: 1, previous: None, deadline, margin: Duration::ZERO, clock },
            Clock::Real,
        );

        tokio::time::advance(deadline.at() - clock::now()).await;
        assert_eq!(hold.extend(term()), Some(LossReason::Expired));
        assert_eq!(hold.ending(), Some(LossReason::Expired));
    }
}
