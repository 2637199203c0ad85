//! Start several of these: one runs the job on each tick, and another takes over if it fails or dies.

use std::time::UNIX_EPOCH;

use anyhow::Context;
use mongo_locked::Locks;

fn main() -> anyhow::Result<()> {
    let locks = Locks::builder().connect_blocking()?;
    let schedule = locks.lock("report").cron("*/2 * * * * *").schedule()?;

    schedule.on_error(|error| eprintln!("{error}")).run_blocking(|lease| {
        let tick = lease.tick().context("a scheduled run has a tick")?;
        println!("sent the report for {}", tick.duration_since(UNIX_EPOCH)?.as_secs());
        anyhow::Ok(())
    });
    Ok(())
}
