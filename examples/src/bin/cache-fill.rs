//! Start several of these: a hundred callers in each miss the cache, and one of them all fills it.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use mongo_locked::Locks;
use mongodb::bson::{Document, doc};
use mongodb::{Client, Collection};

#[tokio::main]
async fn main() -> Result<()> {
    let uri = std::env::var("MONGO_LOCKED_URI").context("set MONGO_LOCKED_URI")?;
    let locks = Locks::connect(&uri).await?;
    let cache = Client::with_uri_str(&uri).await?.database(locks.database()).collection("cache");

    let mut answers = try_join_all((0..100).map(|_| cached(&locks, &cache, "answer"))).await?;
    let callers = answers.len();
    answers.dedup();
    for answer in answers {
        println!("{callers} callers got {answer}");
    }
    Ok(())
}

async fn cached(locks: &Locks, cache: &Collection<Document>, key: &str) -> Result<i32> {
    if let Some(hit) = cache.find_one(doc! { "_id": key }).await? {
        return Ok(hit.get_i32("value")?);
    }
    let fill = |_| async {
        let entry = doc! { "$set": { "value": slow_answer().await } };
        cache.update_one(doc! { "_id": key }, entry).upsert(true).await?;
        anyhow::Ok(())
    };
    // Keep `remember` longer than a fill takes, and shorter than an entry lives.
    locks.lock(format!("fill:{key}")).remember(Duration::from_mins(1)).wait_forever().once(fill).await?;
    Ok(cache.find_one(doc! { "_id": key }).await?.context("the entry is gone")?.get_i32("value")?)
}

async fn slow_answer() -> i32 {
    println!("computing");
    tokio::time::sleep(Duration::from_secs(1)).await;
    42
}
