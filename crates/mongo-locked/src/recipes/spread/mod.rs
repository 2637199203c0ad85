//! Partitions that are shared out among processes. Each process is a member, follows the plan, and stands for election in the
//! partitions that this gives it. So exclusion rests on their locks alone.

mod board;
pub(crate) mod partitions;
mod plan;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::rules::time::Moment;
use mongo_locked_spec::limits::MAX_LIMIT;
use mongo_locked_spec::{Method, Spec};

use self::board::Board;
use self::partitions::{List, Partitions, lock_of};
use self::plan::Plan;
use super::elect::candidate;
use super::runner::{Cycle, Runner, Step};
use super::section::Section;
use crate::engine::Call;
use crate::sync::Locking;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// While processes start together, the first would queue for thousands of partitions that the next plan gives to others. So a
/// process stands for only so many at one look, and for twice as many at each further look that finds the same plan.
const FIRST_HELPING: usize = 64;
const HELPING_INTERVAL: Duration = Duration::from_millis(300);

struct Spreading {
    call: Call,
    /// For the members' lock.
    joining: Call,
    board: Board,
    /// Nothing, once the spread has stopped.
    part: Arc<Mutex<Option<Part>>>,
    /// The partitions that this process has been assigned, and has yet to stand for.
    unstarted: VecDeque<String>,
    look_at: Moment,
    plan: Plan,
    helping: usize,
}

/// What a process has in a spread.
#[derive(Default)]
struct Part {
    membership: Option<Section>,
    elections: BTreeMap<String, Election>,
}

/// Dropping it stops the runner, which signals its body.
struct Election(Runner);

/// Dropping it gives the part up.
struct UntilStopped(Arc<Mutex<Option<Part>>>);

/// Makes this process a member of the call's spread.
pub fn spread(call: Call, partitions: Partitions) -> Result<Runner> {
    let (list, name) = (List::new(partitions, &call)?, lock_of(call.name(), ""));
    let board = Board::new(call.engine.clone(), name.as_str().into(), list);
    let spec =
        Spec { ttl: call.spec.ttl, limit: Some(MAX_LIMIT), holder: Some(board.label()), ..Spec::default() };
    let joining = Call::new(&call.engine, Method::Elect, vec![name], spec)?;
    let part = Arc::new(Mutex::new(Some(Part::default())));
    Ok(Runner::new(call, UntilStopped(part.clone()), |call| Spreading {
        call,
        joining,
        board,
        part,
        unstarted: VecDeque::new(),
        look_at: Moment::ORIGIN,
        plan: Plan::default(),
        helping: FIRST_HELPING,
    }))
}

impl Cycle for Spreading {
    fn advance<'a>(&'a mut self, runner: &'a Runner) -> BoxFuture<'a, Result<(Step, Moment)>> {
        async move {
            let step = match self.unstarted.pop_front() {
                Some(partition) => self.stand_for(partition)?,
                None => runner.unless_stopped(self.look()).await.flatten().map(|()| Step::Again)?,
            };
            Ok((step, if self.unstarted.is_empty() { self.look_at } else { Moment::ORIGIN }))
        }
        .boxed()
    }
}

impl Spreading {
    async fn look(&mut self) -> Result<()> {
        self.board.refresh().await?;
        let member = self.join().await?;
        let (began, plan) = (self.call.engine.now(), self.board.plan().await?);
        self.helping = if plan == self.plan { self.helping.saturating_mul(2) } else { FIRST_HELPING };
        self.plan = plan;
        let share: Vec<&String> = self.plan.share_of(member, &self.board.list.names).collect();
        let is_assigned: HashSet<&String> = share.iter().copied().collect();
        let (_moved, mut unstarted): (Vec<_>, VecDeque<_>) = self.in_part(|Part { elections, .. }| {
            let unstarted =
                share.into_iter().filter(|name| !elections.contains_key(*name)).cloned().collect();
            (elections.extract_if(.., |name, _| !is_assigned.contains(name)).collect(), unstarted)
        })?;
        self.look_at = began + if unstarted.len() > self.helping { HELPING_INTERVAL } else { LOOK_INTERVAL };
        unstarted.truncate(self.helping);
        self.unstarted = unstarted;
        Ok(())
    }

    /// Gives this process's token as a member, and joins if it is none.
    async fn join(&mut self) -> Result<i64> {
        let held = |section: &Section| section.lease().is_held().then(|| section.lease().token());
        let (lost, token) = self.in_part(|Part { membership, .. }| {
            (membership.take_if(|section| held(section).is_none()), membership.as_ref().and_then(held))
        })?;
        drop(lost);
        if let Some(token) = token {
            return Ok(token);
        }
        self.joining.restart();
        let _under_way = self.joining.admit()?;
        let section = Section::enter(&self.joining).await?;
        section.start();
        let (token, mut section) = (section.lease().token(), Some(section));
        self.in_part(|part| std::mem::swap(&mut part.membership, &mut section)).map(|()| token)
    }

    fn stand_for(&self, partition: String) -> Result<Step> {
        let Call { engine, spec, .. } = &self.call;
        let name = lock_of(self.call.name(), &partition);
        let runner = candidate(Call::new(engine, Method::Elect, vec![name], (**spec).clone())?, true);
        self.in_part(|part| part.elections.insert(partition.clone(), Election(runner.clone())))?;
        Ok(Step::Start(partition, runner))
    }

    /// What `change` takes out, it must return. Dropping that may wait for the engine, which may be waiting for this mutex.
    fn in_part<T>(&self, change: impl FnOnce(&mut Part) -> T) -> Result<T> {
        self.part.locked().as_mut().map(change).ok_or_else(Error::closed)
    }
}

impl Drop for Election {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Drop for UntilStopped {
    fn drop(&mut self) {
        let part = self.0.locked().take();
        drop(part);
    }
}
