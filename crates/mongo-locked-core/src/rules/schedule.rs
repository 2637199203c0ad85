//! When one process of a schedule tries its job, and when it looks again.
//!
//! The processes have no leader. Each wakes at the tick and tries the lock. Those that lose keep looking until the
//! tick is done, so that any of them can repeat an attempt that failed or died.
//!
//! A try that loses costs the server several times what the winner's does, and a thousand of them would hold up
//! every start. So the process that last wrote a job's history has a head start, and the others mostly find the tick
//! taken by a read. It is only a matter of speed: nothing rests on who goes first.

use std::time::Duration;

use mongo_locked_spec::cron::Timetable;

use super::history::{HistoryRecord, Progress};
use super::mark::Tick;
use super::record::LockRecord;
use super::run::{RunOutcome, RunRecord};
use super::time::ServerTime;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);

/// Without a `retry_delay`, each is this many times as long as the one before.
const FIRST_DELAY: Duration = Duration::from_secs(10);
const DELAY_GROWTH: u32 = 6;
const LONGEST_DELAY: Duration = Duration::from_hours(1);

/// A process that was already waiting for a tick or a retry may start it this late, whatever `catch_up` says.
const PUNCTUALITY: Duration = Duration::from_secs(5);

/// How long a process holds back for each schedule that it has. That is about twice what one start takes.
const HEAD_START_EACH: Duration = Duration::from_millis(2);
const LONGEST_HEAD_START: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub attempts: u32,
    pub retry_delay: Option<Duration>,
    pub catch_up: Duration,
    /// It queues for the lock, rather than looking until that is free.
    pub waits: bool,
}

/// A lock and its [settled](HistoryRecord::settle) history, in the time of `tick`.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub timetable: &'a Timetable,
    pub tick: Tick,
    pub now: ServerTime,
    pub lock: &'a LockRecord,
    pub history: &'a HistoryRecord,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Attempt,
    /// Makes a forced run, which an operator has asked for.
    TakeTrigger,
    LookAt(ServerTime, Hindrance),
}

/// Why a process makes no attempt at the latest tick now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hindrance {
    Done,
    /// It has had all its attempts.
    Failed,
    /// It came before the schedule began, or is too old to catch up.
    Passed,
    /// The job is paused, or was when the tick came.
    Paused,
    /// The lock is held, or another process has the head start.
    Busy,
    RetryDelay,
}

/// Ticks that have ended without a success, and that their own process may not have reported.
#[derive(Debug, Clone, PartialEq)]
pub enum Abandoned {
    /// This tick, with its last run.
    After(ServerTime, Box<RunRecord>),
    /// No process has finished a run for any of these.
    Missed { first: ServerTime, last: ServerTime },
}

/// What one process remembers between its looks.
#[derive(Debug)]
pub struct Planner {
    policy: Policy,
    /// The first tick after this process started.
    first_tick: Option<ServerTime>,
    /// The tick that it last went to sleep for.
    awaited_tick: Option<ServerTime>,
    /// The last tick that it has found done or failed, which stays so even if the collection is dropped.
    ended_tick: Option<(ServerTime, Hindrance)>,
    /// The token of its own last run.
    own_run: Option<i64>,
    /// The token of a run that has died, and when this process first saw that.
    death: Option<(i64, ServerTime)>,
    /// The last tick that it has reported as abandoned.
    reported_tick: Option<ServerTime>,
}

impl Policy {
    /// How long after the failure of this attempt the next one comes.
    pub fn delay_after(self, attempt: u32, tick: Tick) -> Duration {
        let growing = FIRST_DELAY.saturating_mul(DELAY_GROWTH.saturating_pow(attempt.saturating_sub(1)));
        self.retry_delay.unwrap_or(growing.min(LONGEST_DELAY).min(tick.gap() / 4))
    }
}

impl Planner {
    pub fn new(policy: Policy) -> Self {
        let (first_tick, awaited_tick, ended_tick, own_run, death, reported_tick) = Default::default();
        Self { policy, first_tick, awaited_tick, ended_tick, own_run, death, reported_tick }
    }

