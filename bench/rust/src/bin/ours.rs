//! The worker for mongo-locked.

use std::time::Duration;

use anyhow::{Result, bail};
use mongo_locked::{Lease, Locks, mongo_locked};
use mongo_locked_bench::{Library, serve};

struct Ours {
    locks: Locks,
}

impl Ours {
    #[mongo_locked("job:{id}", ttl = 30, locks = self.locks)]
    async fn by_macro(&self, id: &str) -> Result<()> {
        Ok(())
    }

    async fn by_hand(&self, id: &str) -> Result<()> {
        let request = self.locks.lock(format!("job:{id}")).ttl(Duration::from_secs(30));
        request.wait(Duration::ZERO).run(|_| async { Ok(()) }).await
    }
}

impl Library for Ours {
    type Lease = Lease;

    async fn acquire(&self, name: String, ttl: Option<Duration>) -> Result<Lease> {
        let mut request = self.locks.lock(name);
        if let Some(ttl) = ttl {
            request = request.ttl(ttl);
        }
        Ok(request.acquire().await?)
    }

    async fn release(&self, lease: Lease) -> Result<()> {
        Ok(lease.release().await?)
    }

    async fn cycle(&self, name: String, form: Option<&str>) -> Result<()> {
        match form {
            None => self.release(self.acquire(name, None).await?).await,
            Some("macro") => self.by_macro(&name).await,
            Some("run") => self.by_hand(&name).await,
            Some(form) => bail!("there is no form {form:?}"),
        }
    }

    fn is_held(lease: &Lease) -> Option<bool> {
        Some(lease.is_held())
    }
}

/// An acquire is one decision of a rate that is not the limit.
struct Rate(Locks);

impl Library for Rate {
    type Lease = ();

    async fn acquire(&self, name: String, _ttl: Option<Duration>) -> Result<()> {
        Ok(self.0.lock(name).rate("1000000/s").throttle().await?)
    }

    async fn release(&self, (): ()) -> Result<()> {
        Ok(())
    }
}

fn main() -> Result<()> {
    match std::env::args().nth(2).as_deref() {
        Some("rate") => serve(async |uri| Ok(Rate(Locks::connect(uri).await?))),
        _ => serve(async |uri| Ok(Ours { locks: Locks::connect(uri).await? })),
    }
}
