//! Start several of these: one leads. On Ctrl-C it finishes its step and hands over at once.

use std::time::Duration;

use futures_util::FutureExt;
use mongo_locked::{Lease, Locks, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let locks = Locks::builder().connect().await?;
    let election = locks.lock("leader").ttl(Duration::from_secs(5)).elect()?;
    tokio::join!(election.run(lead), tokio::signal::ctrl_c().then(|_| election.stop()));
    Ok(())
}

async fn lead(lease: Lease) -> Result<()> {
    match lease.previous() {
        Some(previous) => println!("leading, after {} failed", previous.holder),
        None => println!("leading"),
    }
    while lease.lost().now_or_never().is_none() {
        tokio::time::sleep(Duration::from_millis(200)).await; // One step of the leader's work.
    }
    println!("stepping down");
    Ok(())
}
