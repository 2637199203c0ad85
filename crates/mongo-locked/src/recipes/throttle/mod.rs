//! Rate limits. A client books slots for its callers in the rate's side document, and each caller sleeps until its own.

mod clock;
mod line;
mod plan;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{Fuse, FutureExt};
use mongo_locked_core::call::Query;
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::request::Snapshot;
use mongo_locked_core::rules::rate::{Pace, Party, RateChange, RateRecord};
use mongo_locked_core::rules::record::Name;
use mongo_locked_core::rules::side::{SideChange, SideDocument, SideKind};
use mongo_locked_core::rules::time::Moment;
use mongo_locked_core::rules::timeline::overtime;
use mongo_locked_spec::{Method, Rate, limits};
use tokio::sync::{Notify, oneshot};

use self::line::{Line, Next};
use self::plan::{Caller, Leave};
use crate::engine::{Call, Engine, Phase};
use crate::sync::Locking;

/// A line without callers still knows its rate's clock, so a client keeps this many before it drops those.
const IDLE_LINES: usize = 1024;

/// A caller that has missed this many slots is behind a busy event loop, and might miss them all. So it asks for one that keeps.
const MISSES_BY_CHANCE: u32 = 3;
const MOST_PATIENCE: Duration = Duration::from_secs(5);

/// A client's lines by name, and the number at which to drop the idle ones.
#[derive(Default)]
struct Lines(Mutex<(HashMap<Name, Arc<SharedLine>>, usize)>);

struct SharedLine {
    name: Name,
    line: Mutex<Line>,
    /// Wakes the line's task.
    bell: Notify,
}

/// One caller's place in a line. Dropping it leaves the line.
pub struct Turn {
    engine: Engine,
    shared: Arc<SharedLine>,
    ticket: u64,
    pace: Pace,
    wait: Duration,
    wait_ends: Moment,
    leave: Option<Leave>,
    /// How often it has come too late for its leave.
    misses: u32,
}

/// As [`LockRequest::throttle`](crate::LockRequest::throttle). A face that has yet to reach its caller must check
/// [`Turn::is_now`] when it does.
pub async fn throttle(call: Call) -> Result<Turn> {
    let _under_way = call.admit()?;
    let mut turn = Turn::new(&call)?;
    turn.wait().await.map(|()| turn)
}

/// As [`Locks::back_off`](crate::Locks::back_off).
pub async fn back_off(engine: &Engine, name: &str, duration: Duration) -> Result<()> {
    let name = engine.checked_name(name)?;
    limits::check_duration("duration", duration, limits::BACK_OFF)?;
    engine.ensure_open(&name)?;
    let change = SideChange::Rate(RateChange::BackOff(duration));
    let record = ask(engine.clone(), Query::ChangeSide(name.clone(), change)).await?;
    let shared = SharedLine::of(engine, &name);
    shared.line.locked().close_until(record.closed_until);
    shared.ring(engine);
    Ok(())
}

/// Refuses a call whose `wait` its rate cannot meet, before that queues for its lock. It books nothing.
pub(super) async fn ensure_hope(call: &Call) -> Result<()> {
    let (pace, wait) = (pace_of(call)?, call.wait());
    if wait == Duration::MAX {
        return Ok(());
    }
    let Snapshot { now, side, .. } =
        call.engine.read(Query::GetSide(SideKind::Rate, call.name().clone()), call.wait_left()).await?;
    let parties = vec![Party { pace, callers: 1, wait, padding: Duration::ZERO }];
    let stored = side.and_then(SideDocument::into_rate).unwrap_or_default();
    let (record, _) = RateChange::Book { parties, lead: Duration::ZERO }.apply(stored, now);
    let Some(refused) = record.booked.first().filter(|booked| booked.slots == 0) else { return Ok(()) };
    Err(Error::throttled(call.name(), Duration::from_micros(refused.slot(pace, 0).abs_diff(record.now()))))
}

/// The `weight` of a call that takes a lock is that of its lease.
fn pace_of(Call { spec, method, .. }: &Call) -> Result<Pace> {
    let rate = Rate::parse(spec.rate.as_deref().unwrap_or_default()).map_err(Error::invalid)?;
    let weight = spec.weight.filter(|_| *method == Method::Throttle).unwrap_or(1);
    Ok(Pace { rate, burst: spec.burst.unwrap_or(1), weight, patience: Duration::ZERO })
}

