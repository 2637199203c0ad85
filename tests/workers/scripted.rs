//! The Rust side of `scripted.mjs`, which describes the calls.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use mongo_locked::{Error, FenceError, Holder, Lease, LockRequest, Locks, Once, Revoke};
use mongodb::bson::{Document, doc};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::Mutex;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Request {
    id: u64,
    call: String,
    uri: String,
    name: String,
    inner: String,
    handle: String,
    ttl: Option<u64>,
    wait: Option<u64>,
    every: Option<u64>,
    remember: Option<u64>,
    cron: String,
    time_zone: String,
    retry_delay: u64,
    holder: Option<String>,
    shared: bool,
    owner: Value,
    token: i64,
    callers: usize,
    work: u64,
    turns: usize,
    log: PathBuf,
}

#[derive(Default)]
struct Worker {
    connection: Mutex<Option<(Locks, String)>>,
    leases: Mutex<HashMap<String, Lease>>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let worker = Arc::new(Worker::default());
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let (worker, request) = (worker.clone(), serde_json::from_str::<Request>(&line)?);
        tokio::spawn(async move {
            match worker.answer(&request).await {
                Ok(value) => println!("{}", json!({ "id": request.id, "value": value })),
                Err(error) => println!("{}", json!({ "id": request.id, "error": describe(&error) })),
            }
        });
    }
    Ok(())
}

impl Worker {
    async fn answer(&self, request: &Request) -> Result<Value> {
        let Request { call, uri, name, .. } = request;
        if call == "connect" {
            *self.connection.lock().await = Some((Locks::connect(uri).await?, uri.clone()));
            return Ok(Value::Null);
        }
        let (locks, uri) = self.connection.lock().await.clone().context("not connected")?;
        Ok(match call.as_str() {
            "close" => json!(locks.close().await),
            "inspect" => json!(locks.inspect(name).await?),
            "revokeNow" => json!(locks.revoke(name, Revoke::token(request.token).now()).await?),
            "acquireLock" => {
                let ttl = Duration::from_millis(request.ttl.context("no ttl")?);
                json!(locks.acquire_lock(name, ttl, request.owner()?).await?)
            }
            "releaseLock" => json!(locks.release_lock(name, request.owner()?).await?),
            "acquire" => self.acquire(&locks, request).await?,
            "release" => json!(self.release(name).await?),
            "detach" => {
                let lease = self.leases.lock().await.remove(name).context("no such lease")?;
                json!(lease.detach(request.ttl.map(Duration::from_millis)).await?)
            }
            "resume" => self.keep(locks.resume(&request.handle).acquire().await?).await,
            "reacquire" => {
                self.release(name).await?;
                self.acquire(&locks, request).await?
            }
            "nest" => json!(nest(&locks, request).await?),
            "takeTurns" => json!(take_turns(&locks, request).await?),
            "once" => json!(try_join_all((0..request.callers).map(|_| once(&locks, request))).await?),
            "share" => json!(try_join_all((0..request.callers).map(|_| share(&locks, request))).await?),
            "schedule" => json!(schedule(&locks, request).await?),
            "fencedIncrement" | "fencedIncrementInTransaction" => self.fence(&uri, request).await?,
            _ => bail!("no such call: {call}"),
        })
    }

    async fn acquire(&self, locks: &Locks, request: &Request) -> Result<Value> {
        Ok(self.keep(request.lock(locks).acquire().await?).await)
    }

    async fn keep(&self, lease: Lease) -> Value {
        let grant = json!({ "token": lease.token(), "previous": lease.previous() });
        self.leases.lock().await.insert(lease.name().to_owned(), lease);
        grant
    }

    async fn release(&self, name: &str) -> Result<()> {
        let lease = self.leases.lock().await.remove(name).context("no such lease")?;
        Ok(lease.release().await?)
    }

