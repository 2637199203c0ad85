//! `Leaving`: a lease on its way out of the record. The leave rides on every write until one of them lands.

use std::time::Duration;

use super::context::ClaimContext;
use super::input::{Image, Part};
use super::lease::{Copies, OwnLease};
use super::state::{FixedRelease, LeaveCause, Leaving, State, Tenure};
use crate::call::{Answer, CallId, Event, Release, Report};
use crate::error::{Error, LossReason, Result};
use crate::request::{Seq, Written};
use crate::rules::change::{Cancel, Change, Leave};
use crate::rules::record::LeaseId;
use crate::rules::time::Moment;
use crate::rules::timeline::{JOIN_WINDOW, margin};

impl State {
    /// Adds a call that waits for this claim's release. Returns false if there is no release to wait for.
    pub fn await_release(&mut self, call: CallId, until: Moment) -> bool {
        let Self::Leaving(Leaving { callers, cause: LeaveCause::Release { .. }, .. }) = self else {
            return false;
        };
        callers.push((call, until));
        true
    }
}

impl Leaving {
    fn new(leave: Leave, joins: Copies, cause: LeaveCause, ttl: Duration, cx: &ClaimContext) -> Self {
        let awaited_until = cx.client.give_up_at();
        let forget_at = awaited_until + ttl + JOIN_WINDOW;
        Self {
            leave,
            margin: None,
            unrecorded: None,
            joins,
            awaited_until,
            leaves: Copies::default(),
            has_barred: false,
            forget_at,
            callers: Vec::new(),
            cause,
        }
    }

    /// Takes out a lease that was never granted, if it is or may come to be in the record.
    pub(super) fn withdrawal(
        id: LeaseId,
        joins: Copies,
        is_stored: bool,
        ttl: Duration,
        cx: &ClaimContext,
    ) -> State {
        Self::new(Leave { id, ..Leave::default() }, joins, LeaveCause::Withdrawal { is_stored }, ttl, cx)
            .unless_moot()
    }

    pub(super) fn release(lease: OwnLease, tenure: &Tenure, release: Release, cx: &ClaimContext) -> State {
        let leave = Leave {
            id: lease.id,
            started: true,
            told_of: tenure.told_of.filter(|_| !release.is_unused && !release.is_unaccepted),
            remember: release.remember,
            ..Leave::default()
        };
        let cause = LeaveCause::Release {
            token: lease.token,
            held: cx.now() - tenure.granted_at,
            loss: release.loss,
        };
        // After a success the job is done, and only a leave can mark that.
        let margin = (release.is_interrupted && release.remember.is_none()).then(|| margin(tenure.ttl));
        let unrecorded = release.unrecorded;
        State::Leaving(Self { margin, unrecorded, ..Self::new(leave, lease.joins, cause, tenure.ttl, cx) })
    }

    /// Releases a fixed lease. This claim's call waits for that until `give_up_at`.
    pub(super) fn fixed(leave: Leave, release: FixedRelease, give_up_at: Moment, cx: &ClaimContext) -> State {
        let ttl = release.time_left;
        Self::new(leave, Copies::default(), LeaveCause::Fixed(Box::new(release)), ttl, cx)
            .awaited(give_up_at, cx)
    }

    /// Makes this claim's call wait for the leave to land.
    pub(super) fn awaited(self, until: Moment, cx: &ClaimContext) -> State {
        let (awaited_until, forget_at) = (self.awaited_until.max(until), self.forget_at.max(until));
        State::Leaving(Self { callers: vec![(cx.claim, until)], awaited_until, forget_at, ..self })
    }

    /// Its callers wait for it only until `now`.
    pub(super) fn time_out(&mut self, now: Moment) {
        self.callers.iter_mut().for_each(|(_, until)| *until = now);
    }

    /// The release of a fixed lease, if its call has given up.
    pub(super) fn unawaited_release(&self) -> Option<&FixedRelease> {
        match &self.cause {
            LeaveCause::Fixed(release) if self.callers.is_empty() => Some(release),
            _ => None,
        }
    }

    /// Whether this is a plain release of a lease that was never lost, so that the next holder need not be told anything.
    pub(super) fn has_nothing_to_tell(&self) -> bool {
        matches!(self.cause, LeaveCause::Release { loss: None, .. })
            && self.leave.remember.is_none()
            && self.margin.is_none()
            && self.unrecorded.is_none()
    }

    pub(super) fn part(&self) -> Part {
        let is_good = match &self.cause {
            LeaveCause::Fixed(release) => release.is_unchecked,
            _ => self.has_nothing_to_tell(),
        };
        let is_plain = is_good && self.leave.told_of.is_none() && !self.needs_bar() && self.leaves.is_empty();
        if is_plain { Part::PlainLeave } else { Part::Other }
    }

