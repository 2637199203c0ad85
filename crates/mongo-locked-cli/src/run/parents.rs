//! The leases that a command runs under, by which a `run` inside it knows what its waiting keeps.

use std::process::Command;

use mongo_locked::internal::{Lease, Parent};

const VARIABLE: &str = "MONGO_LOCKED_INSIDE";

pub fn of_this_process() -> Vec<Parent> {
    std::env::var(VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

pub fn pass_on(command: &mut Command, lease: &Lease) -> serde_json::Result<()> {
    command.env(VARIABLE, serde_json::to_string(&[of_this_process(), vec![lease.into()]].concat())?);
    Ok(())
}
