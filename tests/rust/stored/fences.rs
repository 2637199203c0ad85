//! What fencing stores among the application's own data.

use mongo_locked::{FenceError, Lease, Locks, LossReason};
use mongo_locked_rig::Topology;
use mongodb::Collection;
use mongodb::bson::{Document, doc};

use super::{Stored, samples};

/// It has every character that a stamp's key escapes.
const NAME: &str = "50%.off\0";
const FENCED: Result<(), Option<LossReason>> = Err(Some(LossReason::Fenced));

#[tokio::test]
async fn stamps_refuse_an_earlier_token_and_admit_a_later_one() {
    let stored = Stored::on(Topology::ReplicaSet).await;
    let data = stored.database.collection("data");
    data.insert_many([samples("fences.json"), samples("fence-nonce.json")].concat()).await.unwrap();
    let locks = stored.connect().await;

    let earlier = locks.lock(NAME).acquire().await.unwrap();
    for id in [1, 2] {
        assert_eq!([read(&earlier, &data, id).await, transact(&earlier, &data, id).await], [FENCED; 2]);
    }
    earlier.release().await.unwrap();

    let stamped = doc! { "$set": { "token": 4_102_444_800_000_000_i64 } };
    stored.documents.update_one(doc! { "_id": NAME }, stamped).await.unwrap();
    let later = locks.lock(NAME).acquire().await.unwrap();
    for id in [1, 2] {
        assert_eq!([transact(&later, &data, id).await, read(&later, &data, id).await], [Ok(()); 2]);
    }
}

#[tokio::test]
async fn a_stamp_goes_by_the_name_with_its_prefix() {
    let stored = Stored::new().await;
    let data = stored.database.collection("data");
    data.insert_many(samples("fences.json")).await.unwrap();
    let locks = Locks::builder().uri(&stored.uri).prefix("eu:").connect().await.unwrap();
    assert_eq!(read(&locks.lock("other").acquire().await.unwrap(), &data, 1).await, FENCED);
}

async fn read(lease: &Lease, data: &Collection<Document>, id: i32) -> Result<(), Option<LossReason>> {
    let found = lease.fenced(data).find_one(doc! { "_id": id }).await.map_err(reason)?;
    assert_eq!(found, Some(doc! { "_id": id }));
    Ok(())
}

async fn transact(lease: &Lease, data: &Collection<Document>, id: i32) -> Result<(), Option<LossReason>> {
    let mut session = data.client().start_session().await.unwrap();
    session.start_transaction().await.unwrap();
    let found =
        lease.fenced(data).session(&mut session).find_one(doc! { "_id": id }).await.map_err(reason)?;
    assert_eq!(found, Some(doc! { "_id": id }));
    session.commit_transaction().await.unwrap();
    Ok(())
}

fn reason(error: FenceError) -> Option<LossReason> {
    match error {
        FenceError::Lock(error) => error.reason(),
        other => panic!("{other}"),
    }
}
