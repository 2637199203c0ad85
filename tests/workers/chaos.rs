//! Does the chaos run's jobs through the macro, as `chaos.mjs` does in Node.
//!
//! `chaos-worker URI COUNTERS_URI` reads jobs from stdin. `chaos-worker --child JOB` is the command that
//! `mongo-locked run` runs.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use mongo_locked::{Close, FenceError, Lease, Locks, mongo_locked};
use mongodb::bson::{Document, doc};
use mongodb::{Client, Collection};
use rustix::time::{ClockId, clock_gettime};
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Job {
    id: u64,
    kind: String,
    names: Vec<String>,
    ttl: u64,
    wait: u64,
    hold: u64,
    limit: u32,
    weight: u32,
    handle: String,
    passes_on: bool,
    max_hold: u64,
    remember: u64,
    cron: String,
    attempts: u32,
    fails: bool,
    fenced: bool,
}

struct Task {
    job: Job,
    name: String,
    ttl: Duration,
    wait: Duration,
    uri: String,
    locks: Locks,
    counters: Collection<Document>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [flag, job] if flag == "--child" => {
            // `run` promises to end its child before the lock passes on, so being alive is holding.
            let token = std::env::var("MONGO_LOCKED_TOKEN")?.parse()?;
            let job: Job = serde_json::from_str(job)?;
            if let Ok(tick) = std::env::var("MONGO_LOCKED_TICK") {
                job.report_attempt(&json!(tick), std::env::var("MONGO_LOCKED_ATTEMPT")?.parse()?);
            }
            // Without a backtrace, which would push the message out of the part of stderr that the run keeps.
            if let Err(error) = job.watch(&[token], || true).await {
                eprintln!("{error}");
                std::process::exit(1);
            }
            Ok(())
        }
        [uri, counters_uri] => serve(uri, counters_uri).await,
        _ => bail!("usage: chaos-worker URI COUNTERS_URI | --child JOB"),
    }
}

async fn serve(uri: &str, counters_uri: &str) -> Result<()> {
    let locks = Locks::connect(uri).await?;
    locks.set_default();
    let database = Client::with_uri_str(counters_uri).await?.default_database().context("no database")?;
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let job: Job = serde_json::from_str(&line)?;
        let task = Task {
            name: job.names.first().context("no name")?.clone(),
            ttl: Duration::from_millis(job.ttl),
            wait: Duration::from_millis(job.wait),
            uri: uri.to_owned(),
            locks: locks.clone(),
            counters: database.collection("counters"),
            job,
        };
        tokio::spawn(async move {
            let error = task.perform().await.err();
            let (outcome, message) = (error.as_ref().map_or("OK", code), error.map(|e| e.to_string()));
            println!("{}", json!({ "id": task.job.id, "outcome": outcome, "message": message }));
        });
    }
    Ok(())
}

fn code(error: &anyhow::Error) -> &'static str {
    let lock_error = match error.downcast_ref() {
        Some(FenceError::Lock(error)) => Some(error),
        _ => error.downcast_ref::<mongo_locked::Error>(),
    };
    lock_error.map_or("FAILED", |error| error.kind().code())
}

fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

impl Job {
    fn report_attempt(&self, tick: &serde_json::Value, attempt: u32) {
        println!("{}", json!({ "id": self.id, "tick": tick, "attempt": attempt }));
    }

    /// Reads the clock before `is_held`, so the leases were held from `from` to `to` at least.
    async fn watch(&self, tokens: &[i64], is_held: impl Fn() -> bool) -> Result<()> {
        let millis = |time: Duration| time.as_secs_f64() * 1e3;
        let from = now();
        let end = from + Duration::from_millis(self.hold);
        let mut was_lost = false;
        loop {
            let (to, is_held) = (now(), is_held());
            ensure!(!(is_held && was_lost), "a lost lease came back");
            if is_held {
                println!(
                    "{}",
                    json!({ "id": self.id, "from": millis(from), "to": millis(to), "tokens": tokens })
                );
            }
            was_lost = !is_held;
            if to >= end {
                ensure!(!self.fails, "it was meant to fail");
                return Ok(());
            }
            tokio::time::sleep(end.saturating_sub(to).min(Duration::from_millis(40))).await;
        }
    }
}

impl Task {
    async fn perform(&self) -> Result<()> {
        match &*self.job.kind {
            "mutex" | "burst" => self.mutex().await,
            "shared" => self.shared().await,
            "semaphore" => self.semaphore().await,
            "weighted" => self.weighted().await,
            "send" => {
                self.locks.lock(&self.name).ttl(self.ttl).wait(self.wait).run(|lease| self.carry(lease)).await
            }
            "resume" => {
                self.locks.resume(&self.job.handle).ttl(self.ttl).run(|lease| self.carry(lease)).await
            }
            "elect" => self.stand().await,
            "closing" => self.hold_and_close().await,
            "watch" => self.follow().await,
            "capped" => self.capped().await,
            "once" => self.once().await,
            "tick" => self.tick().await,
            "several" => self.several().await,
            "fixed" => self.fixed().await,
            kind => bail!("no such kind of job: {kind}"),
        }
    }