    /// `held_back` is the number of this process's other schedules, or zero if it has the head start for this one.
    pub fn plan(&mut self, situation: Situation, held_back: u32) -> Decision {
        let Situation { tick, now, lock, history, .. } = situation;
        let lag = (HEAD_START_EACH * held_back).min(LONGEST_HEAD_START).min(tick.gap() / 4);
        let is_held = lock.leases.iter().any(|lease| lease.expires_at > now);
        let (look_at, hindrance) = match self.next_look(situation) {
            // The more schedules a process has, the less often each looks at another's run.
            Some((look_at, Hindrance::Busy)) => (look_at.max(now + lag), Hindrance::Busy),
            Some(pause) => pause,
            None if now < tick.at + lag => return Decision::LookAt(tick.at + lag, Hindrance::Busy),
            None if is_held && !self.policy.waits => (after_busy(tick, now), Hindrance::Busy),
            None => return Decision::Attempt,
        };
        self.awaited_tick = Some(tick.next);
        if history.is_triggered(now) {
            return if is_held {
                Decision::LookAt(look_at.min(after_busy_trigger(now)), hindrance)
            } else {
                Decision::TakeTrigger
            };
        }
        Decision::LookAt(if look_at < tick.next { look_at } else { tick.next + lag }, hindrance)
    }

    /// Asked again under the lock, since another process may have had its turn in between.
    pub fn is_due(&mut self, situation: Situation) -> bool {
        self.next_look(situation).is_none()
    }

    pub fn on_start(&mut self, token: i64) {
        self.own_run = Some(token);
    }

    /// What this process has to report, once each. Every process that sees it does so, since any of them may die.
    pub fn abandoned(&mut self, situation: Situation) -> Option<Abandoned> {
        let Situation { timetable, tick, history, .. } = situation;
        let is_given_up =
            matches!(self.next_look(situation), Some((_, Hindrance::Failed | Hindrance::Passed)));
        let last_over = if is_given_up { tick.at } else { tick.previous };

        let is_new = |tick: ServerTime| tick <= last_over && Some(tick) > self.reported_tick;
        let failed =
            history.progress.filter(|progress| progress.succeeded_by.is_none() && is_new(progress.tick));
        // A process reports its own failures. A run that gave its attempt back has left its tick to be missed.
        let is_unheard = |run: &&RunRecord| {
            let is_cut_off =
                matches!(run.outcome, RunOutcome::Died | RunOutcome::Lost | RunOutcome::Interrupted);
            is_cut_off && !run.is_refunded && self.own_run != Some(run.token)
        };
        if let Some((Progress { tick, .. }, run)) = failed.zip(history.last_attempt().filter(is_unheard)) {
            self.reported_tick = Some(tick);
            return Some(Abandoned::After(tick, Box::new(run.clone())));
        }

        // The ticks that one long run has covered are reported together, when it has ended.
        let is_running = history.last_attempt().is_some_and(|run| run.outcome == RunOutcome::Running);
        let is_told = is_running || self.reported_tick >= Some(last_over);
        // The stored tick is never later than the expected one, and rules out most looks without a search of the timetable.
        history.next_tick.filter(|first| *first <= last_over && !is_told)?;
        let first = history.expected_tick(Some(timetable)).filter(|first| *first <= last_over)?;
        self.reported_tick = Some(last_over);
        Some(Abandoned::Missed { first, last: last_over })
    }

