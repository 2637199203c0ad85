//! An error, as the fields of a `LockError`.

use mongo_locked::{Error, ErrorKind, Lease, LossReason};
use mongo_locked_core::rules::secrets::mask;
use serde::Serialize;

/// As much of a message as a history keeps.
const SUMMARY_BYTES: usize = 1024;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Serialize)]
pub struct Failure {
    code: &'static str,
    message: String,
    lock: Option<String>,
    holder: Option<String>,
    reason: Option<LossReason>,
}

impl Failure {
    fn new(kind: ErrorKind, message: String) -> Self {
        Self { code: kind.code(), message, lock: None, holder: None, reason: None }
    }

    pub fn invalid(message: String) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the client is closed".to_owned())
    }

    pub fn bug(what: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, format!("mongo-locked failed, which is a bug: {what}"))
    }

    /// Why the work under a lease should stop.
    pub fn ending(lease: &Lease, reason: LossReason) -> Self {
        let lock = lease.name();
        let failure = match reason {
            LossReason::Closed if lease.is_client_closed() => Self::closed(),
            LossReason::Closed => Self::new(ErrorKind::Closed, "the election has been stopped".to_owned()),
            _ => Self {
                reason: Some(reason),
                ..Self::new(ErrorKind::Lost, format!("the lease was lost: {reason}"))
            },
        };
        Self {
            message: format!("lock {lock:?}: {}", failure.message),
            lock: Some(lock.to_owned()),
            ..failure
        }
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// Calls a bad argument by the name that it has in Node.
    pub fn renaming(mut self, rust: &str, node: &str) -> Self {
        if let Some(complaint) = self.message.strip_prefix(rust) {
            self.message = format!("{node}{complaint}");
        }
        self
    }
}

pub fn summary_of(message: &str) -> String {
    let mut masked = mask(message);
    masked.truncate(masked.floor_char_boundary(SUMMARY_BYTES));
    masked
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        Self {
            lock: error.lock().map(str::to_owned),
            holder: error.holder().map(str::to_owned),
            reason: error.reason(),
            ..Self::new(error.kind(), error.to_string())
                .renaming("max hold", "maxHold")
                .renaming("time zone", "timeZone")
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}