    async fn fence(&self, uri: &str, request: &Request) -> Result<Value> {
        let client = mongodb::Client::with_uri_str(uri).await?;
        let database = client.default_database().context("no database")?;
        let leases = self.leases.lock().await;
        let lease = leases.get(&request.name).context("no such lease")?;
        let items = database.collection::<Document>("items");
        let (one, increment) = (doc! { "_id": 1 }, doc! { "$inc": { "n": 1 } });
        if request.call == "fencedIncrement" {
            return Ok(json!(lease.fenced(&items).update_one(one, increment).await?));
        }
        let mut session = client.start_session().await?;
        session.start_transaction().await?;
        let matched = lease.fenced(&items).session(&mut session).update_one(one, increment).await?;
        session.commit_transaction().await?;
        Ok(json!(matched))
    }
}

impl Request {
    fn lock(&self, locks: &Locks) -> LockRequest {
        let mut lock = locks.lock(&self.name);
        let durations: [(_, fn(_, _) -> _); 4] = [
            (self.ttl, LockRequest::ttl),
            (self.wait, LockRequest::wait),
            (self.every, LockRequest::every),
            (self.remember, LockRequest::remember),
        ];
        for (millis, set) in durations {
            if let Some(millis) = millis {
                lock = set(lock, Duration::from_millis(millis));
            }
        }
        if let Some(holder) = &self.holder {
            lock = lock.holder(holder);
        }
        if self.shared { lock.shared() } else { lock }
    }

    fn owner(&self) -> Result<Holder> {
        Ok(match &self.owner {
            Value::String(name) => name.into(),
            pid => u32::deserialize(pid)?.into(),
        })
    }
}

async fn nest(locks: &Locks, request: &Request) -> Result<(), Error> {
    let body = |_| async {
        while locks.inspect(&request.inner).await?.holders.is_empty() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        locks.lock(&request.inner).run(|_| async { Ok(()) }).await
    };
    request.lock(locks).run(body).await
}

async fn take_turns(locks: &Locks, request: &Request) -> Result<()> {
    let log = std::fs::File::options().append(true).create(true).open(&request.log)?;
    for _ in 0..request.turns {
        let mut log = &log;
        let turn = |lease: Lease| async move {
            let line = format!("{}\n", lease.token());
            log.write_all(line.as_bytes())?;
            tokio::time::sleep(Duration::from_millis(2)).await;
            anyhow::Ok(log.write_all(line.as_bytes())?)
        };
        request.lock(locks).run(turn).await?;
    }
    Ok(())
}

async fn work(request: &Request) -> Result<u32> {
    println!("{}", json!({ "started": request.name }));
    tokio::time::sleep(Duration::from_millis(request.work)).await;
    Ok(std::process::id())
}

async fn share(locks: &Locks, request: &Request) -> Result<Option<u32>> {
    Ok(request.lock(locks).share(|_| work(request)).await?.value())
}

async fn schedule(locks: &Locks, request: &Request) -> Result<()> {
    let job = request.lock(locks).cron(&request.cron).time_zone(&request.time_zone);
    let body = |lease: Lease| async move {
        let tick = lease.tick().context("no tick")?.duration_since(UNIX_EPOCH)?.as_millis();
        println!("{}", json!({ "started": tick, "attempt": lease.attempt() }));
        tokio::time::sleep(Duration::from_millis(request.work)).await;
        println!("{}", json!({ "finished": tick }));
        anyhow::Ok(())
    };
    job.retry_delay(Duration::from_millis(request.retry_delay)).schedule()?.run(body).await;
    Ok(())
}

async fn once(locks: &Locks, request: &Request) -> Result<&'static str> {
    Ok(match request.lock(locks).once(|_| work(request)).await? {
        Once::Ran(_) => "ran",
        Once::Busy => "busy",
        Once::Done => "done",
        Once::Failed => "failed",
        Once::Paused => "paused",
    })
}

fn describe(error: &anyhow::Error) -> Value {
    let ours = match error.downcast_ref() {
        Some(FenceError::Lock(error)) => Some(error),
        _ => error.downcast_ref::<Error>(),
    };
    json!({
        "message": error.to_string(),
        "code": ours.map(|error| error.kind().code()),
        "holder": ours.and_then(Error::holder),
        "reason": ours.and_then(Error::reason),
    })
}
