//! The one error type, and the reasons for which a lease can be lost.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use mongo_locked_spec::duration::in_words;

/// A `Result` whose error is [`Error`] unless you name another.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and with which lock. No error shows a password.
///
/// If an error of the MongoDB driver or an I/O error is behind it, that is its [`source`](std::error::Error::source).
///
/// ```
/// # use mongo_locked_core::error::{Error, ErrorKind};
/// fn http_status(error: &Error) -> u16 {
///     match error.kind() {
///         ErrorKind::Busy => 409,
///         ErrorKind::Unavailable => 503,
///         _ => 500,
///     }
/// }
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0.source.as_deref()?.0)
    }
}

// By hand, because this is what `main` and `unwrap` show to people.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.kind())
    }
}

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    lock: Option<String>,
    holder: Option<String>,
    reason: Option<LossReason>,
    retry_after: Option<Duration>,
    is_done: bool,
    is_lasting: bool,
    follows_body: bool,
    /// Nothing changes a source, so a panic cannot leave it half changed.
    source: Option<Arc<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>>,
}

/// The class of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Someone else holds the lock, and the wait, if there was one, ran out. Or a rate has no slot within the wait.
    Busy,
    /// The lease was granted and then lost, so the work under it may have overlapped another holder's.
    Lost,
    /// MongoDB did not confirm the call in time. This says nothing about who holds the lock.
    Unavailable,
    /// MongoDB refused the credentials, or the user lacks a privilege.
    Unauthorized,
    /// An argument or option is malformed, out of range or in conflict with another.
    InvalidArgument,
    /// There is no URI: none was given and `MONGO_LOCKED_URI` is not set.
    NotConfigured,
    /// The server, the collection or the lock's document cannot be used for locking.
    Incompatible,
    /// The caller is inside a body that holds this lock, and would wait for itself.
    Reentered,
    /// A job's tick has ended without a success, or its run has outlasted the next tick.
    Failed,
    /// The client is closed.
    Closed,
    /// The caller and others each hold a lock that another of them waits for. This call fails so that the others can go on.
    Deadlock,
}

/// Why a lease is no longer held.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum LossReason {
    /// No renewal was confirmed in time.
    Expired,
    /// An operator revoked the lease.
    Revoked,
    /// The lease reached its `max_hold`.
    MaxHold,
    /// The lease vanished from MongoDB: its document was deleted or replaced.
    Removed,
    /// A fence refused the lease, because a later holder had been there.
    Fenced,
    /// The client was closed, or the lease's election was stopped.
    Closed,
    /// The holder's body was dropped in mid-run. Only the next holder sees this, as the reason in its `previous`.
    Cancelled,
    /// The holder let go. This is an error only for a fence, and for a re-entrant lease
    /// that has outlived the bodies that it was shared with.
    Released,
}

impl Error {
    /// The class of this error.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the lock, if the error is about one.
    #[must_use]
    pub fn lock(&self) -> Option<&str> {
        self.0.lock.as_deref()
    }

    /// Who holds the lock, for [`ErrorKind::Busy`].
    #[must_use]
    pub fn holder(&self) -> Option<&str> {
        self.0.holder.as_deref()
    }

    /// Why the lease was lost, for [`ErrorKind::Lost`].
    #[must_use]
    pub fn reason(&self) -> Option<LossReason> {
        self.0.reason
    }

