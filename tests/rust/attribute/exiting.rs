//! Lets go of a lock just before it exits: `exiting URI WAY`. It says when it is ready, and goes on when its stdin closes.

use std::io::Read;

use mongo_locked::Locks;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, uri, way] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("give a URI and a way")
    };
    let locks = Locks::connect(uri).await?;
    let lease = locks.lock("held").acquire().await?;
    // The end of the runtime drops this waiter.
    tokio::spawn(locks.lock("awaited").acquire());
    while locks.inspect("awaited").await?.waiters.is_empty() {}
    if way == "return beside a thread" {
        let successor = Locks::connect(uri).await?;
        std::thread::spawn(move || successor.lock("held").acquire_blocking().map(std::mem::forget));
        while locks.inspect("held").await?.waiters.is_empty() {}
    }
    println!("ready");
    std::io::stdin().read_to_end(&mut Vec::new())?;
    match way.as_str() {
        "return" | "return beside a thread" => Ok(()),
        "error" => anyhow::bail!("it has failed"),
        "exit" => {
            drop(lease);
            std::process::exit(0)
        }
        "exit while holding" => std::process::exit(0),
        _ => anyhow::bail!("no such way"),
    }
}
