//! Sorts the server's errors into our kinds, and converts ours into the driver's.

use std::collections::BTreeMap;

use crate::bson::{Bson, Document};
use crate::error::{Error, ErrorKind};
use crate::request::Failure;

const DUPLICATE_KEY: i32 = 11000;

/// Atlas gives this code to its own errors of every kind, so only the message tells a refusal from a passing fault.
const ATLAS: i32 = 8000;
const ATLAS_REFUSALS: [&str; 5] =
    ["bad auth", "authentication failed", "not authorized", "not allowed", "requires authentication"];

pub fn of_server(code: i32, message: &str) -> Failure {
    let failure = match kind_of(code, message) {
        ErrorKind::Unavailable => {
            Failure::doubtful(Error::unavailable(format_args!("{message} (code {code})")))
        }
        kind => {
            let message = format!("MongoDB refused the command: {} (code {code})", without_echo(message));
            Failure::certain(Error::new(kind, message))
        }
    };
    Failure { code: Some(code), ..failure }
}

/// A code that is not listed is taken for a passing fault, since giving up would lose leases that a retry can keep.
fn kind_of(code: i32, message: &str) -> ErrorKind {
    let says = |words: &str| message.to_lowercase().contains(words);
    match code {
        // UserNotFound, Unauthorized, AuthenticationFailed, MechanismUnavailable.
        11 | 13 | 18 | 334 => ErrorKind::Unauthorized,
        ATLAS if ATLAS_REFUSALS.into_iter().any(says) => ErrorKind::Unauthorized,
        // InvalidNamespace, DatabaseDifferCase.
        73 | 13297 => ErrorKind::InvalidArgument,
        // BadValue, FailedToParse, TypeMismatch, IllegalOperation, CommandNotFound, ShardKeyNotFound,
        // InvalidOptions, CommandNotSupported, DocumentValidationFailure, CommandNotSupportedOnView,
        // InvalidPipelineOperator, NotImplemented, APIStrictError, and an unknown variable, expression, stage or field.
        2 | 9 | 14 | 20 | 59 | 61 | 72 | 115 | 121 | 166 | 168 | 238 | 323 | 17276 | 31325 | 40324
        | 40415 | DUPLICATE_KEY => ErrorKind::Incompatible,
        // DocumentDB's code for a missing feature, which MongoDB uses for a passing fault.
        303 if says("not supported") => ErrorKind::Incompatible,
        _ => ErrorKind::Unavailable,
    }
}

/// A refusal for want of a privilege ends with the whole command, pipeline and all. That may hold a handle's secret or a
/// shared value, so this keeps only the command's name.
pub fn without_echo(message: &str) -> String {
    match message.split_once(" to execute command { ") {
        Some((refusal, command)) => {
            format!("{refusal} to execute {}", command.split_once(',').map_or(command, |(first, _)| first))
        }
        None => message.to_owned(),
    }
}

pub(super) fn is_duplicate_key(failure: &Failure) -> bool {
    failure.code == Some(DUPLICATE_KEY)
}

/// A reply's `writeErrors`, by the index of their statements.
pub(super) fn of_statements(reply: &Document) -> BTreeMap<usize, Failure> {
    let errors = reply.get_array("writeErrors").into_iter().flatten().filter_map(Bson::as_document);
    let indexed = |error: &Document| {
        let failure =
            of_server(error.get_i32("code").unwrap_or_default(), error.get_str("errmsg").unwrap_or_default());
        Some((usize::try_from(error.get_i32("index").ok()?).ok()?, failure))
    };
    errors.filter_map(indexed).collect()
}

/// An error that stopped a batch partway. It refuses no lock for good, since it may be about another's document.
pub(super) fn of_batch(Failure { error, .. }: Failure) -> Failure {
    let error = if error.is_transient() { error } else { Error::unavailable(error) };
    Failure { may_be_one_document: true, ..Failure::doubtful(error) }
}

pub(super) fn of_write_concern(error: &Document) -> Failure {
    let cause = error.get_str("errmsg").unwrap_or_default();
    Failure::doubtful(Error::unavailable(format_args!(
        "the write did not reach the disks of a majority: {cause}"
    )))
}

pub fn unexpected(command: &str) -> Failure {
    Failure::doubtful(Error::incompatible(format!("the server's reply to {command} is not MongoDB's")))
}

/// The driver's error has the kind `Io`, around the same [`std::io::Error`]. As `Custom` it would show no message.
#[cfg(feature = "mongodb")]
impl From<Error> for mongodb::error::Error {
    fn from(error: Error) -> Self {
        std::io::Error::from(error).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_message_makes_an_atlas_error_a_refusal() {
        assert_eq!(kind_of(ATLAS, "bad auth : Authentication failed."), ErrorKind::Unauthorized);
        assert_eq!(
            kind_of(ATLAS, "user is not allowed to do action [update] on [app.locks]"),
            ErrorKind::Unauthorized
        );
        assert_eq!(kind_of(ATLAS, "Error getting connection to backend"), ErrorKind::Unavailable);
    }
}
