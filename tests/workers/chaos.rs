//! Does the chaos run's jobs through the macro, as `chaos.mjs` does in Node.
//!
//! `chaos-worker URI COUNTERS_URI GRACE` reads jobs from stdin. `chaos-worker --child JOB` is the command that
//! `mongo-locked run` and `mongo-locked schedule` run.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use mongo_locked::{Close, FenceError, Lease, Locks, RunError, mongo_locked};
use mongodb::bson::{Document, doc};
use mongodb::{Client, Collection};
use rustix::time::{ClockId, clock_gettime};
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::signal::unix::{SignalKind, signal};

/// Ends the bodies that have no tick or partition, so that a worker does not take seconds to stop.
static IS_TERMINATED: AtomicBool = AtomicBool::new(false);

#[derive(Deserialize, Default, Clone)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "it mirrors the JSON of `jobs.mjs`")]
#[expect(clippy::unsafe_derive_deserialize, reason = "the only unsafe code is inside `select!`")]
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
    period: u64,
    attempts: u32,
    retry_delay: u64,
    heeds: Option<String>,
    flaky: bool,
    fails: bool,
    fenced: bool,
    rate: String,
    burst: u32,
    partitions: usize,
    /// Only in the body of a spread.
    partition: Option<String>,
}

#[derive(Clone)]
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
            // Without a backtrace, which would push the message out of the part of stderr that the run keeps.
            if let Err(error) = be_command(&serde_json::from_str(job)?).await {
                eprintln!("{error}");
                std::process::exit(1);
            }
            Ok(())
        }
        [uri, counters_uri, grace] => serve(uri, counters_uri, Duration::from_millis(grace.parse()?)).await,
        _ => bail!("usage: chaos-worker URI COUNTERS_URI GRACE | --child JOB"),
    }
}

/// The command line promises to end its child before the lock passes on, so being alive is holding.
async fn be_command(job: &Job) -> Result<()> {
    let token = std::env::var("MONGO_LOCKED_TOKEN")?.parse()?;
    let Ok(tick) = std::env::var("MONGO_LOCKED_TICK") else { return job.watch(&[token], || true).await };
    let tick = mongodb::bson::DateTime::parse_rfc3339_str(tick)?.to_system_time();
    let mut terminations = job.heeds.as_ref().map(|_| signal(SignalKind::terminate())).transpose()?;
    let signalled = async { terminations.as_mut()?.recv().await };
    job.attempt(token, tick, std::env::var("MONGO_LOCKED_ATTEMPT")?.parse()?, || true, signalled).await
}

