//! What a call gives back: JSON for JavaScript, and perhaps a resource for it to refer to.

use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::future::BoxFuture;
use mongo_locked::__private::{Begun, Step, Turn};
use mongo_locked::{Lease, Locks, LossReason};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::options::{Span, read_or_forever};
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
    Succeeded(Success),
    /// It never started, for this reason.
    Refused(String),
    /// With the message, if a history wants it.
    Failed(Option<String>),
}

#[derive(Deserialize)]
pub struct Success {
    /// The result, if it is shared.
    json: Option<String>,
    /// In place of the request's.
    remember: Option<Span>,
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
        Begun::Done(None) => Answer::new("done"),
        Begun::Done(Some(value)) => {
            Answer::keeping(json!({ "token": value.token }), Resource::Value(value.json))
        }
        Begun::Failed(_) => Answer::new("failed"),
    }
}

pub fn stepped(step: Step) -> Result<Answer> {
    match step {
        Step::Turn(turn) => for_body(turn),
        Step::Hindered(..) | Step::Again => Answer::new("again"),
        Step::Abandoned { error, tick, attempt } => Answer::new(
            json!({ "failure": Failure::from(error), "tick": since_1970(tick), "attempt": attempt }),
        ),
        Step::End => Answer::new("end"),
    }
}

fn since_1970(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
}

fn unused(lease: &Lease) {
    lease.set_used(false);
}

/// The leases count as used, unless JavaScript discards or refuses them. Each is then given to `undo`.
fn granted(leases: Vec<Lease>, turn: Option<Turn>, undo: fn(&Lease)) -> Result<Answer> {
    turn.iter().for_each(Turn::start);
    let views: Vec<Lease> = leases.iter().map(Lease::view).collect();
    let undo = Undo::new(move || views.iter().for_each(undo));
    let attempt = |lease: &Lease| Some((since_1970(lease.tick()?), lease.attempt()));
    let described: Vec<_> =
        leases.iter().map(|l| (l.name(), l.token(), l.previous(), attempt(l), l.stored_name())).collect();
    let answer = Answer::new(described)?;
    Ok(Answer { resource: Some(Resource::Grant(Box::new(Grant { undo, leases, turn }))), ..answer })
}

/// Answers with the call's failure, if any, and then with what JavaScript cannot ask for later: each lease's loss, and
/// whether the tick will not be tried again.
pub async fn finish(Grant { mut undo, leases, turn }: Grant, how: Ending) -> Result<Answer> {
    if !matches!(how, Ending::Refused(_)) {
        undo.disarm();
    }
    drop(undo);
    let verdict = match (turn, leases.first()) {
        (Some(turn), _) => match how {
            Ending::Succeeded(success) => succeed(turn, success).await,
            Ending::Refused(error) => fail(turn, Some(error)).await,
            Ending::Failed(error) => fail(turn, error).await,
        },
        (None, Some(lease)) => lease.view().release().await.map_err(Failure::from),
        (None, None) => Ok(()),
    };
    let released = |lease: &Lease| lease.stop_reason() == Some(LossReason::Released);
    let losses: Vec<_> =
        leases.iter().map(|lease| if released(lease) { None } else { ending(lease) }).collect();
    let is_final = leases.first().is_some_and(Lease::is_final_attempt);
    Ok(Answer { value: json!([verdict.err(), losses, is_final]), resource: None })
}

async fn succeed(turn: Turn, Success { json, remember }: Success) -> Result<()> {
    match read_or_forever(remember, "the result of remember") {
        Ok(time) => time.into_iter().for_each(|time| turn.lease().remember(time)),
        Err(failure) => return fail(turn, Some(failure.message().to_owned())).await.and(Err(failure)),
    }
    Ok(match json {
        Some(json) => Box::pin(turn.finish_with(Ok(json))).await,
        None => turn.finish(true).await,
    }?)
}

async fn fail(turn: Turn, error: Option<String>) -> Result<()> {
    Ok(turn.failing(error).finish(false).await?)
}