    pub(super) fn add_to(&mut self, change: &mut Change) {
        let is_thought_held =
            matches!(self.cause, LeaveCause::Release { loss: None, .. } | LeaveCause::Fixed(_));
        let expects_lease = is_thought_held && self.leaves.is_empty();
        match self.margin {
            Some(margin) => change.cancels.push(Cancel { id: self.leave.id.clone(), margin }),
            None => change.leaves.push(Leave { expects_lease, ..self.leave.clone() }),
        }
        if let LeaveCause::Release { held, .. } = self.cause {
            change.turn = Some(held);
        }
        change.unrecorded.extend(self.unrecorded.as_deref().cloned());
        self.leaves.add(change.seq);
        if self.needs_bar() {
            change.bars.push(self.leave.id.clone());
            self.has_barred = true;
        }
    }

    pub(super) fn on_written(mut self, image: Image, cx: &mut ClaimContext) -> State {
        if !self.leaves.settle(image.dispatch.seq) {
            if let LeaveCause::Withdrawal { is_stored } = &mut self.cause {
                *is_stored |= image.record.lease(&self.leave.id).is_some();
            }
            return self.unless_moot();
        }
        let lock = cx.lock.clone();
        match self.cause {
            LeaveCause::Withdrawal { .. } => State::Ended,
            LeaveCause::Release { loss: loss @ Some(_), .. } => {
                answer_all(self.callers, || Ok(Answer::Released(loss)), None, cx);
                State::Ended
            }
            LeaveCause::Release { token, held, loss: None } => {
                let loss = self.loss_shown_by(image, token);
                let report = match loss {
                    Some(reason) => Report::Lost { lock, token, held, reason },
                    None => Report::Released { lock, token, held },
                };
                answer_all(self.callers, || Ok(Answer::Released(loss)), Some(report), cx);
                State::Ended
            }
            LeaveCause::Fixed(ref release) => {
                let loss = self.loss_shown_by(image, release.token);
                let LeaveCause::Fixed(release) = self.cause else { return State::Ended };
                release.finish(loss, self.callers.first().map(|(_, until)| *until), image, cx)
            }
        }
    }

    pub(super) fn on_not_applied(mut self, seq: Seq) -> State {
        self.leaves.settle(seq);
        self.unless_moot()
    }

    /// The server will not take this lock's writes, so the lease is left to expire.
    pub(super) fn on_refused(self, error: &Error, cx: &mut ClaimContext) -> State {
        let error = error.clone().about(cx.lock);
        answer_all(self.callers, || Err(error.clone()), None, cx);
        self.cause.give_up()
    }

    pub(super) fn on_time(mut self, cx: &mut ClaimContext) -> State {
        let (now, error) = (cx.now(), cx.unavailable());
        let impatient = self.callers.extract_if(.., |(_, until)| *until <= now).collect();
        answer_all(impatient, || Err(error.clone()), None, cx);
        if now < self.forget_at { State::Leaving(self) } else { self.on_refused(&error, cx) }
    }

    pub(super) fn next_timer(&self, now: Moment) -> Moment {
        let closing = Some(self.awaited_until).filter(|until| *until > now);
        self.callers.iter().map(|(_, until)| *until).chain(closing).fold(self.forget_at, Moment::min)
    }

    /// Why the lease had been lost before this leave, if it had.
    fn loss_shown_by(&self, image: Image, token: i64) -> Option<LossReason> {
        let id = &self.leave.id;
        if let Some(revoked) = image.record.lease(id).and_then(|lease| lease.revoked.as_ref()) {
            return (!revoked.is_cancellation).then_some(LossReason::Revoked);
        }
        let has_vanished = match image.written {
            Written::Exact(record) if record.left.contains(id) => false,
            // Another copy of this leave may have taken it out. But a bar that is not ours shows that another client did.
            _ if !self.leaves.is_empty() => !self.has_barred && image.record.bars(id),
            Written::Exact(_) | Written::Missing => true,
            Written::ReadBack(_) | Written::Vacated => false,
        };
        let loss = image.record.fate_of(token).or(has_vanished.then_some(LossReason::Removed));
        loss.filter(|reason| *reason != LossReason::Cancelled)
    }

    fn needs_bar(&self) -> bool {
        !self.joins.is_empty() || matches!(&self.cause, LeaveCause::Fixed(release) if release.needs_bar)
    }

    /// There is nothing to undo once every copy of the join is known to have failed.
    fn unless_moot(self) -> State {
        match self.cause {
            LeaveCause::Withdrawal { is_stored: false } if self.joins.is_empty() => State::Ended,
            _ => State::Leaving(self),
        }
    }
}

impl LeaveCause {
    fn give_up(self) -> State {
        match self {
            Self::Fixed(release) => release.give_up(),
            Self::Withdrawal { .. } | Self::Release { .. } => State::Ended,
        }
    }
}

/// The first caller gets the report. If there is none, it goes out by itself.
fn answer_all(
    callers: Vec<(CallId, Moment)>,
    answer: impl Fn() -> Result<Answer>,
    report: Option<Report>,
    cx: &mut ClaimContext,
) {
    let mut report = report.map(|report| cx.traced(report));
    for (call, _) in callers {
        cx.emit(Event::Answer { call, answer: answer(), report: report.take() });
    }
    cx.client.events.extend(report.map(Event::Report));
}