    /// How long the caller would have had to wait, for a [`Busy`](ErrorKind::Busy) that comes from a rate.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// Whether a [`Busy`](ErrorKind::Busy) means that the job is done already, and not that it is running elsewhere.
    /// Only a `#[mongo_locked]` function with `cron`, `every` or `remember` fails in this way.
    #[must_use]
    pub fn is_done(&self) -> bool {
        self.0.is_done
    }

    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            lock: None,
            holder: None,
            reason: None,
            retry_after: None,
            is_done: false,
            is_lasting: false,
            follows_body: false,
            source: None,
        }))
    }

    #[doc(hidden)]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    #[doc(hidden)]
    pub fn incompatible(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Incompatible, message)
    }

    #[doc(hidden)]
    pub fn unavailable(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, format!("MongoDB is unavailable: {cause}"))
    }

    #[doc(hidden)]
    pub fn unanswered() -> Self {
        Self::unavailable("no answer in time; the server is out of reach, overloaded or without a majority")
    }

    #[doc(hidden)]
    pub fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the client is closed")
    }

    #[doc(hidden)]
    pub fn busy(lock: &str, holder: Option<&str>) -> Self {
        let message = holder.map_or_else(|| "busy".to_owned(), |holder| format!("held by {holder:?}"));
        let mut error = Self::new(ErrorKind::Busy, message).about(lock);
        error.0.holder = holder.map(str::to_owned);
        error
    }

    #[doc(hidden)]
    pub fn throttled(name: &str, retry_after: Duration) -> Self {
        let millis = retry_after.as_micros().div_ceil(1000).max(1);
        let retry_after = Duration::from_millis(millis.try_into().unwrap_or(u64::MAX));
        let message = format!("its rate has no slot for {}", in_words(retry_after));
        let mut error = Self::new(ErrorKind::Busy, message).about(name);
        error.0.retry_after = Some(retry_after);
        error
    }

    #[doc(hidden)]
    pub fn done(lock: &str) -> Self {
        let mut error = Self::new(ErrorKind::Busy, "the job has already run for this tick").about(lock);
        error.0.is_done = true;
        error
    }

    #[doc(hidden)]
    pub fn failed(lock: &str, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message).about(lock)
    }

    #[doc(hidden)]
    pub fn lost(lock: &str, reason: LossReason) -> Self {
        let mut error = Self::new(ErrorKind::Lost, format!("the lease was lost: {reason}")).about(lock);
        error.0.reason = Some(reason);
        error
    }

    /// Names the lock, unless the error already names one.
    #[doc(hidden)]
    pub fn about(mut self, lock: &str) -> Self {
        if self.0.lock.is_none() {
            self.0.message = format!("lock {lock:?}: {}", self.0.message);
            self.0.lock = Some(lock.to_owned());
        }
        self
    }

    /// Sets the source, which must show no secret in its `Display` or its `Debug`.
    #[doc(hidden)]
    pub fn caused_by(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.source = Some(Arc::new(AssertUnwindSafe(Box::new(source))));
        self
    }

    /// For an error that says in other words what the `original` said.
    #[doc(hidden)]
    pub fn with_source_of(mut self, original: &Self) -> Self {
        self.0.source.clone_from(&original.0.source);
        self
    }

    /// Whether trying again could help.
    #[doc(hidden)]
    pub fn is_transient(&self) -> bool {
        self.kind() == ErrorKind::Unavailable
    }

    /// Marks an outage that only a person can end, so that a call on a lease without a handle, or a read,
    /// need not wait out its timeout. Callers that want a lock, and holders, keep trying all the same.
    #[doc(hidden)]
    pub fn lasting(mut self) -> Self {
        self.0.is_lasting = true;
        self
    }

    #[doc(hidden)]
    pub fn is_lasting(&self) -> bool {
        self.0.is_lasting
    }

    /// Marks an error that came once the caller's body had started.
    #[doc(hidden)]
    pub fn after_body(mut self) -> Self {
        self.0.follows_body = true;
        self
    }

    #[doc(hidden)]
    pub fn follows_body(&self) -> bool {
        self.0.follows_body
    }

    /// Adds a clause to the message.
    #[doc(hidden)]
    pub fn noting(mut self, note: impl fmt::Display) -> Self {
        self.0.message = format!("{}; {note}", self.0.message);
        self
    }
}

#[doc(hidden)]
impl From<mongo_locked_spec::Invalid> for Error {
    fn from(invalid: mongo_locked_spec::Invalid) -> Self {
        Self::invalid(invalid.message)
    }
}

/// [`io::Error::get_ref`] gives the lock error back. `Busy` has the kind [`ResourceBusy`](io::ErrorKind::ResourceBusy).
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Busy => io::ErrorKind::ResourceBusy,
            ErrorKind::Unavailable => io::ErrorKind::TimedOut,
            ErrorKind::Unauthorized => io::ErrorKind::PermissionDenied,
            ErrorKind::InvalidArgument | ErrorKind::NotConfigured => io::ErrorKind::InvalidInput,
            ErrorKind::Incompatible => io::ErrorKind::Unsupported,
            ErrorKind::Reentered | ErrorKind::Deadlock => io::ErrorKind::Deadlock,
            ErrorKind::Lost | ErrorKind::Failed | ErrorKind::Closed => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl ErrorKind {
    /// The code by which Node and the command line know this kind, such as `BUSY`.
    #[must_use]
    pub fn code(self) -> &'static str {
        match self {
            Self::Busy => "BUSY",
            Self::Lost => "LOST",
            Self::Unavailable => "UNAVAILABLE",
            Self::Unauthorized => "UNAUTHORIZED",
            Self::InvalidArgument => "INVALID_ARGUMENT",
            Self::NotConfigured => "NOT_CONFIGURED",
            Self::Incompatible => "INCOMPATIBLE",
            Self::Reentered => "REENTERED",
            Self::Deadlock => "DEADLOCK",
            Self::Failed => "FAILED",
            Self::Closed => "CLOSED",
        }
    }
}

impl LossReason {
    /// The word by which Node, JSON and metric labels know this reason, such as `maxHold`.
    #[must_use]
    pub fn code(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Revoked => "revoked",
            Self::MaxHold => "maxHold",
            Self::Removed => "removed",
            Self::Fenced => "fenced",
            Self::Closed => "closed",
            Self::Cancelled => "cancelled",
            Self::Released => "released",
        }
    }
}

impl fmt::Display for LossReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "it expired before a renewal was confirmed",
            Self::Revoked => "it was revoked",
            Self::MaxHold => "it reached its maximum hold time",
            Self::Removed => "it was removed from the lock's document",
            Self::Fenced => "a later holder has fenced it out",
            Self::Closed => "the client was closed",
            Self::Cancelled => "its body was cancelled",
            Self::Released => "it was released",
        })
    }
}
