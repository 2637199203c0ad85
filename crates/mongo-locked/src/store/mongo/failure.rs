//! Sorts what the driver and the server report into our error kinds.

use mongodb::bson::Document;
use mongodb::error::ErrorKind as Driver;

use super::tls;
use crate::error::{Error, ErrorKind};
use crate::store::Failure;

pub(super) const DUPLICATE_KEY: i32 = 11000;

/// The codes for a network error, a time-out, a shutdown and a change of primary.
const INTERRUPTED: [i32; 15] =
    [6, 7, 50, 89, 91, 133, 134, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436];

pub(super) fn of_driver(error: &mongodb::error::Error) -> Failure {
    let certain = |kind, message| Failure::certain(Error::new(kind, message));
    match &*error.kind {
        Driver::Command(command) => of_server(command.code, &command.message),
        Driver::Authentication { message, .. } => match cause_of(error).map(of_driver) {
            // A server that steps down or stops in the middle of a login has said nothing about the password.
            Some(cause) if cause.code.is_some_and(|code| INTERRUPTED.contains(&code)) => {
                Failure::certain(cause.error)
            }
            _ => certain(ErrorKind::Unauthorized, format!("MongoDB refused the credentials: {message}")),
        },
        Driver::InvalidArgument { message, .. } | Driver::InvalidTlsConfig { message, .. } => {
            certain(ErrorKind::InvalidArgument, format!("the connection settings are invalid: {message}"))
        }
        Driver::IncompatibleServer { message, .. } => {
            certain(ErrorKind::Incompatible, format!("locking needs MongoDB 5.0 or later: {message}"))
        }
        Driver::ServerSelection { message, .. } => Failure::certain(no_primary(message)),
        Driver::DnsResolve { message, .. } => Failure::certain(Error::unavailable(message)),
        other => Failure::doubtful(Error::unavailable(other)),
    }
}

fn cause_of(error: &mongodb::error::Error) -> Option<&mongodb::error::Error> {
    let source = std::error::Error::source(error)?;
    source.downcast_ref::<Box<mongodb::error::Error>>().map(AsRef::as_ref).or(source.downcast_ref())
}

/// The driver's account runs to a screenful. This keeps each server's address with its state or its error.
fn no_primary(account: &str) -> Error {
    let after = |text: &str, label: &str, ends: &[&str]| {
        let rest = text.split_once(label)?.1;
        let end = ends.iter().filter_map(|end| rest.find(end)).min()?;
        Some(rest[..end].trim_start_matches("Kind: ").to_owned())
    };
    let server = |text: &str| {
        let state =
            after(text, "Error: ", &[", labels:", " }"]).or_else(|| after(text, "Type: ", &[",", " }"]));
        Some((text.split_once(',')?.0.to_owned(), state?))
    };
    let servers: Vec<(String, String)> = account.split("Address: ").skip(1).filter_map(server).collect();
    let refusals: Vec<Error> =
        servers.iter().filter_map(|(address, state)| tls::refusal(address, state)).collect();
    if let Some(refusal) = refusals.first().cloned() {
        // While some server has another reason, it may yet become the primary.
        return if refusals.len() == servers.len() { refusal.lasting() } else { refusal };
    }
    let states: Vec<String> = servers.iter().map(|(address, state)| format!("{address} ({state})")).collect();
    let seen = if states.is_empty() { account.to_owned() } else { states.join(", ") };
    Error::unavailable(format_args!(
        "found no server that takes writes, which in a replica set needs a majority: {seen}"
    ))
}

pub(super) fn of_server(code: i32, message: &str) -> Failure {
    let kind = match code {
        // Unauthorized, AuthenticationFailed, and the code by which Atlas says either.
        13 | 18 | 8000 => ErrorKind::Unauthorized,
        // InvalidNamespace, DatabaseDifferCase.
        73 | 13297 => ErrorKind::InvalidArgument,
        // BadValue, FailedToParse, TypeMismatch, IllegalOperation, CommandNotFound, ShardKeyNotFound,
        // InvalidOptions, CommandNotSupported, DocumentValidationFailure, CommandNotSupportedOnView,
        // InvalidPipelineOperator, DuplicateKey.
        2 | 9 | 14 | 20 | 59 | 61 | 72 | 115 | 121 | 166 | 168 | DUPLICATE_KEY => ErrorKind::Incompatible,
        _ => ErrorKind::Unavailable,
    };
    let failure = match kind {
        ErrorKind::Unavailable => {
            Failure::doubtful(Error::unavailable(format_args!("{message} (code {code})")))
        }
        _ => Failure::certain(Error::new(
            kind,
            format!("MongoDB refused the command: {} (code {code})", without_echo(message)),
        )),
    };
    Failure { code: Some(code), ..failure }
}

/// A refusal for want of a privilege ends with the whole command, pipeline and all. This keeps its name.
fn without_echo(message: &str) -> String {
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

/// One entry of a reply's `writeErrors`.
pub(super) fn of_statement(error: &Document) -> Failure {
    of_server(error.get_i32("code").unwrap_or_default(), error.get_str("errmsg").unwrap_or_default())
}

pub(super) fn of_write_concern(error: &Document) -> Failure {
    let cause = error.get_str("errmsg").unwrap_or_default();
    Failure::doubtful(Error::unavailable(format_args!(
        "the write did not reach the disks of a majority: {cause}"
    )))
}

pub(super) fn unexpected(command: &str) -> Failure {
    Failure::doubtful(Error::incompatible(format!("the server's reply to {command} is not MongoDB's")))
}
