//! A claim is one call's business with one lock. It is in exactly one [`State`], which carries only its own data.
//!
//! A caller that wants the lock is `Queued` in memory, `Joining` once its join is sent, `Waiting` when the server
//! has confirmed its place, `Holding` when that place is granted, and `Leaving` until its lease is gone. A free
//! lock takes it from `Joining` through `Waiting` to `Holding` on one reply.
//!
//! A fixed lease is `Standing` instead of `Holding`. Calls on a lease that they have no handle on, such as a
//! release by owner or a revocation, are `Finding` it, and then `Leaving` or `Amending`.
//!
//! A holder that hands its lease on is `Detaching`, and the caller that takes it over is `Resuming` and then `Holding`.
//!
//! [`state`] has the data of each state. Each input below takes a state and gives the next one, by handing it to the file
//! for that state. `docs/architecture.md` has the diagram.

mod acquire;
mod caller;
mod fixed;
mod hold;
mod input;
mod lease;
mod leave;
mod operation;
mod outlook;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod travel;

pub(crate) use self::input::{Attempt, Image, Part};
use self::lease::Copies;
pub(crate) use self::outlook::Outlook;
use self::state::{Amending, Finding, Holding, Joining, Leaving, Lost, Waiting};
pub(crate) use self::state::{Caller, Claim, State};
pub(crate) use self::step::{Health, Step};
use crate::call::{Operation, Release, Shutdown};
use crate::context::Context;
use crate::error::Error;
use crate::request::Seq;
use crate::rules::change::Change;
use crate::rules::record::{LeaseId, LockRecord};
use crate::rules::time::Moment;

/// The inputs.
impl State {
    pub fn start(operation: Operation, context: &Context) -> Self {
        Self::Finding(Finding::new(operation, context))
    }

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
    pub fn on_written(mut self, image: Image, step: &mut Step) -> Self {
        let had_join = self.unanswered_joins().is_some_and(|joins| joins.settle(image.attempt.seq));
        match self {
            Self::Joining(joining) => joining.on_written(image, had_join, step),
            Self::Waiting(waiting) => waiting.on_written(image, step),
            Self::Holding(holding) => holding.on_written(image, step),
            Self::Leaving(leaving) => leaving.on_written(image, step),
            Self::Standing(standing) => standing.on_record(image.attempt, image.record, step),
            Self::Amending(amending) => amending.on_written(image, step),
            Self::Detaching(detaching) => detaching.on_written(image, step),
            Self::Resuming(resuming) => resuming.on_written(image, step),
            other => other,
        }
    }

    /// A read has shown the record. It confirms no term and ends no holder's lease, since the primary may be stale.
    pub fn on_read(self, attempt: Attempt, record: &LockRecord, step: &mut Step) -> Self {
        match self {
            Self::Waiting(waiting) => waiting.on_read(attempt, record),
            Self::Standing(standing) => standing.on_read(attempt, record, step),
            other => other,
        }
    }

