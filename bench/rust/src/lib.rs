//! What the Rust workers share. They answer the requests that `worker.mjs` describes, a JSON line each.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use rustix::time::{ClockId, clock_gettime};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

/// A lock library, used as its documentation says.
#[expect(async_fn_in_trait, reason = "the workers run on one thread")]
pub trait Library {
    type Lease;

    /// Waits for the lock. Without a `ttl`, the library's default applies.
    async fn acquire(&self, name: String, ttl: Option<Duration>) -> Result<Self::Lease>;

    async fn release(&self, lease: Self::Lease) -> Result<()>;

    /// One acquire and release, in a `form` that only this library may know.
    async fn cycle(&self, name: String, _form: Option<&str>) -> Result<()> {
        self.release(self.acquire(name, None).await?).await
    }

    /// `None` if the library cannot tell.
    fn is_held(_lease: &Self::Lease) -> Option<bool> {
        None
    }
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "camelCase")]
enum Request {
    Cycles { name: String, extent: Extent, names: Option<u32>, reuse: Option<bool>, form: Option<String> },
    Contend { name: String, extent: Extent, hold: u64 },
    Acquire { name: String },
    Gather { name: String, extent: Extent, ttl: u64 },
    Census,
    Release,
    Collect,
}

#[derive(Deserialize)]
struct Extent {
    callers: u32,
    count: Option<u32>,
    ms: Option<f64>,
}

impl Extent {
    /// Has every caller repeat `step` until the count or the time is used up. It is given its own number and its caller's.
    async fn repeat(&self, step: impl AsyncFn(u32, u32) -> Result<()>) -> Result<Value> {
        let (start, begun) = (now(), Cell::new(0));
        let caller = async |number| {
            while self.count.is_none_or(|count| begun.get() < count)
                && self.ms.is_none_or(|ms| now() - start < ms)
            {
                step(begun.replace(begun.get() + 1), number).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..self.callers).map(caller)).await?;
        Ok(json!({ "count": begun.get(), "ms": now() - start }))
    }
}

/// Connects to the URI in the first argument, and answers requests until the input ends.
///
/// # Errors
///
/// The first failure of the library, which makes the measurement worthless.
pub fn serve<L: Library>(connect: impl AsyncFnOnce(String) -> Result<L>) -> Result<()> {
    let uri = std::env::args().nth(1).context("the first argument must be a URI")?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (library, leases) = (connect(uri).await?, RefCell::default());
        println!("{{}}");
        while let Some(line) = spawn_blocking(|| std::io::stdin().lines().next()).await? {
            println!("{}", answer(&library, &leases, serde_json::from_str(&line?)?).await?);
        }
        Ok(())
    })
}

async fn answer<L: Library>(library: &L, leases: &RefCell<Vec<L::Lease>>, request: Request) -> Result<Value> {
    let keep =
        async |name, ttl| library.acquire(name, ttl).await.map(|lease| leases.borrow_mut().push(lease));
    match request {
        Request::Cycles { name, extent, names, reuse, form } => {
            let cycle = async |index, caller| {
                let number = if reuse == Some(true) { caller } else { index % names.unwrap_or(u32::MAX) };
                library.cycle(format!("{name}:{number}"), form.as_deref()).await
            };
            extent.repeat(cycle).await
        }
        Request::Contend { name, extent, hold } => {
            let turns = RefCell::new(Vec::new());
            let take_turn = async |_, _| {
                let asked = now();
                let lease = library.acquire(name.clone(), None).await?;
                let granted = now();
                // Tokio's timer would round one millisecond up to two.
                spawn_blocking(move || std::thread::sleep(Duration::from_millis(hold))).await?;
                turns.borrow_mut().push([asked, granted, now()]);
                library.release(lease).await
            };
            extent.repeat(take_turn).await?;
            Ok(json!({ "turns": turns.take(), "ended": now() }))
        }
        Request::Acquire { name } => {
            let asked = now();
            keep(name, None).await?;
            Ok(json!({ "asked": asked, "granted": now() }))
        }
        Request::Gather { name, extent, ttl } => {
            let ttl = Some(Duration::from_millis(ttl));
            extent.repeat(async |index, _| keep(format!("{name}:{index}"), ttl).await).await
        }
        Request::Census => Ok(
            json!({ "held": leases.borrow().iter().filter(|lease| L::is_held(lease) == Some(true)).count() }),
        ),
        Request::Release => {
            let lease = leases.borrow_mut().pop().context("nothing is held")?;
            let asked = now();
            library.release(lease).await?;
            Ok(json!({ "asked": asked }))
        }
        Request::Collect => Ok(json!({})),
    }
}

/// Milliseconds on a clock that every process on the machine shares, which `Instant` does not reveal.
fn now() -> f64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_secs_f64() * 1000.0
}
