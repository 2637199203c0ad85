//! What a caller can do with an error besides reading it: follow its source, and store its parts.

#![allow(clippy::unwrap_used, reason = "a test may fail this way")]

use std::error::Error as _;
use std::io;
use std::net::TcpListener;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use mongo_locked::{Error, ErrorKind, Locks, LossReason, RunOutcome};
use mongo_locked_rig::Topology;
use mongodb::bson::doc;
use mongodb::error::ErrorKind as DriverKind;

const PASSWORD: &str = "hunter2";

const _: () = {
    const fn is_plain_data<T: Clone + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static>() {}
    is_plain_data::<Error>();
};

async fn refusal(uri: &str) -> Error {
    Locks::builder().uri(uri).timeout(Duration::from_secs(1)).connect().await.unwrap_err()
}

/// Everything that a log could show of the error and its sources.
fn in_full(error: &Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |&error| error.source());
    chain.map(|error| format!("{error} {error:?} {error:#?}")).collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn driver_kind(error: &Error) -> &DriverKind {
    &error.source().unwrap().downcast_ref::<mongodb::error::Error>().unwrap().kind
}

#[tokio::test]
async fn a_server_out_of_reach_gives_the_drivers_error() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let error = refusal(&format!("mongodb://user:{PASSWORD}@{closed}/db")).await;
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(matches!(driver_kind(&error.clone()), DriverKind::ServerSelection { .. }), "{}", in_full(&error));
    assert!(!in_full(&error).contains(PASSWORD), "{}", in_full(&error));
}

#[tokio::test]
async fn refused_credentials_give_the_drivers_error() {
    let error =
        refusal(&Topology::Standalone.fresh_uri().replace("://", &format!("://nobody:{PASSWORD}@"))).await;
    assert_eq!(error.kind(), ErrorKind::Unauthorized);
    assert!(matches!(driver_kind(&error), DriverKind::Authentication { .. }), "{}", in_full(&error));
    assert!(!in_full(&error).contains(PASSWORD), "{}", in_full(&error));
}

#[tokio::test]
async fn a_refused_write_gives_the_servers_code_and_nothing_of_the_command() {
    let uri = Topology::Standalone.fresh_uri();
    let database = mongodb::Client::with_uri_str(&uri).await.unwrap().default_database().unwrap();
    // The server's response to a failed validation quotes the value that it has considered.
    database.create_collection("locks").validator(doc! { "leases.owner": "nobody" }).await.unwrap();
    let locks = Locks::connect(&uri).await.unwrap();
    let error = locks.acquire_lock("x", Duration::from_secs(5), PASSWORD).await.unwrap_err();
    assert!(matches!(driver_kind(&error), DriverKind::Command(command) if command.code == 121), "{error}");
    assert!(
        error.source().unwrap().downcast_ref::<mongodb::error::Error>().unwrap().server_response().is_none()
    );
    assert!(!in_full(&error).contains(PASSWORD), "{}", in_full(&error));
}

#[tokio::test]
async fn a_missing_file_gives_the_io_error() {
    let error = refusal("mongodb://127.0.0.1:1/?tlsCAFile=no-such-file.pem").await;
    assert_eq!(error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::NotFound);
}

#[tokio::test]
async fn a_bad_uri_has_a_source_only_if_it_has_no_secret() {
    let error = refusal("mongodb://127.0.0.1:port/db").await;
    assert!(matches!(driver_kind(&error), DriverKind::InvalidArgument { .. }), "{}", in_full(&error));

    let passwords = ["$/x", "$?x", "$@x", "$%", "1/$.x", "x?$", "$:x", "$\"\n"];
    let in_user_info = passwords.map(|password| format!("mongodb://user:{password}@127.0.0.1:port/db"));
    let in_options = ["authMechanismProperties=$", "tlsCertificateKeyFilePassword=$&connectTimeoutMS=soon"]
        .map(|options| format!("mongodb://127.0.0.1:1/db?{options}"));
    for uri in in_user_info.into_iter().chain(in_options) {
        let error = refusal(&uri.replace('$', PASSWORD)).await;
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{uri}");
        assert!(
            error.source().is_none() && !in_full(&error).contains(PASSWORD),
            "{uri}: {}",
            in_full(&error)
        );
    }
}

#[tokio::test]
async fn a_busy_lock_has_no_source() {
    let locks = Locks::connect("memory://").await.unwrap();
    let _held = locks.lock("x").acquire().await.unwrap();
    let error = locks.lock("x").wait(Duration::ZERO).acquire().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Busy && error.source().is_none(), "{error}");
}

#[test]
fn reasons_and_outcomes_are_read_back_from_their_codes() {
    use LossReason::{Cancelled, Closed, Expired, Fenced, MaxHold, Released, Removed, Revoked};
    use RunOutcome::{Died, Failed, Interrupted, Lost, Running, Succeeded};

    for reason in [Expired, Revoked, MaxHold, Removed, Fenced, Closed, Cancelled, Released] {
        assert_eq!(serde_json::to_value(reason).unwrap(), reason.code());
        assert_eq!(serde_json::from_value::<LossReason>(reason.code().into()).unwrap(), reason);
    }
    for outcome in [Running, Succeeded, Failed, Interrupted, Lost, Died] {
        assert_eq!(serde_json::to_value(outcome).unwrap(), outcome.code());
        assert_eq!(serde_json::from_value::<RunOutcome>(outcome.code().into()).unwrap(), outcome);
    }
}