    /// Answers a caller that the record has an answer for: marked, granted or busy.
    pub fn on_outlook(self, outlook: &Outlook, step: &mut Step) -> Self {
        match self {
            Self::Queued(caller) => caller.on_outlook(outlook, step),
            Self::Joining(joining) => joining.on_outlook(outlook, step),
            Self::Waiting(waiting) => waiting.on_outlook(outlook, step),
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
    pub fn on_error(self, error: &Error, step: &mut Step) -> Self {
        let is_final = !error.is_transient();
        match self {
            Self::Leaving(leaving) if is_final => leaving.on_refused(error, step),
            Self::Finding(_) | Self::Amending(_) if is_final || error.is_lasting() => {
                step.fail(error.clone())
            }
            Self::Detaching(detaching) if is_final => detaching.fail(error.clone(), step),
            other if is_final => other.refuse_caller(error, step),
            other => other,
        }
    }

    /// The time of [`next_timer`](Self::next_timer) has come.
    pub fn on_time(self, step: &mut Step) -> Self {
        match self {
            Self::Queued(caller) => caller.on_time(step).map_or(Self::Ended, Self::Queued),
            Self::Joining(joining) => joining.on_time(step),
            Self::Waiting(waiting) => waiting.on_time(step),
            Self::Holding(holding) => holding.on_time(step),
            Self::Leaving(leaving) => leaving.on_time(step),
            Self::Overrun(overrun) => overrun.on_time(step),
            Self::Finding(finding) => finding.on_time(step),
            Self::Amending(amending) => amending.on_time(step),
            Self::Detaching(detaching) => detaching.fail(step.unavailable(), step),
            Self::Resuming(_) => self.refuse_caller(&step.unavailable(), step),
            other => other,
        }
    }

    /// The caller lets go, or stops waiting. A holder has stopped believing in its lease by now.
    pub fn release(self, release: Release, step: &mut Step) -> Self {
        match self {
            Self::Holding(holding) => holding.release(release, step),
            Self::Lost(lost) => lost.release(release, step),
            Self::Joining(joining) => joining.withdraw(step),
            Self::Waiting(waiting) => waiting.withdraw(step),
            Self::Standing(standing) => standing.undo(step),
            Self::Resuming(resuming) => resuming.withdraw(step),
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
    pub fn close(self, shutdown: Shutdown, step: &mut Step) -> Self {
        match self {
            Self::Holding(holding) => holding.close(shutdown, step),
            Self::Lost(lost) => lost.close(shutdown, step),
            other if shutdown == Shutdown::Abrupt => {
                other.refuse_caller(&Error::closed(), step).time_out(step)
            }
            other => other.refuse_caller(&Error::closed(), step),
        }
    }

    /// A call that waits for the server has no more time for that. Clean-up goes on.
    fn time_out(mut self, step: &Step) -> Self {
        match &mut self {
            Self::Leaving(leaving) => leaving.time_out(step.now()),
            _ if step.claim == Claim::NOBODY => {}
            Self::Finding(Finding { give_up_at, .. }) | Self::Amending(Amending { give_up_at, .. }) => {
                *give_up_at = step.now();
            }
            Self::Detaching(detaching) => detaching.give_up_at = step.now(),
            _ => {}
        }
        self
    }

    fn refuse_caller(self, error: &Error, step: &mut Step) -> Self {
        if self.caller().is_none() && !matches!(self, Self::Resuming(_)) {
            return self;
        }
        step.fail(error.clone());
        self.release(Release::default(), step)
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
            Self::Queued(_) | Self::Lost(_) | Self::Standing(_) | Self::Overrun(_) | Self::Ended => None,
        }
    }

    /// From when the claim wants a write to be sent.
    pub fn write_at(&self) -> Option<Moment> {
        match self {
            Self::Waiting(Waiting { renew_at, .. }) | Self::Holding(Holding { renew_at, .. }) => {
                Some(*renew_at)
            }
            other => other.part().map(|_| Moment::ORIGIN),
        }
    }

    /// By when a write that is sent `now` must be answered, or the claim suffers.
    pub fn needs_reply_by(&self, now: Moment) -> Option<Moment> {
        match self {
            Self::Holding(holding) => Some(holding.deadline.term.trusted_until()),
            other => other.caller().map(|caller| now + caller.holding_term(now) / 2),
        }
    }

    /// When [`on_time`](Self::on_time) will have something to do.
    pub fn next_timer(&self, now: Moment) -> Option<Moment> {
        match self {
            Self::Queued(caller) | Self::Waiting(Waiting { caller, .. }) => caller.next_timer(),
            Self::Joining(joining) => Some(joining.next_timer()),
            Self::Holding(holding) => Some(holding.deadline.at()),
            Self::Leaving(leaving) => Some(leaving.next_timer(now)),
            Self::Overrun(overrun) => overrun.forget_at,
            Self::Finding(Finding { give_up_at, .. }) | Self::Amending(Amending { give_up_at, .. }) => {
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

    /// Whether its caller has let go, and the server has yet to confirm that.
    pub fn is_letting_go(&self, now: Moment) -> bool {
        matches!(self, Self::Leaving(_) | Self::Detaching(_)) && self.delays_closing(now)
    }

    pub fn delays_closing(&self, now: Moment) -> bool {
        match self {
            Self::Holding(Holding { tenure, .. }) | Self::Lost(Lost { tenure, .. }) => tenure.has_body,
            Self::Leaving(leaving) => now < leaving.awaited_until,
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
