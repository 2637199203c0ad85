//! The leases of one call: handing them to JavaScript, and taking them back.

use std::time::{SystemTime, UNIX_EPOCH};

use mongo_locked::internal::{self, Attempt, Begun, Lease, Section, share_result};
use mongo_locked::{ErrorKind, LossReason};
use mongo_locked_spec::Method;
use serde::Deserialize;
use serde_json::json;

use crate::error::{ErrorFields, Result};
use crate::options::GivenDuration;
use crate::product::{OpenSection, Product, Resource, Undo};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BodyEnd {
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
    /// In place of the call's own option.
    remember: Option<GivenDuration>,
}

pub fn taken(begun: mongo_locked::Result<Begun>, method: Method) -> Result<Product> {
    match begun {
        Ok(Begun::Entered(section)) => granted(section, method),
        Ok(Begun::Done(None)) => Product::new("done"),
        Ok(Begun::Done(Some(value))) => {
            Product::keeping(json!({ "token": value.token }), Resource::Value(value.json))
        }
        Ok(Begun::Failed(_)) => Product::new("failed"),
        Ok(Begun::Paused(_)) => Product::new("paused"),
        Err(error)
            if error.kind() == ErrorKind::Busy && matches!(method, Method::TryAcquire | Method::Once) =>
        {
            Product::new("busy")
        }
        Err(error) => Err(error.into()),
    }
}

/// The leases count as used, unless JavaScript discards or refuses them.
pub fn granted(section: Section, method: Method) -> Result<Product> {
    section.start();
    let leases = section.leases().to_vec();
    // A caller that cancels must not end a lease that others could still resume.
    let undo: fn(&Lease) = if method.resumes() { Lease::cancel } else { |lease| lease.set_used(false) };
    let undo = Undo::new(move || leases.iter().for_each(undo));
    let product = Product::new(section.leases().iter().map(describe).collect::<Vec<_>>())?;
    let open = OpenSection { undo, section, has_body: method.has_body() };
    Ok(Product { resource: Some(Resource::Section(Box::new(open))), ..product })
}

/// As `Granted` in protocol.ts.
fn describe(lease: &Lease) -> impl serde::Serialize {
    let attempt = Attempt::of(lease).map(|attempt| (since_1970(attempt.tick.at.into()), attempt.number));
    (lease.name(), lease.token(), lease.previous(), attempt, lease.stored_name(), lease.is_exclusive())
}

pub fn since_1970(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
}

/// Why the work under `lease` should stop, if it should by now.
pub fn stop_reason(lease: &Lease) -> Option<ErrorFields> {
    lease.stop_reason().map(|reason| ErrorFields::stopping(lease, reason))
}

/// Answers with the call's failure, if any, and then with what JavaScript cannot ask for later: each lease's loss, and
/// whether the tick will not be tried again.
pub async fn finish(
    OpenSection { mut undo, section, has_body }: OpenSection,
    end: BodyEnd,
) -> Result<Product> {
    if !matches!(end, BodyEnd::Refused(_)) {
        undo.disarm();
    }
    drop(undo);
    let leases = section.leases().to_vec();
    let verdict = match end {
        _ if !has_body => section.lease().release().await.map_err(ErrorFields::from),
        BodyEnd::Succeeded(success) => succeed(section, success).await,
        BodyEnd::Refused(error) => fail(section, Some(error)).await,
        BodyEnd::Failed(error) => fail(section, error).await,
    };
    let released = |lease: &Lease| lease.stop_reason() == Some(LossReason::Released);
    let losses: Vec<_> =
        leases.iter().map(|lease| if released(lease) { None } else { stop_reason(lease) }).collect();
    let is_final = leases.first().and_then(Attempt::of).is_some_and(|attempt| attempt.is_final());
    Product::new((verdict.err(), losses, is_final))
}

async fn succeed(section: Section, Success { json, remember }: Success) -> Result<()> {
    match remember.map(|time| time.read_or_forever("the result of remember")) {
        Some(Ok(time)) => internal::remember(section.lease(), time),
        Some(Err(error)) => return fail(section, Some(error.message().to_owned())).await.and(Err(error)),
        None => {}
    }
    Ok(match json {
        Some(json) => Box::pin(share_result(section, Ok(json))).await,
        None => section.finish(true).await,
    }?)
}

async fn fail(section: Section, error: Option<String>) -> Result<()> {
    Ok(section.failing(error).finish(false).await?)
}
