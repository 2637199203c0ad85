//! A claim is one call's business with one lock. It is in exactly one [`State`], which carries only its own data.
//!
//! A caller that wants the lock is `Queued` in memory, `Joining` once its join is sent, `Waiting` when the server
//! has confirmed its place, `Holding` when that place is granted, and `Leaving` until its lease is gone. A free
//! lock takes it from `Joining` through `Waiting` to `Holding` on one reply. A plain release is answered before it is on
//! disk, and leaves an `Unconfirmed` claim behind.
//!
//! A fixed lease is `Standing` instead of `Holding`. Calls that know a lease only by its owner or its token, such
//! as a release by owner or a revocation, are `Finding` it, and then `Leaving` or `Amending`.
//!
//! A holder that hands its lease on is `Detaching`, and the caller that takes it over is `Resuming` and then `Holding`.
//!
//! [`state`] has the data of each state. Each input below takes a state and gives the next one, by handing it to the file
//! for that state. `docs/architecture.md` has the diagram.

mod acquire;
mod caller;
mod context;
mod fixed;
mod hold;
mod input;
mod lease;
mod leave;
mod operation;
mod preview;
mod state;
#[cfg(test)]
mod tests;
mod travel;
mod unconfirmed;

pub(crate) use self::context::{ClaimContext, Health};
pub(crate) use self::input::{Dispatch, Image, Part};
use self::lease::Copies;
pub(crate) use self::preview::Preview;
use self::state::{Amending, Holding, Joining, Leaving, Lookup, Lost, Unconfirmed, Waiting};
pub(crate) use self::state::{Caller, Claim, State};
use crate::call::{Release, Shutdown};
use crate::context::Context;
use crate::error::Error;
use crate::request::Seq;
use crate::rules::change::Change;
use crate::rules::record::{LeaseId, LockRecord};
use crate::rules::time::Moment;

/// The inputs.
impl State {
    /// Adds the claim's part to the write that is about to be sent.
    pub fn add_to(&mut self, change: &mut Change, record: Option<&LockRecord>, context: &Context) {
        match self {
            Self::Joining(joining) => joining.add_to(change, context),
            Self::Waiting(waiting) => waiting.add_to(change, record, context.now),
            Self::Holding(holding) => holding.add_to(change, context.now),
            Self::Leaving(leaving) => leaving.add_to(change),
            Self::Amending(amending) => amending.add_to(change),
            Self::Detaching(detaching) => detaching.add_to(change),
            Self::Resuming(resuming) => resuming.add_to(change, context),
            _ => {}
        }
    }

    /// A write has landed. This settles what became of the claim's own lease.
    pub fn on_written(mut self, image: Image, cx: &mut ClaimContext) -> Self {
        let had_join = self.unanswered_joins().is_some_and(|joins| joins.settle(image.dispatch.seq));
        match self {
            Self::Joining(joining) => joining.on_written(image, had_join, cx),
            Self::Waiting(waiting) => waiting.on_written(image, cx),
            Self::Holding(holding) => holding.on_written(image, cx),
            Self::Leaving(leaving) => leaving.on_written(image, cx),
            Self::Unconfirmed(unconfirmed) => unconfirmed.on_written(image, cx),
            Self::Standing(standing) => standing.on_record(image.dispatch, image.record, cx),
            Self::Amending(amending) => amending.on_written(image, cx),
            Self::Detaching(detaching) => detaching.on_written(image, cx),
            Self::Resuming(resuming) => resuming.on_written(image, cx),
            other => other,
        }
    }

    /// A read has shown the record. It may come from a deposed primary, so it neither confirms a renewal nor ends a
    /// holder's lease.
    pub fn on_read(self, dispatch: Dispatch, record: &LockRecord, cx: &mut ClaimContext) -> Self {
        match self {
            Self::Waiting(waiting) => waiting.on_read(dispatch, record),
            Self::Standing(standing) => standing.on_read(dispatch, record, cx),
            other => other,
        }
    }

    /// Answers a waiting caller if the record shows that its job is done, that it has the lock, or that the lock is busy.
    pub fn on_preview(self, preview: &Preview, cx: &mut ClaimContext) -> Self {
        match self {
            Self::Queued(caller) => caller.on_preview(preview, cx),
            Self::Joining(joining) => joining.on_preview(preview, cx),
            Self::Waiting(waiting) => waiting.on_preview(preview, cx),
            other => other,
        }
    }

    /// The write with this number was not applied, and never will be.
    pub fn on_not_applied(mut self, seq: Seq) -> Self {
        self.unanswered_joins().map(|joins| joins.settle(seq));
        match self {
            Self::Joining(joining) => joining.on_not_applied(),
            Self::Leaving(leaving) => leaving.on_not_applied(seq),
            other => other,
        }
    }

