//! The application's subscriber is its own code, and may panic or block. One test, since it is global to the process.

#![cfg(test)]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use mongo_locked::{Locks, LossReason, Revoke};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

const TTL: Duration = Duration::from_secs(2);

static PANICS: AtomicUsize = AtomicUsize::new(0);
static IS_BLOCKED: AtomicBool = AtomicBool::new(false);

/// Blocks for ever on the first warning, and panics on every other event.
struct Broken;

impl<S: Subscriber> Layer<S> for Broken {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        while *event.metadata().level() == Level::WARN {
            IS_BLOCKED.store(true, Relaxed);
            std::thread::park();
        }
        PANICS.fetch_add(1, Relaxed);
        std::panic::resume_unwind(Box::new("the subscriber is broken"));
    }
}

#[tokio::test]
async fn leases_go_on_and_their_holders_are_told() -> anyhow::Result<()> {
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Broken))?;
    let locks = Locks::connect("memory://").await?;
    let kept = locks.lock("kept").ttl(TTL).acquire().await?;
    for name in ["first", "second"] {
        let revoked = locks.lock(name).ttl(TTL).acquire().await?;
        locks.revoke(name, Revoke::token(revoked.token())).await?;
        assert_eq!(revoked.lost().await, LossReason::Revoked);
    }

    assert!(locks.lock("kept").wait(TTL).try_acquire().await?.is_none());
    assert!(IS_BLOCKED.load(Relaxed) && PANICS.load(Relaxed) > 0);
    kept.release().await?;
    assert!(locks.lock("kept").try_acquire().await?.is_some());
    Ok(())
}
