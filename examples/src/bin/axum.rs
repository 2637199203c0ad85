//! A web service that works on each order in one place at a time, however many copies of it run.
//!
//! ```sh
//! MONGO_LOCKED_URI=mongodb://localhost cargo run --bin axum 127.0.0.1:3000
//! curl -X POST localhost:3000/orders/42/capture
//! ```

use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use mongo_locked::{ErrorKind, Locks, mongo_locked};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // A client would rather hear 503 soon than wait out the default ten seconds.
    let locks = Locks::builder().timeout(Duration::from_secs(5)).connect().await?;
    let app = Router::new().route("/orders/{id}/capture", post(capture)).with_state(locks);

    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(address).await?;
    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

/// Axum drops a handler whose client hangs up. A task of its own lets the payment finish all the same.
async fn capture(State(locks): State<Locks>, Path(id): Path<u64>) -> Response {
    match tokio::spawn(capture_order(locks, id)).await {
        Ok(result) => result.into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

#[mongo_locked("order:{id}", locks = locks, lease = lease)]
async fn capture_order(locks: Locks, id: u64) -> Result<String, LockFailure> {
    tokio::time::sleep(Duration::from_millis(200)).await; // The payment provider is slow.
    Ok(format!("captured order {id} with token {}\n", lease.token()))
}

struct LockFailure(mongo_locked::Error);

impl From<mongo_locked::Error> for LockFailure {
    fn from(error: mongo_locked::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for LockFailure {
    fn into_response(self) -> Response {
        // The message names hosts, so it goes to the log and not to the client.
        eprintln!("{}", self.0);
        match self.0.kind() {
            ErrorKind::Busy => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
        .into_response()
    }
}

/// These need no server. The paused clock skips the provider's delay.
#[cfg(test)]
mod tests {
    use mongo_locked::testing::TestStore;

    use super::*;

    async fn status(locks: &Locks, id: u64) -> StatusCode {
        capture(State(locks.clone()), Path(id)).await.status()
    }

    #[tokio::test(start_paused = true)]
    async fn a_second_request_for_the_same_order_gets_409() -> anyhow::Result<()> {
        let locks = Locks::connect(TestStore::new().uri()).await?;
        let statuses = tokio::join!(biased; status(&locks, 42), status(&locks, 42), status(&locks, 43));
        assert_eq!(statuses, (StatusCode::OK, StatusCode::CONFLICT, StatusCode::OK));
        assert_eq!(status(&locks, 42).await, StatusCode::OK);
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn a_payment_finishes_although_its_client_hangs_up() -> anyhow::Result<()> {
        let locks = Locks::connect(TestStore::new().uri()).await?;
        assert!(tokio::time::timeout(Duration::from_millis(100), status(&locks, 42)).await.is_err());
        tokio::time::sleep(Duration::from_secs(1)).await;
        let lock = locks.inspect("order:42").await?;
        assert_eq!((lock.holders, lock.previous), (vec![], None));
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_during_an_outage_gets_503() -> anyhow::Result<()> {
        let store = TestStore::new();
        let locks = Locks::connect(store.uri()).await?;
        store.outage(true);
        assert_eq!(status(&locks, 42).await, StatusCode::SERVICE_UNAVAILABLE);
        store.outage(false);
        assert_eq!(status(&locks, 42).await, StatusCode::OK);
        Ok(())
    }
}
