//! Every event about a call falls inside the span where the call was made. One test, since the subscriber is global.

#![cfg(test)]

use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use mongo_locked::testing::TestStore;
use mongo_locked::{Error, Locks, mongo_locked};
use tracing::span::Id;
use tracing::{Event, Instrument, Subscriber, info_span};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

/// Such as `request: acquired`.
static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[mongo_locked("job")]
async fn job() {}

#[tokio::test]
async fn events_fall_inside_the_callers_span() -> anyhow::Result<()> {
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Collector))?;
    let store = TestStore::new();
    let locks = Locks::connect(store.uri()).await?;

    locks.scope(job()).instrument(info_span!("macro")).await;
    expect("macro", &["acquired", "released"]).await;

    let lease = locks.lock("job").acquire().instrument(info_span!("dropped")).await?;
    locks.scope(job()).instrument(info_span!("refused")).await;
    expect("refused", &["busy", "skipped"]).await;
    drop(lease);
    expect("dropped", &["acquired", "released"]).await;

    let forever = locks.lock("job").run(|_| std::future::pending::<Result<(), Error>>());
    assert!(forever.instrument(info_span!("cancelled")).now_or_never().is_none());
    expect("cancelled", &["acquired", "released"]).await;
    store.advance(Duration::from_secs(5)).await?;

    assert!(
        locks.acquire_lock("fixed", Duration::from_mins(1), "ann").instrument(info_span!("fixed")).await?
    );
    expect("fixed", &["acquired"]).await;

    let lease = locks.lock("job").acquire().instrument(info_span!("outage")).await?;
    store.outage(true);
    store.advance(Duration::from_secs(30)).await?;
    store.outage(false);
    drop(lease);
    store.advance(Duration::from_secs(10)).await?;
    expect("outage", &["acquired", "renewal failed", "lost"]).await;

    // With a subscriber for this thread alone, the span's parent is that subscriber's too.
    let lease = tracing::subscriber::with_default(tracing_subscriber::registry().with(Collector), || {
        info_span!("parent")
            .in_scope(|| info_span!("child").in_scope(|| locks.lock("job").acquire_blocking()))
    })?;
    drop(lease);
    expect("child", &["acquired", "released"]).await;
    expect("parent", &[]).await;

    // The client remembers a fixed lease after its span has closed, so its last transitions are in none.
    let lines = LINES.lock().unwrap();
    assert!(lines.iter().all(|line| !line.starts_with("none") || line.ends_with("transition")), "{lines:?}");
    assert!(lines.contains(&"macro: transition".to_owned()));
    Ok(())
}

/// Waits until the span has closed. It must have had these events, with repeats and transitions left out.
async fn expect(span: &str, messages: &[&str]) {
    let (start, closed) = (Instant::now(), format!("{span} closed"));
    while !LINES.lock().unwrap().contains(&closed) {
        assert!(start.elapsed().as_secs() < 30, "{span} is still open: {LINES:?}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let lines = LINES.lock().unwrap();
    let mut seen: Vec<_> = lines.iter().filter_map(|line| line.strip_prefix(&format!("{span}: "))).collect();
    seen.retain(|message| *message != "transition");
    seen.dedup();
    assert_eq!(seen, messages, "{span}");
}

struct Collector;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Collector {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let span = context.event_span(event).map_or("none", |span| span.name());
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            if field.name() == "message" {
                LINES.lock().unwrap().push(format!("{span}: {value:?}"));
            }
        });
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        // On the engine's thread, a subscriber that blocks would cost every lease.
        if std::thread::current().name() != Some("mongo-locked") {
            LINES.lock().unwrap().push(format!("{} closed", context.span(&id).unwrap().name()));
        }
    }
}
