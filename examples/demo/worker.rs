//! A Rust worker of the demo: `demo-worker STYLE LOCK COUNTER_FILE`. See `crew.mjs` for the conversation.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use mongo_locked::{Locks, Previous, mongo_locked};
use serde_json::json;

#[mongo_locked("{lock}", ttl = 3, wait = "forever", lease = lease)]
fn increment_sync(lock: &str, counter: &Path) -> Result<()> {
    increment(counter, lease.previous().as_ref())
}

// Blocking the executor is harmless: leases renew on a thread of their own.
#[mongo_locked("{lock}", ttl = 3, wait = "forever", lease = lease)]
async fn increment_async(lock: &str, counter: &Path) -> Result<()> {
    increment(counter, lease.previous().as_ref())
}

fn increment(counter: &Path, previous: Option<&Previous>) -> Result<()> {
    let value: u32 = fs::read_to_string(counter)?.parse()?;
    println!("{}", json!({ "event": "read", "value": value, "previous": previous }));
    cue()?.context("the demo has gone")?;
    let draft = counter.with_extension(std::process::id().to_string());
    fs::write(&draft, (value + 1).to_string())?;
    Ok(fs::rename(draft, counter)?)
}

fn cue() -> io::Result<Option<String>> {
    io::stdin().lines().next().transpose()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, style, lock, counter] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("start this through `npm run demo`");
    };
    let counter = Path::new(counter);
    Locks::builder().connect().await?.set_default();
    loop {
        println!("{}", json!({ "event": "idle" }));
        match (cue()?, style.as_str()) {
            (None, _) => return Ok(()),
            (_, "sync") => increment_sync(lock, counter)?,
            (_, "async") => increment_async(lock, counter).await?,
            _ => increment(counter, None)?,
        }
    }
}
