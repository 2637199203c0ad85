//! A client that connects when it is first used.

use std::time::Duration;

use futures_util::future::join_all;
use mongo_locked::testing::TestStore;
use mongo_locked::{Error, ErrorKind, Locks, Once};

/// It accepts connections, and never answers.
fn silent_server() -> (std::net::TcpListener, String) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!("mongodb://{}/app", listener.local_addr().unwrap());
    (listener, uri)
}

#[test]
fn it_is_there_at_once_and_asks_no_server_until_it_is_used() {
    let (server, uri) = silent_server();
    let locks = Locks::builder().uri(uri).timeout(Duration::from_millis(200)).connect_lazy().unwrap();
    assert_eq!((locks.database(), locks.collection()), ("app", "locks"));
    let refusal = locks.lock("x").shared().limit(2).acquire_blocking().unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    assert_eq!(locks.ping_blocking().unwrap_err().kind(), ErrorKind::Unavailable);
    server.accept().unwrap();
}

#[test]
fn a_bad_setting_is_refused_at_once() {
    let refusal = Locks::builder().uri("memory://").collection("").connect_lazy().unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
}

#[test]
fn a_uri_that_cannot_be_read_is_refused_at_once() {
    let server = "mongodb://me:hunter2@127.0.0.1";
    for uri in [
        "",
        "localhost:27017",
        &format!("{server}:99999"),
        &format!("{server}/?bogus=1"),
        &format!("{server}/a.b"),
    ] {
        let refusal = Locks::connect_lazy(uri).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidArgument, "{uri}");
        assert!(!refusal.to_string().contains("hunter2"), "{refusal}");
    }
    // No DNS record is looked up yet.
    Locks::connect_lazy("mongodb+srv://cluster.example.invalid/app").unwrap();
}

#[tokio::test]
async fn a_call_fails_during_an_outage_and_the_next_one_connects() {
    let store = TestStore::new();
    store.outage(true);
    let locks = Locks::connect_lazy(store.uri()).unwrap();
    assert_eq!(locks.lock("x").acquire().await.unwrap_err().kind(), ErrorKind::Unavailable);
    store.outage(false);
    assert!(locks.lock("x").acquire().await.unwrap().is_held());
}

#[tokio::test]
async fn the_first_callers_share_one_connection_and_keep_their_order() {
    let locks = Locks::connect_lazy("memory://").unwrap();
    let calls = (0..50).map(|_| locks.lock("x").run(|lease| async move { Ok::<_, Error>(lease.token()) }));
    let tokens: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
}

#[tokio::test]
async fn a_caller_that_gives_up_while_it_connects_takes_nothing() {
    let locks = Locks::connect_lazy("memory://").unwrap();
    drop(futures_util::FutureExt::now_or_never(locks.lock("x").acquire()));
    let job = locks.lock("x").remember_forever().wait(Duration::from_secs(10));
    assert_eq!(
        job.once(|lease| async move { Ok::<_, Error>(lease.previous()) }).await.unwrap(),
        Once::Ran(None)
    );
}

#[tokio::test]
async fn closing_ends_an_attempt_to_connect_and_starts_no_other() {
    let (_server, uri) = silent_server();
    let locks = Locks::builder().uri(uri).timeout(Duration::from_hours(1)).connect_lazy().unwrap();
    let (waiting, ()) = tokio::join!(biased; locks.lock("x").acquire(), async { locks.close().await });
    assert_eq!(waiting.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(locks.ping().await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn an_election_that_starts_during_an_outage_reports_it_once_and_then_leads() {
    let store = TestStore::new();
    store.outage(true);
    let (told, reports) = std::sync::mpsc::channel();
    let election = Locks::connect_lazy(store.uri()).unwrap().lock("x").elect().unwrap();
    let election = election.on_error(move |error| told.send(error.downcast_ref().map(Error::kind)).unwrap());
    tokio::spawn(election.run(|lease| async move {
        lease.lost().await;
        Ok::<_, Error>(())
    }));
    store.advance(Duration::from_secs(30)).await.unwrap();
    assert!(!election.is_leader());
    store.outage(false);
    store.advance(Duration::from_secs(2)).await.unwrap();
    assert!(election.is_leader());
    assert_eq!(reports.try_iter().collect::<Vec<_>>(), [Some(ErrorKind::Unavailable)]);
}
