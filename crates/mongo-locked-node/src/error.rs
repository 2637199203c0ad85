//! An error, as the fields of a `LockError`.

use mongo_locked::internal::Lease;
use mongo_locked::{Error, ErrorKind, LossReason};
use mongo_locked_spec::Spec;
use serde::Serialize;

pub type Result<T> = std::result::Result<T, ErrorFields>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ErrorFields {
    code: &'static str,
    message: String,
    lock: Option<String>,
    holder: Option<String>,
    reason: Option<LossReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
}

impl ErrorFields {
    fn new(kind: ErrorKind, message: String) -> Self {
        Self { code: kind.code(), message, lock: None, holder: None, reason: None, retry_after: None }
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
    pub fn stopping(lease: &Lease, reason: LossReason) -> Self {
        let lock = lease.name();
        let failure = match reason {
            LossReason::Closed if lease.engine().is_closed() => Self::closed(),
            LossReason::Closed => {
                Self::new(ErrorKind::Closed, "this process is giving up the lock".to_owned())
            }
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

/// A message about an option starts with its name in words, such as `max hold` for `maxHold`.
fn with_option_in_camel_case(message: String) -> String {
    let mut words = message.splitn(3, ' ');
    match (words.next(), words.next().and_then(|second| second.split_at_checked(1)), words.next()) {
        (Some(first), Some((initial, tail)), Some(rest))
            if first == "max" || Spec::rule(&format!("{first}_{initial}{tail}")).is_some() =>
        {
            format!("{first}{}{tail} {rest}", initial.to_ascii_uppercase())
        }
        _ => message,
    }
}

impl From<&Error> for ErrorFields {
    fn from(error: &Error) -> Self {
        Self {
            lock: error.lock().map(str::to_owned),
            holder: error.holder().map(str::to_owned),
            reason: error.reason(),
            retry_after: error.retry_after().and_then(|time| time.as_millis().try_into().ok()),
            ..Self::new(error.kind(), with_option_in_camel_case(error.to_string()))
        }
    }
}

impl From<Error> for ErrorFields {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}