impl Turn {
    pub(super) fn new(call: &Call) -> Result<Self> {
        let shared = SharedLine::of(&call.engine, call.name());
        let ticket = shared.line.locked().new_ticket();
        Ok(Self {
            engine: call.engine.clone(),
            shared,
            ticket,
            pace: pace_of(call)?,
            wait: call.wait(),
            wait_ends: call.wait_ends(),
            leave: None,
            misses: 0,
        })
    }

    /// Whether the caller may go at this moment. If not, it has to [`wait`](Self::wait) again.
    #[must_use]
    pub fn is_now(&self) -> bool {
        self.leave.is_some_and(|leave| self.engine.now() < leave.until)
    }

    pub async fn wait(&mut self) -> Result<()> {
        while !self.is_now() {
            self.engine.ensure_open(&self.shared.name)?;
            self.misses += u32::from(self.leave.is_some());
            if let Some(leave) = self.leave.filter(|_| self.misses >= MISSES_BY_CHANCE) {
                self.pace.patience = ((self.engine.now() - leave.slot.at) * 3 / 2).min(MOST_PATIENCE);
            }
            let (answer, answered) = oneshot::channel();
            let caller = Caller { pace: self.pace, wait: self.wait, wait_ends: self.wait_ends, answer };
            self.shared.line.locked().enter(self.ticket, caller, self.leave.take());
            self.shared.ring(&self.engine);
            // A slot that is too late is refused at once, so only a silent server lets the wait run out.
            let give_up_at = self.wait_ends.max(self.engine.now()) + overtime(Duration::ZERO);
            let has_limit = !self.wait.is_zero() && give_up_at != Moment::NEVER;
            let answer = tokio::select! {
                biased;
                answer = answered => answer.unwrap_or_else(|_| Err(Error::closed())),
                () = self.engine.sleep_until(give_up_at), if has_limit => Err(Error::unanswered()),
            };
            self.leave = Some(answer.map_err(|error| error.about(&self.shared.name))?);
        }
        Ok(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.leave.is_none() {
            self.shared.line.locked().leave(self.ticket);
            self.shared.bell.notify_one();
        }
    }
}

impl SharedLine {
    fn of(engine: &Engine, name: &Name) -> Arc<Self> {
        let lines = engine.state::<Lines>();
        let (lines, purge_at) = &mut *lines.0.locked();
        if lines.len() >= IDLE_LINES.max(*purge_at) {
            lines.retain(|_, line| Arc::strong_count(line) > 1);
            *purge_at = lines.len() * 2;
        }
        let new = || Self { name: name.clone(), line: Line::new(name.clone()).into(), bell: Notify::new() };
        lines.entry(name.clone()).or_insert_with(|| new().into()).clone()
    }

    /// Has the line's task look at it, and starts one if need be.
    fn ring(self: &Arc<Self>, engine: &Engine) {
        if std::mem::replace(&mut self.line.locked().has_task, true) {
            self.bell.notify_one();
            engine.settle();
        } else {
            engine.spawn(self.clone().serve(engine.clone()));
        }
    }

    /// Runs for as long as the line has callers.
    async fn serve(self: Arc<Self>, engine: Engine) {
        let mut asking = Box::pin(Fuse::terminated());
        // Or the first booking would take the time of connecting for its round trip.
        let mut failure = engine.connect().await.err();
        loop {
            let next = {
                let mut line = self.line.locked();
                failure.take().inspect(|error| line.fail_all(error));
                let next = line.advance(engine.now());
                line.has_task = !matches!(next, Next::End);
                next
            };
            let query = match next {
                Next::End => return,
                Next::Change(change) => Query::ChangeSide(self.name.clone(), SideChange::Rate(change)),
                Next::Read => Query::GetSide(SideKind::Rate, self.name.clone()),
                Next::SleepUntil(moment) => {
                    tokio::select! {
                        biased;
                        // First, so that a refund is sent even as the client closes.
                        reply = &mut asking => self.line.locked().on_reply(reply, engine.now()),
                        () = engine.reaches(Phase::Closed) => failure = Some(Error::closed()),
                        () = self.bell.notified() => {}
                        () = engine.sleep_until(moment) => {}
                    }
                    continue;
                }
            };
            asking.set(ask(engine.clone(), query).fuse());
        }
    }
}

async fn ask(engine: Engine, query: Query) -> Result<RateRecord> {
    Ok(engine.read(query, None).await?.side.and_then(SideDocument::into_rate).unwrap_or_default())
}
