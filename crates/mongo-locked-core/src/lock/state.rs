//! The data of a lock, and the one way in which its claims change state. The other files of this folder build on it.

use super::local_queue::LocalQueue;
use super::lookout::Lookout;
use super::ticket::Ticket;
use crate::call::CallId;
use crate::claim::{Claim, ClaimContext, Dispatch, Health, State};
use crate::context::Context;
use crate::error::Error;
use crate::flow::Retry;
use crate::request::Seq;
use crate::rules::record::{LeaseId, LockRecord, Name};
use crate::rules::time::{ClockSample, Moment};

/// How many fixed leases a lock remembers before it forgets an overrun one. Each may have had another owner.
const MEMORIES: usize = 64;

#[derive(Debug, Clone, Default)]
pub(crate) struct Lock {
    pub(super) name: Name,
    /// The claims that are `Queued`. There may be thousands.
    pub(super) queue: LocalQueue,
    /// The claims in every other state. There are about as many as the client has leases in the record.
    pub(super) claims: Vec<Claim>,
    /// The newest record, kept only while some caller waits.
    pub(super) view: Option<Box<View>>,
    pub(super) guess: Guess,
    /// The write that must be answered, or found lost, before another is sent.
    pub(super) in_flight: Option<Seq>,
    /// A notice came while that write was in flight, so its record may be too old.
    pub(super) was_woken_in_flight: bool,
    pub(super) failures: Option<Box<FailureStreak>>,
    pub(super) ticket: Option<Box<Ticket>>,
    /// The ticket's request that is in flight.
    pub(super) ticket_request: Option<Seq>,
    /// A join was refused because other clients have tickets, and the lock has not drawn one of its own since.
    pub(super) was_kept_out: bool,
    /// Until then, callers join only with a write that is sent anyway.
    pub(super) join_at: Option<Moment>,
    /// Set while the lock has wary callers.
    pub(super) lookout: Option<Box<Lookout>>,
    /// Set while a caller watches the lock.
    pub(super) watch: Option<Box<WatchState>>,
}

/// The newest record that the lock has seen.
#[derive(Debug, Clone)]
pub(super) struct View {
    pub record: LockRecord,
    pub seen_by: Dispatch,
    /// From the last write, since a read does not tell the time.
    pub clock: ClockSample,
    /// Whether a caller of this client could join it without a ticket.
    pub is_open: bool,
    /// When the lock last changed hands.
    pub moved_at: Moment,
    pub poll_at: Option<Moment>,
}

/// What the lock's record is thought to hold, going by the last reply. A wrong guess costs a round trip.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Guess {
    #[default]
    NoLease,
    OneLease,
    /// Holders with room beside them, so that nobody waits.
    Roomy,
    Contended,
    /// A batch could not tell what is there. The document may be missing, damaged or a stranger's.
    Irregular,
}

/// Since the last write that landed, others have failed or gone unanswered.
#[derive(Debug, Clone)]
pub(super) struct FailureStreak {
    pub error: Error,
    pub retry: Retry,
}

#[derive(Debug, Clone)]
pub(super) struct WatchState {
    pub poll_at: Option<Moment>,
    /// The last request that was sent before the notices began.
    pub unsure_until: Seq,
    pub seen: Option<Holders>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Holders {
    /// Each with whether it is revoked.
    pub leases: Vec<(LeaseId, bool)>,
    /// Unless the holder is exclusive, another may come and go between two polls, and a watcher may have seen it. Only the
    /// token shows that.
    pub last_token: Option<i64>,
}

impl Lock {
    pub fn new(name: Name) -> Self {
        Self { name, ..Self::default() }
    }

    /// Whether a lease of this client waits in the record, where a notice could name it.
    pub fn has_waiter(&self) -> bool {
        self.states().any(|state| state.waiting_lease().is_some())
    }

    pub(super) fn states(&self) -> impl Iterator<Item = &State> + Clone {
        self.claims.iter().map(|claim| &claim.state)
    }

    /// The number of callers that have a lease in the record, or have asked for one, and have not started.
    pub(super) fn callers_in_record(&self) -> usize {
        self.states().filter_map(State::caller).count()
    }

    pub(super) fn has_callers(&self) -> bool {
        !self.queue.is_empty() || self.callers_in_record() > 0
    }
}

/// Taking claims through transitions.
impl Lock {
    pub fn step_one(
        &mut self,
        id: CallId,
        context: &mut Context,
        transition: impl Fn(State, &mut ClaimContext) -> State,
    ) {
        let index = self.claims.iter().position(|claim| claim.id == id);
        let claim = index.map(|index| self.claims.remove(index)).or_else(|| self.queue.remove(id));
        self.step(Vec::from_iter(claim), context, transition);
    }

    /// Every claim but those in the local queue.
    pub(super) fn step_all(
        &mut self,
        context: &mut Context,
        transition: impl Fn(State, &mut ClaimContext) -> State,
    ) {
        let claims = std::mem::take(&mut self.claims);
        self.step(claims, context, transition);
    }

    pub(super) fn step_queued_too(
        &mut self,
        context: &mut Context,
        transition: impl Fn(State, &mut ClaimContext) -> State,
    ) {
        let mut claims = std::mem::take(&mut self.claims);
        claims.extend(self.queue.take_all());
        self.step(claims, context, transition);
    }

    /// Applies a transition to claims that have been taken out of the lock, and files them by their new states.
    pub(super) fn step(
        &mut self,
        mut claims: Vec<Claim>,
        context: &mut Context,
        mut transition: impl FnMut(State, &mut ClaimContext) -> State,
    ) {
        if claims.is_empty() {
            return;
        }
        let health = Health {
            last_error: self.failures.as_ref().map(|streak| &streak.error),
            seen_after: self.view.as_ref().map(|view| view.seen_by.sent),
            has_place: self.has_waiter() || self.ticket.is_some(),
        };
        let mut cx = ClaimContext {
            client: context,
            lock: &self.name,
            health,
            claim: Claim::NOBODY,
            origin: None,
            spawned: Vec::new(),
        };
        for claim in &mut claims {
            cx.apply(claim, &mut transition);
        }
        let spawned = cx.spawned;
        claims.into_iter().chain(spawned).for_each(|claim| self.file(claim));
    }

    pub(super) fn file(&mut self, claim: Claim) {
        match &claim.state {
            State::Ended => return,
            State::Queued(_) => return self.queue.insert(claim, self.callers_in_record()),
            // An owner's new lease takes the place of its overrun one, whichever of them is filed first.
            State::Standing(_) | State::Overrun(_) => {
                if self.states().any(|other| other.supersedes(&claim.state)) {
                    return;
                }
                self.claims.retain(|other| !claim.state.supersedes(&other.state));
                if self.states().filter(|state| state.is_memory()).count() >= MEMORIES {
                    self.claims.extract_if(.., |other| matches!(other.state, State::Overrun(_))).next();
                }
            }
            _ => {}
        }
        // Most locks have one claim for as long as they are held, so room for four would double their size.
        self.claims.reserve_exact(usize::from(self.claims.is_empty()));
        self.claims.push(claim);
    }
}
