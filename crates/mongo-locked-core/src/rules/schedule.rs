//! When one process of a schedule tries its job, and when it looks again.
//!
//! The processes have no leader. Each wakes at the tick and tries the lock. Those that lose keep looking until the
//! tick is done, so that any of them can repeat an attempt that failed or died.
//!
//! A try that loses costs the server several times what the winner's does, and a thousand of them would hold up
//! every start. So the process that last wrote a job's history has a head start, and the others mostly find the tick
//! taken by a read. It is only a matter of speed: nothing rests on who goes first.

use std::time::Duration;

use super::history::{HistoryRecord, RunOutcome, RunRecord};
use super::mark::Tick;
use super::record::LockRecord;
use super::time::ServerTime;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);

/// A process that was waiting for its moment may be this late for it, whatever `catch_up` says.
const PUNCTUALITY: Duration = Duration::from_secs(5);

/// How long a process holds back for each schedule that it has. That is about twice what one start takes.
const HEAD_START_EACH: Duration = Duration::from_millis(2);
const LONGEST_HEAD_START: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub attempts: u32,
    pub retry_delay: Duration,
    pub catch_up: Duration,
    /// It queues for the lock, rather than looking until that is free.
    pub waits: bool,
}

/// A lock and its [settled](HistoryRecord::settle) history, in the time of `tick`.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub tick: Tick,
    pub now: ServerTime,
    pub lock: &'a LockRecord,
    pub history: &'a HistoryRecord,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plan {
    Attempt,
    LookAt(ServerTime, Hindrance),
}

/// Why a process makes no attempt at the latest tick now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hindrance {
    Done,
    /// It came before the schedule began, or is too old to catch up.
    Passed,
    /// The lock is held, or another process has the head start.
    Busy,
    RetryDelay,
}

/// What one process remembers between its looks.
#[derive(Debug)]
pub struct Planner {
    policy: Policy,
    /// The first tick after this process started.
    first_tick: Option<ServerTime>,
    /// The tick that it last went to sleep for.
    awaited_tick: Option<ServerTime>,
    /// The last tick that it has found done, which stays done even if the collection is dropped.
    done_tick: Option<ServerTime>,
    /// The token of its own last run.
    own_run: Option<i64>,
    /// The token of a run that has died, and when this process first saw that.
    death: Option<(i64, ServerTime)>,
}

impl Planner {
    pub fn new(policy: Policy) -> Self {
        Self { policy, first_tick: None, awaited_tick: None, done_tick: None, own_run: None, death: None }
    }

    /// `held_back` is the number of this process's other schedules, or zero if it has the head start for this one.
    pub fn plan(&mut self, situation: Situation, held_back: u32) -> Plan {
        let Situation { tick, now, lock, .. } = situation;
        let lag = (HEAD_START_EACH * held_back).min(LONGEST_HEAD_START).min((tick.next - tick.at) / 4);
        let is_busy = !self.policy.waits && lock.leases.iter().any(|lease| lease.expires_at > now);
        let (look_at, hindrance) = match self.next_look(situation) {
            Some(pause) => pause,
            None if now < tick.at + lag => return Plan::LookAt(tick.at + lag, Hindrance::Busy),
            None if is_busy => (after_busy(tick, now), Hindrance::Busy),
            None => return Plan::Attempt,
        };
        self.awaited_tick = Some(tick.next);
        Plan::LookAt(if look_at < tick.next { look_at } else { tick.next + lag }, hindrance)
    }

    /// Asked again under the lock, since another process may have had its turn in between.
    pub fn is_due(&mut self, situation: Situation) -> bool {
        self.next_look(situation).is_none()
    }

    pub fn on_start(&mut self, token: i64) {
        self.own_run = Some(token);
    }

    /// `None` if an attempt is due now.
    fn next_look(&mut self, situation: Situation) -> Option<(ServerTime, Hindrance)> {
        let Situation { tick, now, lock, history } = situation;
        let first_tick = *self.first_tick.get_or_insert(tick.next);
        let last_attempt = history.last_attempt_at(tick);
        if self.done_tick >= Some(tick.at) || history.has_done(tick, self.policy.attempts, lock) {
            self.done_tick = self.done_tick.max(Some(tick.at));
            return Some((after_idling(tick, now), Hindrance::Done));
        }
        if let Some(run) = last_attempt {
            return self.next_look_after(run, situation);
        }
        let was_expected = tick.at >= history.next_tick.map_or(first_tick, |next| next.min(first_tick));
        let grace = if self.awaited_tick == Some(tick.at) { PUNCTUALITY } else { Duration::ZERO };
        let is_due = was_expected && now - tick.at <= self.policy.catch_up.max(grace);
        (!is_due).then(|| (after_idling(tick, now), Hindrance::Passed))
    }

    fn next_look_after(&mut self, run: &RunRecord, situation: Situation) -> Option<(ServerTime, Hindrance)> {
        let (Situation { tick, now, lock, .. }, delay) = (situation, self.policy.retry_delay);
        let expiry = lock.lease_with(run.token).map(|lease| lease.expires_at);
        let poll_at = now + delay.clamp(SECOND, MINUTE);
        let (ended_at, delay_starts_at) = match run.finished_at {
            Some(at) => (at, at),
            None if run.outcome == RunOutcome::Running => {
                return Some((poll_at.min(expiry.unwrap_or(poll_at)), Hindrance::Busy));
            }
            // This process has not died, so its word on the run is on its way.
            None if self.own_run == Some(run.token) => return Some((poll_at, Hindrance::Busy)),
            // After an outage, a run that succeeded looks dead until its process gets through. The delay gives it time.
            None => {
                self.death.take_if(|(token, _)| *token != run.token);
                let fell = lock.previous.as_ref().filter(|previous| previous.token == run.token);
                let ended_at = expiry.or(fell.map(|previous| previous.at)).unwrap_or(run.started_at);
                (ended_at, self.death.get_or_insert((run.token, now)).1)
            }
        };
        if now - ended_at > delay.saturating_add(self.policy.catch_up.max(PUNCTUALITY)) {
            return Some((after_idling(tick, now), Hindrance::Passed));
        }
        Some((delay_starts_at + delay, Hindrance::RetryDelay)).filter(|(retry_at, _)| *retry_at > now)
    }
}

/// When to look again, if the tick is due and the lock is taken.
pub fn after_busy(tick: Tick, now: ServerTime) -> ServerTime {
    (now + ((now - tick.at) / 4).clamp(SECOND / 2, SECOND * 10)).min(tick.next)
}

/// The local clock drifts, so a long sleep is broken by readings of the server's, the last a minute before the tick.
fn after_idling(tick: Tick, now: ServerTime) -> ServerTime {
    if tick.next - now > MINUTE * 2 { tick.next.earlier_by(MINUTE).min(now + MINUTE * 60) } else { tick.next }
}
