//! The leases that a command runs under, by which a `run` inside it knows what its waiting keeps.

use std::process::Command;

use mongo_locked::LockInfo;
use mongo_locked::internal::{Engine, Lease, Parent, operate};

const VARIABLE: &str = "MONGO_LOCKED_INSIDE";

pub fn of_this_process() -> Vec<Parent> {
    std::env::var(VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

/// Whether a lease that this process runs under still has the lock to itself.
pub async fn hold(engine: &Engine, name: &str) -> bool {
    let tokens: Vec<i64> =
        of_this_process().iter().filter_map(|parent| parent.token_on(engine, name)).collect();
    let has_one = |lock: LockInfo| {
        lock.holders.iter().any(|holder| tokens.contains(&holder.token) && holder.limit == Some(1))
    };
    !tokens.is_empty() && operate::inspect(engine, name).await.is_ok_and(has_one)
}

pub fn pass_on(command: &mut Command, lease: &Lease) -> serde_json::Result<()> {
    command.env(VARIABLE, serde_json::to_string(&[of_this_process(), vec![lease.into()]].concat())?);
    Ok(())
}
