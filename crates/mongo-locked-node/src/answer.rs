//! What a call gives back: JSON for JavaScript, and perhaps a resource for it to refer to.

use std::time::UNIX_EPOCH;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use mongo_locked::__private::{Begun, Step, Turn};
use mongo_locked::{Lease, Locks, LossReason};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::resource::{Grant, Resource, Undo, ending};

pub struct Answer {
    pub value: Value,
    pub resource: Option<Resource>,
}

pub type Work = BoxFuture<'static, Result<Answer>>;

/// How a body has ended.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    Succeeded,
    /// It never started, for this reason.
    Refused(String),
    /// With the message, if a history wants it.
    Failed(Option<String>),
    /// With a result to share, as JSON or as the reason why it is none.
    Computed(std::result::Result<String, String>),
}

impl Answer {
    pub fn new(value: impl Serialize) -> Result<Self> {
        Ok(Self { value: serde_json::to_value(value).map_err(Failure::bug)?, resource: None })
    }

    pub fn keeping(value: impl Serialize, resource: Resource) -> Result<Self> {
        Ok(Self { resource: Some(resource), ..Self::new(value)? })
    }
}

pub fn connected(locks: Locks) -> Result<Answer> {
    Answer::keeping(locks.place(), Resource::Client(locks))
}

pub fn bare(lease: Lease) -> Result<Answer> {
    granted(vec![lease], None, unused)
}

pub fn for_body(turn: Turn) -> Result<Answer> {
    granted(turn.leases(), Some(turn), unused)
}

/// A caller that cancels must not end a lease that others could still resume.
pub fn resumed(lease: Lease, turn: Option<Turn>) -> Result<Answer> {
    granted(vec![lease], turn, Lease::cancel)
}

pub fn run_or_skip(begun: Begun) -> Result<Answer> {
    match begun {
        Begun::Turn(turn) => for_body(turn),
        Begun::Done(value) => Answer::new(value.as_ref().map(|value| &*value.json)),
        Begun::Failed(error) => Err(error.into()),
    }
}

pub fn stepped(step: Step) -> Result<Answer> {
    match step {
        Step::Turn(turn) => for_body(turn),
        Step::Hindered(..) | Step::Again => Answer::new("again"),
        Step::Abandoned { error, .. } => Err(error.into()),
        Step::End => Answer::new("end"),
    }
}

fn unused(lease: &Lease) {
    lease.set_used(false);
}

/// The leases count as used, unless JavaScript discards or refuses them. Each is then given to `undo`.
fn granted(leases: Vec<Lease>, turn: Option<Turn>, undo: fn(&Lease)) -> Result<Answer> {
    turn.iter().for_each(Turn::start);
    let views: Vec<Lease> = leases.iter().map(Lease::view).collect();
    let undo = Undo::new(move || views.iter().for_each(undo));
    let attempt =
        |lease: &Lease| Some((lease.tick()?.duration_since(UNIX_EPOCH).ok()?.as_millis(), lease.attempt()));
    let described: Vec<_> =
        leases.iter().map(|l| (l.name(), l.token(), l.previous(), attempt(l), l.stored_name())).collect();
    let answer = Answer::new(described)?;
    Ok(Answer { resource: Some(Resource::Grant(Box::new(Grant { undo, leases, turn }))), ..answer })
}

/// Answers with the call's failure, if any, and then each lease's loss, which JavaScript cannot ask for later.
pub async fn finish(Grant { mut undo, leases, turn }: Grant, how: Ending) -> Result<Answer> {
    if !matches!(how, Ending::Refused(_)) {
        undo.disarm();
    }
    drop(undo);
    let verdict = match (turn, leases.first()) {
        (Some(turn), _) => match how {
            Ending::Succeeded => turn.finish(true).await,
            Ending::Refused(error) => turn.failing(error).finish(false).await,
            Ending::Failed(error) => turn.failing(error).finish(false).await,
            Ending::Computed(json) => Box::pin(turn.finish_with(json)).await,
        },
        (None, Some(lease)) => lease.view().release().await,
        (None, None) => Ok(()),
    };
    let released = |lease: &Lease| lease.lost().now_or_never() == Some(LossReason::Released);
    let losses: Vec<_> =
        leases.iter().map(|lease| if released(lease) { None } else { ending(lease) }).collect();
    Ok(Answer { value: json!([verdict.err().map(Failure::from), losses]), resource: None })
}