async fn serve(uri: &str, counters_uri: &str, grace: Duration) -> Result<()> {
    let locks = Locks::connect(uri).await?;
    locks.set_default();
    let database = Client::with_uri_str(counters_uri).await?.default_database().context("no database")?;
    let mut terminations = signal(SignalKind::terminate())?;
    let mut closed = std::pin::pin!(async {
        terminations.recv().await;
        IS_TERMINATED.store(true, Ordering::Relaxed);
        locks.close_with(Close::new().grace(grace)).await;
    });
    let (mut lines, mut runners) = (BufReader::new(tokio::io::stdin()).lines(), Vec::new());
    loop {
        let line = tokio::select! {
            line = lines.next_line() => line?,
            () = &mut closed => break,
        };
        let Some(line) = line else { return Ok(()) };
        let job: Job = serde_json::from_str(&line)?;
        let is_runner = matches!(&*job.kind, "schedule" | "spread");
        let task = Task {
            name: job.names.first().context("no name")?.clone(),
            ttl: Duration::from_millis(job.ttl),
            wait: Duration::from_millis(job.wait),
            uri: uri.to_owned(),
            locks: locks.clone(),
            counters: database.collection("counters"),
            job,
        };
        let performing = tokio::spawn(async move {
            let error = task.perform().await.err();
            let (outcome, message) = (error.as_ref().map_or("OK", code), error.map(|e| e.to_string()));
            println!("{}", json!({ "id": task.job.id, "outcome": outcome, "message": message }));
        });
        runners.extend(is_runner.then_some(performing));
    }
    futures_util::future::try_join_all(runners).await?;
    // A return would wait for the thread that reads stdin.
    std::process::exit(0)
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

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn epoch_millis(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
}

impl Job {
    /// `signalled` is awaited only if the job heeds its signal.
    async fn attempt(
        &self,
        token: i64,
        tick: SystemTime,
        attempt: u32,
        is_held: impl Fn() -> bool,
        signalled: impl Future,
    ) -> Result<()> {
        let tick = epoch_millis(tick);
        println!("{}", json!({ "id": self.id, "token": token, "tick": tick, "attempt": attempt }));
        let fails = self.fails
            || (self.flaky && !(tick / u128::from(self.period) + u128::from(attempt)).is_multiple_of(3));
        let tokens = [token];
        let ending = tokio::select! {
            biased;
            _ = signalled, if self.heeds.is_some() => "stopped",
            watched = self.watch(&tokens, &is_held) => watched.map(|()| if fails { "failed" } else { "finished" })?,
        };
        println!("{}", json!({ "id": self.id, "ending": ending, "wasHeld": is_held() }));
        ensure!(ending != "failed", "it was meant to fail");
        ensure!(ending != "stopped" || self.heeds.as_deref() == Some("returning"), "it was told to stop");
        Ok(())
    }

    /// Reads the clock before `is_held`, so the leases were held from `from` to `to` at least.
    async fn watch(&self, tokens: &[i64], is_held: impl Fn() -> bool) -> Result<()> {
        let from = now();
        let end = from + Duration::from_millis(self.hold);
        let mut was_lost = false;
        loop {
            let (to, is_held) = (now(), is_held());
            ensure!(!(is_held && was_lost), "a lost lease came back");
            if is_held {
                let held = json!({
                    "id": self.id, "partition": self.partition, "from": millis(from), "to": millis(to), "tokens": tokens,
                });
                println!("{held}");
            }
            was_lost = !is_held;
            let may_stop = self.cron.is_empty() && self.partition.is_none();
            if to >= end || (may_stop && IS_TERMINATED.load(Ordering::Relaxed)) {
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
            "schedule" => self.schedule().await,
            "several" => self.several().await,
            "fixed" => self.fixed().await,
            "throttle" | "paced" => self.pace().await,
            "spread" => self.spread().await,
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
            let Job { id, ref partition, .. } = self.job;
            println!(
                "{}",
                json!({ "id": id, "partition": partition, "tokens": [lease.token()], "wrote": wrote })
            );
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
        "{self.name}", ttl = self.ttl, wait = self.wait, remember = Duration::from_millis(self.job.remember),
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
        self.attempt(&lease).await
    }

    async fn schedule(&self) -> Result<()> {
        let Job { id, ref cron, attempts, retry_delay, .. } = self.job;
        let on_error = move |failure: RunError| {
            let code = failure.error.downcast_ref::<mongo_locked::Error>().map(|error| error.kind().code());
            let told = json!({
                "tick": failure.tick.map(epoch_millis), "attempt": failure.attempt, "final": failure.is_final,
                "code": code, "message": failure.to_string(),
            });
            println!("{}", json!({ "id": id, "told": told }));
        };
        let request = self.locks.lock(&self.name).ttl(self.ttl).cron(cron).attempts(attempts);
        let schedule = request.retry_delay(Duration::from_millis(retry_delay)).schedule()?.on_error(on_error);
        schedule.run(|lease| async move { self.attempt(&lease).await }).await;
        Ok(())
    }

    async fn attempt(&self, lease: &Lease) -> Result<()> {
        // The call itself counts as asking for the signal, so it waits until the future is polled.
        let signalled = async { lease.lost().await };
        self.job
            .attempt(
                lease.token(),
                lease.tick().context("no tick")?,
                lease.attempt(),
                || lease.is_held(),
                signalled,
            )
            .await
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

    /// A caller is let go within one poll, so its start lies between the beginning of that and its own reading of the clock.
    async fn pace(&self) -> Result<()> {
        let Job { id, ref rate, burst, limit, weight, .. } = self.job;
        let polled_at = AtomicU64::new(0);
        let report = || {
            let (from, to) = (f64::from_bits(polled_at.load(Ordering::Relaxed)), millis(now()));
            println!("{}", json!({ "id": id, "start": { "from": from, "to": to } }));
        };
        let mut call = std::pin::pin!(async {
            let request = self.locks.lock(&self.name).rate(rate).burst(burst).wait(self.wait);
            if self.job.kind == "throttle" {
                return Ok(request.weight(weight).throttle().await.map(|()| report())?);
            }
            let body = |lease| async move {
                report();
                self.watch(&lease).await
            };
            request.ttl(self.ttl).limit(limit).run(body).await
        });
        std::future::poll_fn(|context| {
            polled_at.store(millis(now()).to_bits(), Ordering::Relaxed);
            call.as_mut().poll(context)
        })
        .await
    }

    async fn spread(&self) -> Result<()> {
        let id = self.job.id;
        let tell = move |code: Option<&str>, message: String| {
            println!("{}", json!({ "id": id, "told": { "code": code, "message": message } }));
        };
        let on_error = move |failure: RunError| {
            let code = failure.error.downcast_ref::<mongo_locked::Error>().map(|error| error.kind().code());
            tell(code, failure.to_string());
        };
        let own = |lease: Lease, partition| async move {
            let mut task = self.clone();
            (task.name, task.job.partition) = (format!("{}/{partition}", self.name), Some(partition));
            while lease.lost().now_or_never().is_none() {
                // Told here, since `on_error` cannot see a code through `anyhow`.
                if let Err(error) = task.work(&lease).await {
                    tell(Some(code(&error)), error.to_string());
                    break;
                }
            }
            anyhow::Ok(())
        };
        self.locks
            .lock(&self.name)
            .ttl(self.ttl)
            .spread(self.job.partitions)?
            .on_error(on_error)
            .run(own)
            .await;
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
