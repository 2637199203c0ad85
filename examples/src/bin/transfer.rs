//! `transfer FROM TO AMOUNT`
//!
//! Locks both accounts and changes them through the fence in one transaction, which needs a replica set.
//! An account opens with 100.

use anyhow::{Context, Result, bail, ensure};
use mongo_locked::{FenceError, Lease, Locks};
use mongodb::bson::{Document, doc};
use mongodb::{Client, ClientSession, Database};

#[tokio::main]
async fn main() -> Result<()> {
    let [_, from, to, amount] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: transfer FROM TO AMOUNT");
    };
    let amount: i32 = amount.parse()?;
    let uri = std::env::var("MONGO_LOCKED_URI").context("set MONGO_LOCKED_URI")?;
    let locks = Locks::connect(&uri).await?;
    let bank = Client::with_uri_str(&uri).await?.database(locks.database());

    // The locks come first, so that the transaction neither waits for them nor commits after their release.
    let both = locks.lock_all([format!("account:{from}"), format!("account:{to}")]);
    let moved = both.run(async |leases| transfer(&bank, &leases, from, to, amount).await).await?;
    // The driver's own tasks can panic if the runtime ends under them.
    bank.client().clone().shutdown().await;
    ensure!(moved, "{from} has too little money");
    println!("moved {amount} from {from} to {to}");
    Ok(())
}

async fn transfer(
    bank: &Database,
    leases: &[Lease],
    from: &str,
    to: &str,
    amount: i32,
) -> Result<bool, FenceError> {
    let accounts = bank.collection::<Document>("accounts");
    let attempt = async |session: &mut ClientSession| {
        for (lease, (id, change)) in leases.iter().zip([(from, -amount), (to, amount)]) {
            let fence = lease.fenced(&accounts).session(session).upsert();
            let account = fence.find_one(doc! { "_id": id }).await?;
            let balance = account.and_then(|account| account.get_i32("balance").ok()).unwrap_or(100) + change;
            if balance < 0 {
                return session.abort_transaction().await.map(|()| false);
            }
            fence.update_one(doc! { "_id": id }, doc! { "$set": { "balance": balance } }).await?;
        }
        Ok(true)
    };
    Ok(bank.client().start_session().await?.start_transaction().and_run2(attempt).await?)
}
