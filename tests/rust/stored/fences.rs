//! What fencing stores among the application's own data.

use mongo_locked::{FenceError, Lease, Locks, LossReason};
use mongo_locked_rig::Topology;
use mongodb::Collection;
use mongodb::bson::{Document, doc};

use crate::{Stored, samples};

/// It has every character that a stamp's key escapes.
const NAME: &str = "50%.off\0";
const FENCED: Result<(), Option<LossReason>> = Err(Some(LossReason::Fenced));

#[tokio::test]
async fn stamps_and_fences_refuse_an_earlier_token_and_admit_a_later_one() {
    let stored = Stored::on(Topology::ReplicaSet).await;
    let data = stored.database.collection("data");
    data.insert_many(samples("fences.json")).await.unwrap();
    let locks = stored.connect().await;

    let earlier = locks.lock(NAME).acquire().await.unwrap();
    assert_eq!([read(&earlier, &data).await, transact(&earlier, &data).await], [FENCED; 2]);
    earlier.release().await.unwrap();

    let stamped = doc! { "$set": { "token": 4_102_444_800_000_000_i64 } };
    stored.documents.update_one(doc! { "_id": NAME }, stamped).await.unwrap();
    let later = locks.lock(NAME).acquire().await.unwrap();
    assert_eq!([read(&later, &data).await, transact(&later, &data).await], [Ok(()); 2]);
}

#[tokio::test]
async fn a_stamp_goes_by_the_name_with_its_prefix() {
    let stored = Stored::new().await;
    let data = stored.database.collection("data");
    data.insert_many(samples("fences.json")).await.unwrap();
    let locks = Locks::builder().uri(&stored.uri).prefix("eu:").connect().await.unwrap();
    assert_eq!(read(&locks.lock("other").acquire().await.unwrap(), &data).await, FENCED);
}

#[tokio::test]
async fn a_fence_in_the_collection_of_locks_is_apart_from_the_counter_of_tickets() {
    let stored = Stored::on(Topology::ReplicaSet).await;
    stored.documents.insert_many(samples("tickets.json")).await.unwrap();
    // To get this lock, a caller has to draw a ticket.
    let lease = stored.connect().await.lock("refused").acquire().await.unwrap();
    assert_eq!(transact(&lease, &stored.documents).await, Ok(()));
}

async fn read(lease: &Lease, data: &Collection<Document>) -> Result<(), Option<LossReason>> {
    let found = lease.fenced(data).find_one(doc! { "_id": 1 }).await.map_err(reason)?;
    assert_eq!(found, Some(doc! { "_id": 1 }));
    Ok(())
}

async fn transact(lease: &Lease, fences: &Collection<Document>) -> Result<(), Option<LossReason>> {
    let mut session = fences.client().start_session().await.unwrap();
    session.start_transaction().await.unwrap();
    lease.fence_transaction(fences, &mut session).await.map_err(reason)?;
    session.commit_transaction().await.unwrap();
    Ok(())
}

#[expect(clippy::panic, reason = "the driver's error is no answer of a fence")]
fn reason(error: FenceError) -> Option<LossReason> {
    match error {
        FenceError::Lock(error) => error.reason(),
        other => panic!("{other}"),
    }
}