    #[mongo_locked("{self.name}", ttl = self.ttl, wait = self.wait, lease = lease)]
    async fn mutex(&self) -> Result<()> {
        self.work(&lease).await
    }

    async fn work(&self, lease: &Lease) -> Result<()> {
        if !self.job.fenced {
            return self.watch(lease).await;
        }
        let filter = doc! { "_id": &self.name };
        let counter = lease.fenced(&self.counters).find_one(filter.clone()).await?;
        let wrote = counter.context("no counter")?.get_i32("value")? + 1;
        self.watch(lease).await?;
        if lease.fenced(&self.counters).update_one(filter, doc! { "$set": { "value": wrote } }).await? {
            println!("{}", json!({ "id": self.job.id, "wrote": wrote }));
        }
        Ok(())
    }

    #[mongo_locked("{self.name}", ttl = self.ttl, wait = self.wait, shared, lease = lease)]
    async fn shared(&self) -> Result<()> {
        self.watch(&lease).await
    }

    #[mongo_locked("{self.name}", ttl = self.ttl, wait = self.wait, limit = self.job.limit, lease = lease)]
    async fn semaphore(&self) -> Result<()> {
        self.watch(&lease).await
    }

    #[mongo_locked(
        "{self.name}", ttl = self.ttl, wait = self.wait, max_hold = Duration::from_millis(self.job.max_hold),
        on_lost = cancel, lease = lease
    )]
    async fn capped(&self) -> Result<()> {
        self.watch(&lease).await
    }

    #[mongo_locked(
        "{self.name}", ttl = self.ttl, wait = self.wait, every = Duration::from_millis(self.job.remember * 2),
        lease = lease
    )]
    async fn once(&self) -> Result<()> {
        self.watch(&lease).await
    }

    #[mongo_locked(
        "{self.name}", ttl = self.ttl, wait = self.wait, cron = self.job.cron, attempts = self.job.attempts,
        lease = lease
    )]
    async fn tick(&self) -> Result<()> {
        let tick = lease.tick().context("no tick")?.duration_since(UNIX_EPOCH)?;
        self.job.report_attempt(&json!(tick.as_millis()), lease.attempt());
        self.watch(&lease).await
    }

    #[mongo_locked(
        "{self.name}", ttl = self.ttl, wait = self.wait, limit = self.job.limit, weight = self.job.weight, lease = lease
    )]
    async fn weighted(&self) -> Result<()> {
        self.watch(&lease).await
    }

    async fn carry(&self, lease: Lease) -> Result<()> {
        self.work(&lease).await?;
        if self.job.kind == "send" || self.job.passes_on {
            println!("{}", json!({ "id": self.job.id, "handle": lease.detach(None).await? }));
        }
        Ok(())
    }

    async fn stand(&self) -> Result<()> {
        let election = &self.locks.lock(&self.name).ttl(self.ttl).elect()?;
        let lead = |lease| async move {
            election.stop().await;
            self.watch(&lease).await
        };
        tokio::join!(election.run(lead), async {
            tokio::time::sleep(self.wait).await;
            election.stop().await;
        });
        Ok(())
    }

    async fn hold_and_close(&self) -> Result<()> {
        let (own, hold) = (&Locks::connect(&self.uri).await?, Duration::from_millis(self.job.hold));
        let body = |lease| async move {
            tokio::join!(self.watch(&lease), own.close_with(Close::new().grace(hold / 4).timeout(hold / 2))).0
        };
        own.lock(&self.name).ttl(self.ttl).wait(self.wait).run(body).await
    }

    async fn follow(&self) -> Result<()> {
        let mut states = self.locks.watch(&self.name);
        let checking = async {
            while let Some(lock) = states.next().await.transpose()? {
                ensure!(
                    lock.holders.len() <= 1 && !lock.holders.iter().any(|lease| lease.expired),
                    "a watcher saw {lock:?}"
                );
            }
            Ok(())
        };
        tokio::time::timeout(Duration::from_millis(self.job.hold), checking).await.unwrap_or(Ok(()))
    }

    async fn several(&self) -> Result<()> {
        let body = |leases: Vec<Lease>| async move {
            let tokens: Vec<i64> = leases.iter().map(Lease::token).collect();
            self.job.watch(&tokens, || leases.iter().all(Lease::is_held)).await
        };
        self.locks.lock_all(&self.job.names).ttl(self.ttl).wait(self.wait).run(body).await
    }

    async fn fixed(&self) -> Result<()> {
        let (holder, trusted_until) = (format!("job {}", self.job.id), now() + self.ttl * 4 / 5);
        if self.locks.lock(&self.name).ttl(self.ttl).wait(self.wait).acquire_lock(&holder).await? {
            self.job.watch(&[], || now() < trusted_until).await?;
            self.locks.release_lock(&self.name, &holder).await?;
        }
        Ok(())
    }

    async fn watch(&self, lease: &Lease) -> Result<()> {
        self.job.watch(&[lease.token()], || lease.is_held()).await
    }
}
