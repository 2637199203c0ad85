//! Sorts what the driver reports into our error kinds.

use mongo_locked_core::request::Failure;
use mongo_locked_core::wire::failure::{of_server, without_echo};
use mongodb::error::ErrorKind as Driver;

use super::tls;
use mongo_locked_core::error::{Error, ErrorKind};

pub(super) fn of_driver(error: &mongodb::error::Error) -> Failure {
    let failure = classify(error);
    Failure { error: failure.error.caused_by(fit_to_show(error)), ..failure }
}

/// The driver's error prints the server's whole response, which may quote the command. This copy has only its kind.
fn fit_to_show(error: &mongodb::error::Error) -> mongodb::error::Error {
    let mut kind = (*error.kind).clone();
    if let Driver::Command(command) = &mut kind {
        command.message = without_echo(&command.message);
    }
    kind.into()
}

fn classify(error: &mongodb::error::Error) -> Failure {
    let certain = |kind, message| Failure::certain(Error::new(kind, message));
    match &*error.kind {
        Driver::Command(command) => of_server(command.code, &command.message),
        Driver::Authentication { message, .. } => match cause_of(error).map(classify) {
            // A server that steps down, stops or is overloaded in the middle of a login has said nothing about the password.
            Some(cause) if cause.code.is_some() && cause.error.is_transient() => {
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
