//! Fenced calls inside transactions.

use mongo_locked::{ErrorKind, FenceError, Fenced, Lease, LossReason};
use mongodb::ClientSession;
use mongodb::bson::{Document, doc};
use mongodb::error::{Error, TRANSIENT_TRANSACTION_ERROR};

use super::{FENCED, INVALID, Shop, increment, one, refusal};

const RELEASED: (ErrorKind, Option<LossReason>) = (ErrorKind::Lost, Some(LossReason::Released));

#[tokio::test]
async fn a_transaction_and_a_lone_call_fence_each_other_out() {
    let shop = Shop::open().await;
    let (stale, current) = shop.stale_and_current("a").await;
    let mut session = shop.client.start_session().await.unwrap();
    // This session is not in a transaction.
    current.fenced(&shop.items).session(&mut session).upsert().find_one(doc! { "_id": 2 }).await.unwrap();

    let mut transact = async |lease: &Lease, id: i32| {
        let attempt = async |session: &mut ClientSession| {
            Ok(lease.fenced(&shop.items).session(session).update_one(doc! { "_id": id }, increment()).await?)
        };
        session.start_transaction().and_run2(attempt).await.map_err(FenceError::from)
    };
    assert_eq!(refusal(transact(&stale, 2).await), FENCED);
    assert!(transact(&current, 1).await.unwrap());
    assert_eq!(refusal(stale.fenced(&shop.items).update_one(one(), increment()).await), FENCED);
    assert_eq!(shop.n().await, 1);
}

#[tokio::test]
async fn a_refused_transaction_cannot_go_on_or_commit() {
    let shop = Shop::open().await;
    let (stale, current) = shop.stale_and_current("a").await;
    current.fenced(&shop.items).find_one(one()).await.unwrap();
    let locks = shop.locks().await;
    let released = locks.lock("b").run(|lease| async { anyhow::Ok(lease) }).await.unwrap();
    let shared = locks.lock("c").shared().acquire().await.unwrap();
    assert_eq!(refusal(released.fenced(&shop.items).update_one(one(), increment()).await), RELEASED);

    for (lease, filter, update, expected) in [
        (&stale, one(), None, FENCED),
        (&stale, one(), Some(increment()), FENCED),
        (&released, one(), None, RELEASED),
        (&shared, one(), None, INVALID),
        (&current, doc! { "n": 0 }, None, INVALID),
        (&current, one(), Some(doc! { "$unset": { "_fence": 1 } }), INVALID),
    ] {
        for is_first in [true, false] {
            let mut session = shop.transaction().await;
            if !is_first {
                shop.items.insert_one(doc! {}).session(&mut session).await.unwrap();
            }
            let items = lease.fenced(&shop.items).session(&mut session);
            let outcome = match update.clone() {
                Some(update) => items.update_one(filter.clone(), update).await.map(drop),
                None => items.find_one(filter.clone()).await.map(drop),
            };
            assert_eq!(refusal(outcome), expected);
            shop.items.insert_one(doc! {}).session(&mut session).await.unwrap_err();
            session.commit_transaction().await.unwrap_err();
        }
    }
    assert_eq!((shop.items.count_documents(doc! {}).await.unwrap(), shop.n().await), (1, 0));
}

/// Calls that change nothing but the stamp.
#[derive(Clone, Copy)]
enum Idle {
    Read,
    Miss,
    Update,
    Pipeline,
}

impl Idle {
    async fn call(self, items: Fenced<'_, Document>) -> Result<(), FenceError> {
        match self {
            Self::Read => items.find_one(one()).await.map(drop),
            Self::Miss => items.find_one(doc! { "_id": 1, "n": 9 }).await.map(drop),
            Self::Update => items.update_one(one(), doc! { "$set": { "n": 0 } }).await.map(drop),
            Self::Pipeline => items.update_one(one(), vec![doc! { "$set": { "n": 0 } }]).await.map(drop),
        }
    }
}

#[tokio::test]
async fn a_call_conflicts_with_a_successor_though_the_stamp_is_its_own_already() {
    for idle in [Idle::Read, Idle::Miss, Idle::Update, Idle::Pipeline] {
        let shop = Shop::open().await;
        let (stale, current) = shop.stale_and_current("a").await;
        let call = async |lease: &Lease, session: &mut ClientSession| {
            idle.call(lease.fenced(&shop.items).session(session)).await
        };
        let is_conflict = |error: FenceError| Error::from(error).contains_label(TRANSIENT_TRANSACTION_ERROR);

        let mut open = shop.transaction().await;
        call(&stale, &mut open).await.unwrap();
        open.commit_transaction().await.unwrap();
        open.start_transaction().await.unwrap();
        call(&stale, &mut open).await.unwrap();
        assert!(call(&current, &mut shop.transaction().await).await.is_err_and(is_conflict));
        open.commit_transaction().await.unwrap();

        // This snapshot is older than the successor's stamp.
        open.start_transaction().await.unwrap();
        shop.items.find_one(one()).session(&mut open).await.unwrap();
        current.fenced(&shop.items).find_one(one()).await.unwrap();
        assert!(call(&stale, &mut open).await.is_err_and(is_conflict));
        assert_eq!(refusal(call(&stale, &mut shop.transaction().await).await), FENCED);
    }
}

#[tokio::test]
async fn a_document_that_a_successor_has_made_since_the_snapshot_refuses_the_transaction() {
    let shop = Shop::open().await;
    let (stale, current) = shop.stale_and_current("a").await;
    let mut session = shop.transaction().await;
    shop.items.update_one(one(), increment()).session(&mut session).await.unwrap();
    current.fenced(&shop.items).upsert().find_one(doc! { "_id": 2 }).await.unwrap();
    assert_eq!(
        refusal(stale.fenced(&shop.items).session(&mut session).find_one(doc! { "_id": 2 }).await),
        FENCED
    );
    session.commit_transaction().await.unwrap_err();
}
