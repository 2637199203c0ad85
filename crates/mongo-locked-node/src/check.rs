//! The calls whose arguments have to be refused before they have any effect, or before there may be a client.

use mongo_locked::__private::wait_for;
use mongo_locked::{Locks, Schedule};
use serde::Deserialize;

use crate::failure::Failure;
use crate::options::{CloseOptions, ConnectOptions, LockOptions};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Check {
    Connect(ConnectOptions),
    /// With the options of a schedule that has the same name on the same client.
    Schedule(String, LockOptions, Option<LockOptions>),
    Elect(String, LockOptions),
    Close(CloseOptions),
}

/// What is wrong with the arguments of a call, if anything is.
pub fn check(call: &str) -> Option<String> {
    let in_memory = || wait_for(Locks::connect("memory://"))?;
    let check = || match serde_json::from_str(call).map_err(Failure::bug)? {
        Check::Connect(options) => Ok(options.builder()?.check()?),
        Check::Schedule(name, options, namesake) => {
            let locks = in_memory()?;
            let start =
                |options: LockOptions| Ok::<_, Failure>(Schedule::new(options.apply(locks.lock(&name))?)?);
            let _namesake = namesake.map(start).transpose()?;
            start(options).map(drop)
        }
        Check::Elect(name, options) => Ok(options.apply(in_memory()?.lock(name))?.elect().map(drop)?),
        Check::Close(options) => options.read().map(drop),
    };
    check().err().map(|failure| serde_json::json!(failure).to_string())
}