    /// `None` if an attempt is due now.
    fn next_look(&mut self, situation: Situation) -> Option<(ServerTime, Hindrance)> {
        let Situation { tick, now, lock, history, .. } = situation;
        let first_tick = *self.first_tick.get_or_insert(tick.next);
        if history.has_done(tick, lock, now) && self.ended_tick.is_none_or(|(ended, _)| ended <= tick.at) {
            self.ended_tick = Some((tick.at, Hindrance::Done));
        }
        if let Some((_, hindrance)) = self.ended_tick.filter(|(ended, _)| *ended >= tick.at) {
            return Some((after_idling(tick, now), hindrance));
        }
        if let Some(pause) = history.pause_of(tick, now) {
            let end = if now < pause.until { pause.until } else { ServerTime::NEVER };
            return Some((after_idling(tick, now).min(end), Hindrance::Paused));
        }
        if let Some(run) = history.last_attempt_at(tick) {
            return self.next_look_after(run, situation);
        }
        if history.attempts_at(tick) >= self.policy.attempts {
            return Some((after_idling(tick, now), Hindrance::Failed));
        }
        let was_expected = tick.at >= history.next_tick.map_or(first_tick, |next| next.min(first_tick));
        let grace = if self.awaited_tick == Some(tick.at) { PUNCTUALITY } else { Duration::ZERO };
        let is_due = was_expected && now - tick.at <= self.policy.catch_up.max(grace);
        (!is_due).then(|| (after_idling(tick, now), Hindrance::Passed))
    }

    fn next_look_after(&mut self, run: &RunRecord, situation: Situation) -> Option<(ServerTime, Hindrance)> {
        let Situation { tick, now, lock, history, .. } = situation;
        let expiry = lock.lease_with(run.token).map(|lease| lease.expires_at);
        let delay = if run.is_refunded { Duration::ZERO } else { self.policy.delay_after(run.attempt, tick) };
        let has_attempts_left = history.attempts_at(tick) < self.policy.attempts;
        let (ended_at, retry_at) = match run.finished_at {
            // The run may be interrupted at any moment, and its tick is then due at once.
            None if run.outcome == RunOutcome::Running => return Some((now + SECOND, Hindrance::Busy)),
            Some(_) if run.is_refunded && expiry > Some(now) => {
                return Some((now + SECOND / 4, Hindrance::Busy));
            }
            Some(at) if has_attempts_left => (at, at + delay),
            Some(_) => {
                self.ended_tick = Some((tick.at, Hindrance::Failed));
                return Some((after_idling(tick, now), Hindrance::Failed));
            }
            // This process has not died, so its record of the run's end is on its way.
            None if self.own_run == Some(run.token) => return Some((now + SECOND, Hindrance::Busy)),
            // After an outage, a run that succeeded looks dead until its process gets through. The delay gives it time.
            None => {
                self.death.take_if(|(token, _)| *token != run.token);
                let fell = lock.previous.as_ref().filter(|previous| previous.token == run.token);
                let ended_at = expiry.or(fell.map(|previous| previous.at)).unwrap_or(run.started_at);
                let delay = if has_attempts_left { delay } else { delay.min(FIRST_DELAY) };
                (ended_at, self.death.get_or_insert((run.token, now)).1 + delay)
            }
        };
        // A lease that was left to expire has kept everyone out for that long.
        let free_at = expiry.into_iter().fold(ended_at, ServerTime::max);
        if now - free_at > delay.saturating_add(self.policy.catch_up.max(PUNCTUALITY)) {
            return Some((after_idling(tick, now), Hindrance::Passed));
        }
        if retry_at > now {
            return Some((retry_at, Hindrance::RetryDelay));
        }
        (!has_attempts_left).then(|| (after_idling(tick, now), Hindrance::Failed))
    }
}

/// When to look again, if the tick is due and the lock is taken.
pub fn after_busy(tick: Tick, now: ServerTime) -> ServerTime {
    (now + ((now - tick.at) / 4).clamp(SECOND / 2, SECOND * 10)).min(tick.next)
}

/// The same for a trigger.
pub fn after_busy_trigger(now: ServerTime) -> ServerTime {
    now + SECOND
}

/// The local clock drifts, so a long sleep is broken by readings of the server's, the last a minute before the tick.
fn after_idling(tick: Tick, now: ServerTime) -> ServerTime {
    if tick.next - now > MINUTE * 2 { tick.next.earlier_by(MINUTE).min(now + MINUTE * 60) } else { tick.next }
}
