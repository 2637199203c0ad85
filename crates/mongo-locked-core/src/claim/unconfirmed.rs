//! `Unconfirmed`: a release that the primary has applied, and that a crash or a failover may still undo.
//!
//! Its holder has stopped, so a lease that comes back only keeps the lock from others. The record from any later durable
//! write to the lock settles the matter. If none comes, a [confirmation](crate::request::Form::Confirmation) is sent.

use std::time::Duration;

use super::context::ClaimContext;
use super::input::{Dispatch, Image};
use super::lease::Copies;
use super::state::{Leaving, State, Unconfirmed};
use crate::request::Written;
use crate::rules::change::{Change, Leave};
use crate::rules::time::Moment;

/// A confirmation is sent between one and two of these after its release, so that a client's releases share it.
const CONFIRMATION_PERIOD: Duration = Duration::from_millis(250);

impl State {
    /// The primary has applied a write of plain leaves. Its record may be a deposed primary's, so no other claim may see it.
    pub fn on_applied(self, image: Image, cx: &mut ClaimContext) -> Self {
        let Self::Leaving(leaving) = self else { return self };
        if !leaving.leaves.contains(image.dispatch.seq) {
            return Self::Leaving(leaving);
        }
        // A waiter hears of a release only once it is on disk, and an idle server takes 100 ms over that unless asked.
        let is_awaited = cx.client.is_ending || image.record.leases.iter().any(|it| it.locked_at.is_none());
        let usual = cx.client.grid.align(cx.now() + CONFIRMATION_PERIOD * 2, CONFIRMATION_PERIOD);
        let unconfirmed = Unconfirmed {
            id: leaving.leave.id.clone(),
            known_after: cx.client.last_seq,
            confirm_at: if is_awaited { cx.now() } else { usual },
            awaited_until: cx.client.give_up_at(),
            forget_at: leaving.forget_at,
        };
        cx.spawn_untraced(Self::Unconfirmed(unconfirmed));
        leaving.on_written(image, cx)
    }

    /// A confirmation has landed, and has found whether the leases in it are gone.
    pub fn on_confirmation(self, dispatch: Dispatch, is_gone: bool, cx: &ClaimContext) -> Self {
        if let Self::Unconfirmed(unconfirmed) = self {
            unconfirmed.settle(dispatch, is_gone, cx)
        } else {
            self
        }
    }

    pub fn add_to_confirmation(&self, change: &mut Change) {
        if let Self::Unconfirmed(Unconfirmed { id, .. }) = self {
            change.leaves.push(Leave { id: id.clone(), ..Leave::default() });
        }
    }

    pub fn confirm_by(&mut self, moment: Moment) {
        if let Self::Unconfirmed(Unconfirmed { confirm_at, .. }) = self {
            *confirm_at = moment.min(*confirm_at);
        }
    }
}

impl Unconfirmed {
    pub(super) fn on_written(self, image: Image, cx: &ClaimContext) -> State {
        if matches!(image.written, Written::Vacated) {
            return State::Unconfirmed(self);
        }
        let is_gone = image.record.lease(&self.id).is_none();
        self.settle(image.dispatch, is_gone, cx)
    }

    pub(super) fn on_time(self, now: Moment) -> State {
        if now < self.forget_at { State::Unconfirmed(self) } else { State::Ended }
    }

    pub(super) fn next_timer(&self, now: Moment) -> Moment {
        if now < self.awaited_until { self.awaited_until.min(self.forget_at) } else { self.forget_at }
    }

    fn settle(self, dispatch: Dispatch, is_gone: bool, cx: &ClaimContext) -> State {
        match () {
            () if dispatch.seq <= self.known_after => State::Unconfirmed(self),
            () if is_gone => State::Ended,
            () => Leaving::withdrawal(self.id, Copies::default(), true, self.forget_at - cx.now(), cx),
        }
    }
}
