//! Detached, resumed and weighted leases as they are stored, and the handles that applications keep for them.

use mongo_locked::{ErrorKind, Locks};

use super::{Stored, samples};

const DETACHED: &str =
    "ml1_MTgwMDAwMDAwMDAwMDAwMAA4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWYAdHJhdmVsX2ZpeHR1cmUAbG9ja3MAcGFyY2Vs6oXN3A";
const RESUMED: &str = "ml1_MTgwMDAwMDAwMDAwMDAwMAA4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWYAdHJhdmVsX2ZpeHR1cmUAbG9ja3MAZXU6cmVzdW1lZHXrnpg";

/// A handle names its database, so the samples have only one place on a server.
#[tokio::test]
async fn leases_that_travel_and_their_handles_keep_their_meaning() {
    let stored = Stored::new().await;
    let documents = stored.database.client().database("travel_fixture").collection("locks");
    documents.insert_many(samples("travel.json")).await.unwrap();
    let place = || Locks::builder().uri(&stored.uri).database("travel_fixture");

    let locks = place().connect().await.unwrap();
    let holders = locks.inspect("parcel").await.unwrap().holders;
    assert_eq!(holders.iter().map(|lease| (lease.weight, lease.detached)).collect::<Vec<_>>(), [(2, true)]);
    let lease = locks.resume(DETACHED).acquire().await.unwrap();
    assert_eq!(lease.token(), 1_800_000_000_000_000);
    assert_eq!(lease.detach(None).await.unwrap(), DETACHED);

    let prefixed = place().prefix("eu:").connect().await.unwrap();
    assert!(!prefixed.inspect("resumed").await.unwrap().holders[0].detached);
    let refusal = prefixed.resume(RESUMED).acquire().await.unwrap_err();
    assert_eq!((refusal.kind(), refusal.holder()), (ErrorKind::Busy, Some("worker-3")));
}
