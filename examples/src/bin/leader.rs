//! Start several of these: one leads. On Ctrl-C it finishes its step and hands over at once.

use std::time::Duration;

use futures_util::FutureExt;
use mongo_locked::{ErrorKind, Lease, Locks, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let locks = Locks::builder().connect().await?;
    // Closing ends a wait and signals a leader, which keeps the lock until its body returns.
    let closing = locks.clone();
    tokio::spawn(tokio::signal::ctrl_c().then(move |_| closing.close()));

    loop {
        let Err(error) = locks.lock("leader").ttl(Duration::from_secs(5)).run(lead).await else { continue };
        match error.kind() {
            ErrorKind::Closed => break,
            ErrorKind::Lost | ErrorKind::Unavailable => eprintln!("{error}; standing again"),
            _ => return Err(error),
        }
    }
    // A waiter's place in the queue is given up in the background.
    locks.close().await;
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