    /// A write has failed, and repeating it may not help. A holder keeps trying all the same, until its deadline.
    pub fn on_error(self, error: &Error, cx: &mut ClaimContext) -> Self {
        let is_final = !error.is_transient();
        match self {
            Self::Leaving(leaving) if is_final => leaving.on_refused(error, cx),
            Self::Unconfirmed(_) if is_final => Self::Ended,
            Self::Finding(_) | Self::Amending(_) if is_final || error.is_lasting() => cx.fail(error.clone()),
            Self::Detaching(detaching) if is_final => detaching.fail(error.clone(), cx),
            other if is_final => other.refuse_caller(error, cx),
            other => other,
        }
    }

    /// The time of [`next_timer`](Self::next_timer) has come.
    pub fn on_time(mut self, cx: &mut ClaimContext) -> Self {
        match self {
            Self::Queued(ref mut caller) => {
                if caller.gives_up(cx) {
                    Self::Ended
                } else {
                    self
                }
            }
            Self::Joining(joining) => joining.on_time(cx),
            Self::Waiting(waiting) => waiting.on_time(cx),
            Self::Holding(holding) => holding.on_time(cx),
            Self::Leaving(leaving) => leaving.on_time(cx),
            Self::Unconfirmed(unconfirmed) => unconfirmed.on_time(cx.now()),
            Self::Overrun(_) => Self::Ended,
            Self::Finding(_) | Self::Amending(_) => cx.fail(cx.unavailable()),
            Self::Detaching(detaching) => detaching.fail(cx.unavailable(), cx),
            Self::Resuming(_) => self.refuse_caller(&cx.unavailable(), cx),
            other => other,
        }
    }

    /// The caller lets go, or stops waiting. A holder has stopped believing in its lease by now.
    pub fn release(self, release: Release, cx: &mut ClaimContext) -> Self {
        match self {
            Self::Holding(holding) => holding.release(release, cx),
            Self::Lost(lost) => lost.release(release, cx),
            Self::Joining(joining) => joining.withdraw(cx),
            Self::Waiting(waiting) => waiting.withdraw(cx),
            Self::Standing(standing) => standing.undo(cx),
            Self::Resuming(resuming) => resuming.withdraw(cx),
            Self::Queued(_) => Self::Ended,
            other => other,
        }
    }

    /// The holder goes away without releasing, so its lease stays until it expires.
    pub fn abandon(self) -> Self {
        match self {
            Self::Holding(_) | Self::Lost(_) => Self::Ended,
            other => other,
        }
    }

    /// The client has started to close.
    pub fn close(self, shutdown: Shutdown, cx: &mut ClaimContext) -> Self {
        match self {
            Self::Holding(holding) => holding.close(shutdown, cx),
            Self::Lost(lost) => lost.close(shutdown, cx),
            other if shutdown == Shutdown::Abrupt => other.refuse_caller(&Error::closed(), cx).time_out(cx),
            other => other.refuse_caller(&Error::closed(), cx),
        }
    }

    /// Makes a call that waits for the server time out now. Claims that only clean up keep trying.
    fn time_out(mut self, cx: &ClaimContext) -> Self {
        match &mut self {
            Self::Leaving(leaving) => leaving.time_out(cx.now()),
            _ if cx.claim == Claim::NOBODY => {}
            Self::Finding(Lookup { give_up_at, .. }) | Self::Amending(Amending { give_up_at, .. }) => {
                *give_up_at = cx.now();
            }
            Self::Detaching(detaching) => detaching.give_up_at = cx.now(),
            _ => {}
        }
        self
    }

    fn refuse_caller(self, error: &Error, cx: &mut ClaimContext) -> Self {
        if self.caller().is_none() && !matches!(self, Self::Resuming(_)) {
            return self;
        }
        cx.fail(error.clone());
        self.release(Release::default(), cx)
    }

    fn unanswered_joins(&mut self) -> Option<&mut Copies> {
        match self {
            Self::Joining(Joining { joins, .. }) | Self::Leaving(Leaving { joins, .. }) => Some(joins),
            Self::Waiting(Waiting { lease, .. })
            | Self::Holding(Holding { lease, .. })
            | Self::Lost(Lost { lease, .. }) => Some(&mut lease.joins),
            _ => None,
        }
    }
}

