//! Documents that were damaged, deleted or written by a later release.

use std::time::Duration;

use futures_util::future::join_all;
use mongo_locked::{Lease, LossReason, Revoke};
use mongodb::bson::{Bson, doc};

use super::{Stored, assert_incompatible, samples};

const TTL: Duration = Duration::from_secs(3);

#[tokio::test]
async fn a_damaged_document_is_named_and_left_as_it_is() {
    let stored = Stored::new().await;
    let locks = stored.connect().await;
    let required = "token leases leases.0.id leases.0.token leases.0.seq leases.0.limit leases.0.holder leases.0.host \
                    leases.0.pid leases.0.renewedAt leases.1.expiresAt leases.0.revoked.at previous.reason last.until \
                    barred.0.id";
    let optional =
        "leases.0 leases.0.lockedAt leases.0.owner leases.0.revoked previous previous.note last barred";
    let mut cases = vec![(doc! { "$set": { "v": 2 } }, "format 2".to_owned())];
    for path in required.split_whitespace().chain(optional.split_whitespace()) {
        let field = format!("`{}`", path.replace(".0", "").replace(".1", ""));
        let wrong =
            [Bson::Null, Bson::Int32(-1), Bson::Double(f64::NAN), Bson::Double(1.5), Bson::Int64(i64::MAX)];
        cases.extend(wrong.map(|value| (doc! { "$set": { path: value } }, field.clone())));
        cases.extend(
            required.split_whitespace().any(|it| it == path).then(|| (doc! { "$unset": { path: 1 } }, field)),
        );
    }
    for (damage, cause) in cases {
        stored.documents.delete_many(doc! {}).await.unwrap();
        stored.documents.insert_many(samples("format-1.json")).await.unwrap();
        stored.documents.update_one(doc! { "_id": "everything" }, damage).await.unwrap();
        // As text, since NaN is not equal to itself.
        let before = stored.document("everything").await.to_string();
        assert_incompatible(locks.lock("everything").acquire().await, &cause);
        assert_incompatible(locks.get_lock_status("everything").await, &cause);
        assert_incompatible(locks.revoke("everything", Revoke::token(1)).await, &cause);
        assert_eq!(stored.document("everything").await.to_string(), before);
    }
}

#[tokio::test]
async fn damage_to_one_lock_spares_the_rest_of_its_batch() {
    let stored = Stored::new().await;
    let locks = stored.connect().await;
    stored
        .documents
        .insert_one(doc! { "_id": "20", "v": 1, "token": "damaged", "leases": [] })
        .await
        .unwrap();
    let mut results = join_all((0..40).map(|n| locks.lock(n.to_string()).ttl(TTL).acquire())).await;
    assert_incompatible(results.remove(20), "`token`");
    let mut leases: Vec<Lease> = results.into_iter().map(Result::unwrap).collect();

    stored
        .documents
        .update_one(doc! { "_id": "10" }, doc! { "$set": { "leases.0.expiresAt": 5 } })
        .await
        .unwrap();
    assert_eq!(leases.remove(10).lost().await, LossReason::Expired);
    assert_eq!(locks.list_blocking("").filter(Result::is_err).count(), 2);
    join_all(leases.into_iter().map(Lease::release)).await.into_iter().for_each(Result::unwrap);
}

#[tokio::test]
async fn a_holder_learns_that_its_document_or_collection_is_gone() {
    let stored = Stored::new().await;
    let locks = stored.connect().await;
    let first = locks.lock("x").ttl(TTL).acquire().await.unwrap();
    stored.documents.delete_many(doc! {}).await.unwrap();
    assert_eq!(first.lost().await, LossReason::Removed);

    let second = locks.lock("x").ttl(TTL).acquire().await.unwrap();
    stored.documents.drop().await.unwrap();
    assert_eq!(second.lost().await, LossReason::Removed);

    let third = locks.lock("x").acquire().await.unwrap();
    assert!(first.token() < second.token() && second.token() < third.token());
    let index_is_back = async {
        while !stored.documents.list_index_names().await.unwrap().contains(&"purgeAt_1".to_owned()) {}
    };
    tokio::time::timeout(Duration::from_secs(30), index_is_back).await.unwrap();
}
