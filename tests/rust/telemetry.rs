//! What `tracing` and `metrics` are told. One test, since both are global to the process.

#![allow(clippy::unwrap_used, reason = "a test may fail this way")]

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use metrics::{
    Counter, CounterFn, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit,
};
use mongo_locked::{Locks, LossReason, Revoke};
use mongo_locked_rig::Topology;
use mongodb::bson::doc;
use tracing::field::Field;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

type Fields = BTreeMap<&'static str, String>;

static EVENTS: Mutex<Vec<Fields>> = Mutex::new(Vec::new());
static SAMPLES: Mutex<BTreeMap<String, Vec<f64>>> = Mutex::new(BTreeMap::new());

const PAUSE: Duration = Duration::from_millis(200);

#[tokio::test]
async fn every_event_reaches_tracing_and_metrics() -> anyhow::Result<()> {
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Collector))?;
    metrics::set_global_recorder(Collector).unwrap();
    let (uri, start) = (Topology::Standalone.fresh_uri(), Instant::now());
    let locks = Locks::builder().uri(&uri).holder("ann").connect().await?;

    let lease = locks.lock("order:1").acquire().await?;
    let token = lease.token().to_string();
    assert!(locks.lock("order:1").wait(PAUSE).try_acquire().await?.is_none());
    lease.release().await?;
    expect("acquired", "DEBUG", &[("lock", "order:1"), ("token", &token)], "waited").await;
    expect("busy", "DEBUG", &[("lock", "order:1"), ("holder", "ann")], "waited").await;
    expect("released", "DEBUG", &[("lock", "order:1"), ("token", &token)], "held").await;

    let lease = locks.lock("order:2").ttl(Duration::from_secs(5)).acquire().await?;
    let token = lease.token().to_string();
    let fail_once = doc! {
        "configureFailPoint": "failCommand",
        "mode": { "times": 1 },
        "data": { "failCommands": ["findAndModify"], "errorCode": 50 },
    };
    mongodb::Client::with_uri_str(&uri).await?.database("admin").run_command(fail_once).await?;
    expect("renewal failed", "WARN", &[("lock", "order:2"), ("token", &token)], "error").await;
    locks.revoke("order:2", Revoke::token(lease.token())).await?;
    assert_eq!(lease.lost().await, LossReason::Revoked);
    assert!(lease.release().await.is_err());
    expect("lost", "WARN", &[("lock", "order:2"), ("token", &token), ("reason", "revoked")], "held").await;
    locks.close().await;

    // The whole list, so that no label can carry a lock's name, and a lost lease is not also released.
    let samples = SAMPLES.lock().unwrap();
    let counts: Vec<_> = samples.iter().map(|(series, values)| (series.as_str(), values.len())).collect();
    assert_eq!(
        counts,
        [
            ("mongo_locked_acquired_total", 2),
            ("mongo_locked_busy_total", 1),
            ("mongo_locked_hold_seconds outcome=lost", 1),
            ("mongo_locked_hold_seconds outcome=released", 1),
            ("mongo_locked_lost_total reason=revoked", 1),
            ("mongo_locked_released_total", 1),
            ("mongo_locked_renewal_failed_total", 1),
            ("mongo_locked_wait_seconds outcome=acquired", 2),
            ("mongo_locked_wait_seconds outcome=busy", 1),
        ]
    );
    for series in ["wait_seconds outcome=busy", "hold_seconds outcome=released", "hold_seconds outcome=lost"]
    {
        let time = Duration::from_secs_f64(samples[&format!("mongo_locked_{series}")][0]);
        assert!((PAUSE..start.elapsed()).contains(&time), "{series}: {time:?}");
    }
    Ok(())
}

/// Waits for the first event with this message, which must have the `known` fields and one more.
async fn expect(message: &str, level: &str, known: &[(&'static str, &str)], varying: &str) {
    let start = Instant::now();
    let mut event = loop {
        if let Some(event) = EVENTS.lock().unwrap().iter().find(|event| event["message"] == message) {
            break event.clone();
        }
        assert!(start.elapsed().as_secs() < 30, "no {message:?} in {EVENTS:?}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    };
    assert!(event.remove(varying).is_some(), "no {varying} in {event:?}");
    let expected = known.iter().copied().chain([("message", message), ("level", level)]);
    assert_eq!(event, expected.map(|(key, value)| (key, value.to_owned())).collect());
}

struct Collector;

impl<S: tracing::Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        if event.metadata().target() == "mongo_locked" {
            let mut fields = Fields::from([("level", event.metadata().level().to_string())]);
            event.record(&mut |field: &Field, value: &dyn Debug| {
                fields.insert(field.name(), format!("{value:?}").trim_matches('"').to_owned());
            });
            EVENTS.lock().unwrap().push(fields);
        }
    }
}

impl metrics::Recorder for Collector {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(Series::of(key))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Series::of(key))
    }
}

struct Series(String);

impl Series {
    fn of(key: &Key) -> Arc<Self> {
        let labels = key.labels().flat_map(|label| [" ", label.key(), "=", label.value()]);
        Arc::new(Self([key.name()].into_iter().chain(labels).collect()))
    }
}

impl HistogramFn for Series {
    fn record(&self, value: f64) {
        SAMPLES.lock().unwrap().entry(self.0.clone()).or_default().push(value);
    }
}

impl CounterFn for Series {
    fn increment(&self, by: u64) {
        (0..by).for_each(|_| self.record(1.0));
    }

    fn absolute(&self, _: u64) {}
}
