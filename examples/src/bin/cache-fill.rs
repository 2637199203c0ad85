//! Start several of these: a hundred callers in each want the same value, and one of them all computes it.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use mongo_locked::Locks;

#[tokio::main]
async fn main() -> Result<()> {
    let locks = Locks::builder().connect().await?;

    let mut answers = try_join_all((0..100).map(|_| cached(&locks, "answer"))).await?;
    let callers = answers.len();
    answers.dedup();
    for answer in answers {
        println!("{callers} callers got {answer}");
    }
    Ok(())
}

async fn cached(locks: &Locks, key: &str) -> Result<i32> {
    let entry = locks.lock(format!("cache:{key}")).remember(Duration::from_mins(1)).wait_forever();
    entry.share(|_| slow_answer()).await?.value().context("a caller that waits for ever is never busy")
}

async fn slow_answer() -> Result<i32> {
    println!("computing");
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(42)
}
