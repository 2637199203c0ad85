//! Reports what happens to `tracing`, to the `metrics` facade and to one optional observer.

use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, histogram};

use crate::error::{Error, LossReason};

/// Something that happened to one of a client's locks.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "for the Node addon only")]
pub enum Event<'a> {
    Acquired { lock: &'a str, token: i64, waited: Duration },
    Busy { lock: &'a str, holder: Option<&'a str>, waited: Duration },
    Released { lock: &'a str, token: i64, held: Duration },
    Lost { lock: &'a str, token: i64, held: Duration, reason: LossReason },
    RenewalFailed { lock: &'a str, token: i64, error: &'a Error },
    Warning { message: &'a str },
}

/// Called on the engine's thread, so it must not block.
pub type Observer = Arc<dyn Fn(Event<'_>) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Telemetry(pub Option<Observer>);

impl Telemetry {
    // Lock names are unbounded, so they are never metric labels.
    pub fn report(&self, event: Event<'_>) {
        const TARGET: &str = "mongo_locked";
        match event {
            Event::Acquired { lock, token, waited } => {
                tracing::debug!(target: TARGET, lock, token, ?waited, "acquired");
                counter!("mongo_locked_acquired_total").increment(1);
                histogram!("mongo_locked_wait_seconds", "outcome" => "acquired").record(waited);
            }
            Event::Busy { lock, holder, waited } => {
                tracing::debug!(target: TARGET, lock, holder, ?waited, "busy");
                counter!("mongo_locked_busy_total").increment(1);
                histogram!("mongo_locked_wait_seconds", "outcome" => "busy").record(waited);
            }
            Event::Released { lock, token, held } => {
                tracing::debug!(target: TARGET, lock, token, ?held, "released");
                counter!("mongo_locked_released_total").increment(1);
                histogram!("mongo_locked_hold_seconds", "outcome" => "released").record(held);
            }
            Event::Lost { lock, token, held, reason } => {
                tracing::warn!(target: TARGET, lock, token, ?held, reason = reason.code(), "lost");
                counter!("mongo_locked_lost_total", "reason" => reason.code()).increment(1);
                histogram!("mongo_locked_hold_seconds", "outcome" => "lost").record(held);
            }
            Event::RenewalFailed { lock, token, error } => {
                tracing::warn!(target: TARGET, lock, token, %error, "renewal failed");
                counter!("mongo_locked_renewal_failed_total").increment(1);
            }
            Event::Warning { message } => tracing::warn!(target: TARGET, "{message}"),
        }
        if let Some(observer) = &self.0 {
            observer(event);
        }
    }
}