/// What a lock needs to know to plan its next write.
impl State {
    /// What the claim would add to a write, if one were sent.
    pub fn part(&self) -> Option<Part> {
        match self {
            Self::Waiting(_) | Self::Holding(_) | Self::Finding(_) => Some(Part::Renewal),
            Self::Leaving(leaving) => Some(leaving.part()),
            Self::Joining(_) | Self::Amending(_) | Self::Detaching(_) | Self::Resuming(_) => {
                Some(Part::Other)
            }
            Self::Queued(_)
            | Self::Lost(_)
            | Self::Unconfirmed(_)
            | Self::Standing(_)
            | Self::Overrun(_)
            | Self::Ended => None,
        }
    }

    /// From when the claim wants a write to be sent.
    pub fn write_at(&self) -> Option<Moment> {
        match self {
            Self::Waiting(Waiting { renew_at, .. }) | Self::Holding(Holding { renew_at, .. }) => {
                Some(*renew_at)
            }
            Self::Unconfirmed(unconfirmed) => Some(unconfirmed.confirm_at),
            other => other.part().map(|_| Moment::ORIGIN),
        }
    }

    /// By when a write that is sent `now` must be answered, or the claim may lose its lease or its place.
    pub fn needs_reply_by(&self, now: Moment) -> Option<Moment> {
        match self {
            Self::Holding(holding) => Some(holding.deadline.term.trusted_until()),
            other => {
                let of_place =
                    if let Self::Waiting(waiting) = other { Some(waiting.term.ends_at()) } else { None };
                let of_grant = other.caller().map(|caller| now + caller.holding_term(now) / 2);
                of_place.filter(|end| *end > now).into_iter().chain(of_grant).min()
            }
        }
    }

    /// When [`on_time`](Self::on_time) will have something to do.
    pub fn next_timer(&self, now: Moment) -> Option<Moment> {
        match self {
            Self::Queued(caller) | Self::Waiting(Waiting { caller, .. }) => caller.next_timer(),
            Self::Joining(joining) => Some(joining.next_timer()),
            Self::Holding(holding) => Some(holding.deadline.at()),
            Self::Leaving(leaving) => Some(leaving.next_timer(now)),
            Self::Unconfirmed(unconfirmed) => Some(unconfirmed.next_timer(now)),
            Self::Overrun(overrun) => overrun.forget_at,
            Self::Finding(Lookup { give_up_at, .. }) | Self::Amending(Amending { give_up_at, .. }) => {
                Some(*give_up_at)
            }
            Self::Detaching(detaching) => Some(detaching.give_up_at),
            Self::Resuming(resuming) => Some(resuming.give_up_at),
            Self::Lost(_) | Self::Standing(_) | Self::Ended => None,
        }
    }

    /// The caller, while it still waits for the lock.
    pub fn caller(&self) -> Option<&Caller> {
        match self {
            Self::Queued(caller)
            | Self::Joining(Joining { caller, .. })
            | Self::Waiting(Waiting { caller, .. }) => Some(caller),
            _ => None,
        }
    }

    /// The id of the lease, while it waits in the record.
    pub fn waiting_lease(&self) -> Option<&LeaseId> {
        if let Self::Waiting(waiting) = self { Some(&waiting.lease.id) } else { None }
    }

    /// Whether the claim only remembers a fixed lease, and can be dropped without harm to any call.
    pub fn is_memory(&self) -> bool {
        matches!(self, Self::Standing(_) | Self::Overrun(_))
    }

    /// Whether its caller has released or detached its lease, and the server has yet to confirm that.
    pub fn is_letting_go(&self, now: Moment) -> bool {
        matches!(self, Self::Leaving(_) | Self::Unconfirmed(_) | Self::Detaching(_))
            && self.delays_closing(now)
    }

    pub fn delays_closing(&self, now: Moment) -> bool {
        match self {
            Self::Holding(Holding { tenure, .. }) | Self::Lost(Lost { tenure, .. }) => tenure.has_body,
            Self::Leaving(Leaving { awaited_until, .. })
            | Self::Unconfirmed(Unconfirmed { awaited_until, .. }) => now < *awaited_until,
            Self::Finding(_) | Self::Amending(_) | Self::Detaching(_) => true,
            _ => false,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Queued(_) => "queued",
            Self::Joining(_) => "joining",
            Self::Waiting(_) => "waiting",
            Self::Holding(_) => "holding",
            Self::Lost(_) => "lost",
            Self::Leaving(_) => "leaving",
            Self::Unconfirmed(_) => "unconfirmed",
            Self::Standing(_) => "standing",
            Self::Overrun(_) => "overrun",
            Self::Finding(_) => "finding",
            Self::Amending(_) => "amending",
            Self::Detaching(_) => "detaching",
            Self::Resuming(_) => "resuming",
            Self::Ended => "ended",
        }
    }
}
